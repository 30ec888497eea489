"""Values that several kinds of executor take: schemas, headers, and text with {placeholders}."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import msgspec
from pydantic import AfterValidator, BeforeValidator

from toolkernel._shared import exact_json
from toolkernel_server.errors import ConfigError, suggestion

# {name} fills in; {{name}} is the text {name}. All other braces, as in awk or JSON, are just text.
_PLACEHOLDER = re.compile(r"\{(\{[\w-]+\})\}|(?<!\$)\{([^\W\d][\w-]*)\}")


def _schema_from_text(value: object) -> object:
    return msgspec.json.decode(value) if isinstance(value, str) else value


Schema = Annotated[dict[str, Any] | None, BeforeValidator(_schema_from_text)]
"""A JSON Schema in a config: a table, or a string of JSON."""


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():  # The value may be a secret, so no message shows it.
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError(f"{name!r} cannot be a header's name")
        if not (value.isascii() and value.strip().isprintable()):
            raise ValueError(f"the value of {name} must be one line of ASCII")
    return {name: value.strip() for name, value in headers.items()}


Headers = Annotated[dict[str, str], AfterValidator(_check_headers)]


class Template:
    def __init__(self, text: str) -> None:
        self._text = text
        self.names = [match[2] for match in _PLACEHOLDER.finditer(text) if match[2]]

    def can_fill(self, arguments: Mapping[str, Any]) -> bool:
        return all(arguments.get(name) is not None for name in self.names)

    def fill(self, arguments: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
        """Fill in the placeholders in one pass, so that braces within an argument stay text."""
        return _PLACEHOLDER.sub(lambda m: m[1] or escape(as_text(arguments[m[2]])), self._text)


def as_text(value: object) -> str:
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # JSON Schema takes 2.0 for an integer, and few programs do.
    return value if isinstance(value, str) else exact_json.encode(value).decode()


def schema_for(templates: Iterable[Template], schema: dict[str, Any] | None) -> dict[str, Any]:
    """Check that a schema declares every placeholder, or build one that requires each as text."""
    names = list(dict.fromkeys(name for template in templates for name in template.names))
    if schema is None:
        properties = {name: {"type": "string"} for name in names}
        return {"type": "object", "properties": properties, "required": names}
    declared = {*schema.get("properties", ()), *schema.get("required", ())}
    for name in names:
        if declared and name not in declared:
            raise ConfigError(
                f"{{{name}}} is not a property in input_schema (write {{{{{name}}}}} for the text "
                f"itself); {suggestion(name, declared)}"
            )
    return schema
