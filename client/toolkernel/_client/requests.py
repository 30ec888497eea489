"""Builds the clients' requests and reads their responses, with no I/O."""

from collections.abc import Sequence

from msgspec.structs import replace

from toolkernel._client.replies import CallPage, Preview, StoredCall, Verdict
from toolkernel._shared import wire
from toolkernel._shared.artifacts import Artifact
from toolkernel._shared.calls import Decision, ToolCall
from toolkernel._shared.context import ExecutionContext
from toolkernel._shared.events import Event, EventKind
from toolkernel._shared.live_output import OutputPiece, OutputStream
from toolkernel._shared.text import well_formed
from toolkernel._shared.value import value_from
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb

_VERDICTS = wire.EnumMap(Verdict, pb.Verdict, "VERDICT_")


def preview(call: ToolCall, context: ExecutionContext | None) -> pb.PreviewRequest:
    request = pb.PreviewRequest()
    wire.write_call(request.call, replace(call, tool_name=well_formed(call.tool_name)))
    if context:
        wire.write_context(request.context, context)
    return request


def read_preview(response: pb.PreviewResponse) -> Preview:
    return Preview(
        verdict=_VERDICTS.member[response.verdict],
        reason=response.reason,
        error_kind=wire.ERROR_KINDS.member.get(response.error_kind),
    )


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
        decision=wire.DECISIONS.number[Decision(decision)],
        reason=well_formed(reason),
        actor=well_formed(actor),
    )


def read_stored_call(response: pb.GetCallResponse) -> StoredCall:
    return StoredCall(
        call=wire.read_call(response.call),
        context=wire.read_context(response.context),
        result=wire.read_result(response.result) if response.HasField("result") else None,
        sent_by=response.sent_by,
        sent_by_issuer=response.sent_by_issuer,
        idempotency_key=response.idempotency_key,
    )


def read_call_page(response: pb.ListCallsResponse) -> CallPage:
    return CallPage(
        calls=tuple(map(wire.read_call, response.calls)),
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
        kinds=[wire.EVENT_KINDS.number[EventKind(kind)] for kind in kinds],
        stop_at_end=stop_at_end,
    )


def read_events(response: pb.WatchEventsResponse) -> list[Event]:
    return [event for event in map(wire.read_event, response.events) if event]


def read_artifact(artifact: Artifact | str) -> pb.ReadArtifactRequest:
    return pb.ReadArtifactRequest(id=artifact if isinstance(artifact, str) else artifact.id)


def read_output(
    id: str, session_id: str, turn: int, attempt: int, offset: int, follow: bool
) -> pb.ReadOutputRequest:
    call = get_call(id, session_id, turn).call
    return pb.ReadOutputRequest(call=call, attempt=attempt, offset=offset, follow=follow)


def read_pieces(response: pb.ReadOutputResponse) -> list[OutputPiece]:
    """Return the response's piece, or no piece if the response is a heartbeat."""
    if not (response.data or response.withheld or response.truncated):
        return []
    is_error = response.stream == pb.OUTPUT_STREAM_STDERR
    stream = OutputStream.STDERR if is_error else OutputStream.STDOUT
    return [value_from(response, OutputPiece, stream=stream)]
