"""Reads request messages into the kernel's own types."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, TypeVar

from toolkernel import ToolCall
from toolkernel._shared import wire
from toolkernel._shared.value import EMPTY_MAP, frozen_copy
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.request import NO_CONTEXT, CallKey
from toolkernel_server.calls.status import FINAL_STATES
from toolkernel_server.calls.submissions import Submission
from toolkernel_server.errors import invalid
from toolkernel_server.parsing.structs import json_of
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.protocol import KINDS_BY_DEFAULT, CancelTarget

_E = TypeVar("_E")


def single(request: pb.ExecuteRequest) -> Submission:
    if not request.HasField("call"):
        raise invalid("call is required")
    return _submission(request, [_call(request.call)], 0, False)


def preview(request: pb.PreviewRequest) -> Submission:
    if not request.HasField("call"):
        raise invalid("call is required")
    return Submission([_call(request.call)], wire.read_context(request.context))


def batch(request: pb.ExecuteBatchRequest) -> Submission:
    calls = [_call(call) for call in request.calls]
    return _submission(request, calls, request.max_concurrency, request.fail_fast)


def _submission(
    request: pb.ExecuteRequest | pb.ExecuteBatchRequest,
    calls: list[ToolCall],
    max_concurrency: int,
    fail_fast: bool,
) -> Submission:
    has = request.HasField
    return Submission(
        calls,
        wire.read_context(request.context) if has("context") else NO_CONTEXT,
        wire.read_seconds(request.timeout) if has("timeout") else None,
        wire.read_retry(request.retry) if has("retry") else None,
        max_concurrency,
        fail_fast,
        frozen_copy(request.secrets),
        is_awaited=request.wait != pb.WAIT_NONE,
    )


def _call(message: call_pb2.ToolCall) -> ToolCall:
    text, is_confirmed = message.input_json, message.HasField("confirmed_repeat_of")
    if not text and message.HasField("input"):
        text = json_of(message.input)
    return ToolCall(
        id=message.id,
        tool_name=message.tool_name,
        input_json=text,
        session_id=message.session_id,
        turn=message.turn,
        metadata=message.metadata or EMPTY_MAP,
        confirmed_repeat_of=wire.read_ref(message.confirmed_repeat_of) if is_confirmed else None,
    )


def key(scope: str, ref: call_pb2.CallRef) -> CallKey:
    if not ref.id:
        raise invalid("call.id is required")
    return CallKey(scope, ref.session_id, ref.turn, ref.id)


def cancel_targets(request: pb.CancelRequest) -> list[CancelTarget]:
    if sum(map(bool, (request.HasField("call"), request.calls, request.session_id))) != 1:
        raise invalid("set one of call, calls and session_id")
    if request.session_id:
        return [
            CancelTarget(request.session_id, request.turn if request.HasField("turn") else None)
        ]
    if request.HasField("turn"):
        raise invalid("turn goes with session_id; for one call, set call.turn")
    refs = list(request.calls) or [request.call]
    if not all(ref.id for ref in refs):
        raise invalid("call.id is required")
    return list(dict.fromkeys(CancelTarget(ref.session_id, ref.turn, ref.id) for ref in refs))


def event_filter(request: pb.WatchEventsRequest) -> Filter:
    if request.after_sequence < 0:
        raise invalid("after_sequence cannot be negative")
    kinds = members("kinds", request.kinds, wire.EVENT_KINDS.member)
    names = _names(request)
    if request.HasField("call"):
        if request.session_id or request.call_id:
            raise invalid("set call, or session_id and call_id, but not both")
        _, session_id, turn, id = key("", request.call)
        names |= {"session_id": session_id, "turn": turn, "call_id": id}
    return Filter(**names, kinds=kinds or KINDS_BY_DEFAULT)


def call_filter(request: pb.ListCallsRequest) -> Filter:
    states = members("states", request.states, wire.STATES.member)
    if outcomes := members("outcomes", request.outcomes, wire.OUTCOMES.member):
        final = frozenset(FINAL_STATES[outcome] for outcome in outcomes)
        if not (states := states & final if states else final):
            raise invalid("no call has both one of these states and one of these outcomes")
    return Filter(
        **_names(request),
        states=states,
        created_after=_time(request, "created_after"),
        created_before=_time(request, "created_before"),
        effects=members("effects", request.effects, wire.EFFECTS.member),
        unresolved=request.unresolved,
        caller_id=request.caller_id,
        stopped_repeats=request.stopped_repeats,
        oldest_first=request.oldest_first,
        turn=request.turn if request.HasField("turn") else None,
    )


def _time(
    request: pb.ListCallsRequest, field: Literal["created_after", "created_before"]
) -> datetime | None:
    try:
        return wire.read_time(getattr(request, field)) if request.HasField(field) else None
    except OverflowError:
        raise invalid(f"{field} is not a date") from None


def who(caller: Caller, actor: str) -> str:
    """Return the name under which an action is recorded."""
    return " via ".join(filter(None, [actor, caller.grant.name])) or "anonymous"


def number_in(page_token: str) -> int:
    if not re.fullmatch("[0-9]{0,18}", page_token):
        raise invalid("page_token is not one that this RPC gave")
    return int(page_token or 0)


def page_size(asked: int, default: int, most: int) -> int:
    if asked < 0:
        raise invalid("page_size cannot be negative")
    return min(asked or default, most)


def _names(request: pb.WatchEventsRequest | pb.ListCallsRequest) -> dict[str, Any]:
    return {field: getattr(request, field) for field in ("session_id", "call_id", "tool_name")}


def members(field: str, numbers: Iterable[int], known: Mapping[int, _E]) -> frozenset[_E]:
    try:
        return frozenset(known[number] for number in numbers)
    except KeyError as error:
        raise invalid(f"{field} has {error}, which this server does not know") from None
