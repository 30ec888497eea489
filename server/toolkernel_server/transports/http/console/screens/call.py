"""One call, with its attempts on a timeline."""

from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from toolkernel import (
    CallRef,
    CallState,
    Event,
    EventKind,
    StoredCall,
    ToolCall,
    ToolFinished,
    ToolProgress,
    ToolReconciling,
    ToolRetrying,
)
from toolkernel._shared import wire
from toolkernel.v1 import call_pb2, kernel_pb2
from toolkernel_server.transports.http.console.rendering import Page
from toolkernel_server.transports.http.console.screens.artifacts import IMAGES, SOUNDS
from toolkernel_server.transports.http.console.screens.output import tail_of
from toolkernel_server.transports.http.console.visit import Form, Visit, too_late

INSTANT = timedelta(microseconds=1)
UNFINISHED = (CallState.PENDING, CallState.AWAITING_APPROVAL, CallState.RUNNING)

_REPORTS_PER_ATTEMPT = 10
_PHASES = {
    EventKind.TOOL_QUEUED: ("Waiting", "pending"),
    EventKind.APPROVAL_REQUESTED: ("Awaiting approval", "awaiting_approval"),
    EventKind.APPROVAL_DECIDED: ("Waiting", "pending"),
    EventKind.TOOL_STARTED: ("Attempt {}", "running"),
    EventKind.TOOL_RETRYING: ("Waiting to retry", "pending"),
    EventKind.TOOL_RECONCILING: ("Reconciling", "lost"),
}


@dataclass
class Phase:
    """The time from one step of a call to the next."""

    label: str
    state: str
    began: datetime
    ended: datetime
    note: str = ""
    reports: deque[ToolProgress] = field(default_factory=lambda: deque(maxlen=_REPORTS_PER_ATTEMPT))
    report_count: int = 0


async def read_stored(visit: Visit, call: ToolCall | CallRef) -> StoredCall:
    """That a person has looked at a result does not mean that the model has received it."""
    session_id, turn = call.session_id, call.turn
    return await visit.kernel.get_call(call.id, session_id=session_id, turn=turn, peek=True)


async def show(visit: Visit) -> Page:
    stored = await read_stored(visit, ref := visit.call_ref())
    phases = await _phases(visit, ref) if visit.may("WatchEvents") else None
    # A task's call has a negative turn, and the id RUN/TASK.
    run_id = ref.id.partition("/")[0] if ref.turn < 0 else ""
    tail = await tail_of(visit, stored.call)
    return Page(
        "call",
        stored=stored,
        is_unresolved=bool(await in_doubt_among(visit, [stored.call])),
        phases=phases,
        tail=tail,
        run_id=run_id,
        images=IMAGES,
        sounds=SOUNDS,
    )


async def cancel(visit: Visit, form: Form) -> str:
    call = (await read_stored(visit, visit.call_ref())).call
    if call.finished_at:
        raise too_late("this call had already ended")
    reason = visit.signed(form.get("reason", ""))
    await visit.kernel.cancel(call.id, session_id=call.session_id, turn=call.turn, reason=reason)
    return visit.call_url(call)


async def keys_of(visit: Visit, **filters: Any) -> set[CallRef]:
    """Return the key of each call that passes these filters of `list_calls`."""
    keys: set[CallRef] = set()
    token = ""
    while True:
        page = await visit.kernel.list_calls(**filters, page_size=1000, page_token=token)
        keys.update(map(_key_of, page.calls))
        if not (token := page.next_page_token):
            return keys


async def in_doubt_among(visit: Visit, calls: Sequence[ToolCall], **filters: Any) -> list[ToolCall]:
    """A call does not say whether it is in doubt, so ask for those that are, between their times.

    The filters that found the calls keep that answer as short as their own.
    """
    suspects = [call for call in calls if call.state not in (*UNFINISHED, CallState.COMPLETED)]
    if not (times := [call.created_at for call in suspects if call.created_at]):
        return []
    span = {"created_after": min(times) - INSTANT, "created_before": max(times) + INSTANT}
    keys = await keys_of(visit, **filters | span | {"unresolved": True})
    return [call for call in suspects if _key_of(call) in keys]


def _key_of(call: ToolCall) -> CallRef:
    return CallRef(id=call.id, session_id=call.session_id, turn=call.turn)


async def _phases(visit: Visit, ref: CallRef) -> list[Phase]:
    phases: list[Phase] = []
    async with aclosing(_events(visit, ref)) as events:
        async for event in events:
            if phases:
                _continue(phases[-1], event)
            if isinstance(event, ToolFinished):
                break
            if known := _PHASES.get(event.kind):
                label, state = known[0].format(event.call.attempt), known[1]
                phases.append(Phase(label, state, event.timestamp, datetime.now(UTC)))
    return phases


def _continue(phase: Phase, event: Event) -> None:
    if isinstance(event, ToolProgress):
        phase.reports.append(event)
        phase.report_count += 1
        return
    phase.ended = event.timestamp
    if phase.state == "running" and isinstance(event, ToolRetrying | ToolReconciling):
        phase.note = event.reason
        phase.state = "failed" if isinstance(event, ToolRetrying) else "lost"
    elif phase.state == "running":
        phase.state = event.call.state or ""


async def _events(visit: Visit, ref: CallRef) -> AsyncGenerator[Event, None]:
    call = call_pb2.CallRef(id=ref.id, session_id=ref.session_id, turn=ref.turn)
    request = kernel_pb2.WatchEventsRequest(call=call, after_sequence=0, stop_at_end=True)
    async with aclosing(visit.transport.stream("WatchEvents", request)) as responses:
        async for response in responses:
            for message in response.events:
                if event := wire.read_event(message):
                    yield event
