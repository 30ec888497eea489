"""Carries a 2026 `tools/call` over HTTP, where one POST holds the request and all of its answer.

The SDK's way of doing this costs as much as recording and running a small call does, and keeps
copies of the body while the call waits. It only gets the requests that it will refuse.
"""

import asyncio
from collections.abc import Awaitable
from typing import Any

import mcp_types as types
import msgspec
import pydantic_core
from mcp.server.runner import modern_error_data
from mcp.server.streamable_http import check_accept_headers
from mcp.shared.exceptions import NoBackChannelError
from mcp.shared.inbound import (
    InboundModernRoute,
    classify_inbound_request,
    find_duplicated_routing_header,
)
from starlette.requests import Request
from starlette.types import Receive, Send

from toolkernel_server.transports.mcp.access import Access
from toolkernel_server.transports.mcp.peers import TOOLS_CALL, Call, read_call

_WATCH_AFTER = 0.25  # A call that ends sooner needs no task to notice a disconnect.
_PING_INTERVAL = 15.0
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


def find_call(request: Request, body: bytes) -> tuple[types.RequestId, Call] | None:
    """Return None for another method, and for a request that is not valid."""
    fields = request.headers.items()
    headers = dict(fields)
    if (
        (request.method, headers.get("mcp-method")) != ("POST", TOOLS_CALL)
        or not all(check_accept_headers(request))
        or find_duplicated_routing_header(fields)
    ):
        return None
    try:
        decoded = pydantic_core.from_json(body)
        message = types.JSONRPCRequest.model_validate(decoded)
        route = classify_inbound_request(decoded, headers=headers)
        if not isinstance(route, InboundModernRoute):
            return None
        call = read_call(route.protocol_version, message.params, route.client_capabilities, body)
    except ValueError:
        return None
    return message.id, call


class HttpPeer:
    """The response is JSON, unless progress or a ping must go first. Then it is an event stream."""

    closes_to_cancel = True
    has_cancelled = False  # Without a session, a cancel cannot name a request.

    def __init__(self, access: Access, call: Call, receive: Receive, send: Send) -> None:
        self.latest_access = access
        self.hung_up: asyncio.Future[None] = asyncio.Future()  # A disconnect ends the request.
        self._progress_token = (call.params.meta or {}).get("progress_token")
        self._receive = receive
        self._send = send
        self._watcher: asyncio.Task[None] | None = None
        self._is_streaming = False
        self._streaming = asyncio.Lock()
        """Without it, a ping and a progress report could both start the response."""

    async def report_progress(self, value: float, total: float | None, message: str | None) -> None:
        params = {"progress": value, "total": total, "message": message}
        params = {name: each for name, each in params.items() if each is not None}
        params["progressToken"] = self._progress_token
        notification = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
        await self._stream(_event(notification))

    async def elicit(self, question: str, form: dict[str, Any]) -> types.ElicitResult:
        raise NoBackChannelError("elicitation/create")

    async def answer(self, id: types.RequestId, result: Awaitable[dict[str, Any]]) -> None:
        """Send the result or its error. If the client disconnects first, cancel the wait."""
        message: dict[str, Any] = {"jsonrpc": "2.0", "id": id}
        status = 200
        timer = asyncio.get_running_loop().call_later(_WATCH_AFTER, self._start_watching)
        try:
            async with asyncio.timeout(None) as self._connected:
                message["result"] = await result
        except Exception as exception:
            if self._connected.expired():
                return
            error = modern_error_data(exception)
            message["error"] = error.model_dump(mode="json", exclude_none=True)
            status = 400 if error.code == types.HEADER_MISMATCH else 200
        finally:
            timer.cancel()
            if self._watcher:
                self._watcher.cancel()
        if self._is_streaming:
            body = _event(message)
        else:
            body = msgspec.json.encode(message)
            headers = [
                (b"content-type", b"application/json"),
                (b"content-length", b"%d" % len(body)),
            ]
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    def _start_watching(self) -> None:
        self._watcher = asyncio.create_task(self._ping_until_disconnect())

    async def _ping_until_disconnect(self) -> None:
        while True:
            try:
                async with asyncio.timeout(_PING_INTERVAL):
                    if (await self._receive())["type"] == "http.disconnect":
                        return self._connected.reschedule(0)
            except TimeoutError:
                await self._stream(b": ping\n\n")

    async def _stream(self, body: bytes) -> None:
        async with self._streaming:
            if not self._is_streaming:
                start = {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS}
                await self._send(start)
                self._is_streaming = True
            await self._send({"type": "http.response.body", "body": body, "more_body": True})


def _event(message: dict[str, Any]) -> bytes:
    return b"event: message\ndata: %b\n\n" % msgspec.json.encode(message)
