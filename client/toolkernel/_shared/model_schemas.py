"""Rewrites a tool's input schema into a form that every model provider accepts.

A provider refuses a whole request for one schema that it dislikes. Anthropic and OpenAI want a
plain object at the top, with no `anyOf` or the like. OpenAI wants `items` to be an object in every
array, and Anthropic wants tuples as draft 2020-12 writes them.

The new form is only shown to the model, and the kernel validates against the original. So the new
form may allow more than the original does. What the top loses is quoted in its description.
"""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from toolkernel._shared.text import follow_pointer

_Json = dict[str, Any]

_UNIONS = ("anyOf", "oneOf")
_QUOTED = (*_UNIONS, "not", "enum", "const")
_REFUSED_AT_TOP = (*_QUOTED, "allOf", "$ref")

# Only these keywords hold schemas. Others, such as `default`, hold data that may look like one.
_HOLD_SCHEMAS = {
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "contains", "unevaluatedItems"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_HOLD_NAMED_SCHEMAS = {
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
}
# A reference like this points at something that the rewriting removes or moves.
_MOVED = re.compile(r"#/(anyOf|oneOf|allOf|not)(/|$)|#/.*/(items/\d+|additionalItems)(/|$)")


def portable_schema(schema: _Json) -> _Json:
    return _Rewriter(schema).rewrite()


class _Rewriter:
    def __init__(self, original: _Json) -> None:
        self._original = original
        self._new_names: dict[str, str] = {}
        self._new_definitions: _Json = {}
        self._flattened: dict[str, _Json] = {"#": {}}

    def rewrite(self) -> _Json:
        top = self._flatten(self._original)
        if lost := top.pop("allOf", None):
            rule = json.dumps(lost[0] if len(lost) == 1 else {"allOf": lost}, ensure_ascii=False)
            note = f"The input must also match this JSON Schema: {rule}"
            top["description"] = f"{top.get('description', '')}\n\n{note}".lstrip()
        top = {"type": "object", "properties": {}} | top | {"type": "object"}
        rewritten: _Json = self._rewrite(top)
        if self._new_definitions:
            rewritten["$defs"] = rewritten.get("$defs", {}) | self._new_definitions
        return rewritten

    def _flatten(self, schema: Any) -> _Json:
        """Gather the properties of a schema's branches. `allOf` lists the rules that this loses."""
        if not isinstance(schema, dict):
            return {}
        parts = [self._flatten(part) for part in schema.get("allOf", ())]
        if "$ref" in schema:
            parts.append(self._flatten_target(schema["$ref"]))
        parts += [self._flatten_union(schema[key]) for key in _UNIONS if key in schema]

        flat = {key: value for key, value in schema.items() if key not in _REFUSED_AT_TOP}
        lost = [{key: schema[key]} for key in _QUOTED if key in schema]
        for part in parts:
            for name, definition in part.get("properties", {}).items():
                if flat.get("properties", {}).get(name, True) in (True, {}):
                    flat["properties"] = flat.get("properties", {}) | {name: definition}
            if part.get("required"):
                flat["required"] = _distinct([*flat.get("required", ()), *part["required"]])
            if "description" in part:
                flat.setdefault("description", part["description"])
            lost += part.get("allOf", ())
        return flat | {"allOf": _distinct(lost)} if lost else flat

    def _flatten_target(self, reference: str) -> _Json:
        if reference not in self._flattened:
            self._flattened[reference] = {}  # This ends a cycle of references.
            self._flattened[reference] = self._flatten(self._target(reference))
        return self._flattened[reference]

    def _flatten_union(self, branches: list[Any]) -> _Json:
        """A property may take any branch's form, and is required only if all of them require it."""
        flats = [self._flatten(branch) for branch in branches if _allows_an_object(branch)]
        forms: dict[str, list[Any]] = {}
        for flat in flats:
            for name, definition in flat.get("properties", {}).items():
                forms.setdefault(name, []).append(definition)
        required = [flat.get("required", ()) for flat in flats]
        return {
            "properties": {name: _any_of(each) for name, each in forms.items()},
            "required": [n for names in required for n in names if all(n in r for r in required)],
        }

    def _rewrite(self, schema: Any) -> Any:
        if isinstance(schema, list):
            return [self._rewrite(each) for each in schema]
        if not isinstance(schema, dict):
            return schema
        schema = _with_items(schema) if _describes_an_array(schema) else dict(schema)
        for key, value in schema.items():
            if key in _HOLD_SCHEMAS:
                schema[key] = self._rewrite(value)
            elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                schema[key] = {name: self._rewrite(each) for name, each in value.items()}
            elif key == "$ref" and isinstance(value, str) and _MOVED.match(value):
                schema[key] = self._redirect(value)
        return schema

    def _redirect(self, reference: str) -> str:
        """Copy the reference's target into `$defs`, and return a reference to the copy."""
        if reference not in self._new_names:
            name = self._new_names[reference] = f"toolkernel_{len(self._new_names)}"
            self._new_definitions[name] = self._rewrite(self._target(reference) or {})
        return f"#/$defs/{self._new_names[reference]}"

    def _target(self, reference: str) -> Any:
        is_a_pointer = reference.startswith("#/")
        return follow_pointer(self._original, unquote(reference)) if is_a_pointer else None


def _with_items(array: _Json) -> _Json:
    array = dict(array)
    if isinstance(array.get("items"), list):  # Drafts before 2020-12 write a tuple this way.
        array["prefixItems"] = array.pop("items")
        array["items"] = array.pop("additionalItems", True)
    if isinstance(array.get("items"), dict):
        return array
    prefix = array.get("prefixItems", [])
    if array.get("items") is False:
        array["maxItems"] = min(len(prefix), array.get("maxItems", len(prefix)))
    is_a_tuple = prefix and array.get("maxItems", len(prefix) + 1) <= len(prefix)
    items = _any_of(prefix) if is_a_tuple else {}
    return array | {"items": items if isinstance(items, dict) else {}}


def _describes_an_array(schema: _Json) -> bool:
    return "array" in _types(schema) or isinstance(schema.get("items"), list)


def _types(schema: _Json) -> list[Any]:
    types = schema.get("type", [])
    return types if isinstance(types, list) else [types]


def _allows_an_object(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return bool(schema)
    return "type" not in schema or "object" in _types(schema)


def _any_of(schemas: list[Any]) -> Any:
    distinct = _distinct(schemas)
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())
