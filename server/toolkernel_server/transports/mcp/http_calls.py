"""A shorter way for the commonest request: a valid 2026 `tools/call` that asks for no progress.

The SDK's dispatch costs as much as recording and running a small call does, and keeps copies
of the body while the call waits. Here the SDK only validates the request. One that it would refuse,
or that has more than a result to send, is not plain, and takes the SDK's own way.
"""

import asyncio
from collections.abc import Awaitable
from typing import Any, NamedTuple

import mcp_types as types
import msgspec
import pydantic_core
from mcp.server.runner import modern_error_data
from mcp.shared.inbound import (
    InboundModernRoute,
    classify_inbound_request,
    find_duplicated_routing_header,
)
from mcp_types.methods import validate_client_request
from starlette.types import Receive, Scope, Send

_WATCH_AFTER = 0.25  # A call that ends sooner needs no task to notice a disconnect.
_PING_INTERVAL = 15.0
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class PlainCall(NamedTuple):
    id: types.RequestId
    params: types.CallToolRequestParams
    capabilities: types.ClientCapabilities


def parse_plain_call(scope: Scope, body: bytes) -> PlainCall | None:
    fields = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
    headers = dict(fields)
    accepted = headers.get("accept", "")
    if not (
        scope["method"] == "POST"
        and headers.get("mcp-method") == "tools/call"
        and "application/json" in accepted
        and "text/event-stream" in accepted
        and b'"progressToken"' not in body
        and not (len(headers) < len(fields) and find_duplicated_routing_header(fields))
    ):
        return None
    try:
        decoded = pydantic_core.from_json(body)
        request = types.JSONRPCRequest.model_validate(decoded)
        route = classify_inbound_request(decoded, headers=headers)
        if not isinstance(route, InboundModernRoute):
            return None
        validate_client_request(request.method, route.protocol_version, request.params)
        params = types.CallToolRequestParams.model_validate(request.params, by_name=False)
        capabilities = types.ClientCapabilities.model_validate(route.client_capabilities)
    except ValueError:
        return None
    if params.meta and "progress_token" in params.meta:  # Its name was written with escapes.
        return None
    return PlainCall(request.id, params, capabilities)


class PlainResponse:
    """It is JSON, unless the call is so slow that pings must keep the connection alive."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._watcher: asyncio.Task[None] | None = None
        self._is_streaming = False

    async def answer(self, id: types.RequestId, result: Awaitable[dict[str, Any]]) -> None:
        """Send the result or its error. If the client disconnects first, cancel the wait."""
        message: dict[str, Any] = {"jsonrpc": "2.0", "id": id}
        timer = asyncio.get_running_loop().call_later(_WATCH_AFTER, self._start_watching)
        try:
            async with asyncio.timeout(None) as self._connected:
                message["result"] = await result
        except Exception as error:
            if self._connected.expired():
                return
            message["error"] = modern_error_data(error).model_dump(mode="json", exclude_none=True)
        finally:
            timer.cancel()
            if self._watcher:
                self._watcher.cancel()
        body = msgspec.json.encode(message)
        if self._is_streaming:
            body = b"event: message\ndata: %b\n\n" % body
        else:
            headers = [
                (b"content-type", b"application/json"),
                (b"content-length", b"%d" % len(body)),
            ]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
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
                await self._ping()

    async def _ping(self) -> None:
        if not self._is_streaming:
            start = {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS}
            await self._send(start)
            self._is_streaming = True
        await self._send({"type": "http.response.body", "body": b": ping\n\n", "more_body": True})
