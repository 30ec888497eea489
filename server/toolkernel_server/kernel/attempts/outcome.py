"""How an attempt ended."""

from enum import Enum, auto

import msgspec

from toolkernel import ToolResult
from toolkernel_server.calls.records import Blob


class Stop(Enum):
    CANCEL = auto()
    TIMEOUT = auto()
    SHUTDOWN = auto()


class AttemptOutcome(msgspec.Struct, frozen=True, kw_only=True):
    result: ToolResult
    files: tuple[Blob, ...]
    """What packaging needs besides `result`. For a large result, that includes its output."""
    stopped_by: Stop | None
    is_abandoned: bool
    """The tool would not stop, and lives on at least until the attempt's `task` is done."""
    has_new_state: bool
    """The attempt was the first in its session's own process."""
    time_left: float
    """This many seconds of its timeout were unused."""
