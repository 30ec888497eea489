"""Builds the requests and reads the responses that are needed in several places, with no I/O."""

from collections.abc import Sequence

from toolkernel._shared import wire
from toolkernel._shared.events import Event, EventKind
from toolkernel._shared.live_output import OutputPiece, OutputStream
from toolkernel._shared.value import value_from
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb


def get_call(id: str, session_id: str, turn: int) -> pb.GetCallRequest:
    return pb.GetCallRequest(call=call_pb2.CallRef(id=id, session_id=session_id, turn=turn))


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
