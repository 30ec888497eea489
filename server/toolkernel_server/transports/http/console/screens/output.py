"""The end of what one attempt of a call has written."""

from contextlib import aclosing
from dataclasses import dataclass
from itertools import groupby

from toolkernel import OutputStream, ToolCall
from toolkernel_server.transports.http.console.visit import Visit
from toolkernel_server.units import KIB

_SHOWN_BYTES = 64 * KIB


@dataclass
class Tail:
    attempt: int
    skipped_bytes: int
    is_withheld: bool
    is_truncated: bool
    parts: list[tuple[OutputStream, str]]


async def tail_of(visit: Visit, call: ToolCall) -> Tail | None:
    """Return None if there is nothing to show, not even an earlier attempt to link to."""
    attempt = visit.number("attempt") or call.attempt
    stream = visit.kernel.stream_output(
        call.id,
        session_id=call.session_id,
        turn=call.turn,
        attempt=attempt,
        offset=-_SHOWN_BYTES,
        follow=False,
    )
    async with aclosing(stream):
        pieces = [piece async for piece in stream]
    if not pieces and call.attempt < 2:
        return None
    return Tail(
        attempt,
        max(0, pieces[0].offset) if pieces else 0,
        any(piece.withheld for piece in pieces),
        any(piece.truncated for piece in pieces),
        [
            (kind, b"".join(piece.data for piece in run).decode(errors="replace"))
            for kind, run in groupby(
                (each for each in pieces if each.data), lambda each: each.stream
            )
        ],
    )
