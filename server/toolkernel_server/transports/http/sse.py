"""Server-sent events."""

import asyncio
from http import HTTPStatus
from typing import Self

from toolkernel_server.transports.http.exchange import Exchange

_KEEPALIVE_INTERVAL = 10.0
# The second header stops nginx from holding events back.
_HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}


class EventStream:
    """Inside its `with` block, comments are sent so that no proxy takes the stream for idle.

    The response starts at the first event or comment, so an early refusal keeps its HTTP status.
    """

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def __enter__(self) -> Self:
        self._keeping_alive = asyncio.create_task(self._keep_alive())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._keeping_alive.cancel()

    async def send(self, data: bytes, *, id: int | None = None, event: str = "") -> None:
        """Send one event. `data` must be a single line, as compact JSON is."""
        fields = (f"event: {event}\n" if event else "") + ("" if id is None else f"id: {id}\n")
        await self._write(b"%sdata: %s\n\n" % (fields.encode(), data))

    async def end(self) -> None:
        """End the response, after the `with` block."""
        await self._start()
        await self._exchange.end()

    async def _start(self) -> None:
        if not self._exchange.has_started:
            await self._exchange.start(HTTPStatus.OK, "text/event-stream", _HEADERS)

    async def _write(self, data: bytes) -> None:
        await self._start()
        await self._exchange.write(data)

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(_KEEPALIVE_INTERVAL)
            await self._write(b": keep-alive\n\n")
