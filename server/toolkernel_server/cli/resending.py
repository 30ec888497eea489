"""A transport to a running server that sends each request again through outages."""

from toolkernel._shared.endpoint import Endpoint
from toolkernel._shared.rpc.drivers import AsyncioDriver
from toolkernel._shared.rpc.resender import Resender
from toolkernel._shared.rpc.transports import AsyncTransport

_RECONNECT_TIMEOUT = 30.0


class ResendingTransport(Resender):
    """It implements the client's `Transport`, with the Python client's own backoff."""

    is_gone = False

    def __init__(self, endpoint: Endpoint) -> None:
        self._transport = AsyncTransport(endpoint)
        super().__init__(AsyncioDriver(self._transport), _RECONNECT_TIMEOUT)

    async def close(self) -> None:
        await self._transport.close()
