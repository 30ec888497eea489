"""The signing keys that an identity provider publishes, as a JSON Web Key Set (JWKS).

Anybody can send a token that names an unknown key, and it looks just like one that was signed
after a rotation. So such a token is neither refused at once nor given a fetch of its own. It waits
for a fetch that begins after it arrived, and shares that fetch with every other such token.

- One fetch runs at a time, on the event loop, and at least `_FETCH_INTERVAL` after the last.
- A token whose key is held does not wait, because the keys are refreshed in the background. The
  exception is a server that has been idle for `_MAX_AGE`, which may have missed a withdrawal.
- A fetch that fails leaves the keys as they are, for up to `_MAX_OUTAGE`.
"""

import asyncio
import logging
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

import httpx2
import jwt
import msgspec

from toolkernel import UnavailableError

_log = logging.getLogger("toolkernel")

_FETCH_INTERVAL = 1.0
_FETCH_TIMEOUT = 5.0
_REFRESH_AGE = 60.0
_MAX_AGE = 300.0
_MAX_OUTAGE = 24 * 3600.0
_MAX_DOCUMENT_BYTES = 1 << 20


class _Document(msgspec.Struct):
    keys: list[Any]


class KeySet:
    def __init__(self, url: str) -> None:
        """Fetch nothing yet. Raises ValueError if the URL is not one of HTTP."""
        try:
            self._url = httpx2.URL(url)
        except httpx2.InvalidURL as error:
            raise ValueError(f"jwks_url is not a URL: {error}") from None
        if self._url.scheme not in ("http", "https"):
            raise ValueError("jwks_url must begin with https:// or http://")
        self._tls = httpx2.create_ssl_context()
        self._keys: dict[str | None, Any] = {}
        self._fetching: asyncio.Task[None] | None = None
        self._has_failed = False
        # These are the times of the last fetch that has ended, and of the last that succeeded.
        self._began_at = self._ended_at = self._succeeded_at = -inf

    async def find(self, key_id: str | None) -> Any:
        """Return the public key that has this id.

        Raises ValueError if the provider has no such key, and UnavailableError if it cannot say.
        """
        asked_at = monotonic()
        age = asked_at - self._ended_at
        if age > _REFRESH_AGE:
            self._start_fetch()
        if age <= _MAX_AGE and (key := self._held(key_id)):
            return key
        while True:
            await asyncio.shield(self._start_fetch())
            if key := self._held(key_id):
                return key
            if self._has_failed:
                raise UnavailableError("the keys for JWTs cannot be fetched")
            # A fetch that was already under way may have read the set just before a rotation.
            if self._began_at >= asked_at:
                raise ValueError("the JWKS has no public signing key that matches its kid")

    def _held(self, key_id: str | None) -> Any:
        return self._keys.get(key_id) if monotonic() - self._succeeded_at < _MAX_OUTAGE else None

    def _start_fetch(self) -> asyncio.Task[None]:
        if not self._fetching or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        await asyncio.sleep(max(0, self._ended_at + _FETCH_INTERVAL - monotonic()))
        began_at = monotonic()
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT):
                document = await self._download()
            self._keys = _signing_keys(msgspec.json.decode(document, type=_Document).keys)
        except Exception as error:  # Whatever went wrong, the next fetch must keep its distance.
            if not self._has_failed:
                _log.warning("the JWKS cannot be fetched: %r", error)
            self._has_failed = True
        else:
            self._has_failed, self._succeeded_at = False, began_at
        self._began_at, self._ended_at = began_at, monotonic()

    async def _download(self) -> bytearray:
        document = bytearray()
        async with (
            httpx2.AsyncClient(verify=self._tls, timeout=None) as client,
            client.stream("GET", self._url) as response,
        ):
            if not response.is_success:
                raise ValueError(f"the provider answered with the status {response.status_code}")
            async for chunk in response.aiter_bytes():
                document += chunk
                if len(document) > _MAX_DOCUMENT_BYTES:
                    raise ValueError(f"it has more than {_MAX_DOCUMENT_BYTES} bytes")
        return document


def _signing_keys(members: list[Any]) -> dict[str | None, Any]:
    """Return the public signing keys by id, and skip the members that are anything else."""
    keys: dict[str | None, Any] = {}
    for member in members:
        # PyJWK refuses a key whose `alg` is one for encryption.
        with suppress(jwt.PyJWTError, TypeError, ValueError):
            if isinstance(member, dict) and _is_public_signing_key(member):
                keys.setdefault(member.get("kid"), jwt.PyJWK(member).key)
    if len(keys) == 1:  # OpenID Connect lets a token leave out `kid` if there is only one key.
        [keys[None]] = keys.values()
    return keys


def _is_public_signing_key(member: dict[str, Any]) -> bool:
    """Whoever can read the set could sign with a symmetric key in it, or with a private one."""
    return (
        member.get("kty") in ("RSA", "EC", "OKP")
        and "d" not in member
        and member.get("alg") != "none"
        and member.get("use") in ("sig", None)
        and not {"sign", "verify"}.isdisjoint(member.get("key_ops") or ["verify"])
    )
