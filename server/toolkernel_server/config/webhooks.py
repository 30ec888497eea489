"""The config's [[webhooks]] tables."""

import base64
import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from toolkernel import EventKind
from toolkernel._shared.events import kind_named
from toolkernel_server.config.credentials import DEFAULT_SCOPE, check_scope
from toolkernel_server.config.settings import Section

_SECRET_PREFIX = "whsec_"
_FEWEST_KEY_BYTES = 24


def _key_in(secret: str) -> bytes:
    return base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)


def _check_secret(secret: str) -> str:
    try:
        if len(_key_in(secret)) >= _FEWEST_KEY_BYTES:
            return secret
    except ValueError:
        pass
    raise ValueError(f"must be {_SECRET_PREFIX} and {_FEWEST_KEY_BYTES} or more bytes in base64")


def check_url(url: str) -> str:
    if not re.match(r"https?://[^/?#\s]", url):
        raise ValueError("must start with http:// or https:// and a host")
    return url


class Webhook(Section):
    url: Annotated[str, AfterValidator(check_url)]
    secret: Annotated[str, AfterValidator(_check_secret)]
    kinds: list[Annotated[EventKind, BeforeValidator(kind_named)]] = Field(default_factory=list)
    scope: Annotated[str, AfterValidator(check_scope)] = DEFAULT_SCOPE

    @property
    def key(self) -> bytes:
        return _key_in(self.secret)


def check_distinct(webhooks: list[Webhook]) -> list[Webhook]:
    """A webhook's cursor is stored under its scope and its URL."""
    if len({(each.scope, each.url) for each in webhooks}) < len(webhooks):
        raise ValueError("two have the same url and scope; give one of them all the kinds")
    return webhooks
