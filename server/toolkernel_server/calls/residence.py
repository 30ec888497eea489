"""Where a tool's attempts run, and so what can be known of their death."""

from enum import StrEnum, auto


class Residence(StrEnum):
    ATTEMPT = auto()
    """A worker process, a command, a thread or a coroutine of ours.

    Nothing of it is alive once the attempt has an outcome and was not abandoned, or once its server
    is dead.
    """
    SERVER = auto()
    """A stdio MCP server, which dies with our server.

    It is also dead if the attempt ended as WORKER_LOST by itself. A stop only asks it.
    """
    REMOTE = auto()
    """We have no process of it, so it may go on after the attempt has ended."""
    DURABLE = auto()
    """It outlives our server, and `execute` can attach to it again."""
