"""The routes of the HTTP port, and the checks that come before any of them."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from starlette.types import Receive, Scope, Send

from toolkernel import UnavailableError
from toolkernel_server.api.dispatch import Api
from toolkernel_server.api.rpcs import OPERATIONS
from toolkernel_server.concurrency.gates import Budget
from toolkernel_server.concurrency.tally import Tally
from toolkernel_server.config.loading import Settings
from toolkernel_server.errors import suggestion
from toolkernel_server.transports.http import discovery, mcp_route
from toolkernel_server.transports.http.agui import AguiEndpoint
from toolkernel_server.transports.http.console.routes import Console
from toolkernel_server.transports.http.errors import DisconnectedError, HttpError, failure_of
from toolkernel_server.transports.http.exchange import BodyLimits, Exchange
from toolkernel_server.transports.http.origins import OriginPolicy, answer_preflight
from toolkernel_server.transports.http.rpc import serve_rpc
from toolkernel_server.transports.mcp.endpoint import McpEndpoint
from toolkernel_server.units import MIB

_ARRIVING_BYTES_PER_SCOPE = 16 * MIB
_GET, _POST = ("GET", "HEAD"), ("POST",)


class Route(NamedTuple):
    methods: Sequence[str]
    serve: Callable[[Exchange], Awaitable[None]]
    """What it raises before it has started its response is answered as an error."""


class App:
    """This is an ASGI application."""

    def __init__(self, api: Api, settings: Settings, own_hosts: Sequence[str]) -> None:
        server, max_bytes = settings.server, settings.limits.max_request_bytes
        self._api = api
        self._origins = OriginPolicy([*own_hosts, *server.http_hosts], server.http_origins)
        arriving = Budget(_ARRIVING_BYTES_PER_SCOPE)
        self._limits = BodyLimits(
            max_bytes, server.http_idle_timeout, arriving, Tally(), api.unread, api.pacer
        )
        agui = AguiEndpoint(api, settings.limits)
        self._mcp = McpEndpoint(elicits=server.mcp_elicitation, max_request_bytes=max_bytes)
        serve_mcp = partial(mcp_route.serve_mcp, api, self._mcp)
        self._routes = {
            "/healthz": Route(_GET, self._report_alive),
            "/readyz": Route(_GET, self._report_ready),
            "/ag-ui": Route(_POST, agui.run),
            "/ag-ui/cancel": Route(_POST, agui.cancel),
            discovery.MCP_PATH: Route(mcp_route.METHODS, serve_mcp),
        }
        for name, operation in OPERATIONS.items():
            serve = partial(serve_rpc, api, operation)
            self._routes[f"/{operation.service}/{name}"] = Route(_POST, serve)
        for path, (methods, serve_page) in Console(api).routes().items():
            self._routes[path] = Route(methods, serve_page)
        metadata = Route(_GET, partial(discovery.serve_metadata, api))
        self._routes |= dict.fromkeys(discovery.METADATA_PATHS, metadata)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Requests are served inside this block, which is left before any connection is closed."""
        async with self._mcp.running():
            try:
                yield
            finally:
                self._mcp.shut_down()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send, self._limits)
        try:
            self._origins.check(exchange)
            await self._route(exchange, scope["method"], scope["path"])
        except DisconnectedError:
            pass
        except Exception as error:
            if exchange.has_started:
                raise
            await self._refuse(exchange, error)
        finally:
            exchange.close()

    async def _route(self, exchange: Exchange, method: str, path: str) -> None:
        if not (route := self._routes.get(path)):
            message = f"there is no route {path[:128]!r}; {suggestion(path[:128], self._routes)}"
            raise HttpError("UNIMPLEMENTED", message, HTTPStatus.NOT_FOUND)
        if method in route.methods:
            await route.serve(exchange)
        elif method == "OPTIONS":
            await answer_preflight(exchange, route.methods)
        else:
            allowed = ", ".join(route.methods)
            message = f"{path} takes {allowed}, not {method}"
            status = HTTPStatus.METHOD_NOT_ALLOWED
            raise HttpError("UNIMPLEMENTED", message, status, {"allow": allowed})

    async def _refuse(self, exchange: Exchange, error: Exception) -> None:
        failure = failure_of(error)
        headers = dict(failure.headers)
        if failure.http_status is HTTPStatus.UNAUTHORIZED:
            headers["www-authenticate"] = discovery.challenge(exchange, self._api.issuer)
        await exchange.respond_json(failure.as_json(), failure.http_status, headers)

    async def _report_alive(self, exchange: Exchange) -> None:
        await exchange.respond_json({"status": "alive"})

    async def _report_ready(self, exchange: Exchange) -> None:
        if not self._api.is_serving:
            raise UnavailableError("the server is shutting down, or cannot write to its store")
        await exchange.respond_json({"status": "serving"})
