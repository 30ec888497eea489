"""Rewrites the older ways of writing a JSON Schema, which real tools still mix with the new.

A schema that needs no rewriting comes back equal, and one that is broken stays broken, for the
validator to explain.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

Schema = dict[str, Any]

_ONE = (
    *("items", "additionalItems", "unevaluatedItems", "contains", "propertyNames"),
    *("additionalProperties", "unevaluatedProperties", "not", "if", "then", "else"),
)
_LISTS = ("items", "prefixItems", "allOf", "anyOf", "oneOf")
_MAPS = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
)
_DRAFT = re.compile(r"https?://json-schema\.org/(?:draft-0[467]|draft/20(?:19-09|20-12))/schema#?")
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_REGEX_PART = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)
_WORD, _DIGIT = r"\p{L}\p{M}\p{Nl}\p{Nd}\p{Pc}", r"\p{Nd}"
_UNICODE = {r"\w": _WORD, r"\d": _DIGIT, r"\W": f"[^{_WORD}]", r"\D": f"[^{_DIGIT}]"}


def with_subschemas(schema: Mapping[str, Any], change: Callable[[Any], Any]) -> Schema:
    """Return a copy with each direct subschema changed. Values, as in `default`, are left alone."""
    copy = dict(schema)
    for key, value in schema.items():
        if key in _LISTS and isinstance(value, list):
            copy[key] = list(map(change, value))
        elif key in _MAPS and isinstance(value, Mapping):
            copy[key] = {name: change(each) for name, each in value.items()}
        elif key in _ONE:
            copy[key] = change(value)
    return copy


def modernized(root: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(root, Mapping):
        return root
    draft = str(root.get("$schema", ""))
    if draft and not _DRAFT.fullmatch(draft):
        root, draft = {key: value for key, value in root.items() if key != "$schema"}, ""

    def rewrite(old: Any) -> Any:
        if not isinstance(old, Mapping):
            return old
        schema = with_subschemas(_with_required_as_a_list(old), rewrite)
        if "draft-04" not in draft:
            _make_bounds_numbers(schema)
        if (not draft or "2020-12" in draft) and isinstance(schema.get("items"), list):
            schema["prefixItems"] = schema["items"]
            schema["items"] = schema.pop("additionalItems", True)
        if isinstance(schema.get("pattern"), str):
            schema["pattern"] = _REGEX_PART.sub(_with_plain_hyphens, schema["pattern"])
        return _or_null(schema) if schema.get("nullable") is True else schema

    rewritten: Schema = rewrite(root)
    return rewritten


def _with_required_as_a_list(schema: Mapping[str, Any]) -> Schema:
    """In draft 3, a property says `required: true` of itself."""
    copy = {k: v for k, v in schema.items() if k != "required" or not isinstance(v, bool)}
    properties = copy.get("properties")
    for name, each in properties.items() if isinstance(properties, Mapping) else ():
        if isinstance(each, Mapping) and each.get("required") is True:
            copy["required"] = list(dict.fromkeys([*copy.get("required", ()), name]))
    return copy


def _make_bounds_numbers(schema: Schema) -> None:
    for flag, bound in _BOUNDS.items():
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _with_plain_hyphens(part: re.Match[str]) -> str:
    r"""JavaScript reads the hyphen in [\w-.] as itself, and the validator as a broken range."""
    return re.sub(r"(\\[wdsWDS])-(?!\])|\\.", lambda m: rf"{m[1]}\-" if m[1] else m[0], part[0])


def _or_null(schema: Schema) -> Schema:
    """OpenAPI 3.0 writes `nullable: true`."""
    del schema["nullable"]
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "not", "const"}:
        outer: Schema = {key: schema.pop(key) for key in ("description", "$defs") if key in schema}
        return {**outer, "anyOf": [schema, {"type": "null"}]}
    if isinstance(types := schema.get("type"), str | list):
        types = [types] if isinstance(types, str) else types
        schema["type"] = types if "null" in types else [*types, "null"]
    if isinstance(values := schema.get("enum"), list) and None not in values:
        schema["enum"] = [*values, None]
    return schema


def with_unicode_patterns(schema: Any, originals: dict[str, str]) -> Any:
    r"""Give \w and \d pydantic's meaning, where JSON Schema's is ASCII.

    `originals` is given each pattern that was rewritten, under its new text.
    """

    def widen(part: re.Match[str]) -> str:
        if part[0][0] == "[":
            return re.sub(r"\\.", lambda escape: _UNICODE.get(escape[0], escape[0]), part[0])
        return f"[{_UNICODE[part[0]]}]" if part[0] in _UNICODE else part[0]

    def rewrite(pattern: str) -> str:
        originals[new := _REGEX_PART.sub(widen, pattern)] = pattern
        return new

    if not isinstance(schema, Mapping):
        return schema
    copy = with_subschemas(schema, lambda each: with_unicode_patterns(each, originals))
    if isinstance(copy.get("pattern"), str):
        copy["pattern"] = rewrite(copy["pattern"])
    if isinstance(by_pattern := copy.get("patternProperties"), dict):
        copy["patternProperties"] = {rewrite(key): each for key, each in by_pattern.items()}
    return copy
