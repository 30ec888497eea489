"""Finds out who is calling, from a token, a JWT or a client certificate."""

import hashlib
import hmac
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from toolkernel import Refusal, RefusedError
from toolkernel_server.auth.tls import TlsPems, read_tls
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.request import Grant
from toolkernel_server.config.credentials import Credentials, Identity, Token, check_token
from toolkernel_server.config.files import reading
from toolkernel_server.errors import ConfigError

if TYPE_CHECKING:
    from toolkernel_server.auth.jwts import Jwts


class Authenticator:
    def __init__(self, credentials: Credentials, base_dir: Path) -> None:
        """Load the credentials, or raise ConfigError."""
        self.is_needed = credentials.are_required
        self.scopes = credentials.known_scopes
        self.issuer = credentials.jwt.issuer if credentials.jwt else None
        self.version = 0
        """It rises at each reload, after which an open stream is checked again."""
        self._tokens = [
            (_digest(_text_of(each, base_dir)), _caller(each, base_dir))
            for each in credentials.tokens
        ]
        if len(dict(self._tokens)) < len(self._tokens):
            raise ConfigError("two [[tokens]] have the same token")
        self._certificates = {
            each.name: _caller(each, base_dir) for each in credentials.certificates
        }
        if self._certificates and not (credentials.tls and credentials.tls.client_ca_file):
            raise ConfigError("[[certificates]] need a client_ca_file under [tls]")
        self._jwts: Jwts | None = None
        if credentials.jwt:
            from toolkernel_server.auth import jwts

            self._jwts = jwts.Jwts(credentials.jwt, base_dir)
        self.tls: TlsPems | None = read_tls(credentials.tls, base_dir) if credentials.tls else None

    def adopt(self, new: "Authenticator") -> None:
        """Take another's credentials in place of these."""
        if new._jwts and self._jwts:
            new._jwts.keep_keys_of(self._jwts)
        new.version = self.version + 1
        vars(self).update(vars(new))

    async def identify(self, token: str | None, certificate_names: Iterable[str]) -> Caller:
        """Return who is calling, or raise UNAUTHENTICATED. A token counts before a certificate."""
        if token is None:
            names = list(certificate_names)
            for name in names:
                if caller := self._certificates.get(name):
                    return caller
            why = "the certificate names nobody known" if names else "a credential is required"
            raise RefusedError(Refusal.UNAUTHENTICATED, why)
        # Digests have one length, and every one is compared, so the time taken tells nothing.
        offered = _digest(token)
        if found := [who for known, who in self._tokens if hmac.compare_digest(known, offered)]:
            return found[0]
        if self._jwts and token.count(".") == 2:
            return await self._jwts.verify(token.strip(), offered)
        raise RefusedError(Refusal.UNAUTHENTICATED, "the bearer token is not known")


def _text_of(token: Token, base_dir: Path) -> str:
    if token.token_file is None:
        return token.token or ""
    with reading(base_dir / token.token_file) as text:
        return check_token(text)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.strip().encode(errors="replace")).digest()


def _caller(identity: Identity, base_dir: Path) -> Caller:
    if not (root := base_dir / identity.workspace_root).is_dir():
        raise ConfigError(f"the workspace root {root} of {identity.name!r} is not a directory")
    grant = Grant(identity.name, tuple(identity.allowed_tools or ()), identity.workspace_root)
    roles, capabilities = frozenset(identity.roles), tuple(identity.capabilities)
    return Caller(identity.scope, roles, grant, capabilities, all_scopes=identity.all_scopes)
