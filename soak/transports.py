"""Reaches a replica's HTTP port: with the Python client over Connect, and as an MCP client."""

import asyncio
import struct
from collections.abc import AsyncGenerator
from typing import Any

import httpx2
import msgspec

from soak.history import McpAnswer
from toolkernel import KernelError, Refusal, RefusedError, ToolCall, UnavailableError
from toolkernel.v1 import kernel_pb2

_ENVELOPE = struct.Struct("!BI")
_MCP_VERSION = "2026-07-28"
_RESEND_AFTER = 0.2


class HttpPort:
    """It implements the client's `Transport`, for the RPCs of KernelService that end."""

    is_gone = False

    def __init__(self, socket: str, token: str) -> None:
        self._http = httpx2.AsyncClient(
            transport=httpx2.AsyncHTTPTransport(uds=socket, verify=False),
            base_url="http://localhost",
            headers={"authorization": f"Bearer {token}"},
            timeout=None,
            trust_env=False,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def unary(self, method: str, request: Any) -> Any:
        body = await self._rpc(method, "application/proto", request.SerializeToString())
        return getattr(kernel_pb2, f"{method}Response").FromString(body)

    async def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        data = request.SerializeToString()
        enveloped = _ENVELOPE.pack(0, len(data)) + data
        body = await self._rpc(method, "application/connect+proto", enveloped)
        while body:
            is_end, size = _ENVELOPE.unpack_from(body)
            message, body = body[_ENVELOPE.size :][:size], body[_ENVELOPE.size + size :]
            if not is_end:
                yield getattr(kernel_pb2, f"{method}Response").FromString(message)
            elif error := msgspec.json.decode(message).get("error"):
                raise _error(error["code"], error["message"])

    async def call_over_mcp(self, call: ToolCall) -> McpAnswer:
        """Send the call with its key, until it is answered or refused."""
        while True:
            try:
                return await self._call_over_mcp(call)
            except UnavailableError:
                await asyncio.sleep(_RESEND_AFTER)

    async def _call_over_mcp(self, call: ToolCall) -> McpAnswer:
        meta = {
            "io.modelcontextprotocol/protocolVersion": _MCP_VERSION,
            "io.modelcontextprotocol/clientCapabilities": {},
            "toolkernel/idempotencyKey": call.id,
            "toolkernel/sessionId": call.session_id,
        }
        params = {"name": call.tool_name, "arguments": call.input, "_meta": meta}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {"accept": "application/json, text/event-stream", "mcp-method": "tools/call"}
        headers |= {"mcp-protocol-version": _MCP_VERSION, "mcp-name": call.tool_name}
        response = await self._post("/mcp", json=request, headers=headers)
        # A slow call is answered in a stream of events, of which the answer is the last.
        answer = msgspec.json.decode(response.content.rpartition(b"\ndata: ")[2])
        if error := answer.get("error"):
            raise _error(error["data"]["code"], error["message"])
        [text], facts = answer["result"]["content"], answer["result"]["_meta"]["toolkernel/result"]
        return McpAnswer(call.input["mark"], facts["outcome"], facts["effect"], text["text"])

    async def _rpc(self, method: str, content_type: str, body: bytes) -> bytes:
        path = f"/toolkernel.v1.KernelService/{method}"
        response = await self._post(path, content=body, headers={"content-type": content_type})
        if response.is_error:
            raise _error(response.json()["code"], response.json()["message"])
        return response.content

    async def _post(self, path: str, **options: Any) -> httpx2.Response:
        try:
            response = await self._http.post(path, **options)
        except httpx2.TransportError as error:
            raise UnavailableError(repr(error)) from None
        if response.status_code == httpx2.codes.SERVICE_UNAVAILABLE:
            raise UnavailableError(response.text)
        return response


def _error(code: str, message: str) -> KernelError:
    if (code := code.upper()) in Refusal.__members__:
        return RefusedError(Refusal[code], message)
    return UnavailableError(message) if code == "UNAVAILABLE" else KernelError(f"{code}: {message}")
