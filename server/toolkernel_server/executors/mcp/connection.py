"""One connection to an MCP server, through the SDK's client."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import mcp_types as types
from mcp.client import Client, IncomingMessage, MCPMessage, SendNext
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import MCPError

from toolkernel_server.executors.mcp import mapping
from toolkernel_server.executors.mcp.transports import Connect

_LISTEN_AGAIN_AFTER = 5.0


class InputRequiredError(Exception):
    """A tool asks its client for something, such as an answer from the user."""


class Connection:
    def __init__(self, connect: Connect, *, is_legacy: bool = False) -> None:
        self.lost: str | None = None
        self.changed = asyncio.Event()
        """The tools may have changed, or the connection is in doubt or lost."""
        self.calls: set[object] = set()
        self._listed: dict[str, dict[str, Any]] = {}
        self._closed = asyncio.Event()
        self.client = Client(
            self._transport(connect),
            mode="legacy" if is_legacy else "auto",
            message_handler=self._on_message,
            middleware=[self._keep_listing, _mend_results],
            # An output schema is only informative, and is not enforced.
            validate_tool_results=False,
            cache=None,
        )

    def lose(self, why: str) -> None:
        self.lost = self.lost or why
        self.changed.set()

    async def end(self, why: str) -> None:
        """Return once the connection's keeper has closed it, which kills a stdio server."""
        self.lose(why)
        await self._closed.wait()

    async def page_of_tools(self, cursor: str | None) -> tuple[list[dict[str, Any]], str | None]:
        page = await self.client.list_tools(cursor=cursor)
        return [self._listed[tool.name] for tool in page.tools], page.next_cursor

    async def listen_for_changes(self) -> None:
        """Subscribe to changes of the tools.

        Servers from before 2026-07-28 announce them unasked. The timed refresh catches any that are
        missed.
        """
        with suppress(ListenNotSupportedError, MCPError):
            while True:
                with suppress(SubscriptionLost):
                    async with self.client.listen(tools_list_changed=True) as changes:
                        async for _ in changes:
                            self.changed.set()
                self.changed.set()  # The server may have restarted.
                await asyncio.sleep(_LISTEN_AGAIN_AFTER)

    @asynccontextmanager
    async def _transport(self, connect: Connect) -> AsyncIterator[Any]:
        try:
            async with connect(self.lose) as streams:
                yield streams
        finally:
            self._closed.set()

    async def _on_message(self, message: IncomingMessage) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.changed.set()

    async def _keep_listing(self, message: MCPMessage[Any], call_next: SendNext) -> Any:
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        named = [t for t in result["tools"] if isinstance(t, dict) and type(t.get("name")) is str]
        self._listed |= {tool["name"]: tool for tool in named}
        return {**result, "tools": [mapping.stand_in_for(tool) for tool in named]}


async def _mend_results(message: MCPMessage[Any], call_next: SendNext) -> Any:
    result = await call_next(message)
    if message.method != "tools/call":
        return result
    # Without requests, the server only wants to be asked again, and the SDK does that.
    if result.get("resultType") == "input_required" and (asked := result.get("inputRequests")):
        requests = asked.values() if isinstance(asked, dict) else ()
        methods = {str(each.get("method")) for each in requests if isinstance(each, dict)}
        raise InputRequiredError(", ".join(sorted(methods)))
    if "structuredContent" in result and result.get("content") is None:
        return {**result, "content": []}
    return result
