"""Verifies JWTs, whose claims name a tenant that the config need not know.

A verified token is remembered, so that most requests check no signature. What is remembered
counts only while the token is in date and its key is still the provider's.
"""

import asyncio
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jwt
import msgspec
from cachetools import LRUCache
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from jwt.utils import base64url_decode

from toolkernel import Refusal, RefusedError
from toolkernel._shared.tls import read_pem
from toolkernel_server.auth.claims import caller_of
from toolkernel_server.calls.callers import Caller
from toolkernel_server.config.credentials import Jwt
from toolkernel_server.errors import ConfigError

if TYPE_CHECKING:
    from toolkernel_server.auth.jwks import KeySet

_REMEMBER_FOR = 60.0
_MAX_REMEMBERED_BYTES = 8 << 20
# This covers an entry's tuples, numbers and digest, and its place in the dictionary.
_ENTRY_BYTES = 1024


class _Header(msgspec.Struct):
    kid: str | None = None


class _Verified(NamedTuple):
    caller: Caller
    good_until: float
    key_id: str | None
    key: Any


class Jwts:
    def __init__(self, settings: Jwt, base_dir: Path) -> None:
        if sum(map(bool, (settings.key_file, settings.secret, settings.jwks_url))) != 1:
            raise ConfigError("jwt: it needs one of key_file, secret and jwks_url")
        self._settings = settings
        self._base_dir = base_dir
        self._key: Any = settings.secret
        self._key_set: KeySet | None = None
        try:
            if settings.key_file:
                self._key = load_pem_public_key(read_pem(base_dir / settings.key_file))
            if settings.jwks_url:
                from toolkernel_server.auth import jwks

                self._key_set = jwks.KeySet(settings.jwks_url)
        except (OSError, ValueError) as error:
            raise ConfigError(f"jwt: cannot use the key: {str(error)[:200]}") from None
        self._verified = LRUCache[bytes, _Verified](_MAX_REMEMBERED_BYTES, _size)

    def keep_keys_of(self, earlier: "Jwts") -> None:
        """Keep the keys that were fetched before a reload, since their provider may be down now."""
        if self._settings.jwks_url == earlier._settings.jwks_url:
            self._key_set = earlier._key_set

    async def verify(self, token: str, digest: bytes) -> Caller:
        """Return who the token names. It is remembered by its digest, because it may be large."""
        known = self._verified.get(digest)
        try:
            key_id = known.key_id if known else _key_id(token)
            key = await self._key_set.find(key_id) if self._key_set else self._key
            if known and time.time() < known.good_until and (key is known.key or key == known.key):
                return known.caller
            caller = await asyncio.to_thread(self._verify, token, key)
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
            raise RefusedError(Refusal.UNAUTHENTICATED, f"the JWT is refused: {error}") from None
        good_until = min(caller.expires_at or 0, time.time() + _REMEMBER_FOR)
        with suppress(ValueError):  # It is larger than the whole cache.
            self._verified[digest] = _Verified(caller, good_until, key_id, key)
        return caller

    def _verify(self, token: str, key: Any) -> Caller:
        settings = self._settings
        claims = jwt.decode(
            token,
            key,
            algorithms=_algorithms(key),
            issuer=settings.issuer,
            audience=settings.audience,
            leeway=settings.leeway,
            options={"require": ["exp", "sub"], "verify_iat": False},
        )
        caller = caller_of(claims, settings)
        (self._base_dir / caller.grant.workspace_root).mkdir(parents=True, exist_ok=True)
        return caller


def _key_id(token: str) -> str | None:
    """PyJWT would go through the whole token in Python, which is too slow for the event loop."""
    try:
        return msgspec.json.decode(base64url_decode(token.partition(".")[0]), type=_Header).kid
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"its header cannot be read: {error}") from None


def _algorithms(key: object) -> list[str]:
    """The kind of key decides, never the token: a public key must not pass for a shared secret."""
    if isinstance(key, str):
        return ["HS256", "HS384", "HS512"]
    if isinstance(key, rsa.RSAPublicKey):
        return ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
    if isinstance(key, ec.EllipticCurvePublicKey):
        return ["ES256", "ES384", "ES512"]
    return ["EdDSA"]


def _size(entry: _Verified) -> int:
    caller, key_id = entry.caller, entry.key_id
    grant, capabilities = caller.grant, caller.capabilities or ()
    held = (key_id, caller.scope, grant.name, grant.workspace_root, capabilities, *capabilities)
    return _ENTRY_BYTES + sum(map(sys.getsizeof, held))
