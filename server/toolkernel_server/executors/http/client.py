"""An HTTP client that bounds what it reads, and knows whether a request may have arrived."""

import re
import ssl
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx2

from toolkernel._shared import exact_json
from toolkernel_server.errors import ConfigError
from toolkernel_server.parsing.json_values import ValueCounter

_T = TypeVar("_T")

_CONNECT_TIMEOUT = 10.0
# A server that closes an idle connection just as we use it leaves a call unknown, and many close
# theirs after 5 s.
_KEEP_IDLE = 2.0
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE_BYTES = 256 * 1024


@dataclass
class Delivery:
    """What became of the requests that one attempt made."""

    may_have_arrived: bool = False
    status: int = 0
    retry_after: str | None = None
    content_type: str = ""
    saw_other: bool = False
    """An answer was 303 See Other, so any later one is about another resource."""
    body: list[bytes] | None = None
    """If this is a list, it gets the pieces of the latest answer's body."""
    _abandoned: bool = False
    _waits: set[anyio.CancelScope] = field(default_factory=set)

    def abandon(self) -> None:
        """Cancel the attempt's requests, in whichever task they wait."""
        self._abandoned = True
        for wait in self._waits:
            wait.cancel()

    async def unless_abandoned(self, wait_for: Callable[[], Awaitable[_T]]) -> _T:
        if not self._abandoned:
            with anyio.CancelScope() as scope:
                self._waits.add(scope)
                try:
                    return await wait_for()
                finally:
                    self._waits.remove(scope)
        raise httpx2.ReadError("the call was abandoned")


delivery: ContextVar[Delivery | None] = ContextVar("delivery", default=None)
"""This is a context variable because the MCP SDK makes its requests in its own tasks."""


class TooLargeError(httpx2.ReadError):
    pass


class _BoundedBody(httpx2.AsyncByteStream):
    """The limit counts the bytes both as they arrive and once they are decompressed."""

    def __init__(
        self,
        body: httpx2.AsyncByteStream,
        max_bytes: int,
        max_values: int | None,
        is_compressed: bool,
    ) -> None:
        self._max_values = max_values
        self._body = body
        self._is_compressed = is_compressed
        self._max_bytes = max_bytes

    def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = self._bounded(aiter(self._body))
        chunks = self._bounded(_decompressed(chunks)) if self._is_compressed else chunks
        chunks = _counted(chunks, self._max_values) if self._max_values else chunks
        noted = delivery.get()
        return _kept(chunks, noted.body) if noted and noted.body is not None else chunks

    async def _bounded(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        size, noted = 0, delivery.get() or Delivery()
        while (chunk := await noted.unless_abandoned(lambda: anext(chunks, None))) is not None:
            if (size := size + len(chunk)) > self._max_bytes:
                raise TooLargeError(f"the response is over {self._max_bytes:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


async def _counted(chunks: AsyncIterator[bytes], max_values: int) -> AsyncIterator[bytes]:
    """A stream of server-sent events may go on for days, so each event is counted afresh."""
    counter, is_event_stream = ValueCounter(), None
    async for chunk in chunks:
        if is_event_stream is None and (start := chunk.lstrip()[:1]):
            is_event_stream = start not in b"[{"
        counter.feed(chunk)
        if counter.count > max_values:
            raise TooLargeError(f"the response has over {max_values:,} JSON values")
        if is_event_stream and (b"\n\n" in chunk or b"\n\r\n" in chunk):
            counter.count = 0
        yield chunk


async def _kept(chunks: AsyncIterator[bytes], body: list[bytes]) -> AsyncIterator[bytes]:
    body.clear()
    async for chunk in chunks:
        body.append(chunk)
        yield chunk


async def _decompressed(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield small pieces, where the HTTP client would decompress each chunk whole."""
    inflater, is_whole = zlib.decompressobj(_GZIP_OR_ZLIB), True
    try:
        async for data in chunks:
            while True:
                piece, is_whole = inflater.decompress(data, _PIECE_BYTES), inflater.eof
                data = inflater.unused_data if is_whole else inflater.unconsumed_tail
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB) if is_whole else inflater
                yield piece
                await anyio.sleep(0)
                if not data and (is_whole or len(piece) < _PIECE_BYTES):
                    break
    except zlib.error:
        is_whole = False
    if not is_whole:
        raise httpx2.DecodingError("the response's compression is broken")


class _Client(httpx2.AsyncClient):
    def build_request(self, method: str, url: httpx2.URL | str, **options: Any) -> httpx2.Request:
        """The MCP SDK gives its message as `json`, with stand-ins for the long numbers."""
        if (message := options.pop("json", None)) is not None:
            options["content"] = exact_json.restore(exact_json.encode(message).decode())
        return super().build_request(method, url, **options)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        send = partial(super().send, request, **options)
        return await (delivery.get() or Delivery()).unless_abandoned(send)


def make_client(
    url: httpx2.URL,
    headers: Mapping[str, str],
    ca_file: Path | None,
    max_bytes: int,
    auth: httpx2.Auth | None = None,
    max_values: int | None = None,
) -> httpx2.AsyncClient:
    """`max_values` is for a caller that will decode any answer whole, as JSON."""

    async def bound(response: httpx2.Response) -> None:
        if noted := delivery.get():
            noted.status = response.status_code
            noted.retry_after = response.headers.get("retry-after")
            noted.content_type = response.headers.get("content-type", "").lower()
            noted.saw_other |= response.status_code == httpx2.codes.SEE_OTHER
        encoding = response.headers.pop("content-encoding", "").strip().lower() or "identity"
        if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
            raise httpx2.DecodingError(f"the response has the encoding {encoding[:40]!r}")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _BoundedBody(
            response.stream, max_bytes, max_values, encoding != "identity"
        )

    return _Client(
        auth=auth,
        headers={**headers, "accept-encoding": "identity"},
        # One caller's cookies must never travel with another's call.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        verify=trust(ca_file),
        # Requests to loopback never go through a proxy.
        trust_env=not re.fullmatch(r"localhost|127[.\d]+|::1", url.host),
        timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),
        limits=httpx2.Limits(max_keepalive_connections=64, keepalive_expiry=_KEEP_IDLE),
        event_hooks={"request": [_trace], "response": [bound]},
    )


def trust(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return _context(ca_file, ca_file and ca_file.stat().st_mtime_ns)
    except OSError as error:
        raise ConfigError(f"cannot use {ca_file} as ca_file: {error.strerror}") from None


@lru_cache
def _context(ca_file: Path | None, modified_at: int | None) -> ssl.SSLContext:
    """The file's time is part of the cache's key, so that a reload takes up a new file."""
    return ssl.create_default_context(cafile=ca_file) if ca_file else httpx2.create_ssl_context()


async def _trace(request: httpx2.Request) -> None:
    if noted := delivery.get():

        async def on_step(step: str, info: Mapping[str, Any]) -> None:
            if step.endswith("send_request_headers.started"):
                noted.may_have_arrived |= info["request"].method != b"CONNECT"

        request.extensions["trace"] = on_step


def check_url(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL as error:
        raise ConfigError(f"url: {error}") from None
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise ConfigError("url: it must start with http:// or https:// and a host")
    return url
