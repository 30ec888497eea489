"""What one attempt of a call has written: its end for the call's page, and all of it as a file."""

import codecs
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from toolkernel import CallRef, OutputPiece, OutputStream, Refusal, RefusedError, ToolCall
from toolkernel_server.transports.http.console.screens.artifacts import send_file
from toolkernel_server.transports.http.console.visit import Visit
from toolkernel_server.transports.http.exchange import Exchange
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
    async with aclosing(_read(visit, call, attempt, -_SHOWN_BYTES)) as stream:
        pieces = [piece async for piece in stream]
    if not pieces and call.attempt < 2:
        return None
    # A character can be split between two pieces of its stream.
    decoders = {each: codecs.getincrementaldecoder("utf-8")("replace") for each in OutputStream}
    parts: list[tuple[OutputStream, str]] = []
    for piece in (each for each in pieces if each.data):
        before = parts.pop()[1] if parts and parts[-1][0] is piece.stream else ""
        parts.append((piece.stream, before + decoders[piece.stream].decode(piece.data)))
    if call.finished_at:
        parts += [(name, end) for name, each in decoders.items() if (end := each.decode(b"", True))]
    return Tail(
        attempt,
        max(0, pieces[0].offset) if pieces else 0,
        any(piece.withheld for piece in pieces),
        any(piece.truncated for piece in pieces),
        parts,
    )


async def send(visit: Visit, exchange: Exchange) -> None:
    """The file has the exact bytes of both streams, in the order in which they were written."""
    call, attempt = visit.call_ref(), visit.number("attempt")

    async def chunks() -> AsyncGenerator[bytes, None]:
        async with aclosing(_read(visit, call, attempt, 0)) as pieces:
            async for piece in pieces:
                if piece.withheld:
                    raise RefusedError(Refusal.PERMISSION_DENIED, "this output is withheld")
                yield piece.data

    name = f"{call.id}-attempt-{attempt}.log" if attempt else f"{call.id}.log"
    await send_file(visit, exchange, name, chunks())


def _read(
    visit: Visit, call: ToolCall | CallRef, attempt: int, offset: int
) -> AsyncGenerator[OutputPiece, None]:
    return visit.kernel.stream_output(
        call.id,
        session_id=call.session_id,
        turn=call.turn,
        attempt=attempt,
        offset=offset,
        follow=False,
    )
