"""Tells a client that has no token where to get one: OAuth's protected resource metadata.

This is RFC 9728, which MCP's authorisation requires.
"""

from http import HTTPStatus

from toolkernel_server.api.dispatch import Api
from toolkernel_server.transports.http.errors import HttpError
from toolkernel_server.transports.http.exchange import Exchange

MCP_PATH = "/mcp"
_METADATA_PATH = "/.well-known/oauth-protected-resource"
METADATA_PATHS = (_METADATA_PATH, _METADATA_PATH + MCP_PATH)


def challenge(exchange: Exchange, issuer: str | None) -> str:
    """Return a 401's WWW-Authenticate header."""
    parameters = ['realm="toolkernel"']
    if "authorization" in exchange.headers:
        parameters.append('error="invalid_token"')
    if issuer:
        resource = MCP_PATH if exchange.asgi_scope["path"] == MCP_PATH else ""
        parameters.append(f'resource_metadata="{_base_url(exchange)}{_METADATA_PATH}{resource}"')
    return f"Bearer {', '.join(parameters)}"


async def serve_metadata(api: Api, exchange: Exchange) -> None:
    if not (issuer := api.issuer):
        raise HttpError("UNIMPLEMENTED", "the server takes no JWTs", HTTPStatus.NOT_FOUND)
    await exchange.respond_json(
        {
            "resource": _base_url(exchange)
            + exchange.asgi_scope["path"].removeprefix(_METADATA_PATH),
            "authorization_servers": [issuer],
            "bearer_methods_supported": ["header"],
        }
    )


def _base_url(exchange: Exchange) -> str:
    """Return the port's address as the client knows it. `origins` has checked the Host."""
    is_behind_tls = exchange.headers.get("x-forwarded-proto") == "https"
    return f"{'https' if is_behind_tls else exchange.asgi_scope['scheme']}://{exchange.headers['host']}"
