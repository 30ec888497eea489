"""/mcp: finds out who is calling and reads the body, and then hands the request to MCP."""

from http import HTTPStatus

from starlette.types import Message

from toolkernel.v1.kernel_pb2 import GetCallerRequest
from toolkernel_server.api.dispatch import Api
from toolkernel_server.transports.http.errors import HttpError
from toolkernel_server.transports.http.exchange import JSON, Exchange
from toolkernel_server.transports.in_process import InProcessTransport
from toolkernel_server.transports.mcp.endpoint import McpEndpoint

METHODS = ("POST", "GET", "DELETE")
_MAX_CHEAP_VALUES = 100_000


async def serve_mcp(
    api: Api, endpoint: McpEndpoint, max_input_bytes: int, exchange: Exchange
) -> None:
    kernel = InProcessTransport(
        api, exchange.headers, exchange.certificate_names, exchange.release_memory
    )
    caller = await kernel.unary("GetCaller", GetCallerRequest())
    if exchange.scope["method"] == "POST":
        exchange.require_media_type([JSON])
    unread = [await exchange.read_body(caller.scope)]
    _check_cost(unread[0], max_input_bytes)

    async def receive() -> Message:
        if unread:
            return {"type": "http.request", "body": unread.pop(), "more_body": False}
        return await exchange.receive()

    await endpoint.serve(kernel, caller, exchange.scope, receive, exchange.send)


def _check_cost(body: bytes, max_input_bytes: int) -> None:
    """Refuse a body past the input limit if decoding its many values would hold up the event loop.

    One with few values goes on to the kernel, which tells the model that the input is too large.
    """
    if len(body) > max_input_bytes and sum(map(body.count, b",[{")) > _MAX_CHEAP_VALUES:
        message = f"the request is too large; a call's input may have {max_input_bytes:,} bytes"
        raise HttpError("RESOURCE_EXHAUSTED", message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
