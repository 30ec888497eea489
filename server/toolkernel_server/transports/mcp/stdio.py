"""MCP on a pair of pipes, for the one client that started this process.

The SDK abandons every request in flight when its input ends. Here the end of the input is only
reported, and answers are still written until the owner has drained and leaves `running`. Only
the closing of the output shows that the client is gone.
"""

import asyncio
import select
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, BinaryIO, cast

import anyio.to_thread
import mcp_types as types
import msgspec
from mcp.server.runner import serve_dual_era_loop
from mcp.server.stdio import stdio_server

from toolkernel import KernelError
from toolkernel_server.parsing.json_values import has_more_values
from toolkernel_server.transports.mcp import arguments, tools
from toolkernel_server.transports.mcp.access import Access, Connection, Context
from toolkernel_server.transports.mcp.calls import Questions
from toolkernel_server.transports.mcp.peers import TOOLS_CALL
from toolkernel_server.transports.mcp.server import KernelServer

_PAUSE_BETWEEN_WATCHES = 1.0
_MAX_VALUES = 1_100_000  # Any input of 2 MiB has fewer.


class _CancelParams(msgspec.Struct, rename="camel"):
    request_id: int | str | None = None


class _Envelope(msgspec.Struct):
    id: int | str | None = None
    method: str = ""
    params: _CancelParams | None = None


class StdioServer:
    def __init__(
        self, access: Access, input: BinaryIO, output: BinaryIO, questions: Questions
    ) -> None:
        self.input_ended = asyncio.Event()
        self.all_answered = asyncio.Event()
        """This is set while each request that was read has been answered, or cannot be."""
        self.all_answered.set()
        self._access = access
        self._input = input
        self._output = output
        self._unanswered: set[int | str | None] = set()
        self._hung_up: asyncio.Future[None] = asyncio.Future()
        self._server = KernelServer(questions)
        self._server.add_notification_handler(
            "notifications/initialized", types.NotificationParams, _announce_changes
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        digest = await tools.current_digest(self._access.kernel)
        connection = Connection(digest, self._access, hung_up=self._hung_up)
        threading.Thread(target=self._watch_output, daemon=True).start()
        async with anyio.create_task_group() as group:
            group.start_soon(self._serve, connection)
            yield
            group.cancel_scope.cancel()

    async def _serve(self, connection: Connection) -> None:
        # The SDK only iterates over the one, and calls `write` and `flush` on the other.
        async with stdio_server(cast(Any, self._lines()), cast(Any, self)) as (incoming, outgoing):
            await serve_dual_era_loop(self._server, incoming, outgoing, lifespan_state=connection)

    async def _lines(self) -> AsyncIterator[str]:
        while line := await anyio.to_thread.run_sync(self._input.readline, abandon_on_cancel=True):
            message = _envelope(line)
            if has_more_values(line, _MAX_VALUES):
                await self._refuse(message)
                continue
            if message.method == "notifications/cancelled" and message.params:
                self._settle(message.params.request_id)
            elif message.id is not None and message.method not in ("", "subscriptions/listen"):
                self._expect_answer(message.id)
            passed_on = arguments.wrap(line) if message.method == TOOLS_CALL else line
            yield passed_on.decode(errors="replace")
        self.input_ended.set()
        await anyio.sleep_forever()

    async def _refuse(self, request: _Envelope) -> None:
        why = f"the request has over {_MAX_VALUES:,} JSON values, where a string counts as one"
        error = {"code": types.INVALID_REQUEST, "message": why}
        answer = msgspec.json.encode({"jsonrpc": "2.0", "id": request.id, "error": error})
        await self.write(f"{answer.decode()}\n")

    async def write(self, line: str) -> None:
        await anyio.to_thread.run_sync(self._write, line.encode(), abandon_on_cancel=True)
        if not (message := _envelope(line)).method:
            self._settle(message.id)

    async def flush(self) -> None:
        """`write` has flushed."""

    def _write(self, data: bytes) -> None:
        with suppress(ConnectionError):  # The client is gone, and its calls are still drained.
            self._output.write(data)
            self._output.flush()

    def _watch_output(self) -> None:
        """The event loop cannot watch it, because that would make the pipe non-blocking."""
        poll = select.poll()
        poll.register(self._output, select.POLLERR | select.POLLHUP)
        poll.poll()
        self._hung_up.get_loop().call_soon_threadsafe(self._hang_up)

    def _hang_up(self) -> None:
        self._hung_up.set_result(None)
        self.all_answered.set()

    def _expect_answer(self, id: int | str) -> None:
        if not self._hung_up.done():
            self._unanswered.add(id)
            self.all_answered.clear()

    def _settle(self, id: int | str | None) -> None:
        self._unanswered.discard(id)
        if not self._unanswered:
            self.all_answered.set()


def _envelope(line: bytes | str) -> _Envelope:
    try:
        return msgspec.json.decode(line, type=_Envelope)
    except (ValueError, RecursionError):  # The SDK tells the client what is wrong.
        return _Envelope()


async def _announce_changes(context: Context, params: types.NotificationParams) -> None:
    """Tell a 2025 client of changes from its handshake on, however long the kernel is away."""
    connection = context.lifespan_context
    while True:
        with suppress(KernelError):
            announce = context.session.send_tool_list_changed
            await tools.announce_changes(connection.access.kernel, connection, announce)
        await asyncio.sleep(_PAUSE_BETWEEN_WATCHES)
