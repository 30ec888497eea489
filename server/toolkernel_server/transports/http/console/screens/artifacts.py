"""Serves files, in a form that no browser will run.

The API does not give an artifact's type, so it comes from the address, which anybody can write.
Only the types below are believed, and none of them can hold a script.
"""

import mimetypes
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from http import HTTPStatus
from urllib.parse import quote

from toolkernel.v1.kernel_pb2 import ReadArtifactRequest
from toolkernel_server.transports.http.console.rendering import HEADERS
from toolkernel_server.transports.http.console.visit import Visit
from toolkernel_server.transports.http.exchange import Exchange

IMAGES = frozenset(f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp", "avif"))
SOUNDS = frozenset(f"audio/{kind}" for kind in ("wav", "mpeg", "ogg", "flac", "mp4", "webm"))

_BYTES = "application/octet-stream"
_EXTENSION = re.compile(r"\.[0-9]?[A-Za-z][A-Za-z0-9]{0,7}\Z")
# Python's own table lacks some of these, and a small container has no other.
_EXTENSIONS = {each: f".{each.partition('/')[2]}" for each in IMAGES | SOUNDS} | {
    "audio/mpeg": ".mp3",
    "audio/mp4": ".m4a",
    "text/markdown": ".md",
}


async def send(visit: Visit, exchange: Exchange) -> None:
    claimed, name = visit.text("type"), visit.text("name") or "artifact"
    if not _EXTENSION.search(name):
        bare = claimed.partition(";")[0].strip().lower()
        name += _EXTENSIONS.get(bare) or mimetypes.guess_extension(bare, strict=False) or ".bin"

    async def chunks() -> AsyncGenerator[bytes, None]:
        request = ReadArtifactRequest(id=visit.text("id"))
        async with aclosing(visit.transport.stream("ReadArtifact", request)) as responses:
            async for response in responses:
                yield response.data

    media_type = claimed if claimed in IMAGES | SOUNDS else _BYTES
    await send_file(visit, exchange, name, chunks(), media_type)


async def send_file(
    visit: Visit,
    exchange: Exchange,
    name: str,
    chunks: AsyncGenerator[bytes, None],
    media_type: str = _BYTES,
) -> None:
    """A long name loses its start, so that it keeps its extension."""
    headers = HEADERS | {
        "content-disposition": f"attachment; filename*=UTF-8''{quote(name[-200:], safe='')}",
        "content-security-policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    }
    await exchange.read_body(visit.caller.scope)
    async with exchange.while_connected(), aclosing(chunks):
        first = await anext(chunks, b"")  # A refusal comes here, while there can be an error page.
        await exchange.start(HTTPStatus.OK, media_type, headers)
        await exchange.write(first)
        async for chunk in chunks:
            await exchange.write(chunk)
    await exchange.end()
