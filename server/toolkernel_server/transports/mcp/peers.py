"""The client's side of one `tools/call`, which is all that differs between the transports."""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import mcp_types as types
from mcp_types.methods import validate_client_request
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolkernel_server.transports.mcp import arguments
from toolkernel_server.transports.mcp.access import Access, Connection, Context, hang_up_of

TOOLS_CALL = "tools/call"


class Call(NamedTuple):
    version: str
    params: types.CallToolRequestParams
    capabilities: types.ClientCapabilities
    input_json: str

    @property
    def is_modern(self) -> bool:
        return self.version in MODERN_PROTOCOL_VERSIONS


def read_call(
    version: str, params: Mapping[str, Any] | None, capabilities: object, body: bytes | None
) -> Call:
    """Raises ValidationError."""
    validate_client_request(TOOLS_CALL, version, params)
    parsed = types.CallToolRequestParams.model_validate(params, by_name=False)
    return Call(
        version,
        parsed,
        types.ClientCapabilities.model_validate(capabilities),
        arguments.input_json(parsed.arguments, body),
    )


class Peer(Protocol):
    closes_to_cancel: bool
    """The client gives up a request by closing its connection."""
    hung_up: asyncio.Future[None]
    """It is done once no answer could reach the client, if that does not end the request too."""

    @property
    def has_cancelled(self) -> bool:
        """Return whether the client has sent `notifications/cancelled` for this request."""

    @property
    def latest_access(self) -> Access:
        """Return the request's credential, as the client last presented it."""

    async def report_progress(self, value: float, total: float | None, message: str | None) -> None:
        """Only a client that sent a progress token gets this."""

    async def elicit(self, question: str, form: dict[str, Any]) -> types.ElicitResult:
        """Ask the user while the request waits. Raises MCPError, and ValidationError."""


class ConnectedPeer:
    """A client on standard input or in a 2025 session. The SDK carries its messages."""

    closes_to_cancel = False

    def __init__(self, context: Context) -> None:
        self.hung_up = hang_up_of(context)
        self._session, self._id = context.session, context.request_id
        self._connection: Connection = context.lifespan_context
        cancelled_ids = self._connection.cancelled_ids
        self._was_overtaken = self._id in cancelled_ids
        if self._id is not None and self._was_overtaken:
            cancelled_ids.remove(self._id)

    @property
    def has_cancelled(self) -> bool:
        # The SDK's low-level server has no public way to this flag.
        return self._was_overtaken or self._session._request_outbound.cancel_requested.is_set()

    @property
    def latest_access(self) -> Access:
        return self._connection.access

    async def report_progress(self, value: float, total: float | None, message: str | None) -> None:
        await self._session.report_progress(value, total, message)

    async def elicit(self, question: str, form: dict[str, Any]) -> types.ElicitResult:
        return await self._session.elicit_form(question, form, self._id)
