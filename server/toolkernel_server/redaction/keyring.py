"""The credentials that the config gives an executor. They are masked like a request's secrets.

An executor's results are scrubbed only of its own keyring, so a tool that was given no credential
pays nothing. The log and the server's own messages are scrubbed of all that the process has held.
"""

from collections import deque
from collections.abc import Iterable
from functools import cache

from msgspec.structs import replace

from toolkernel import ToolSpec
from toolkernel_server.redaction.scrubbing import Scrubber

_TOKENS_PER_KEYRING = 4

_ever_configured: set[str] = set()
_latest_tokens: deque[str] = deque(maxlen=100)


class Keyring:
    def __init__(self, credentials: Iterable[str] = ()) -> None:
        self._configured: set[str] = set()
        self._tokens: deque[str] = deque(maxlen=_TOKENS_PER_KEYRING)
        self.add(credentials)

    def add(self, credentials: Iterable[str]) -> None:
        self._configured.update(credentials)
        self._changed()

    def add_token(self, token: str) -> None:
        """Add an access token. It expires, so only the latest few are kept."""
        self._tokens.append(token)
        _latest_tokens.append(token)
        self._changed()

    def scrub_spec(self, spec: ToolSpec) -> ToolSpec:
        """A parameter's default, or a remote server's description, may repeat a credential."""
        if not self.values:
            return spec
        schemas = spec.input_schema_json + spec.output_schema_json
        # A password such as "password" must not rename a parameter.
        scrubber = Scrubber(value for value in self.values if f'"{value}":' not in schemas)
        return replace(
            spec,
            description=scrubber.text(spec.description),
            input_schema_json=scrubber.json(spec.input_schema_json),
            output_schema_json=scrubber.json(spec.output_schema_json),
        )

    def _changed(self) -> None:
        self.values = (*self._configured, *self._tokens)
        self.scrubber = Scrubber(self.values)
        keep_out_of_messages(self._configured)


def keep_out_of_messages(credentials: Iterable[str]) -> None:
    _ever_configured.update(credentials)
    _for_messages.cache_clear()


def without_credentials(message: str) -> str:
    return _for_messages().text(message)


@cache
def _for_messages() -> Scrubber:
    return Scrubber([*_ever_configured, *_latest_tokens])
