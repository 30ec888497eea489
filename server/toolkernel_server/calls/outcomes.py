"""How an attempt ended."""

from enum import Enum, auto

import msgspec
from msgspec.structs import replace

from toolkernel import ErrorKind, ToolResult
from toolkernel_server.calls.records import Blob

NEVER_RAN = ToolResult.failure("The tool never received the call.", kind=ErrorKind.UNAVAILABLE)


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


def is_an_answer(failure: ToolResult) -> bool:
    """An attempt that was turned away, or never began, says nothing of one in doubt before it."""
    error = failure.error
    return bool(error and error.kind is ErrorKind.EXECUTION_ERROR and not error.retryable)


def overrule(result: ToolResult, kind: ErrorKind, message: str) -> ToolResult:
    """Change why an attempt ended, and keep what it did and produced."""
    verdict = ToolResult.failure(message, kind=kind)
    return replace(result, outcome=verdict.outcome, error=verdict.error)
