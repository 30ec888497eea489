"""One MCP server: its connection, its list of tools, and calls to them."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Any

import pydantic
from mcp.client import InputRequiredRoundsExceededError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from toolkernel import ErrorKind, ToolCall, ToolResult
from toolkernel._shared import exact_json
from toolkernel_server.calls.residence import Residence
from toolkernel_server.executors.discovery import RemoteCatalog
from toolkernel_server.executors.host import Capacity
from toolkernel_server.executors.http.client import Delivery, delivery
from toolkernel_server.executors.mcp import mapping
from toolkernel_server.executors.mcp.as_written import Written
from toolkernel_server.executors.mcp.connection import Connection, InputRequiredError
from toolkernel_server.executors.mcp.options import Server
from toolkernel_server.executors.mcp.per_session import OwnServers
from toolkernel_server.executors.mcp.per_token import CredentialRefusedError, PersonalConnections
from toolkernel_server.executors.mcp.transports import Connect
from toolkernel_server.executors.protocol import AttemptContext
from toolkernel_server.inputs.decoding import InputError
from toolkernel_server.processes.sandbox.sandbox import Sandbox

_log = logging.getLogger("toolkernel")

_RELIST_AT_MOST_EVERY = 0.5
# The notice of a cancel gets this long to be sent. The request is then closed, because a 2025
# server never ends it by itself.
_CLOSE_AFTER_CANCEL = 1.0


class McpExecutor(RemoteCatalog):
    def __init__(
        self,
        label: str,
        options: Server,
        connect: Connect,
        personal: PersonalConnections | OwnServers | None = None,
        *,
        sandbox: Sandbox | None = None,
    ) -> None:
        """With `personal`, calls use those connections, and `connect` serves only for listing."""
        super().__init__(label, options)
        self.listing = self.listing._replace(barred=options.never)
        self.sandbox = sandbox
        self._capacity = Capacity(options.max_servers) if isinstance(personal, OwnServers) else None
        self._options = options
        self._connect = connect
        self._personal = personal
        self._need_tasks: set[str] = set()
        self._connection: Connection | None = None
        self._tried = asyncio.Condition()
        self._tries = 0

    async def execute(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        if self._own_name(call) in self._need_tasks:
            return mapping.lacks("must be run as an MCP task", ErrorKind.UNAVAILABLE)
        sent = False
        try:
            with context.attempt.interruptible():
                for _ in range(2):  # A server that has forgotten our session ran nothing.
                    async with self._connection_for(context) as connection:
                        if not connection:
                            break
                        sent = True
                        try:
                            return await self._call(connection, call, context)
                        except SessionNotFoundError:
                            sent = False
                            connection.lose("it has ended our session")
        except InputError as error:
            return ToolResult.failure(str(error), kind=ErrorKind.VALIDATION_ERROR)
        except CredentialRefusedError as error:
            return ToolResult.failure(str(error), kind=ErrorKind.DENIED)
        except asyncio.CancelledError:
            if sent or not context.canceller.cancelled:
                raise
        return self._unavailable()

    def is_same_as(self, other: RemoteCatalog | None) -> bool:
        """The sandbox, and whether scopes share a connection, depend on the rest of the config."""
        if not (super().is_same_as(other) and isinstance(other, McpExecutor)):
            return False
        return (other.sandbox, bool(other._personal)) == (self.sandbox, bool(self._personal))

    async def end_session(self, scope: str, session_id: str) -> None:
        if isinstance(self._personal, OwnServers):
            await self._personal.end_session(scope, session_id)

    async def close(self) -> None:
        await super().close()
        if self._personal:
            await self._personal.close()

    @asynccontextmanager
    async def _connection_for(self, context: AttemptContext) -> AsyncIterator[Connection | None]:
        if self._personal:
            async with self._personal.use(context) as connection:
                yield connection
        else:
            yield self._usable() or await self._next_connection(context)

    def _usable(self) -> Connection | None:
        return self._connection if self._connection and not self._connection.lost else None

    async def _next_connection(self, context: AttemptContext) -> Connection | None:
        """Wait for the next try at connecting, and return its outcome."""
        self._wanted.set()
        tries = self._tries
        with context.attempt.timeout_paused():
            async with self._tried:
                await self._tried.wait_for(lambda: self._tries > tries)
        return self._usable()

    async def _call(
        self, connection: Connection, call: ToolCall, context: AttemptContext
    ) -> ToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or "", progress / total if total else None)

        meta: Any = {"toolkernel/idempotencyKey": context.idempotency_key, **context.trace_headers}
        # The SDK would round a long number, so it gets a stand-in that the transport turns back.
        arguments = exact_json.decode_with_stand_ins(call.input_json)
        delivery.set(noted := Delivery(body=[]))
        connection.calls.add(report)
        try:
            answer = await connection.client.call_tool(
                self._own_name(call), arguments, progress_callback=report, meta=meta
            )
        except SessionNotFoundError:
            raise
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(_CLOSE_AFTER_CANCEL, noted.abandon)
            connection.changed.set()  # The server may be stuck.
            raise
        except MCPError as error:
            if noted.status >= HTTPStatus.BAD_REQUEST or isinstance(error, ConnectionClosedError):
                connection.changed.set()  # Some servers answer a forgotten session with 400.
            if error.__cause__ is not None and not noted.may_have_arrived:
                _log.warning("%s cannot be reached: %s", self.label, error.__cause__)
                return self._unavailable()
            failure = mapping.failure_of(error, noted)
            if failure.is_unknown and self._options.command:
                # A server that has only hung up may still act, so the loss waits for its death.
                await connection.end("it has closed the connection")
            return failure
        except InputRequiredError as error:
            return mapping.lacks(f"asks for input ({error})", ErrorKind.EXECUTION_ERROR)
        except InputRequiredRoundsExceededError:
            return ToolResult.failure("The tool kept answering input_required, and never ended.")
        except pydantic.ValidationError:
            return mapping.unreadable("it is not an MCP result")
        finally:
            connection.calls.remove(report)
        self._failures = 0
        written = Written.of(answer, noted)
        return await context.attempt.convert_output(
            len(written.data), partial(mapping.result_of, answer, written, context)
        )

    async def _stay_connected(self) -> None:
        tries = self._tries
        try:
            # Some programs exit unless their first request is the `initialize` of 2025.
            for is_legacy in (False, True) if self._options.command else (False,):
                connection = Connection(self._connect, is_legacy=is_legacy)
                await self._use_until_lost(connection)
                if self._tries > tries:
                    break
        finally:
            if self._tries == tries:
                await self._count_try()
        raise ConnectionError(connection.lost)

    async def _use_until_lost(self, connection: Connection) -> None:
        counted = False
        delivery.set(noted := Delivery())
        try:
            async with asyncio.timeout(self._discovery.connect_timeout) as limit, connection.client:
                await self._relist(connection)
                limit.reschedule(None)
                self._connection, counted = connection, True
                await self._count_try()
                await self._follow_changes(connection)
        except Exception:
            if noted.status >= HTTPStatus.MULTIPLE_CHOICES and not counted:
                hint = "; it may need listing_secrets" * self._options.takes_secrets
                connection.lose(f"it answers HTTP {noted.status}{hint}")
            if not connection.lost:
                raise
        finally:
            connection.lose("")
            self._connection = None

    async def _count_try(self) -> None:
        async with self._tried:
            self._tries += 1
            self._tried.notify_all()

    async def _follow_changes(self, connection: Connection) -> None:
        listening = asyncio.create_task(connection.listen_for_changes())
        try:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(connection.changed.wait(), self._discovery.refresh)
                if connection.lost:
                    return
                connection.changed.clear()
                await self._probe(connection)
                await asyncio.sleep(_RELIST_AT_MOST_EVERY)
        finally:
            listening.cancel()

    async def _probe(self, connection: Connection) -> None:
        """List the tools again. If that fails, give up once no earlier call needs the server."""
        earlier = set(connection.calls)
        listing = asyncio.ensure_future(self._relist(connection))
        try:
            await asyncio.wait([listing], timeout=self._discovery.connect_timeout)
            while not listing.done() or listing.exception():
                if connection.lost or earlier.isdisjoint(connection.calls):
                    return connection.lose("it no longer lists its tools")
                await asyncio.sleep(_RELIST_AT_MOST_EVERY)
        finally:
            listing.cancel()
        return None

    async def _relist(self, connection: Connection) -> None:
        listed = await self._every_page(connection.page_of_tools)
        options = self._options
        by_name = {tool["name"]: tool for tool in listed if options.offers(tool["name"])}
        self._need_tasks = {name for name, tool in by_name.items() if mapping.needs_a_task(tool)}
        defaults = self.sandbox.tool_settings if self.sandbox else {}
        tools = [
            mapping.definition_of(each, options.trust_hints, defaults) for each in by_name.values()
        ]
        shared = partial(
            replace,
            capacity=self._capacity,
            affinity=self.label if options.affinity and self._capacity else "",
            residence=Residence.SERVER if options.command else Residence.REMOTE,
        )
        withheld = [tool["name"] for tool in listed if tool["name"] not in by_name]
        self._publish([shared(each) for each in tools], withheld)
