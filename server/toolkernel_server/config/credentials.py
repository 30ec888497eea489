"""The config's tables that say who may call."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from toolkernel_server.config.settings import Section

DEFAULT_SCOPE = "default"
ANY_SCOPE = "{scope}"
"""In the `workspace_root` of [jwt], this stands for the caller's scope."""
Role = Literal["execute", "watch", "approve", "operate"]


def check_scope(scope: str) -> str:
    """A scope can become the name of a directory."""
    if not (re.fullmatch(r"[^./\\][^/\\]{0,127}", scope) and scope.isprintable()):
        raise ValueError("must be 1 to 128 printable characters, with no slash or leading dot")
    return scope


def check_token(token: str) -> str:
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise ValueError("a token must be ASCII without spaces, and not empty")
    return token.strip()


class Rights(Section):
    roles: list[Role] = Field(default_factory=lambda: list[Role](["execute", "watch"]))
    capabilities: list[str] = Field(default_factory=list)
    allowed_tools: Annotated[list[str], Field(min_length=1)] | None = None
    workspace_root: str = ""


class Identity(Rights):
    name: Annotated[str, Field(min_length=1)]
    scope: Annotated[str, AfterValidator(check_scope)] = DEFAULT_SCOPE
    all_scopes: bool = False

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        if self.all_scopes and "execute" in self.roles:
            raise ValueError("with all_scopes, roles must be set and must not have execute")
        return self


class Token(Identity):
    token: Annotated[str, AfterValidator(check_token)] | None = None
    token_file: str | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.token is None) == (self.token_file is None):
            raise ValueError("it needs one of token and token_file")
        return self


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

    @property
    def all_rights(self) -> list[Rights]:
        return [*self.tokens, *self.certificates, *filter(None, [self.jwt])]

    @property
    def has_several_tenants(self) -> bool:
        identities = (*self.tokens, *self.certificates)
        scopes = {each.scope for each in identities if "execute" in each.roles}
        return bool(self.jwt) or len(scopes) > 1

    @property
    def known_scopes(self) -> set[str]:
        """Return the scopes that the config names. A JWT can name any other."""
        named = {each.scope for each in (*self.tokens, *self.certificates) if not each.all_scopes}
        return named if self.are_required else {DEFAULT_SCOPE}
