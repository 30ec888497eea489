"""Builds the clients' requests and reads their responses, with no I/O."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from toolkernel import _wire
from toolkernel._artifacts import Artifact
from toolkernel._calls import CallState, Decision, RetryPolicy, ToolCall
from toolkernel._context import ExecutionContext
from toolkernel._events import Event, EventKind, ToolFinished
from toolkernel._replies import CallPage, CallReply, StoredCall
from toolkernel._results import ToolResult
from toolkernel._sink import EventSink
from toolkernel._text import well_formed
from toolkernel.v1 import call_pb2, plan_pb2
from toolkernel.v1 import kernel_pb2 as pb

_Key = tuple[str, int, str]


class Exchange:
    """Calls on their way to the server, and the replies that have come back."""

    def __init__(
        self,
        calls: Iterable[ToolCall],
        context: ExecutionContext | None,
        timeout: float | None,
        retry: RetryPolicy | None,
        secrets: Mapping[str, str] | None,
        *,
        wait: bool = True,
        through_approvals: bool = True,
        sink: EventSink | None = None,
        batch: tuple[int, bool] | None = None,
    ) -> None:
        """`batch` is (max_concurrency, fail_fast), or None for a single call."""
        self.calls = tuple(_with_key(call, context) for call in calls)
        self._index = {_key(call): index for index, call in enumerate(self.calls)}
        self._replies: dict[int, CallReply] = {}
        self._sink = sink if wait and through_approvals and sink and sink.listening() else None
        self._awaiting_events: set[int] = set()

        self.request: pb.ExecuteRequest | pb.ExecuteBatchRequest
        if batch is None:
            self.request = pb.ExecuteRequest()
            _wire.write_call(self.request.call, self.calls[0])
        else:
            self.request = pb.ExecuteBatchRequest(max_concurrency=batch[0], fail_fast=batch[1])
            for call in self.calls:
                _wire.write_call(self.request.calls.add(), call)
        # With a sink, results come from the terminal events, so none can overtake its progress.
        if self._sink or not wait:
            self.request.wait = pb.WAIT_NONE
        elif through_approvals:
            self.request.wait = pb.WAIT_RESULT
        if secrets:
            self.request.secrets.update(secrets)
        if context:
            _wire.write_context(self.request.context, context)
        if timeout is not None:
            _wire.write_seconds(self.request.timeout, timeout)
        if retry:
            _wire.write_retry(self.request.retry, retry)

    def watch_request(self) -> pb.WatchEventsRequest | None:
        """The narrowest watch that covers these calls, if a sink wants their events."""
        if not self._sink:
            return None
        sessions, ids = {c.session_id for c in self.calls}, {c.id for c in self.calls}
        return pb.WatchEventsRequest(
            session_id=sessions.pop() if len(sessions) == 1 else "",
            call_id=ids.pop() if len(ids) == 1 else "",
        )

    def take_reply(self, index: int, item: pb.ExecuteResponse | pb.BatchItem) -> None:
        if index in self._replies:  # A batch that is sent again repeats its items.
            return
        result = _wire.read_result(item.result) if item.HasField("result") else None
        call = _wire.read_call(item.call)
        self._replies[index] = CallReply(call=call, result=result, replayed=item.replayed)
        if self._sink and not (item.replayed and result):
            self._awaiting_events.add(index)

    @property
    def awaits_events(self) -> bool:
        return bool(self._awaiting_events)

    def take_events(self, response: pb.WatchEventsResponse) -> None:
        for event in read_events(response):
            index = self._index.get(_key(event.call), -1)
            if self._sink and index in self._awaiting_events:
                if isinstance(event, ToolFinished):
                    self._awaiting_events.remove(index)
                    reply = self._replies[index]
                    self._replies[index] = replace(reply, call=event.call, result=event.result)
                self._sink.emit(event)

    def cancel_request(self) -> pb.CancelRequest:
        refs = [call_pb2.CallRef(id=c.id, session_id=c.session_id, turn=c.turn) for c in self.calls]
        return pb.CancelRequest(calls=refs, reason="the caller was interrupted")

    def replies(self) -> list[CallReply]:
        return [self._replies[index] for index in range(len(self.calls))]

    def results(self) -> list[ToolResult]:
        results = [reply.result for reply in self.replies() if reply.result]
        assert len(results) == len(self.calls), "WAIT_RESULT gives every call a result"
        return results


def _with_key(call: ToolCall, context: ExecutionContext | None) -> ToolCall:
    """The id is made here, not by the server, so that the call is safe to send again."""
    return replace(
        call,
        id=call.id or f"tc_{os.urandom(8).hex()}",
        tool_name=well_formed(call.tool_name),
        session_id=call.session_id or (context.session_id if context else ""),
        turn=call.turn or (context.turn if context else 0),
    )


def _key(call: ToolCall) -> _Key:
    return call.session_id, call.turn, call.id


def cancel(id: str | None, session_id: str, turn: int | None, reason: str) -> pb.CancelRequest:
    reason = well_formed(reason)
    if id is None:
        return pb.CancelRequest(session_id=session_id, turn=turn, reason=reason)
    ref = call_pb2.CallRef(id=id, session_id=session_id, turn=turn)
    return pb.CancelRequest(call=ref, reason=reason)


def get_call(id: str, session_id: str, turn: int) -> pb.GetCallRequest:
    return pb.GetCallRequest(call=call_pb2.CallRef(id=id, session_id=session_id, turn=turn))


def decide(
    id: str, decision: Decision, session_id: str, turn: int, reason: str, actor: str
) -> pb.DecideRequest:
    return pb.DecideRequest(
        call=call_pb2.CallRef(id=id, session_id=session_id, turn=turn),
        decision=_wire.DECISIONS.number[Decision(decision)],
        reason=well_formed(reason),
        actor=well_formed(actor),
    )


def read_stored_call(response: pb.GetCallResponse) -> StoredCall:
    return StoredCall(
        call=_wire.read_call(response.call),
        context=_wire.read_context(response.context),
        result=_wire.read_result(response.result) if response.HasField("result") else None,
    )


def list_calls(
    session_id: str,
    call_id: str,
    tool_name: str,
    states: Sequence[CallState],
    created_after: datetime | None,
    page_size: int,
    page_token: str,
) -> pb.ListCallsRequest:
    request = pb.ListCallsRequest(
        session_id=session_id,
        call_id=call_id,
        tool_name=tool_name,
        states=[_wire.STATES.number[CallState(state)] for state in states],
        page_size=page_size,
        page_token=page_token,
    )
    if created_after:
        _wire.write_time(request.created_after, created_after)
    return request


def read_call_page(response: pb.ListCallsResponse) -> CallPage:
    return CallPage(
        calls=tuple(map(_wire.read_call, response.calls)),
        next_page_token=response.next_page_token,
        sequence=response.sequence,
    )


def watch(
    after_sequence: int | None,
    session_id: str,
    call_id: str,
    tool_name: str,
    kinds: Sequence[EventKind],
    stop_at_end: bool,
) -> pb.WatchEventsRequest:
    return pb.WatchEventsRequest(
        after_sequence=after_sequence,
        session_id=session_id,
        call_id=call_id,
        tool_name=tool_name,
        kinds=[_wire.EVENT_KINDS.number[EventKind(kind)] for kind in kinds],
        stop_at_end=stop_at_end,
    )


def read_events(response: pb.WatchEventsResponse) -> list[Event]:
    return [event for event in map(_wire.read_event, response.events) if event]


def read_artifact(artifact: Artifact | str) -> pb.ReadArtifactRequest:
    return pb.ReadArtifactRequest(id=artifact if isinstance(artifact, str) else artifact.id)


def move_past(request: object, response: object) -> None:
    """Change a streaming request so that, sent again, it goes on after `response`."""
    match request, response:
        case pb.WatchEventsRequest() as watch, pb.WatchEventsResponse(sequence=sequence):
            watch.after_sequence = sequence
        case pb.ReadArtifactRequest() as read, pb.ReadArtifactResponse(data=data):
            read.offset += len(data)
        case plan_pb2.ReadLedgerRequest() as ledger, plan_pb2.ReadLedgerResponse() as page:
            ledger.after_index = page.entries[-1].index if page.entries else ledger.after_index
