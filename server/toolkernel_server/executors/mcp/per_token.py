"""The connections to a remote MCP server that several scopes use, or that takes calls' secrets.

A connection is opened for one scope and one set of headers, and no other call ever uses it, so
neither a session nor a socket is shared between tenants or tokens. One with secrets is closed when
it has been idle for a minute, which is how long they stay in memory.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from http import HTTPStatus

from toolkernel_server.executors.http.client import Delivery, delivery
from toolkernel_server.executors.http.headers import with_secrets
from toolkernel_server.executors.mcp.connection import Connection
from toolkernel_server.executors.mcp.options import Server
from toolkernel_server.executors.mcp.transports import Connect
from toolkernel_server.executors.protocol import AttemptContext

_log = logging.getLogger("toolkernel")

_IDLE_WITH_SECRETS = 60.0
_MAX_IDLE = 100
_CLOSE_TIMEOUT = 5.0


class CredentialRefusedError(Exception):
    pass


class _Held:
    """The SDK's client must be entered and left in one task, so each connection has its own."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.users = 0
        self.status = 0
        self.tried = asyncio.Event()

    async def keep(self, label: str, options: Server) -> None:
        connection = self.connection
        idle_for = _IDLE_WITH_SECRETS if options.takes_secrets else options.idle_timeout
        delivery.set(noted := Delivery())
        try:
            async with asyncio.timeout(options.connect_timeout) as limit, connection.client:
                limit.reschedule(None)
                self.tried.set()
                while self.users or not connection.lost:
                    try:
                        await asyncio.wait_for(connection.changed.wait(), idle_for)
                        connection.changed.clear()
                    except TimeoutError:
                        if not self.users:
                            connection.lose("it is idle")
        except Exception as error:  # Its text could hold a header.
            self.status = noted.status
            _log.warning(
                "%s: a caller cannot connect: %s", label, noted.status or type(error).__name__
            )
        finally:
            connection.lose("it has ended")
            self.tried.set()


class PersonalConnections:
    def __init__(
        self, label: str, options: Server, connect_with: Callable[[Mapping[str, str]], Connect]
    ) -> None:
        self._label = label
        self._options = options
        self._connect_with = connect_with
        self._held: dict[tuple[str, ...], _Held] = {}  # The one that was used last comes last.
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def use(self, context: AttemptContext) -> AsyncIterator[Connection | None]:
        """Give None if the server is down. This raises InputError and CredentialRefusedError."""
        headers = {k: with_secrets(v, context.secrets) for k, v in self._options.headers.items()}
        held = self._hold((context.attempt.scope, *headers.values()), headers)
        held.users += 1
        try:
            with context.attempt.timeout_paused():
                await held.tried.wait()
            is_refused = held.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            if is_refused and self._options.takes_secrets:
                raise CredentialRefusedError(
                    f"The tool's server refuses the call's secret ({held.status})."
                )
            yield None if held.connection.lost else held.connection
        finally:
            held.users -= 1
            held.connection.changed.set()
            for spare in [each for each in self._held.values() if not each.users][:-_MAX_IDLE]:
                spare.connection.lose("too many are idle")

    async def close(self) -> None:
        for held in self._held.values():
            held.connection.lose("the executor is closed")
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._tasks), _CLOSE_TIMEOUT)

    def _hold(self, key: tuple[str, ...], headers: Mapping[str, str]) -> _Held:
        held = self._held.pop(key, None)
        if held is None or held.connection.lost:
            held = _Held(Connection(self._connect_with(headers)))
            self._tasks.add(task := asyncio.create_task(self._keep(key, held), context=Context()))
            task.add_done_callback(self._tasks.discard)
        self._held[key] = held
        return held

    async def _keep(self, key: tuple[str, ...], held: _Held) -> None:
        await held.keep(self._label, self._options)
        if self._held.get(key) is held:
            del self._held[key]
