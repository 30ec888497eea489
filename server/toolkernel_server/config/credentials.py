"""The config's tables that say who may call."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from toolkernel_server.config.settings import Section

DEFAULT_SCOPE = "default"
Role = Literal["execute", "watch", "approve"]


def check_scope(scope: str) -> str:
    """A scope can become the name of a directory."""
    if not (re.fullmatch(r"[^./\\][^/\\]{0,127}", scope) and scope.isprintable()):
        raise ValueError("must be 1 to 128 printable characters, with no slash or leading dot")
    return scope


def _check_token(token: str) -> str:
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise ValueError("must be ASCII without spaces, and not empty")
    return token.strip()


class Rights(Section):
    roles: list[Role] = Field(default_factory=lambda: list[Role](["execute", "watch"]))
    capabilities: list[str] = Field(default_factory=list)
    allowed_tools: Annotated[list[str], Field(min_length=1)] | None = None
    workspace_root: str = ""


class Identity(Rights):
    name: Annotated[str, Field(min_length=1)]
    scope: Annotated[str, AfterValidator(check_scope)] = DEFAULT_SCOPE


class Token(Identity):
    token: Annotated[str, AfterValidator(_check_token)]


class Jwt(Rights):
    issuer: str
    audience: str
    scope_claim: str
    key_file: str | None = None
    secret: Annotated[str, Field(min_length=32)] | None = None
    jwks_url: str | None = None
    roles_claim: str | None = None
    capabilities_claim: str | None = None
    leeway: Annotated[float, Field(ge=0, le=300)] = 30.0


class ServerTls(Section):
    cert_file: str
    key_file: str
    client_ca_file: str | None = None


class Credentials(Section):
    tokens: list[Token] = Field(default_factory=list)
    certificates: list[Identity] = Field(default_factory=list)
    jwt: Jwt | None = None
    tls: ServerTls | None = None

    @property
    def are_required(self) -> bool:
        return bool(self.tokens or self.certificates or self.jwt)
