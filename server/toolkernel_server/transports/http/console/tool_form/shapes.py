"""Says which control a part of a JSON Schema gets. What has no better one is typed as JSON."""

import json
from typing import Any, Literal, NamedTuple, NoReturn
from urllib.parse import unquote

import msgspec

from toolkernel._shared.exact_json import unique_keys
from toolkernel._shared.text import follow_pointer
from toolkernel_server.transports.http.console.text import with_escapes

Kind = Literal["string", "number", "choice", "object", "list", "json"]
Schema = dict[str, Any]

_MAX_WRAPPERS = 8  # References can go round in a circle.
_KINDS: dict[str, Kind] = {"string": "string", "integer": "number", "number": "number"}


class Shape(NamedTuple):
    kind: Kind
    description: str
    default: str
    choices: list[str]
    """These are JSON texts, as `default` is."""
    variants: dict[str, Schema]
    """An object has one, or else one for each branch of a union of objects. Keys count from 0."""
    items: object
    is_nullable: bool


def read_json(text: str) -> Any:
    """Decode JSON, but leave each number as its text, in a `Raw`. Raises ValueError."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not JSON")

    return json.loads(
        text,
        parse_int=msgspec.Raw,
        parse_float=msgspec.Raw,
        parse_constant=refuse,
        object_pairs_hook=unique_keys,
    )


def write_json(value: object) -> str:
    return with_escapes(msgspec.json.encode(value).decode())


def shape_of(part: object, root: Schema) -> Shape:
    schema, is_nullable = _unwrapped(part, root)
    named = schema.get("type", [])
    types = set(named if isinstance(named, list) else [named])
    is_nullable, types = is_nullable or "null" in types, types - {"null"}
    branches = [_unwrapped(each, root)[0] for each in _branches(schema, "anyOf", "oneOf")]
    choices = _choices(schema)
    if not choices and all(map(_choices, branches)):
        choices = [choice for branch in branches for choice in _choices(branch)]
    variants = [schema] if _has_fields(schema) else branches
    items = schema.get("items", {})
    kind: Kind = "json"
    if choices:
        kind = "choice"
    elif variants and all(map(_has_fields, variants)) and types <= {"object"}:
        kind = "object"
    elif types == {"array"} and isinstance(items, dict) and "prefixItems" not in schema:
        kind = "list"
    elif len(kinds := {_KINDS.get(each, kind) for each in types}) == 1:
        [kind] = kinds
    return Shape(
        kind,
        str(schema.get("description", "")),
        "" if schema.get("default") is None else write_json(schema["default"]),
        [*map(write_json, choices)],
        {str(number): each for number, each in enumerate(variants) if kind == "object"},
        items,
        is_nullable,
    )


def _unwrapped(part: object, root: Schema) -> tuple[Schema, bool]:
    """See through references and `X | None`. Also return whether one of those allowed null."""
    schema, is_nullable = dict(part) if isinstance(part, dict) else {}, False
    for _ in range(_MAX_WRAPPERS):
        is_nullable |= any(map(_is_null, [*schema.get("anyOf", []), *schema.get("oneOf", [])]))
        lone = [key for key in ("allOf", "anyOf", "oneOf") if len(_branches(schema, key)) == 1]
        if f"{schema.get('$ref')}/".startswith("#/"):
            inner = follow_pointer(root, unquote(schema.pop("$ref")))
        elif lone:
            [inner] = _branches(schema, lone[0])
            del schema[lone[0]]
        else:
            break
        schema = inner | schema if isinstance(inner, dict) else schema
    return schema, is_nullable


def _branches(schema: Schema, *keys: str) -> list[object]:
    return [each for key in keys for each in schema.get(key, []) if not _is_null(each)]


def _is_null(schema: object) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "null"


def _choices(schema: Schema) -> list[object]:
    if "const" in schema:
        return [schema["const"]]
    is_boolean = schema.get("type") in ("boolean", ["boolean", "null"], ["null", "boolean"])
    return schema.get("enum") or ([True, False] if is_boolean else [])


def _has_fields(schema: Schema) -> bool:
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    return bool(schema.get("properties")) or is_closed
