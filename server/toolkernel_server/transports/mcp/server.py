"""The MCP server: the SDK's low-level one, with a handler for each method that we offer.

The SDK does not dispatch `tools/call`. Every call, of any version and transport, is validated by
`peers.read_call` and served by `call_tool`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp import Method
from mcp.server import InitializationOptions, NotificationOptions, Server
from mcp.server.context import CallNext, HandlerResult
from mcp.shared.exceptions import MCPError
from mcp_types.methods import serialize_server_result
from starlette.datastructures import Headers

from toolkernel import KernelError
from toolkernel_server.transports.mcp import calls, keys, tasks, tools
from toolkernel_server.transports.mcp.access import (
    Access,
    Context,
    access_of,
    is_in_a_session,
    is_modern,
)
from toolkernel_server.transports.mcp.peers import TOOLS_CALL, Call, ConnectedPeer, Peer, read_call
from toolkernel_server.transports.mcp.results import protocol_error

_Handler = Callable[[Context, Any], Awaitable[Any]]

_CANCELLED = Method("notifications/cancelled", types.CancelledNotificationParams)
_MAX_REMEMBERED_ID_CHARACTERS = 256


class KernelServer(Server[Any]):
    def __init__(self, questions: calls.Questions) -> None:
        super().__init__(
            "toolkernel",
            version=version("toolkernel"),
            get_tool_input_schema=lambda name: None,  # `ToolLister.check_headers` does this work.
        )
        self.shutting_down = asyncio.Event()
        # This replaces the SDK's tracing. The kernel makes each call's span, and masks it.
        self.middleware[:] = [self._take_calls]
        self.extensions[tasks.EXTENSION] = {}
        self._questions = questions
        self._lister = tools.ToolLister()
        for method, params, handler in (
            ("tools/list", types.PaginatedRequestParams, self._lister.list),
            ("subscriptions/listen", types.SubscriptionsListenRequestParams, tools.listen),
        ):
            self.add_request_handler(method, params, _with_protocol_errors(handler))
        for name, of_task in ("get", tasks.get), ("update", tasks.update), ("cancel", tasks.cancel):
            declared = Method(f"tasks/{name}", tasks.TaskParams, types.Result, name_param="taskId")
            self.add_method(declared, _with_protocol_errors(of_task))
        self.add_notification_handler(_CANCELLED.name, _CANCELLED.params_type, _on_cancelled)

    def create_initialization_options(self, *args: Any, **kwargs: Any) -> InitializationOptions:
        """Return what a 2025 client is offered, which is no extension."""
        options = super().create_initialization_options(NotificationOptions(tools_changed=True))
        options.capabilities.extensions = None
        return options

    def get_method(self, name: str) -> Method[Any, Any] | None:
        """Over HTTP, the SDK drops each 2026 notification that this does not name."""
        return _CANCELLED if name == _CANCELLED.name else super().get_method(name)

    async def call_tool(
        self, access: Access, call: Call, peer: Peer, headers: Headers | None = None
    ) -> dict[str, Any]:
        """Return the result as it goes on the wire. Only a 2026 call over HTTP has `headers`."""
        if headers is not None:
            try:
                await self._lister.check_headers(access.kernel, call.params, headers)
            except KernelError as error:
                raise protocol_error(error) from None
        call.params.arguments = None  # The call may wait for hours, and needs only their text.
        request = calls.CallRequest(access, call, peer, self._questions)
        result = await request.serve(self.shutting_down)
        if not call.is_modern:  # This drops the fields that the client's version lacks.
            return serialize_server_result(TOOLS_CALL, call.version, result)
        about_us = {"name": self.name, "version": self.version}
        result.setdefault("_meta", {})[types.SERVER_INFO_META_KEY] = about_us
        return result

    async def _take_calls(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Take a connection's calls before the SDK would dispatch them."""
        if ctx.method != TOOLS_CALL or ctx.request_id is None:
            return await call_next(ctx)
        params = ctx.params or {}
        if is_modern(ctx):  # The SDK has checked that the key is there.
            capabilities = params["_meta"][types.CLIENT_CAPABILITIES_META_KEY]
        elif (capabilities := ctx.session.client_capabilities) is None:
            raise MCPError(types.INVALID_PARAMS, f"{TOOLS_CALL} came before initialize")
        body = None if ctx.request is None else await ctx.request.body()  # The SDK has read it.
        call = read_call(ctx.protocol_version, params, capabilities, body)
        return await self.call_tool(access_of(ctx), call, ConnectedPeer(ctx))


async def _on_cancelled(context: Context, params: types.CancelledNotificationParams) -> None:
    """Handle the cancels that the SDK cannot match with a request in flight.

    One may have overtaken its request. Or it repeats its call's key in `_meta`, which is the only
    way to name a call without a session: two clients of one credential use the same request ids.
    """
    id = params.request_id
    if is_in_a_session(context) and len(str(id)) <= _MAX_REMEMBERED_ID_CHARACTERS:
        context.lifespan_context.cancelled_ids.append(id)
    access = access_of(context)
    with suppress(MCPError):  # A notification cannot be answered with an error.
        key = keys.key_in(dict(params.meta or {}), "", access)
        if key.id:
            await calls.cancel(access, key, calls.CANCELLED_BY_CLIENT)


def _with_protocol_errors(handler: _Handler) -> _Handler:
    async def handle(context: Context, params: Any) -> Any:
        try:
            return await handler(context, params)
        except KernelError as error:
            raise protocol_error(error) from None

    return handle
