"""Follows calls from their first request to their replies, with no I/O.

Without a sink, one request records the calls and waits for them. With a sink, the request only
records them, and a watch tells when each has ended. Events are masked, so they are never the source
of a reply: an ended call is read with GetCall, which shows its caller what Execute would.

Secrets are never stored, so a call that another server takes over waits until it is sent again. The
caller may have reached that server before the takeover, and then hears nothing of it. So once a try
has failed, or from the start with a sink, a request with secrets is repeated while it waits.

A call that has its reply is not sent again, because it may since have been pruned.
"""

import os
import time
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import asdict, replace

from toolkernel._client import requests
from toolkernel._client.replies import CallReply
from toolkernel._client.sink import EventSink
from toolkernel._shared import wire
from toolkernel._shared.calls import RetryPolicy, ToolCall
from toolkernel._shared.context import ExecutionContext
from toolkernel._shared.events import Event, ToolFinished
from toolkernel._shared.results import PrunedResult, ToolResult
from toolkernel._shared.text import well_formed
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb

# A try of this length counts as connected, so its end does not use up `reconnect_timeout`.
_RESEND_SECRETS_EVERY = 10.0

_Key = tuple[str, int, str]
_Request = pb.ExecuteRequest | pb.ExecuteBatchRequest
_Reply = pb.ExecuteResponse | pb.BatchItem | pb.GetCallResponse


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
        self.try_timeout: float | None = None
        """The deadline for the next try of the request, in seconds."""
        self._replies: dict[int, _Reply] = {}
        """They are read only at the end, because most callers want nothing but the results."""
        self._replayed: dict[int, bool] = {}
        self._in_request: Sequence[int] = range(len(self.calls))
        self._unanswered = set(self._in_request)
        self._sink = sink if wait and through_approvals and sink and sink.listening() else None
        self._awaiting_events: dict[_Key, int] = {}
        self._sent_at = 0.0

        self._request: _Request
        if batch is None:
            self._request = pb.ExecuteRequest()
            wire.write_call(self._request.call, self.calls[0])
        else:
            self._request = pb.ExecuteBatchRequest(max_concurrency=batch[0], fail_fast=batch[1])
            for call in self.calls:
                wire.write_call(self._request.calls.add(), call)
        self._wait = pb.WAIT_RESULT if through_approvals else pb.WAIT_UNSPECIFIED
        if self._sink or not wait:
            self._wait = pb.WAIT_NONE
        self._request.wait = self._wait
        if secrets:
            self._request.secrets.update(secrets)
        if context:
            wire.write_context(self._request.context, context)
        if timeout is not None:
            wire.write_seconds(self._request.timeout, timeout)
        if retry:
            wire.write_retry(self._request.retry, retry)

    def next_request(self) -> _Request:
        """Return the request for the calls that still lack their replies."""
        self._sent_at = time.monotonic()
        if self._replies and isinstance(self._request, pb.ExecuteBatchRequest):
            for place, index in reversed(list(enumerate(self._in_request))):
                if index not in self._unanswered:
                    del self._request.calls[place]
            self._in_request = sorted(self._unanswered)
        return self._request

    def take_reply(self, place: int, item: pb.ExecuteResponse | pb.BatchItem) -> None:
        """`place` is the call's position in the latest request."""
        index = self._in_request[place]
        is_first, has_ended = index not in self._replies, item.HasField("result")
        self._replies[index] = item
        self._replayed.setdefault(index, item.replayed)
        if has_ended or (self._request.wait == self._wait and not self._sink):
            self._unanswered.discard(index)
        if self._sink and is_first and not (item.replayed and has_ended):
            self._awaiting_events[_key(self.calls[index])] = index

    def note_failure(self) -> None:
        if not self._request.secrets or self._wait == pb.WAIT_NONE:
            return
        if self._replies:
            self._wait_with_a_deadline()
        else:  # A try that is cut short would not tell whether it had recorded the calls.
            self._request.wait = pb.WAIT_NONE

    def note_success(self) -> bool:
        """Return whether the calls have only been recorded, and another try must wait for them."""
        if self._request.wait == self._wait:
            return False
        self._wait_with_a_deadline()
        return bool(self._unanswered)

    def _wait_with_a_deadline(self) -> None:
        self._request.wait, self.try_timeout = self._wait, _RESEND_SECRETS_EVERY

    def watch_request(self) -> pb.WatchEventsRequest | None:
        """Return the narrowest watch that covers these calls, if a sink wants their events."""
        if not self._sink:
            return None
        sessions, ids = {c.session_id for c in self.calls}, {c.id for c in self.calls}
        return pb.WatchEventsRequest(
            session_id=sessions.pop() if len(sessions) == 1 else "",
            call_id=ids.pop() if len(ids) == 1 else "",
            awaited=self._refs(),
        )

    @property
    def awaits_events(self) -> bool:
        return bool(self._awaiting_events)

    def reads_for(self, events: Sequence[Event]) -> dict[int, pb.GetCallRequest]:
        """Return a request for each call that these events end, by the call's index."""
        ended = [event.call for event in events if isinstance(event, ToolFinished)]
        return {
            index: requests.get_call(call.id, call.session_id, call.turn)
            for call in ended
            if (index := self._awaiting_events.get(_key(call), -1)) in self._unanswered
        }

    def take_stored(self, index: int, response: pb.GetCallResponse) -> None:
        self._replies[index] = response
        self._unanswered.remove(index)

    def emit(self, events: Sequence[Event]) -> None:
        for event in events:
            if self._sink and (key := _key(event.call)) in self._awaiting_events:
                if isinstance(event, ToolFinished):
                    del self._awaiting_events[key]
                self._sink.emit(event)

    def secrets_are_due(self, response: pb.WatchEventsResponse) -> bool:
        """Return whether to send the request again, after this message of the watch."""
        may_have_moved = not response.events  # It is a heartbeat, or the watch has (re)connected.
        is_overdue = time.monotonic() - self._sent_at > _RESEND_SECRETS_EVERY
        return bool(self._request.secrets and self._unanswered and (may_have_moved or is_overdue))

    def cancel_request(self) -> pb.CancelRequest:
        return pb.CancelRequest(calls=self._refs(), reason="the caller was interrupted")

    def _refs(self) -> list[call_pb2.CallRef]:
        return [call_pb2.CallRef(id=c.id, session_id=c.session_id, turn=c.turn) for c in self.calls]

    def replies(self) -> list[CallReply]:
        return [
            CallReply(
                call=wire.read_call(self._replies[index].call),
                result=self._result(index),
                replayed=self._replayed[index],
            )
            for index in range(len(self.calls))
        ]

    def results(self) -> list[ToolResult]:
        results = [result for result in map(self._result, range(len(self.calls))) if result]
        assert len(results) == len(self.calls), "WAIT_RESULT gives every call a result"
        return results

    def _result(self, index: int) -> ToolResult | None:
        reply = self._replies[index]
        if not reply.HasField("result"):
            return None
        result = wire.read_result(reply.result)
        return PrunedResult(**asdict(result)) if reply.call.is_pruned else result


def _with_key(call: ToolCall, context: ExecutionContext | None) -> ToolCall:
    """Fill in the call's key. The client makes the id, so that the call is safe to send again."""
    return replace(
        call,
        id=call.id or f"tc_{os.urandom(8).hex()}",
        tool_name=well_formed(call.tool_name),
        session_id=call.session_id or (context.session_id if context else ""),
        turn=call.turn or (context.turn if context else 0),
    )


def _key(call: ToolCall) -> _Key:
    return call.session_id, call.turn, call.id
