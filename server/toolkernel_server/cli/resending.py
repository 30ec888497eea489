"""A transport to a running server that sends each request again through outages."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from toolkernel._shared.endpoint import Endpoint
from toolkernel._shared.rpc.drivers import AsyncioDriver
from toolkernel._shared.rpc.resender import Resender
from toolkernel._shared.rpc.transports import AsyncTransport

_RECONNECT_TIMEOUT = 30.0


class ResendingTransport:
    """It implements the client's `Transport`, with the Python client's own backoff."""

    is_gone = False

    def __init__(self, endpoint: Endpoint) -> None:
        self._transport = AsyncTransport(endpoint)
        self._resender = Resender(AsyncioDriver(self._transport), _RECONNECT_TIMEOUT)

    async def unary(self, method: str, request: Any) -> Any:
        return await self._resender.unary(method, request)

    async def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        async with aclosing(self._resender.stream(method, request)) as responses:
            async for response in responses:
                yield response

    async def close(self) -> None:
        await self._transport.close()
