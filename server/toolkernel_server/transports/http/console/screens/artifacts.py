"""Serves an artifact, in a form that no browser will run.

The API does not give an artifact's type, so it comes from the address, which anybody can write.
Only the types below are believed, and none of them can hold a script.
"""

from contextlib import aclosing
from http import HTTPStatus
from urllib.parse import quote

from toolkernel.v1.kernel_pb2 import ReadArtifactRequest
from toolkernel_server.transports.http.console.rendering import HEADERS
from toolkernel_server.transports.http.console.visit import Visit
from toolkernel_server.transports.http.exchange import Exchange

IMAGES = frozenset(f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp", "avif"))
SOUNDS = frozenset(f"audio/{kind}" for kind in ("wav", "mpeg", "ogg", "flac", "mp4", "webm"))


async def send(visit: Visit, exchange: Exchange) -> None:
    claimed, name = visit.text("type"), quote(visit.text("name")[:200] or "artifact", safe="")
    media_type = claimed if claimed in IMAGES | SOUNDS else "application/octet-stream"
    headers = HEADERS | {
        "content-disposition": f"attachment; filename*=UTF-8''{name}",
        "content-security-policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    }
    request = ReadArtifactRequest(id=visit.text("id"))
    await exchange.read_body(visit.caller.scope)
    async with (
        exchange.while_connected(),
        aclosing(visit.transport.stream("ReadArtifact", request)) as chunks,
    ):
        first = await anext(chunks, None)  # A refusal comes here, while there can be an error page.
        await exchange.start(HTTPStatus.OK, media_type, headers)
        await exchange.write(first.data if first else b"")
        async for chunk in chunks:
            await exchange.write(chunk.data)
    await exchange.end()
