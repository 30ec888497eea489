"""The way from an MCP request to the kernel, and what a connection remembers."""

import asyncio
import hashlib
import json
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mcp.server import ServerRequestContext
from mcp_types import RequestId
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolkernel._shared.transport import Transport
from toolkernel.v1 import kernel_pb2 as pb

ASGI_SCOPE_KEY = "toolkernel.mcp.access"
HUNG_UP_SCOPE_KEY = "toolkernel.mcp.hung_up"
_MAX_CANCELLED_IDS = 64


class Access(NamedTuple):
    """A kernel, as one credential reaches it."""

    kernel: Transport
    caller: pb.GetCallerResponse

    @property
    def owner(self) -> str:
        """Return a short name for the credential, which stays the same when a JWT is refreshed."""
        identity = json.dumps([self.caller.scope, self.caller.issuer, self.caller.name])
        return hashlib.sha256(identity.encode()).hexdigest()[:20]


@dataclass
class Connection:
    """The state of stdio, or of a 2025 session. A 2026 request over HTTP has none."""

    tools_digest: str
    """The client has been told of every change up to this state of its tools."""
    access: Access
    """In a session, this is the latest request's. The token of an earlier one may have expired."""
    cancelled_ids: deque[RequestId] = field(
        default_factory=lambda: deque(maxlen=_MAX_CANCELLED_IDS)
    )
    """A session's requests are separate POSTs, so a cancel can arrive before its call."""
    hung_up: asyncio.Future[None] = field(default_factory=asyncio.Future)
    """On stdio, it is done once nobody reads the output. In a session, each POST has its own."""


Context = ServerRequestContext[Any]


def access_of(context: Context) -> Access:
    access: Access = (
        context.lifespan_context.access
        if context.request is None
        else context.request.scope[ASGI_SCOPE_KEY]
    )
    return access


def hang_up_of(context: Context) -> asyncio.Future[None]:
    """Return a future that is done once no answer to this request could reach the client."""
    hung_up: asyncio.Future[None] = (
        context.lifespan_context.hung_up
        if context.request is None
        else context.request.scope[HUNG_UP_SCOPE_KEY]
    )
    return hung_up


def is_modern(context: Context) -> bool:
    """Return whether the request is of 2026-07-28 or later, where there is no handshake."""
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


def is_in_a_session(context: Context) -> bool:
    return context.request is not None and not is_modern(context)
