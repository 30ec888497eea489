"""Makes a form from a tool's input schema, and an input from that form.

A value that is not a string goes into the input as the JSON text that was typed, so an integer
keeps every digit. The kernel validates the input, as it does a model's.
"""

import json
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import msgspec

from toolkernel import ToolSpec
from toolkernel._shared.text import follow_pointer
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console.visit import Form

_MAX_FIELDS = 100
_PREFIX = "argument."
_Kind = Literal["string", "number", "choice", "json"]


class Field(NamedTuple):
    name: str
    kind: _Kind
    description: str
    is_required: bool
    default: str
    choices: list[str]
    """These are JSON texts, as `default` is."""

    @property
    def control(self) -> str:
        """Return its name in the form, which a browser sends back unchanged."""
        return f"{_PREFIX}{quote(self.name)}"


def fields_of(spec: ToolSpec) -> list[Field]:
    root = spec.input_schema
    properties, required = root.get("properties", {}), root.get("required", [])
    named = list(properties.items())[:_MAX_FIELDS]
    return [_field(name, _plain(schema, root), name in required) for name, schema in named]


def _plain(schema: object, root: object) -> dict[str, Any]:
    """See through the two wrappers that pydantic uses: `X | None`, and a reference."""
    if not isinstance(schema, dict):
        return {}
    options = [each for each in schema.get("anyOf", []) if each != {"type": "null"}]
    if len(options) == 1 and isinstance(options[0], dict):
        schema = options[0] | schema
    target = follow_pointer(root, schema["$ref"]) if "$ref" in schema else None
    return target | schema if isinstance(target, dict) else schema


def _field(name: str, schema: dict[str, Any], is_required: bool) -> Field:
    type = schema.get("type")
    if isinstance(type, list) and len(others := [each for each in type if each != "null"]) == 1:
        [type] = others
    values = schema.get("enum") or ([True, False] if type == "boolean" else [])
    default = _json(schema["default"]) if schema.get("default") is not None else ""
    description = str(schema.get("description", ""))
    return Field(
        name, _kind(type, values), description, is_required, default, [*map(_json, values)]
    )


def _kind(type: object, choices: object) -> _Kind:
    if choices:
        return "choice"
    if type in ("integer", "number"):
        return "number"
    return "string" if type == "string" else "json"


def input_from(spec: ToolSpec, form: Form) -> str:
    """A field that is left empty is left out. The whole input, if it was typed, counts instead."""
    if whole := form.get("input", "").strip():
        return whole
    fields, members = {field.control: field for field in fields_of(spec)}, []
    for control, text in form.items():
        if field := fields.get(control):
            members.append(f"{_json(field.name)}: {_value(field, text)}")
        elif control.startswith(_PREFIX):
            raise invalid("the tool's arguments have changed; load this page again")
    return "{" + ", ".join(members) + "}"


def _value(field: Field, text: str) -> str:
    if field.kind == "string":
        return _json(text.replace("\r\n", "\n"))  # A browser sends each line break as CRLF.
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        expected = "a number" if field.kind == "number" else "valid JSON"
        raise invalid(f"the field {field.name!r} does not hold {expected}") from None
    return text.strip()


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
