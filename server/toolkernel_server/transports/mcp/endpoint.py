"""MCP's streamable HTTP, for requests that the HTTP port has already authenticated."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from toolkernel._shared.transport import Transport
from toolkernel.v1.kernel_pb2 import GetCallerResponse
from toolkernel_server.transports.mcp.access import ASGI_SCOPE_KEY, Access
from toolkernel_server.transports.mcp.calls import Questions
from toolkernel_server.transports.mcp.http_calls import HttpPeer, find_call
from toolkernel_server.transports.mcp.server import KernelServer
from toolkernel_server.transports.mcp.sessions import Sessions


class McpEndpoint:
    def __init__(self, *, elicits: bool, max_request_bytes: int) -> None:
        self._server = KernelServer(Questions(approvals=elicits))
        self._without_sessions = StreamableHTTPSessionManager(
            self._server, stateless=True, max_request_body_size=max_request_bytes
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Requests may be served inside this block."""
        # The task groups are in a task of their own, so they do not wrap the block's exceptions.
        started, stopping = asyncio.Event(), asyncio.Event()
        groups = asyncio.create_task(self._hold_task_groups(started, stopping))
        try:
            await started.wait()
            yield
        finally:
            stopping.set()
            await groups

    def shut_down(self) -> None:
        """From now on, a connection that closes cancels no call."""
        self._server.shutting_down.set()

    async def serve(
        self,
        kernel: Transport,
        caller: GetCallerResponse,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        """Serve one ASGI request, whose whole body is in the first message of `receive`.

        `kernel` carries its credential, which `caller` describes.
        """
        access = Access(kernel, caller)
        scope = {**scope, ASGI_SCOPE_KEY: access}
        version = next((v for name, v in scope["headers"] if name == b"mcp-protocol-version"), None)
        if version is None or version.decode("latin-1") in HANDSHAKE_PROTOCOL_VERSIONS:
            return await self._sessions.serve(access, scope, receive, send)
        unread = [await receive()]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        request = Request(scope)
        if (found := find_call(request, unread[0].get("body", b""))) is None:
            return await self._without_sessions.handle_request(scope, receive_again, send)
        unread.clear()
        id, call = found
        peer = HttpPeer(access, call, receive, send)
        return await peer.answer(id, self._server.call_tool(access, call, peer, request.headers))

    async def _hold_task_groups(self, started: asyncio.Event, stopping: asyncio.Event) -> None:
        async with self._without_sessions.run(), anyio.create_task_group() as group:
            self._sessions = Sessions(self._server, group)
            started.set()
            await stopping.wait()
            group.cancel_scope.cancel()
