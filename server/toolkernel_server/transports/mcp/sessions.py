"""The sessions of the 2025 protocols over HTTP.

A session lets a client cancel by a request's id, answer a question, and hear of changed tools. It
holds nothing that a call needs, so losing one is cheap: the client gets 404, opens another, and
sends its request again. That is why a full table closes an idle session rather than refuse a new
one. The SDK's own manager refuses, and has one limit that a single tenant could use up.
"""

import asyncio
import logging
import secrets
from contextlib import suppress
from http import HTTPStatus

import anyio
import mcp_types as types
from anyio.abc import TaskGroup, TaskStatus
from mcp.server.runner import serve_loop
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER, StreamableHTTPServerTransport
from mcp.shared.message import SessionMessage
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from toolkernel import KernelError
from toolkernel_server.concurrency.tally import Tally
from toolkernel_server.transports.mcp import tools
from toolkernel_server.transports.mcp.access import HUNG_UP_SCOPE_KEY, Access, Connection
from toolkernel_server.transports.mcp.server import KernelServer

_log = logging.getLogger("toolkernel")

MAX_SESSIONS, MAX_SESSIONS_PER_SCOPE = 10_000, 1000
_IDLE_TIMEOUT = 1800.0
_TOOLS_CHANGED = types.JSONRPCNotification(jsonrpc="2.0", method="notifications/tools/list_changed")


class _Session:
    def __init__(self, access: Access, tools_digest: str) -> None:
        self.id = secrets.token_hex(16)
        self.scope = access.caller.scope
        self.owner = access.owner
        self.open_requests = 0
        self.transport = StreamableHTTPServerTransport(self.id, idle_timeout=_IDLE_TIMEOUT)
        self._connection = Connection(tools_digest, access)
        self._arriving: set[asyncio.Future[None]] = set()
        """Each stands for a POST whose message the SDK has yet to dispatch."""

    async def run(self, server: KernelServer, task_status: TaskStatus[None]) -> None:
        """Return when the session has been terminated, or idle for too long."""
        async with self.transport.connect() as (incoming, self._outgoing):
            task_status.started()
            assert self.transport.idle_scope
            with self.transport.idle_scope:
                await serve_loop(server, incoming, self._outgoing, lifespan_state=self._connection)

    async def serve(self, access: Access, scope: Scope, receive: Receive, send: Send) -> int:
        """Serve one HTTP request, and return its status."""
        status = 0
        dispatched = asyncio.get_running_loop().create_future()
        # We keep no events, so a client cannot resume a stream for the answer that it has missed.
        hung_up = scope[HUNG_UP_SCOPE_KEY] = asyncio.get_running_loop().create_future()
        if scope["method"] == "POST":
            self._arriving.add(dispatched)
            dispatched.add_done_callback(self._arriving.discard)
        elif scope["method"] == "DELETE" and self._arriving:
            # The SDK answers 202 before it dispatches. A client that cancels and leaves sends both
            # at once, and the end of the session would drop a cancel that had been accepted.
            await asyncio.wait(self._arriving)

        async def send_and_observe(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if status != HTTPStatus.ACCEPTED:
                    dispatched.cancel()
                if scope["method"] == "GET" and status == HTTPStatus.OK:
                    group.start_soon(self._announce_changes, access)
            await send(message)

        self._connection.access = access
        self.open_requests += 1
        try:
            async with anyio.create_task_group() as group:
                await self.transport.handle_request(scope, receive, send_and_observe)
                group.cancel_scope.cancel()
        finally:
            dispatched.cancel()
            hung_up.set_result(None)
            self.open_requests -= 1
        return status

    async def _announce_changes(self, access: Access) -> None:
        """End the stream with the watch, so that the client opens another with a fresh token."""
        with suppress(KernelError, anyio.ClosedResourceError, anyio.BrokenResourceError):
            await tools.announce_changes(
                access.kernel,
                self._connection,
                lambda: self._outgoing.send(SessionMessage(_TOOLS_CHANGED)),
            )
        self.transport.close_standalone_sse_stream()


class Sessions:
    def __init__(self, server: KernelServer, group: TaskGroup) -> None:
        """Each session runs in the group, and ends when that is cancelled."""
        self._server = server
        self._group = group
        self._by_id: dict[str, _Session] = {}  # The least recently used is first.
        self._counts = Tally()

    async def serve(self, access: Access, scope: Scope, receive: Receive, send: Send) -> None:
        id = Headers(scope=scope).get(MCP_SESSION_ID_HEADER)
        if id is None:
            return await self._open(access, scope, receive, send)
        session = self._by_id.get(id)
        if session is None or session.owner != access.owner:
            message = "the session is not known; initialize a new one"
            return await _error(HTTPStatus.NOT_FOUND, message)(scope, receive, send)
        self._by_id[id] = self._by_id.pop(id)
        await session.serve(access, scope, receive, send)
        return None

    async def _open(self, access: Access, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            session = _Session(access, await tools.current_digest(access.kernel))
        except KernelError as error:
            return await _error(HTTPStatus.SERVICE_UNAVAILABLE, str(error))(scope, receive, send)
        replaced = None
        if (crowded := self._scope_that_must_yield(session.scope)) is not None:
            idle = (s for s in self._by_id.values() if s.scope == crowded and not s.open_requests)
            if (replaced := next(idle, None)) is None:
                message = "too many sessions are in use; close one, or use protocol 2026-07-28"
                return await _error(HTTPStatus.TOO_MANY_REQUESTS, message)(scope, receive, send)
            self._forget(replaced)
        # Nothing was awaited since the limits were checked, so no other request took this place.
        self._by_id[session.id] = session
        self._counts.add(session.scope, 1)
        session.open_requests += 1
        status = 0
        try:
            if replaced:
                await self._close(replaced)
            await self._group.start(self._run, session)
            status = await session.serve(access, scope, receive, send)
        finally:
            session.open_requests -= 1
            if status != HTTPStatus.OK:  # Only `initialize` succeeds without a session.
                await self._close(session)
        return None

    def _scope_that_must_yield(self, scope: str) -> str | None:
        """Return the scope that has to give up a session before this one opens another, if any."""
        if self._counts[scope] >= MAX_SESSIONS_PER_SCOPE:
            return scope
        is_full = len(self._by_id) >= MAX_SESSIONS
        return max(self._counts, key=self._counts.__getitem__) if is_full else None

    async def _run(self, session: _Session, *, task_status: TaskStatus[None]) -> None:
        try:
            await session.run(self._server, task_status)
        except Exception:  # It must not end the other sessions of the group.
            _log.exception("an MCP session failed")
        finally:
            await self._close(session)

    async def _close(self, session: _Session) -> None:
        self._forget(session)
        with anyio.CancelScope(shield=True):
            await session.transport.terminate()

    def _forget(self, session: _Session) -> None:
        if self._by_id.pop(session.id, None):
            self._counts.add(session.scope, -1)


def _error(status: HTTPStatus, message: str) -> Response:
    error = {"code": types.INVALID_REQUEST, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status)
