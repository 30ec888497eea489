"""The inbox: calls that await approval, and calls that nobody has resolved."""

from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from toolkernel import (
    CallPage,
    CallState,
    Decision,
    Effect,
    Refusal,
    RefusedError,
    StoredCall,
    ToolCall,
)
from toolkernel._shared import wire
from toolkernel.v1 import call_pb2, operator_pb2
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console.rendering import Page
from toolkernel_server.transports.http.console.screens.call import read_stored
from toolkernel_server.transports.http.console.visit import Form, Visit, too_late
from toolkernel_server.units import KIB

_CARDS = 20
_MAX_INPUT_ON_A_CARD = 16 * KIB
_QUEUES: dict[str, dict[str, Any]] = {
    "approvals": {"states": [CallState.AWAITING_APPROVAL]},
    "unresolved": {"unresolved": True},
}
"""The inbox's address has each queue's page token under the queue's name."""
_DECIDED = {Decision.APPROVE: "approved", Decision.DENY: "denied"}
_ENDINGS = {
    CallState.COMPLETED: "completed",
    CallState.FAILED: "failed",
    CallState.CANCELLED: "was cancelled",
    CallState.TIMED_OUT: "timed out",
    CallState.LOST: "was lost",
}


class Card(NamedTuple):
    stored: StoredCall
    has_input: bool
    """An input is shown whole or not at all, and a call is never approved without it."""


class Queue(NamedTuple):
    name: str
    page: CallPage
    cards: list[Card]


async def count(visit: Visit) -> tuple[int, int]:
    """Return how many calls need a person, and the end of the log."""
    pages = [
        await visit.kernel.list_calls(**filters, page_size=1, with_count=True)
        for filters in _QUEUES.values()
    ]
    return sum(page.count for page in pages), pages[0].sequence


async def show(visit: Visit) -> Page:
    """Without scripts, a form leads back here with its call in the address."""
    decided = ""
    with suppress(RefusedError):  # It has been pruned since.
        decided = await verdict(visit) if visit.text("id") else ""
    queues = {name: await _queue(visit, name) for name in _QUEUES}
    place = {name: visit.text(name) for name in ("text", *_QUEUES)}
    return Page("inbox", **queues, place=place, decided=decided)


async def _queue(visit: Visit, name: str) -> Queue:
    page = await visit.kernel.list_calls(
        **_QUEUES[name],
        text=visit.text("text"),
        oldest_first=True,
        with_count=True,
        page_size=_CARDS,
        page_token=visit.text(name),
    )
    cards = []
    for call in page.calls:
        with suppress(RefusedError):  # It has just been pruned.
            stored = await read_stored(visit, call)
            if not (has_input := len(stored.call.input_json) <= _MAX_INPUT_ON_A_CARD):
                stored = replace(stored, call=replace(stored.call, input_json=""))
            cards.append(Card(stored, has_input))
    return Queue(name, page, cards)


async def verdict(visit: Visit) -> str:
    """Say what has become of the call in the address, or nothing if it still needs a person."""
    call = (await read_stored(visit, visit.call_ref())).call
    return _finding(call) if visit.text("of") == "resolution" else _decision(call)


def _decision(call: ToolCall) -> str:
    approval = call.approval
    if not approval or call.state is CallState.AWAITING_APPROVAL:
        return ""
    if approval.decision is Decision.EXPIRED:
        return f"The approval of {_name(call)} expired."
    if not approval.decision:
        return f"The call {_name(call)} ended before anybody decided."
    said = f"{approval.decided_by} {_DECIDED[approval.decision]} {_name(call)}."
    if approval.decision is Decision.APPROVE and call.state in _ENDINGS:
        said += f" It then {_ENDINGS[call.state]}."
    return _with_reason(said, approval.decision_reason)


def _finding(call: ToolCall) -> str:
    if not (found := call.resolution):
        return ""
    effect = "acted" if found.effect is Effect.APPLIED else "did not act"
    return _with_reason(f"{found.resolved_by} resolved {_name(call)}: it {effect}.", found.reason)


def _with_reason(said: str, reason: str) -> str:
    return f"{said} The reason: {reason}" if reason else said


def _name(call: ToolCall) -> str:
    return f"{call.tool_name} {call.id}"


async def decide(visit: Visit, form: Form) -> str:
    ref, decision = visit.call_ref(), form.get("decision")
    if decision not in _DECIDED:
        raise invalid("choose Approve or Deny")
    earlier = (await read_stored(visit, ref)).call.approval
    try:
        call = await visit.kernel.decide(
            ref.id,
            Decision(decision),
            session_id=ref.session_id,
            turn=ref.turn,
            reason=form.get("reason", ""),
            actor=visit.actor,
        )
    except RefusedError as error:
        if error.code is not Refusal.FAILED_PRECONDITION:
            raise
        call = (await read_stored(visit, ref)).call
        if not (call.approval and call.approval.decision in _DECIDED):
            problem = "has expired or ended, so it can no longer be decided"
            raise too_late(f"the call {_name(call)} {problem}") from None
    assert call.approval and call.approval.decision
    # The API accepts a second person's decision if it agrees with the first.
    is_ours = (call.approval.decision, call.approval.decided_by) == (decision, visit.signature)
    if not is_ours or (earlier and earlier.decision):
        first = f"{_DECIDED[call.approval.decision]} by {call.approval.decided_by}"
        raise too_late(f"this changed nothing: {_name(call)} was already {first}")
    return visit.call_url(ref)


async def resolve(visit: Visit, form: Form) -> str:
    ref, effect = visit.call_ref(), form.get("effect")
    if effect not in (Effect.APPLIED, Effect.NONE):
        raise invalid("say whether the tool acted")
    earlier = (await read_stored(visit, ref)).call
    lacks_output = effect == Effect.APPLIED and ref.turn < 0 and not form.get("output")
    if lacks_output and not earlier.erasure:
        raise invalid("the plan goes on from the output, so give one; it may be null")
    request = operator_pb2.ResolveRequest(
        call=call_pb2.CallRef(id=ref.id, session_id=ref.session_id, turn=ref.turn),
        effect=wire.EFFECTS.number[Effect(effect)],
        output_json=form.get("output", "") if effect == Effect.APPLIED else "",
        reason=form.get("reason", ""),
        actor=visit.actor,
    )
    try:
        first = (await visit.transport.unary("Resolve", request)).call.resolution.resolved_by
    except RefusedError as error:
        if error.code is not Refusal.FAILED_PRECONDITION:
            raise
        if not (found := (await read_stored(visit, ref)).call.resolution):
            raise
        first = f"{found.resolved_by}, who found otherwise"
    # The API accepts a second finding that agrees with the first.
    if first != visit.signature or earlier.resolution:
        raise too_late(f"this changed nothing: {_name(earlier)} was already resolved by {first}")
    return visit.call_url(ref)
