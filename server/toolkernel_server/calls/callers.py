"""Who a request comes from."""

import re
from collections.abc import Callable, Mapping
from typing import get_args

import msgspec
from msgspec.structs import replace

from toolkernel._shared.tracing import TRACE_HEADERS
from toolkernel._shared.value import EMPTY_MAP
from toolkernel_server.calls.request import NO_GRANT, Grant
from toolkernel_server.calls.status import Status
from toolkernel_server.config.credentials import DEFAULT_SCOPE, Role

# Who may use an RPC: anyone with one of these roles.
READING: frozenset[Role] = frozenset(get_args(Role))
RUNNING: frozenset[Role] = frozenset(["execute"])

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
# Tools pass it on as a header, and it need not have come as one.
_TRACE_HEADER = re.compile(r"[\t -~]{1,512}")


class Caller(msgspec.Struct, frozen=True):
    """All but the last three fields come from the credential, never from the request."""

    scope: str
    roles: frozenset[Role]
    grant: Grant = NO_GRANT
    capabilities: tuple[str, ...] | None = None
    """It is None if the server has no credentials, and the request's own are then believed."""
    expires_at: float | None = None
    all_scopes: bool = False
    """The credential may pick any scope, and `scope` is then the one that the request picked."""
    trace: Mapping[str, str] = EMPTY_MAP
    arrived_at: float | None = None
    """The request arrived at this monotonic time."""
    on_recorded: Callable[[], None] | None = None
    """A large request counts against its scope's memory until it ends, or until this is called."""

    def in_trace(self, headers: Mapping[str, str]) -> "Caller":
        """Return the caller within the trace that these headers name, if they name one."""
        if not ((parent := headers.get("traceparent")) and _TRACEPARENT.fullmatch(parent)):
            return self
        valid = (name for name in TRACE_HEADERS if _TRACE_HEADER.fullmatch(headers.get(name, "")))
        return replace(self, trace={name: headers[name] for name in valid})

    def has_made(self, status: Status) -> bool:
        return self.is_sender(status.sender)

    def is_sender(self, identity: tuple[str, str]) -> bool:
        """A credential that may only read is never the sender, whatever its name."""
        return "execute" in self.roles and self.grant.identity == identity


ANONYMOUS = Caller(DEFAULT_SCOPE, READING)
ANONYMOUS_AGENT = Caller(DEFAULT_SCOPE, frozenset(["execute", "watch"]))
