"""Keeps web pages from using the port, unless the config names their origin.

A browser tells which site a request comes from in `Origin`. A site can also point its own name at
this machine, and so look like our own origin (DNS rebinding), but then `Host` holds its name.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from http import HTTPStatus

from toolkernel_server.transports.http.errors import HttpError
from toolkernel_server.transports.http.exchange import Exchange

_HOST = re.compile(r"(?:([a-z0-9._-]+)|\[([0-9a-f:.]+)\])(?::[0-9]{1,5})?")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_EXPOSED = "mcp-session-id, retry-after, www-authenticate"


class OriginPolicy:
    def __init__(self, hosts: Iterable[str], origins: Iterable[str]) -> None:
        """`hosts` are globs, without ports. Loopback and the port's own addresses are implied."""
        self._hosts = [*_LOOPBACK, *hosts]
        self._origins = frozenset(origins)

    def check(self, exchange: Exchange) -> None:
        """Refuse a foreign Host or Origin, and let an allowed origin read the response."""
        host = exchange.headers.get("host", "").lower()
        if not self._is_ours(host, exchange):
            raise _forbidden("Host", host, "http_hosts")
        origin = exchange.headers.get("origin")
        if origin is None or is_from_our_own_page(exchange):
            return
        if origin not in self._origins:
            raise _forbidden("Origin", origin, "http_origins")
        exchange.response_headers |= {
            "access-control-allow-origin": origin,
            "access-control-expose-headers": _EXPOSED,
            "vary": "origin",
        }

    def _is_ours(self, host: str, exchange: Exchange) -> bool:
        if not (match := _HOST.fullmatch(host)):
            return False
        name, (reached_at, _) = match[1] or match[2], exchange.asgi_scope["server"]
        return name == reached_at or any(fnmatchcase(name, glob) for glob in self._hosts)


def is_from_our_own_page(exchange: Exchange) -> bool:
    host = exchange.headers.get("host", "").lower()
    schemes = ("https", exchange.asgi_scope["scheme"])  # A proxy in front may have ended TLS.
    return exchange.headers.get("origin") in [f"{scheme}://{host}" for scheme in schemes]


async def answer_preflight(exchange: Exchange, methods: Iterable[str]) -> None:
    """Tell a browser that its page, whose origin has passed the check, may send its request."""
    headers = {
        "access-control-allow-methods": ", ".join(methods),
        "access-control-allow-headers": exchange.headers.get("access-control-request-headers", ""),
        "access-control-max-age": "600",
    }
    await exchange.respond(HTTPStatus.OK, b"", "text/plain", headers)


def _forbidden(header: str, value: str, setting: str) -> HttpError:
    message = f"the {header} {value[:256]!r} is not allowed; to allow it, set {setting}"
    return HttpError("PERMISSION_DENIED", message)
