"""What the clients' requests return."""

from enum import StrEnum

from toolkernel._shared.calls import CallRef, ToolCall
from toolkernel._shared.context import ExecutionContext
from toolkernel._shared.plans import RunSummary
from toolkernel._shared.results import ErrorKind, ToolResult
from toolkernel._shared.value import Value


class CallReply(Value, frozen=True, kw_only=True):
    """A call that was sent. `replayed` means that the server already had it."""

    call: ToolCall
    result: ToolResult | None
    replayed: bool


class Verdict(StrEnum):
    """What the server would do with a new call."""

    RUN = "run"
    ASK = "ask"
    DENY = "deny"
    FAIL = "fail"


class Preview(Value, frozen=True, kw_only=True):
    """`reason` is why a person is asked, or the message of the error whose kind is `error_kind`."""

    verdict: Verdict
    reason: str
    error_kind: ErrorKind | None
    repeat_of: CallRef | None = None
    can_be_confirmed: bool = False
    """The call is denied, and would run with `repeat_of` as its `confirmed_repeat_of`."""


class TurnPage(Value, frozen=True, kw_only=True):
    """Consecutive turns of a session. `call_counts` has each one's number, in rising order."""

    call_counts: dict[int, int]
    has_earlier: bool = False
    has_later: bool = False


class StoredCall(Value, frozen=True, kw_only=True):
    """All that is recorded of a call. `result` is None until it ends."""

    call: ToolCall
    context: ExecutionContext
    result: ToolResult | None
    sent_by: str = ""
    """This is the name of the credential that first sent the call."""
    sent_by_issuer: str = ""
    idempotency_key: str = ""


class CallPage(Value, frozen=True, kw_only=True):
    """Calls, without their inputs. Watch from `sequence` to miss no change."""

    calls: tuple[ToolCall, ...]
    next_page_token: str
    sequence: int
    count: int = 0
    """If it was asked for, this many calls pass the filters, on all pages."""
    is_count_capped: bool = False
    """Counting stopped early, so there may be more."""
    is_incomplete: bool = False
    """Some calls were not searched for `text`, because they are still being indexed."""


class RunPage(Value, frozen=True, kw_only=True):
    """Runs, newest first."""

    runs: tuple[RunSummary, ...]
    next_page_token: str
