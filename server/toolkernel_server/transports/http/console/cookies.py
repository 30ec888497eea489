"""The cookie that keeps a person signed in.

It holds their token, so it works on every replica and ends when the token is revoked. Only the
console reads it: an RPC never takes a cookie as its credential.
"""

from typing import NamedTuple
from urllib.parse import quote, unquote

from starlette.requests import cookie_parser

from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.exchange import Exchange

_MAX_BYTES = 4000  # A browser silently drops a cookie of more than 4 KiB.


class SignIn(NamedTuple):
    token: str = ""
    name: str = ""
    """The person gave this name, and it is the `actor` of what they do."""


def read(exchange: Exchange) -> SignIn:
    value = cookie_parser(exchange.headers.get("cookie", "")).get(_name(exchange), "")
    token, _, name = value.partition(":")
    return SignIn(unquote(token), unquote(name))


def write(exchange: Exchange, sign_in: SignIn) -> None:
    """An empty `sign_in` signs the person out."""
    value = ":".join(quote(part, safe="") for part in sign_in)
    if len(value) > _MAX_BYTES:
        raise invalid("the token is too long for a cookie; have a proxy send it as a header")
    # With SameSite=Strict, a link from a chat or an alert would arrive signed out.
    cookie = f"{_name(exchange)}={value}; HttpOnly; SameSite=Lax"
    if (exchange.headers.get("origin") or exchange.asgi_scope["scheme"]).startswith("https"):
        cookie += "; Secure"
    if not any(sign_in):
        cookie += "; Max-Age=0"
    exchange.response_headers["set-cookie"] = cookie


def _name(exchange: Exchange) -> str:
    """Two servers on one host share their cookies, so the name has the port."""
    port = exchange.headers["host"].rpartition(":")[2]
    return f"toolkernel-{port}" if port.isdecimal() else "toolkernel"
