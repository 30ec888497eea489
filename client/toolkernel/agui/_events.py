"""The AG-UI events that open a run and tell how it ended."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence

from ag_ui import core

from toolkernel import CallReply, CallState, Decision, ToolCall
from toolkernel.agui._input import PROTOCOL_VERSION

_APPROVAL_SCHEMA = {
    "type": "object",
    "required": ["approved"],
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
}
_UNFINISHED = (CallState.PENDING, CallState.AWAITING_APPROVAL, CallState.RUNNING)


def started(run: core.RunAgentInput) -> core.BaseEvent:
    return core.RunStartedEvent(
        thread_id=run.thread_id,
        run_id=run.run_id,
        parent_run_id=run.parent_run_id,
        protocol_version=PROTOCOL_VERSION,
    )


def ending(
    run: core.RunAgentInput,
    replies: Sequence[CallReply],
    states: Mapping[str, CallState],
    *,
    abandoned: Collection[str],
    left_to_front_end: list[str],
) -> Iterator[core.BaseEvent]:
    """Yield a run's last events. `states` is as of its end, and `replies` may be newer."""
    ended = [reply for reply in replies if states[reply.call.id] not in _UNFINISHED]
    for reply in ended:
        assert reply.result
        yield core.ToolCallResultEvent(
            message_id=f"{run.run_id}:{reply.call.id}",
            tool_call_id=reply.call.id,
            content=reply.result.content,
            role="tool",
        )
    calls = {
        r.call.id: {"tool": r.call.tool_name, "state": states[r.call.id].value} for r in replies
    }
    # A snapshot replaces the whole state, and only an object has room for another key.
    if run.state is None or isinstance(run.state, dict):
        yield core.StateSnapshotEvent(snapshot={**(run.state or {}), "toolCalls": calls})

    paused = [r.call for r in replies if states[r.call.id] is CallState.AWAITING_APPROVAL]
    errors = [
        r.result.error for r in ended if r.result and r.result.error and not _declined(r.call)
    ]
    # A client can only abandon an interrupt that has expired, so that is not a failure.
    gave_up = any(r.call.id in abandoned and _decision(r.call) is Decision.EXPIRED for r in ended)
    # Paused calls come first, so that another call's failure cannot hide an approval request.
    if paused:
        interrupts = [_interrupt(call) for call in paused]
        yield finished(run, core.RunFinishedInterruptOutcome(interrupts=interrupts))
    elif gave_up or CallState.CANCELLED in states.values():
        yield finished(run, core.RunFinishedCancelledOutcome())
    elif errors:
        yield core.RunErrorEvent(message="A tool call did not succeed.", code=errors[0].kind.name)
    else:
        pending = left_to_front_end or None
        yield finished(run, core.RunFinishedSuccessOutcome(pending_tool_call_ids=pending))


def finished(run: core.RunAgentInput, outcome: core.RunFinishedOutcome) -> core.BaseEvent:
    return core.RunFinishedEvent(thread_id=run.thread_id, run_id=run.run_id, outcome=outcome)


def _declined(call: ToolCall) -> bool:
    """Return whether a person denied the call, which answers the model and fails no run."""
    return _decision(call) is Decision.DENY


def _decision(call: ToolCall) -> Decision | None:
    return call.approval.decision if call.approval else None


def _interrupt(call: ToolCall) -> core.Interrupt:
    assert call.approval
    defaults = call.approval.defaults_json
    return core.Interrupt(
        id=call.id,
        reason="tool_call",
        message=call.approval.reason,
        tool_call_id=call.id,
        response_schema=_APPROVAL_SCHEMA,
        metadata={"defaults": json.loads(defaults)} if defaults else None,
        expires_at=call.approval.expires_at.isoformat(),
    )
