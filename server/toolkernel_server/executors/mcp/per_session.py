"""Copies of a stdio MCP server, each of which belongs to one scope, workspace or session."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from toolkernel_server.executors.dedicated import DedicatedProcesses, Owner
from toolkernel_server.executors.mcp.connection import Connection
from toolkernel_server.executors.mcp.options import Server
from toolkernel_server.executors.mcp.transports import Connect
from toolkernel_server.executors.protocol import AttemptContext

_log = logging.getLogger("toolkernel")


class _Copy:
    """The SDK's client must be entered and left in one task, so each copy has its own."""

    def __init__(self, connection: Connection, connect_timeout: float) -> None:
        self.connection = connection
        self.tried = asyncio.Event()
        self._timeout = connect_timeout
        self._task = asyncio.create_task(self._keep())

    @property
    def usable(self) -> bool:
        return not self.connection.lost

    async def stop(self) -> None:
        self.connection.lose("it is no longer needed")
        if not self.tried.is_set():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _keep(self) -> None:
        connection = self.connection
        try:
            async with asyncio.timeout(self._timeout) as limit, connection.client:
                limit.reschedule(None)
                self.tried.set()
                while not connection.lost:
                    await connection.changed.wait()
                    connection.changed.clear()
                    await self._drop_if_stuck()
        except Exception as error:
            connection.lose(str(error) or type(error).__name__)
        finally:
            connection.lose("it has ended")
            self.tried.set()

    async def _drop_if_stuck(self) -> None:
        """A server that ignores a cancel may answer nothing more."""
        connection, earlier = self.connection, set(self.connection.calls)
        with suppress(Exception):
            if not connection.lost:
                await asyncio.wait_for(connection.page_of_tools(None), self._timeout)
            return
        if earlier.isdisjoint(connection.calls):
            connection.lose("it no longer lists its tools")


class OwnServers:
    def __init__(self, label: str, options: Server, connect_for: Callable[[Owner], Connect]):
        self._label = label
        self._options = options
        self._connect_for = connect_for
        self._copies = DedicatedProcesses(
            self._start, options, options.max_servers, are_concurrent=True
        )
        self.end_session, self.close = self._copies.end_session, self._copies.close

    @asynccontextmanager
    async def use(self, context: AttemptContext) -> AsyncIterator[Connection | None]:
        """Give None if the server cannot start."""
        async with AsyncExitStack() as stack:
            copy = None
            try:
                copy = await stack.enter_async_context(self._copies.use(context))
            except ConnectionError as error:
                _log.warning("%s cannot start for a call: %s", self._label, error)
            yield copy.connection if copy else None

    async def _start(self, owner: Owner) -> _Copy:
        # Some programs exit unless their first request is the `initialize` of 2025.
        for is_legacy in (False, True):
            connection = Connection(self._connect_for(owner), is_legacy=is_legacy)
            copy = _Copy(connection, self._options.connect_timeout)
            try:
                await copy.tried.wait()
            except asyncio.CancelledError:
                await copy.stop()
                raise
            if copy.usable:
                return copy
        raise ConnectionError(connection.lost)
