"""The asyncio client."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Self

from toolkernel._client import requests
from toolkernel._client.call_rpcs import Operations
from toolkernel._client.plans import AsyncPlans
from toolkernel._client.requester import Requester
from toolkernel._shared.endpoint import Endpoint, Token
from toolkernel._shared.events import Event, EventKind
from toolkernel._shared.live_output import OutputPiece
from toolkernel._shared.rpc.drivers import AsyncioDriver
from toolkernel._shared.rpc.transports import AsyncTransport
from toolkernel._shared.tls import Tls
from toolkernel._shared.transport import Transport


class AsyncClient(Operations):
    """The asyncio form of Client. Cancelling the task that waits for a call cancels the call."""

    def __init__(
        self,
        target: str | None = None,
        *,
        token: Token | None = None,
        tls: Tls | bool = False,
        reconnect_timeout: float = 30.0,
        scope: str = "",
        _transport: Transport | None = None,
    ) -> None:
        self._transport: Transport = _transport or AsyncTransport(
            Endpoint(target, token, tls, scope)
        )
        super().__init__(Requester(AsyncioDriver(self._transport), reconnect_timeout))
        self.plans = AsyncPlans(self._requester)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        try:
            await self._requester.finish_cancels()
        finally:
            await self._transport.close()

    async def watch(
        self,
        *,
        after_sequence: int | None = None,
        session_id: str = "",
        call_id: str = "",
        tool_name: str = "",
        kinds: Sequence[EventKind] = (),
        stop_at_end: bool = False,
    ) -> AsyncGenerator[Event, None]:
        """Unlike Client's, a watch without `after_sequence` starts when it is first iterated."""
        request = requests.watch(after_sequence, session_id, call_id, tool_name, kinds, stop_at_end)
        async with aclosing(self._requester.stream("WatchEvents", request)) as responses:
            async for response in responses:
                for event in requests.read_events(response):
                    yield event

    async def stream_output(
        self,
        id: str,
        *,
        session_id: str = "",
        turn: int = 0,
        attempt: int = 0,
        offset: int = 0,
        follow: bool = True,
    ) -> AsyncGenerator[OutputPiece, None]:
        request = requests.read_output(id, session_id, turn, attempt, offset, follow)
        async with aclosing(self._requester.stream("ReadOutput", request)) as responses:
            async for response in responses:
                for piece in requests.read_pieces(response):
                    yield piece
