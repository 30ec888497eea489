"""The steps in the life of a call, one class each."""

from datetime import datetime
from enum import StrEnum, auto
from typing import ClassVar

from toolkernel._shared.calls import ToolCall
from toolkernel._shared.context import ExecutionContext
from toolkernel._shared.results import ToolResult
from toolkernel._shared.value import Value


class EventKind(StrEnum):
    TOOL_QUEUED = auto()
    TOOL_STARTED = auto()
    TOOL_PROGRESS = auto()
    TOOL_RETRYING = auto()
    APPROVAL_REQUESTED = auto()
    APPROVAL_DECIDED = auto()
    TOOL_COMPLETED = auto()
    TOOL_FAILED = auto()
    TOOL_CANCELLED = auto()
    TOOL_TIMED_OUT = auto()
    TOOL_LOST = auto()
    TOOL_RECONCILING = auto()
    CALL_RESOLVED = auto()


def kind_named(name: object) -> EventKind:
    """Return the kind of event with this name, in which `tool_` may be left out."""
    for kind in EventKind:
        if str(name).lower() in (kind, kind.removeprefix("tool_")):
            return kind
    raise ValueError(f"use {', '.join(kind.removeprefix('tool_') for kind in EventKind)}")


class Event(Value, frozen=True, kw_only=True):
    """One step in the life of a call. `call` is the call as it stood after the step."""

    kind: ClassVar[EventKind]
    sequence: int
    timestamp: datetime
    call: ToolCall
    context: ExecutionContext


class ToolQueued(Event, frozen=True):
    kind = EventKind.TOOL_QUEUED


class ToolStarted(Event, frozen=True):
    kind = EventKind.TOOL_STARTED


class ToolProgress(Event, frozen=True, kw_only=True):
    kind = EventKind.TOOL_PROGRESS
    message: str
    fraction: float | None = None


class ToolRetrying(Event, frozen=True, kw_only=True):
    kind = EventKind.TOOL_RETRYING
    reason: str


class ToolReconciling(Event, frozen=True, kw_only=True):
    """An attempt was lost, and the server asks the tool's `reconcile` tool whether it acted."""

    kind = EventKind.TOOL_RECONCILING
    reason: str


class CallResolved(Event, frozen=True):
    """It follows the call's terminal event, so only a watch that names its kind gets it."""

    kind = EventKind.CALL_RESOLVED


class ApprovalRequested(Event, frozen=True):
    kind = EventKind.APPROVAL_REQUESTED


class ApprovalDecided(Event, frozen=True):
    kind = EventKind.APPROVAL_DECIDED


class ToolFinished(Event, frozen=True, kw_only=True):
    """The base of the terminal events. Each call has exactly one, and it is the last."""

    result: ToolResult


class ToolCompleted(ToolFinished, frozen=True):
    kind = EventKind.TOOL_COMPLETED


class ToolFailed(ToolFinished, frozen=True):
    kind = EventKind.TOOL_FAILED


class ToolCancelled(ToolFinished, frozen=True):
    kind = EventKind.TOOL_CANCELLED


class ToolTimedOut(ToolFinished, frozen=True):
    kind = EventKind.TOOL_TIMED_OUT


class ToolLost(ToolFinished, frozen=True):
    kind = EventKind.TOOL_LOST


_CLASSES: list[type[Event]] = [*Event.__subclasses__(), *ToolFinished.__subclasses__()]
EVENT_TYPES = {cls.kind: cls for cls in _CLASSES if cls is not ToolFinished}
TERMINAL_KINDS = frozenset(cls.kind for cls in ToolFinished.__subclasses__())


def make_event(
    kind: EventKind,
    sequence: int,
    timestamp: datetime,
    call: ToolCall,
    context: ExecutionContext,
    result: ToolResult | None,
    note: str,
    fraction: float | None,
) -> Event:
    """Build the event of this kind. `note` is a progress message, or why an attempt ended."""
    own: dict[str, object] = {}
    if kind in TERMINAL_KINDS:
        own = {"result": result}
    elif kind is EventKind.TOOL_PROGRESS:
        own = {"message": note, "fraction": fraction}
    elif kind in (EventKind.TOOL_RETRYING, EventKind.TOOL_RECONCILING):
        own = {"reason": note}
    cls = EVENT_TYPES[kind]
    return cls(sequence=sequence, timestamp=timestamp, call=call, context=context, **own)
