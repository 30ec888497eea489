"""One call, with its attempts on a timeline."""

from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from toolkernel import (
    CallRef,
    Effect,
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
        is_unresolved=await _is_unresolved(visit, stored),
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
        keys.update(map(key_of, page.calls))
        if not (token := page.next_page_token):
            return keys


def key_of(call: ToolCall) -> CallRef:
    return CallRef(id=call.id, session_id=call.session_id, turn=call.turn)


async def _is_unresolved(visit: Visit, stored: StoredCall) -> bool:
    """The result alone does not tell, because the call of a `read_only` tool never is."""
    call, result = stored.call, stored.result
    if not result or result.effect is not Effect.POSSIBLE or call.resolution:
        return False
    key = {"session_id": call.session_id, "turn": call.turn, "call_id": call.id}
    return bool(await keys_of(visit, unresolved=True, **key))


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
