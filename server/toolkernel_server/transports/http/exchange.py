"""One HTTP request and its response, over ASGI.

A route finds out who is calling before it reads the body, so a refused request costs little. A
large body is read only once its scope has room for it in memory, and until then TCP leaves it with
its sender. That room is given back when the request is recorded, or at the latest when it ends.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import NamedTuple

import msgspec
from starlette.types import Message, Receive, Scope, Send

from toolkernel._shared.value import EMPTY_MAP
from toolkernel_server.concurrency.gates import Budget, Ticket
from toolkernel_server.transports.http.errors import DisconnectedError, HttpError
from toolkernel_server.units import KIB

JSON = "application/json"

_SMALL = 64 * KIB


class BodyLimits(NamedTuple):
    max_bytes: int
    timeout: float
    memory: Budget
    """It holds the bytes that each scope has arriving, over all its connections."""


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
        self._send = send
        self._limits = limits
        self._memory: Ticket | None = None

    def require_media_type(self, accepted: Collection[str]) -> None:
        """A web page can post a form or plain text to any address, so no route accepts those."""
        if self.media_type not in accepted:
            listed = ", ".join(accepted)
            message = f"the content-type is {self.media_type!r}, and must be one of: {listed}"
            status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE
            raise HttpError("INVALID_ARGUMENT", message, status, {"accept-post": listed})

    async def read_body(self, tenant: str) -> bytes:
        """Return the whole body. `tenant` is the scope whose memory a large one counts against."""
        if self.headers.get("content-encoding", "identity") != "identity":
            raise compression_refused()
        max_bytes, timeout, memory = self._limits
        declared = int(self.headers.get("content-length", 0))  # The parser has checked its form.
        self._check_size(declared)
        loop, chunks, size = asyncio.get_running_loop(), [], 0
        try:
            async with asyncio.timeout(timeout) as deadline:
                while True:
                    if max(size, declared) > _SMALL and not self._memory:
                        deadline.reschedule(None)  # The wait for memory is not the sender's fault.
                        self._memory = await memory.acquire(tenant, declared or max_bytes)
                        deadline.reschedule(loop.time() + timeout)
                    message = await self.receive()
                    if message["type"] == "http.disconnect":
                        raise DisconnectedError
                    chunks.append(message["body"])
                    self._check_size(size := size + len(chunks[-1]))
                    if not message["more_body"]:
                        return b"".join(chunks)
        except TimeoutError:
            late = f"the request's body did not arrive within {timeout:g} s"
            status = HTTPStatus.REQUEST_TIMEOUT
            raise HttpError("DEADLINE_EXCEEDED", late, status, {"connection": "close"}) from None

    def release_memory(self) -> None:
        if self._memory:
            self._memory.release()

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
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end(self, data: bytes = b"") -> None:
        await self._send({"type": "http.response.body", "body": data})

    async def send(self, message: Message) -> None:
        """This is ASGI's `send`, for a route that hands its request to another application."""
        if message["type"] == "http.response.start":
            self.has_started = True
            if self.response_headers:
                message["headers"] = [*message.get("headers", ()), *_encoded(self.response_headers)]
        await self._send(message)

    def _check_size(self, size: int) -> None:
        if size > self._limits.max_bytes:
            message = f"the request is over the limit of {self._limits.max_bytes:,} bytes"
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
