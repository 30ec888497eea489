"""The phases of a call, and the steps that lead from one to another.

A phase is stored data. It says what the call waits for and until when, so a server that inherits a
call knows all that the last one knew, apart from its secrets. `decide.py` picks the next step, and
`steps.py` makes it.

Invariants:

- `TRANSITIONS` lists every legal step, with the event that announces it. A step that leaves the
  public `CallState` as it is may have no event.
- Nothing leaves `Done`, and only `Done` has a result.
- `Running` is stored before the tool gets the call, and `Reconciling.asked_at` before its
  reconciler does. So a server that finds either, and did not store it, knows that one was lost.

The structs are stored as JSON, so their tags, names and defaults are part of the store's format.
"""

from datetime import datetime
from enum import StrEnum, auto

from toolkernel import EventKind as Kind
from toolkernel import ToolResult
from toolkernel._shared.value import Value
from toolkernel_server.calls.residence import Residence


class Repeats(StrEnum):
    """What becomes of a repeat while the earlier call is in doubt."""

    REFUSE = auto()
    ASK = auto()
    RUN = auto()


class AttemptSettings(Value, frozen=True, kw_only=True):
    """The settings of a tool by which a lost attempt is judged, and a repeat of its call."""

    idempotent: bool = False
    reconciler: str | None = ""
    """None leaves it to the tool's present setting. Stores before format 6 did not keep it."""
    residence: Residence = Residence.REMOTE
    read_only: bool = False
    repeats: Repeats = Repeats.REFUSE
    version: int = 0
    """It changes with the tool's code."""


class Queued(Value, frozen=True, tag="queued"):
    """The call waits for its turn: in its batch, and in its tool's limits."""


class Backoff(Value, frozen=True, tag="backoff"):
    """An attempt has failed. After `until`, the call waits for its turn again."""

    until: datetime


class Cause(StrEnum):
    """Why a call waits for an earlier one."""

    RECONCILED = auto()
    CALLER_LOST = auto()
    CANCELLED = auto()
    RESOLVED = auto()
    OVERRULED = auto()
    BUSINESS_KEY = auto()


class Following(Value, frozen=True, tag="following"):
    """What becomes of the call depends on how the call in its `repeat_of` ends."""

    cause: Cause


class Running(Value, frozen=True, kw_only=True, tag="running"):
    attempt: int
    timeout: float = 0
    deadline: datetime
    """A wait for a worker puts it off, so it is worked out anew when the attempt is lost."""
    settings: AttemptSettings


class Reconciling(Value, frozen=True, kw_only=True, tag="reconciling"):
    """An attempt may have acted, and its tool's reconciler is to find out."""

    lost: Running
    lost_at: datetime
    lost_because: str
    is_dead: bool = False
    """The server that ran the attempt saw the last of its processes end."""
    is_timeout: bool = False
    retry_at: datetime | None = None
    """The retry policy follows the timeout with another attempt then, unless this one is found."""
    reconcile_count: int = 0
    """The reconciler has been asked this often without an answer, or is being asked."""
    not_before: datetime | None = None
    asked_at: datetime | None = None
    """It is set while the reconciler runs."""


class Awaited(StrEnum):
    DECISION = auto()
    SECRETS = auto()


class Awaiting(Value, frozen=True, kw_only=True, tag="awaiting"):
    """The call needs something from outside. It ends at the deadline, or else goes on to `then`."""

    what: Awaited
    deadline: datetime
    then: Queued | Backoff | Reconciling = Queued()


class Done(Value, frozen=True, tag="done"):
    result: ToolResult


Unfinished = Queued | Backoff | Following | Awaiting | Running | Reconciling
Phase = Unfinished | Done

QUEUED = Queued()

_NEVER_STARTS = (Kind.TOOL_FAILED, Kind.TOOL_CANCELLED)
_ENDINGS = (*_NEVER_STARTS, Kind.TOOL_LOST, Kind.TOOL_COMPLETED, Kind.TOOL_TIMED_OUT)

# A source of None is a call that is not recorded yet, and a kind of None is a step with no event.
TRANSITIONS: dict[tuple[type[Phase] | None, type[Phase]], tuple[Kind | None, ...]] = {
    (None, Queued): (Kind.TOOL_QUEUED,),
    (None, Awaiting): (Kind.APPROVAL_REQUESTED,),
    (None, Following): (Kind.TOOL_QUEUED,),
    (None, Running): (Kind.TOOL_STARTED,),
    (None, Done): _NEVER_STARTS,
    (Queued, Awaiting): (Kind.APPROVAL_REQUESTED, None),
    (Queued, Following): (None,),
    (Queued, Running): (Kind.TOOL_STARTED,),
    (Queued, Done): (*_NEVER_STARTS, Kind.TOOL_LOST),
    (Backoff, Awaiting): (Kind.APPROVAL_REQUESTED, None),
    (Backoff, Running): (Kind.TOOL_STARTED,),
    (Backoff, Done): (*_NEVER_STARTS, Kind.TOOL_LOST),
    (Following, Following): (None,),
    (Following, Queued): (None,),
    (Following, Done): _ENDINGS,
    (Awaiting, Queued): (Kind.APPROVAL_DECIDED, None),
    (Awaiting, Backoff): (None,),
    (Awaiting, Reconciling): (Kind.TOOL_RECONCILING,),
    (Awaiting, Done): (*_NEVER_STARTS, Kind.TOOL_LOST),
    (Running, Running): (Kind.TOOL_PROGRESS,),
    (Running, Queued): (Kind.TOOL_RETRYING,),
    (Running, Backoff): (Kind.TOOL_RETRYING,),
    (Running, Reconciling): (Kind.TOOL_RECONCILING,),
    (Running, Done): _ENDINGS,
    (Reconciling, Reconciling): (Kind.TOOL_RECONCILING, None),
    (Reconciling, Awaiting): (None,),
    (Reconciling, Queued): (Kind.TOOL_RETRYING,),
    (Reconciling, Backoff): (Kind.TOOL_RETRYING,),
    (Reconciling, Done): _ENDINGS,
    (Done, Done): (Kind.CALL_RESOLVED, None),
}
