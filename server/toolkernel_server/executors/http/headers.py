"""Fills a call's secrets and arguments into headers, where each can only ever be one value."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.templates import Headers, Template
from toolkernel_server.inputs.decoding import InputError

SECRET = re.compile(r"\{secrets\.([^}]+)\}")
# These say where a request goes, or where it ends.
ROUTING_HEADERS = frozenset(["host", "content-length", "transfer-encoding", "connection"])


class HeaderTemplates:
    def __init__(self, headers: Mapping[str, str]) -> None:
        # Each value is split at its secrets, so that an argument's text is never searched for one.
        self._pieces = {name: SECRET.split(value) for name, value in headers.items()}
        self._texts = {name: [*map(Template, each[::2])] for name, each in self._pieces.items()}
        self.templates = [template for each in self._texts.values() for template in each]
        for name, templates in self._texts.items():
            if name.lower() in ROUTING_HEADERS and any(each.names for each in templates):
                raise ConfigError(f"headers: an argument cannot fill in {name}")

    def fill(self, arguments: Mapping[str, Any], secrets: Mapping[str, str]) -> dict[str, str]:
        """Leave out a header whose argument is absent. This raises InputError."""
        filled = {}
        for name, templates in self._texts.items():
            if all(each.can_fill(arguments) for each in templates):
                pieces = list(self._pieces[name])
                pieces[::2] = [each.fill(arguments) for each in templates]
                pieces[1::2] = [secret(secrets, each) for each in pieces[1::2]]
                filled[name] = header_value(name, "".join(pieces))
        return filled


def _refuse_arguments(headers: dict[str, str]) -> dict[str, str]:
    templates = {name: Template(value) for name, value in headers.items()}
    for name, template in templates.items():
        if template.names:
            raise ValueError(
                f"{name} has a placeholder for an argument, which only an http executor fills in; "
                "write {{name}} for the text {name}"
            )
    return {name: template.fill({}) for name, template in templates.items()}


HeadersWithoutArguments = Annotated[Headers, AfterValidator(_refuse_arguments)]


def header_value(name: str, text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise InputError(f"The header {name} can hold only one line of ASCII.")
    return text.strip()


def secret(secrets: Mapping[str, str], name: str) -> str:
    value = secrets.get(name, "").strip()
    if not (value and value.isascii() and value.isprintable()):
        raise InputError(f"The call needs the secret {name!r}, as one line of ASCII.")
    return value


def with_secrets(text: str, secrets: Mapping[str, str]) -> str:
    return SECRET.sub(lambda placeholder: secret(secrets, placeholder[1]), text)
