"""Listens for HTTP on the kernel's own event loop.

uvicorn's connections are used without its `Server`, which would take over the process's signals.
"""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import uvicorn
from uvicorn.server import ServerState

from toolkernel_server.api.dispatch import Api
from toolkernel_server.auth.tls import CurrentTls
from toolkernel_server.config.loading import Settings
from toolkernel_server.transports.addresses import Address, TcpAddress, binding
from toolkernel_server.transports.http.app import App
from toolkernel_server.transports.http.connections import Connection, IdleConnections

_STOP_GRACE = 1.0  # The last responses get this long to leave.
_BACKLOG = 4096


def _use_current_context(
    tls: CurrentTls, connection: ssl.SSLObject | ssl.SSLSocket, *_: object
) -> None:
    """OpenSSL calls this early in each handshake, whether or not the client names a server."""
    if pems := tls():
        connection.context = pems.context


class HttpServer:
    def __init__(self, address: Address, api: Api, settings: Settings, tls: CurrentTls) -> None:
        self._address = address
        self._tls = pems.context if (pems := tls()) else None
        if self._tls:
            self._tls.sni_callback = partial(_use_current_context, tls)
        own_hosts = [address.host.lower()] if isinstance(address, TcpAddress) else []
        self._app = App(api, settings, own_hosts)
        self._state = ServerState()
        config = uvicorn.Config(
            self._app, ws="none", interface="asgi3", log_config=None, proxy_headers=False
        )
        idle = IdleConnections(settings.server.http_idle_timeout)
        self._new_connection = partial(Connection, config, self._state, idle)
        # Any client could fill the log with warnings, by sending what is not HTTP.
        logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
        logging.getLogger("uvicorn.access").propagate = False

    @property
    def url(self) -> str:
        if isinstance(self._address, TcpAddress):
            return f"{'https' if self._tls else 'http'}://{self._address}"
        return str(self._address)

    async def bind(self) -> None:
        """Take the address, without accepting connections yet. Raises ConfigError."""
        loop, address = asyncio.get_running_loop(), self._address
        if isinstance(address, TcpAddress):
            create = partial(loop.create_server, host=address.host, port=address.port)
        else:
            create = partial(loop.create_unix_server, path=str(address.path))
        with binding(address):
            address.check_free()
            self._listener = await create(
                self._new_connection, ssl=self._tls, backlog=_BACKLOG, start_serving=False
            )
        if isinstance(address, TcpAddress):
            self._address = address._replace(port=self._listener.sockets[0].getsockname()[1])

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Close the kernel before leaving this block, so that waiting requests are answered."""
        try:
            async with self._app.running():
                with binding(self._address):
                    await self._listener.start_serving()
                try:
                    yield
                finally:
                    self._listener.close()
                    for connection in list(self._state.connections):
                        connection.shutdown()
                    await self._wait_for_responses()
        finally:
            for connection in list(self._state.connections):
                connection.transport.abort()
            await self._wait_for_responses()

    async def _wait_for_responses(self) -> None:
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=_STOP_GRACE)
