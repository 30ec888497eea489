"""/mcp: finds out who is calling and reads the body, and then hands the request to MCP."""

from starlette.types import Message

from toolkernel.v1.kernel_pb2 import GetCallerRequest
from toolkernel_server.api.dispatch import Api
from toolkernel_server.transports.http.exchange import JSON, Exchange
from toolkernel_server.transports.in_process import InProcessTransport
from toolkernel_server.transports.mcp.endpoint import McpEndpoint

METHODS = ("POST", "GET", "DELETE")


async def serve_mcp(api: Api, endpoint: McpEndpoint, exchange: Exchange) -> None:
    kernel = InProcessTransport(
        api, exchange.headers, exchange.certificate_names, exchange.release_memory
    )
    caller = await kernel.unary("GetCaller", GetCallerRequest())
    if exchange.asgi_scope["method"] == "POST":
        exchange.require_media_type([JSON])
    unread = [await exchange.read_document(caller.scope)]

    async def receive() -> Message:
        if unread:
            return {"type": "http.request", "body": unread.pop(), "more_body": False}
        return await exchange.receive()

    await endpoint.serve(kernel, caller, exchange.asgi_scope, receive, exchange.send)
