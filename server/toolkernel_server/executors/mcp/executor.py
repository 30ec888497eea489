"""One MCP server: its connection, its list of tools, and calls to them."""

import asyncio
import logging
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import mcp_types as types
import pydantic
from mcp.client import Client, IncomingMessage, MCPMessage, SendNext
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from msgspec.structs import replace

from toolkernel import Effect, ErrorKind, ExecutionContext, ToolCall, ToolResult
from toolkernel_server.executors.discovery import Discovery, RemoteCatalog
from toolkernel_server.executors.host import interruptible, off_the_clock
from toolkernel_server.executors.http.client import Delivery, TooLargeError, delivery
from toolkernel_server.executors.http.responses import GATEWAY_FAILURES
from toolkernel_server.executors.mcp import mapping
from toolkernel_server.executors.mcp.transports import Connect

_log = logging.getLogger("toolkernel")

_RELIST_AT_MOST_EVERY = 0.5


class _Connection:
    def __init__(self, connect: Connect) -> None:
        self.lost: str | None = None
        self.stirred = asyncio.Event()
        """The tools have changed, or the connection is lost."""
        self._listed: dict[str, dict[str, Any]] = {}
        self.client = Client(
            connect(self.lose),
            message_handler=self._on_message,
            middleware=[self._keep_listing],
            validate_tool_results=False,  # An output schema informs; it is not enforced.
            cache=None,
        )

    def lose(self, why: str) -> None:
        self.lost = self.lost or why
        self.stirred.set()

    async def page_of_tools(self, cursor: str) -> tuple[list[dict[str, Any]], str]:
        page = await self.client.list_tools(cursor=cursor or None)
        return [self._listed[tool.name] for tool in page.tools], page.next_cursor or ""

    async def listen_for_changes(self) -> None:
        """Servers from before 2026-07-28 send theirs unasked. The timed refresh backs up both."""
        with suppress(ListenNotSupportedError, SubscriptionLost, MCPError):
            async with self.client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self.stirred.set()

    async def _on_message(self, message: IncomingMessage) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.stirred.set()

    async def _keep_listing(self, message: MCPMessage[Any], call_next: SendNext) -> Any:
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        named = [t for t in result["tools"] if isinstance(t, dict) and type(t.get("name")) is str]
        self._listed |= {tool["name"]: tool for tool in named}
        return {**result, "tools": [mapping.stand_in_for(tool) for tool in named]}


class McpExecutor(RemoteCatalog):
    def __init__(self, label: str, options: Discovery, connect: Connect, *, trust_hints: bool):
        super().__init__(label, options)
        self._connect = connect
        self._trust_hints = trust_hints
        self._connection: _Connection | None = None
        self._tried = asyncio.Condition()
        self._tries = 0

    async def execute(self, call: ToolCall, context: ExecutionContext) -> ToolResult:
        sent = False
        try:
            with interruptible(context):
                for _ in range(2):  # A server that has forgotten our session ran nothing.
                    if not (connection := self._usable() or await self._next_connection(context)):
                        break
                    sent = True
                    try:
                        return await self._call(connection, call, context)
                    except SessionNotFoundError:
                        sent = False
                        connection.lose("it has ended our session")
        except asyncio.CancelledError:
            if sent or not context.canceller.cancelled:
                raise
        return self._unavailable()

    def _usable(self) -> _Connection | None:
        return self._connection if self._connection and not self._connection.lost else None

    async def _next_connection(self, context: ExecutionContext) -> _Connection | None:
        """Wait for the next try at connecting, and give what came of it."""
        self._wanted.set()
        tries = self._tries
        with off_the_clock(context):
            async with self._tried:
                await self._tried.wait_for(lambda: self._tries > tries)
        return self._usable()

    async def _call(
        self, connection: _Connection, call: ToolCall, context: ExecutionContext
    ) -> ToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or "", progress / total if total else None)

        meta: Any = {"toolkernel/idempotencyKey": context.idempotency_key}
        delivery.set(noted := Delivery())
        try:
            answer = await connection.client.call_tool(
                self._own_name(call), call.input, progress_callback=report, meta=meta
            )
        except SessionNotFoundError:
            raise
        except ConnectionClosedError as error:
            if error.__cause__ is not None and not noted.may_have_arrived:
                _log.warning("%s cannot be reached: %s", self.label, error.__cause__)
                return self._unavailable()
            if isinstance(error.__cause__, TooLargeError):
                return _unreadable("it is past the limit")
            return _LOST
        except MCPError as error:
            if noted.status in (*GATEWAY_FAILURES, HTTPStatus.SERVICE_UNAVAILABLE):
                return _LOST
            status = (
                f" (HTTP {noted.status})" if noted.status >= HTTPStatus.MULTIPLE_CHOICES else ""
            )
            return ToolResult.failure(f"The tool's server says: {error.message}{status}")
        except pydantic.ValidationError:
            return _unreadable("it is not an MCP result")
        self._failures = 0
        return mapping.result_of(answer, context)

    async def _stay_connected(self) -> None:
        connection = _Connection(self._connect)
        counted = False
        try:
            async with asyncio.timeout(self._discovery.connect_timeout) as limit, connection.client:
                await self._relist(connection)
                limit.reschedule(None)
                self._connection, counted = connection, True
                await self._count_try()
                await self._follow_changes(connection)
        except Exception:
            if not connection.lost:
                raise
        finally:
            connection.lose("")
            self._connection = None
            if not counted:
                await self._count_try()
        raise ConnectionError(connection.lost)

    async def _count_try(self) -> None:
        async with self._tried:
            self._tries += 1
            self._tried.notify_all()

    async def _follow_changes(self, connection: _Connection) -> None:
        listening = asyncio.create_task(connection.listen_for_changes())
        try:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(connection.stirred.wait(), self._discovery.refresh)
                if connection.lost:
                    return
                connection.stirred.clear()
                try:
                    await asyncio.wait_for(
                        self._relist(connection), self._discovery.connect_timeout
                    )
                except SessionNotFoundError:
                    return
                except (MCPError, TimeoutError, pydantic.ValidationError) as error:
                    # It may only be busy, and hanging up would lose the calls that are under way.
                    _log.warning("%s did not list its tools again: %r", self.label, error)
                await asyncio.sleep(_RELIST_AT_MOST_EVERY)
        finally:
            listening.cancel()

    async def _relist(self, connection: _Connection) -> None:
        listed = await self._every_page(connection.page_of_tools)
        by_name = {tool["name"]: tool for tool in listed}
        self._publish([mapping.definition_of(tool, self._trust_hints) for tool in by_name.values()])


_LOST = ToolResult.failure("The tool's server went away in mid-call.", kind=ErrorKind.WORKER_LOST)


def _unreadable(why: str) -> ToolResult:
    failure = ToolResult.failure(f"The output cannot be used: {why}.", kind=ErrorKind.OUTPUT_ERROR)
    return replace(failure, effect=Effect.POSSIBLE)
