"""One HTTP request and its response, over ASGI.

A route finds out who is calling before it reads the body, so a refused request costs little. A
large body is read only once its scope has room for it in memory, and until then TCP leaves it with
its sender. That room is given back when the request is recorded, or at the latest when it ends.

A large response is written in pieces, each once the client has taken the last. Until then it counts
among its scope's unread bytes.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

import msgspec
from starlette.types import Message, Receive, Scope, Send

from toolkernel._shared.value import EMPTY_MAP
from toolkernel_server.concurrency.gates import Budget, Ticket
from toolkernel_server.concurrency.pacing import QUICK_BYTES, Pacer
from toolkernel_server.concurrency.tally import Tally
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.errors import overloaded
from toolkernel_server.parsing.json_values import count_values
from toolkernel_server.transports.http.errors import DisconnectedError, HttpError
from toolkernel_server.units import KIB, MIB

JSON = "application/json"

_TINY, _SMALL = 4 * KIB, 64 * KIB
_MAX_JSON_VALUES = 250_000
_BYTES_PER_VALUE = 100  # This is about what a small object takes in memory.
_PARSED_BYTES_PER_SCOPE = 256 * MIB


class BodyLimits(NamedTuple):
    max_bytes: int
    timeout: float
    memory: Budget
    """It holds the bytes that each scope has arriving, over all its connections."""
    parsed: Tally
    """It estimates the memory of the JSON documents that each scope's open requests keep."""
    unread: Tally
    pacer: Pacer


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send, limits: BodyLimits) -> None:
        self.asgi_scope = scope
        self.receive = receive
        self.headers = _joined(scope["headers"])
        self.certificate_names: Sequence[str] = scope["state"]["certificate_names"]
        self.media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        self.response_headers: dict[str, str] = {}
        """These are added to the response, whoever starts it."""
        self.has_started = False
        self.tenant = ""
        """This is the scope that the bodies count against, once the caller is known."""
        self._send = send
        self._limits = limits
        self._memory: Ticket | None = None
        self._parsed_bytes = 0
        self._writing: asyncio.Lock | None = None

    def require_media_type(self, accepted: Collection[str]) -> None:
        """A web page can post a form or plain text to any address, so no route accepts those."""
        if self.media_type not in accepted:
            listed = ", ".join(accepted)
            message = f"the content-type is {self.media_type!r}, and must be one of: {listed}"
            status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE
            raise HttpError("INVALID_ARGUMENT", message, status, {"accept-post": listed})

    async def read_body(self, tenant: str, max_bytes: int | None = None) -> bytes:
        """Return the whole body, at a moment when the event loop has time to parse it."""
        self.tenant = tenant
        body = await self._read(min(self._limits.max_bytes, max_bytes or self._limits.max_bytes))
        if len(body) > _TINY:
            await self._limits.pacer.wait_if_crowded(tenant)
        return body

    async def read_document(self, tenant: str) -> bytes:
        """Return a JSON body for a route that keeps it, parsed, until the request ends."""
        if len(body := await self.read_body(tenant)) > _TINY:
            size = len(body) + _BYTES_PER_VALUE * await count_json_values(tenant, body)
            if self._limits.parsed[tenant] >= (most := _PARSED_BYTES_PER_SCOPE):
                raise overloaded(f"this scope's open requests already take over {most:,} bytes")
            self._limits.parsed.add(tenant, size)
            self._parsed_bytes = size
            await self._limits.pacer.wait_if_crowded(tenant)
        return body

    async def _read(self, max_bytes: int) -> bytes:
        if self.headers.get("content-encoding", "identity") != "identity":
            raise compression_refused()
        timeout, memory = self._limits.timeout, self._limits.memory
        declared = int(self.headers.get("content-length", 0))  # The parser has checked its form.
        _check_size(declared, max_bytes)
        loop, chunks, size = asyncio.get_running_loop(), [], 0
        try:
            async with asyncio.timeout(timeout) as deadline:
                while True:
                    if max(size, declared) > _SMALL and not self._memory:
                        deadline.reschedule(None)  # The wait for memory is not the sender's fault.
                        self._memory = await memory.acquire(self.tenant, declared or max_bytes)
                        deadline.reschedule(loop.time() + timeout)
                    message = await self.receive()
                    if message["type"] == "http.disconnect":
                        raise DisconnectedError
                    chunks.append(message["body"])
                    _check_size(size := size + len(chunks[-1]), max_bytes)
                    if not message["more_body"]:
                        return b"".join(chunks)
        except TimeoutError:
            late = f"the request's body did not arrive within {timeout:g} s"
            status = HTTPStatus.REQUEST_TIMEOUT
            raise HttpError("DEADLINE_EXCEEDED", late, status, {"connection": "close"}) from None

    def release_memory(self) -> None:
        if self._memory:
            self._memory.release()

    def close(self) -> None:
        self.release_memory()
        if self._parsed_bytes:
            self._limits.parsed.add(self.tenant, -self._parsed_bytes)

    @asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """Cancel the block and raise DisconnectedError if the client goes. Read the body first."""

        async def expire_on_disconnect(connected: asyncio.Timeout) -> None:
            while (await self.receive())["type"] != "http.disconnect":
                pass
            connected.reschedule(0)

        try:
            async with asyncio.timeout(None) as connected:
                watching = asyncio.create_task(expire_on_disconnect(connected))
                try:
                    yield
                finally:
                    watching.cancel()
        except TimeoutError:
            if connected.expired():
                raise DisconnectedError from None
            raise

    async def respond(
        self, status: int, body: bytes, content_type: str, headers: Mapping[str, str] = EMPTY_MAP
    ) -> None:
        await self.start(status, content_type, {"content-length": str(len(body)), **headers})
        await self.end(body)

    async def respond_json(
        self, value: object, status: int = HTTPStatus.OK, headers: Mapping[str, str] = EMPTY_MAP
    ) -> None:
        await self.respond(status, msgspec.json.encode(value), JSON, headers)

    async def start(
        self, status: int, content_type: str, headers: Mapping[str, str] = EMPTY_MAP
    ) -> None:
        fields = _encoded({"content-type": content_type, **headers})
        await self.send({"type": "http.response.start", "status": int(status), "headers": fields})

    async def write(self, data: bytes) -> None:
        """This waits while the client is not reading."""
        await self.send({"type": "http.response.body", "body": data, "more_body": True})

    async def end(self, data: bytes = b"") -> None:
        await self.send({"type": "http.response.body", "body": data})

    async def send(self, message: Message) -> None:
        """This is ASGI's `send`, for a route that hands its request to another application."""
        if message["type"] == "http.response.start":
            self.has_started = True
            if self.response_headers:
                message["headers"] = [*message.get("headers", ()), *_encoded(self.response_headers)]
        if len(body := message.get("body", b"")) <= _SMALL and not self._writing:
            return await self._send(message)
        # The lock keeps a keep-alive comment from falling between two pieces.
        self._writing = self._writing or asyncio.Lock()
        with self._limits.unread.holding(self.tenant, len(body)):
            async with self._writing:
                return await self._send_in_pieces(body, message.get("more_body", False))

    async def _send_in_pieces(self, body: bytes, has_more: bool) -> None:
        """A client may pause a stream for as long as it likes, but not the end of a response."""
        abort, sent = self.asgi_scope["state"]["abort"], 0
        try:
            for start in range(0, len(body) or 1, _SMALL):
                more_body = has_more or start + _SMALL < len(body)
                piece = {"body": body[start : start + _SMALL], "more_body": more_body}
                async with asyncio.timeout(None if has_more else self._limits.timeout):
                    await self._send({"type": "http.response.body", **piece})
                sent += 1
        except TimeoutError:
            abort()
        except asyncio.CancelledError:
            if sent:  # Nothing can follow half a message.
                abort()
            raise


async def count_json_values(scope: str, text: bytes) -> int:
    """Return their number, or raise HttpError if they are too many to parse."""
    is_large = len(text) > QUICK_BYTES
    count = (
        await run_on_thread(scope, partial(count_values, text)) if is_large else count_values(text)
    )
    if count > (most := _MAX_JSON_VALUES):
        message = f"the request has over {most:,} JSON values, where a string counts as one"
        raise HttpError("RESOURCE_EXHAUSTED", message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    return count


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        message = f"the request is over the limit of {max_bytes:,} bytes"
        raise HttpError("RESOURCE_EXHAUSTED", message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


def compression_refused() -> HttpError:
    return HttpError("UNIMPLEMENTED", "the request is compressed; the only encoding is identity")


def _joined(fields: Sequence[tuple[bytes, bytes]]) -> dict[str, str]:
    """Repeated headers are joined, so that two credentials or two hosts match nothing."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in fields:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _encoded(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]
