"""The transport with no socket, which joins a client to a kernel on the same event loop."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from toolkernel._shared.tracing import trace_headers
from toolkernel_server.api.dispatch import Api, Authorized


class InProcessTransport:
    """It implements the client's `Transport`. Errors reach the client as the API raised them.

    An endpoint that makes requests on behalf of a remote caller gives that caller's `headers` and
    `certificate_names`, which are checked for each request. `on_recorded` is as in `Authorized`.
    """

    def __init__(
        self,
        api: Api,
        headers: Mapping[str, str] | None = None,
        certificate_names: Sequence[str] = (),
        on_recorded: Callable[[], None] | None = None,
    ) -> None:
        self._api = api
        self._headers = headers
        self._certificate_names = certificate_names
        self._on_recorded = on_recorded
        self.is_gone = False

    async def unary(self, method: str, request: Any) -> Any:
        answering = (await self._authorize(method)).unary(request)
        del request
        return await answering

    async def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        async with aclosing((await self._authorize(method)).stream(request)) as responses:
            del request
            async for response in responses:
                yield response
                del response

    async def close(self) -> None:
        self.is_gone = True

    async def _authorize(self, method: str) -> Authorized:
        headers = trace_headers() if self._headers is None else self._headers
        authorized = await self._api.authorize(method, headers, self._certificate_names)
        if self._on_recorded:
            authorized.on_recorded(self._on_recorded)
        return authorized
