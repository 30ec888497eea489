"""Lists a credential's tools as MCP describes them, and tells when they change."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import MCP_PARAM_HEADER_PREFIX, validate_mcp_param_headers
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from starlette.datastructures import Headers

from toolkernel import UnavailableError
from toolkernel._shared.transport import Transport
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel.v1.call_pb2 import ToolSpec
from toolkernel_server.transports.mcp.access import Connection, Context, access_of

_PARAM_HEADER_PREFIX = MCP_PARAM_HEADER_PREFIX.lower().encode()


class ToolLister:
    def __init__(self) -> None:
        self._aliases_with_headers: set[str] = set()

    async def list(self, context: Context, params: types.PaginatedRequestParams) -> dict[str, Any]:
        page = await self._page(access_of(context).kernel, params.cursor or "")
        return {
            "resultType": "complete",
            "tools": [_tool(spec) for spec in page.tools],
            "nextCursor": page.next_page_token or None,
            "cacheScope": "private",
            "ttlMs": 0,
        }

    async def check_headers(
        self, kernel: Transport, params: types.CallToolRequestParams, headers: Headers
    ) -> None:
        """Hold a 2026 request's Mcp-Param headers against the arguments that they repeat.

        This lists the tools only if the call has such a header, or its tool was seen to want one.
        """
        has_some = any(name.startswith(_PARAM_HEADER_PREFIX) for name, _ in headers.raw)
        if not (has_some or params.name in self._aliases_with_headers):
            return
        spec = await self._find(kernel, params.name)
        schema = _input_schema(spec) if spec else {}
        if fault := validate_mcp_param_headers(schema, params.arguments or {}, headers):
            raise MCPError(fault.code, fault.message, fault.data)

    async def _find(self, kernel: Transport, alias: str) -> ToolSpec | None:
        token = ""
        while True:
            page = await self._page(kernel, token)
            found = next((spec for spec in page.tools if spec.alias == alias), None)
            if found or not (token := page.next_page_token):
                return found

    async def _page(self, kernel: Transport, token: str) -> pb.ListToolsResponse:
        page: pb.ListToolsResponse = await kernel.unary(
            "ListTools", pb.ListToolsRequest(page_token=token)
        )
        self._aliases_with_headers.update(
            spec.alias for spec in page.tools if "x-mcp-header" in spec.input_schema_json
        )
        return page


def _tool(spec: ToolSpec) -> dict[str, Any]:
    tool: dict[str, Any] = {
        "name": spec.alias,
        "title": None if spec.name == spec.alias else spec.name,
        "description": spec.description,
        "inputSchema": _input_schema(spec),
        "annotations": {"idempotentHint": spec.idempotent, "readOnlyHint": spec.read_only},
    }
    if spec.output_schema_json:
        # Given an `outputSchema`, a client rejects each success whose structuredContent is absent
        # or does not match. A result that was cut has none, and the kernel enforces no schema.
        tool["_meta"] = {"toolkernel/outputSchema": json.loads(spec.output_schema_json)}
    return tool


def _input_schema(spec: ToolSpec) -> dict[str, Any]:
    """Clients refuse a whole list for one schema, or one property, that is not an object's."""
    schema: dict[str, Any] = {**json.loads(spec.input_schema_json), "type": "object"}
    for name, each in schema.get("properties", {}).items():
        if isinstance(each, bool):
            schema["properties"][name] = {} if each else {"not": {}}
    return schema


async def current_digest(kernel: Transport) -> str:
    async with aclosing(_digests(kernel)) as digests:
        return await anext(digests)


async def announce_changes(
    kernel: Transport, connection: Connection, announce: Callable[[], Awaitable[None]]
) -> None:
    """Call `announce` for each change. Return when the kernel closes, or the token expires."""
    with suppress(UnavailableError):
        async with aclosing(_digests(kernel)) as digests:
            async for digest in digests:
                if digest != connection.tools_digest:
                    await announce()
                    connection.tools_digest = digest


async def listen(
    context: Context, params: types.SubscriptionsListenRequestParams
) -> types.SubscriptionsListenResult:
    """Serve `subscriptions/listen`, on which a 2026 client hears of changes."""
    access, id = access_of(context), context.request_id
    meta: dict[str, Any] = {SUBSCRIPTION_ID_META_KEY: id}
    is_wanted = params.notifications.tools_list_changed or None
    # The digest is read before the acknowledgement, so that no later change can be missed.
    subscription = Connection(await current_digest(access.kernel), access)
    acknowledgement = types.SubscriptionsAcknowledgedNotificationParams(
        notifications=types.SubscriptionFilter(tools_list_changed=is_wanted), _meta=meta
    )
    await context.session.send_notification(
        types.SubscriptionsAcknowledgedNotification(params=acknowledgement), id
    )

    async def announce() -> None:
        if is_wanted:
            change = types.ToolListChangedNotification(params=types.NotificationParams(_meta=meta))
            await context.session.send_notification(change, id)

    await announce_changes(access.kernel, subscription, announce)
    return types.SubscriptionsListenResult(_meta=meta)


async def _digests(kernel: Transport) -> AsyncGenerator[str, None]:
    async with aclosing(kernel.stream("WatchTools", pb.WatchToolsRequest())) as responses:
        async for response in responses:
            yield response.digest
