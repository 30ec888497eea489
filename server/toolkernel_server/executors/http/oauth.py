"""Gets and renews an access token by OAuth's client credentials grant (RFC 6749, section 4.4)."""

import asyncio
import math
import re
import time
from collections.abc import AsyncGenerator, Iterable
from contextvars import Context
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import quote_plus

import httpx2
import msgspec
from pydantic import Field

from toolkernel_server.config.settings import Section
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.http.client import check_url, delivery, make_client
from toolkernel_server.redaction.keyring import Keyring
from toolkernel_server.units import MIB

_TIMEOUT = 10.0
_RENEW_EARLY_BY = 30.0
_FAILURE_STANDS_FOR = 1.0
# The rest of a refusal may quote the client's secret.
_ERROR_CODE = re.compile(r'"error"\s*:\s*"([a-z_]{1,40})"')


class OAuth(Section):
    token_url: str
    client_id: str
    client_secret: str
    scopes: list[str] = Field(default_factory=list)


class TokenError(httpx2.ConnectError):
    """There is no token, so the request was not sent."""


class _Token(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: float | None = None


class ClientCredentials(httpx2.Auth):
    """All requests share one token, and one fetch of it."""

    def __init__(self, settings: OAuth, ca_file: Path | None, keyring: Keyring) -> None:
        try:
            self._url = check_url(settings.token_url)
        except ConfigError as error:
            raise ConfigError(f"oauth.token_{error}") from None
        self._settings = settings
        self._ca_file = ca_file
        self._fetch: asyncio.Task[str | TokenError] | None = None
        self._good_until = 0.0
        self._keyring = keyring

    @classmethod
    def of(
        cls,
        settings: OAuth | None,
        ca_file: Path | None,
        header_names: Iterable[str],
        keyring: Keyring,
    ) -> Self | None:
        if settings and "authorization" in map(str.lower, header_names):
            raise ConfigError("oauth sets the header Authorization, so headers cannot")
        return cls(settings, ca_file, keyring) if settings else None

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        noted = delivery.get()
        had_arrived = bool(noted and noted.may_have_arrived)
        request.headers["Authorization"] = f"Bearer {await self.token()}"
        used = self._fetch
        if (yield request).status_code == HTTPStatus.UNAUTHORIZED:  # It ran nothing.
            if noted:
                noted.may_have_arrived = had_arrived
            if used is self._fetch:
                self._good_until = 0
            request.headers["Authorization"] = f"Bearer {await self.token()}"
            yield request

    async def token(self) -> str:
        if not self._fetch or time.monotonic() >= self._good_until:
            self._good_until = math.inf
            # With a context of its own, the fetch does not count as a call's request.
            self._fetch = asyncio.create_task(self._renew(), context=Context())
        if isinstance(outcome := await asyncio.shield(self._fetch), TokenError):
            raise TokenError(str(outcome))
        return outcome

    async def _renew(self) -> str | TokenError:
        began = time.monotonic()
        try:
            async with asyncio.timeout(_TIMEOUT):
                response = await self._ask()
            if response.is_success:
                token = msgspec.json.decode(response.content, type=_Token, strict=False)
                life = token.expires_in or math.inf
                self._good_until = began + max(life - _RENEW_EARLY_BY, life / 2)
                self._keyring.add_token(token.access_token)
                return token.access_token
            code = _ERROR_CODE.search(response.text)
            why = f"it answers {response.status_code}" + (f" ({code[1]})" if code else "")
        except (httpx2.HTTPError, TimeoutError, ConfigError) as error:
            why = f"it cannot be reached ({type(error).__name__})"
        except msgspec.DecodeError:
            why = "its answer has no access_token"
        self._good_until = time.monotonic() + _FAILURE_STANDS_FOR
        return TokenError(f"{self._url.netloc.decode()} gives no OAuth token: {why}")

    async def _ask(self) -> httpx2.Response:
        settings = self._settings
        form = {"grant_type": "client_credentials"}
        form |= {"scope": " ".join(settings.scopes)} if settings.scopes else {}
        basic = (quote_plus(settings.client_id), quote_plus(settings.client_secret))
        async with make_client(
            self._url, {"accept": "application/json"}, self._ca_file, MIB
        ) as http:
            response = await http.post(self._url, data=form, auth=basic)
            if response.status_code in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED):
                # The RFC has a second way to name the client, and some providers take only that.
                form |= {"client_id": settings.client_id, "client_secret": settings.client_secret}
                response = await http.post(self._url, data=form)
        return response
