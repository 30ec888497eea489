"""Turns the schemas of one operation's request into one JSON Schema that stands alone.

Each definition that they reach is copied once under `$defs`, so a cycle stays a reference, and no
other definition comes along. `inputs/dialects.py` then deals with `nullable` and the like.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from toolkernel_server.executors.openapi.document import Document, Node, UnservableError
from toolkernel_server.inputs.dialects import with_subschemas

_DROPPED = {
    *("xml", "discriminator", "externalDocs", "example", "collectionFormat", "writeOnly"),
    *("readOnly", "id", "$id", "$anchor", "$schema", "$defs", "definitions"),
}
COMBINERS = ("allOf", "anyOf", "oneOf")


class SchemaBuilder:
    def __init__(self, document: Document) -> None:
        self.definitions: Node = {}
        self._document = document
        self._names: dict[str, str] = {}
        self._uncopied: list[str] = []

    def add(self, schema: Any, without: Collection[str] = ()) -> Any:
        """Return a schema's copy, without these properties at its top, and collect what it uses."""
        copy = self._copy(schema, without)
        while self._uncopied:  # A chain of references can be longer than Python's stack.
            reference = self._uncopied.pop()
            self.definitions[self._names[reference]] = self._copy(
                self._document.target_of(reference)
            )
        return copy

    def properties_of(self, schema: Any) -> Node:
        """Return a schema's properties, and those of the schemas that it combines."""
        found: Node = {}
        for part in self._parts(schema, COMBINERS):
            found |= part.get("properties", {})
        return {name: _as_node(self._document.resolved(each)) for name, each in found.items()}

    def _parts(
        self, schema: Any, keys: Collection[str], above: tuple[str, ...] = ()
    ) -> Iterator[Node]:
        if isinstance(schema, dict):
            if (reference := schema.get("$ref")) in above:
                raise UnservableError(f"{reference} is defined in terms of itself alone")
            yield (whole := _as_node(self._document.resolved(schema)))
            for key in keys:
                for part in whole.get(key, ()):
                    yield from self._parts(part, keys, (*above, reference) if reference else above)

    def _copy(self, schema: Any, without: Collection[str] = ()) -> Any:
        if not isinstance(schema, dict):
            return schema
        if "$ref" in schema and without:
            return self._copy(self._document.resolved(schema), without)
        if "$ref" in schema and self._document.ignores_siblings_of_references:
            schema = {
                key: schema[key] for key in ("$ref", "description", "nullable") if key in schema
            }
        # A server writes what is readOnly, so a request neither has it nor needs it.
        absent = {*without} if "$ref" in schema else {*without, *self._read_only(schema)}
        own = {k: v for k, v in schema.items() if k not in _DROPPED and not k.startswith("x-")}
        combined = {key: own.pop(key) for key in COMBINERS if key in own}
        if "properties" in own:
            own["properties"] = {k: v for k, v in own["properties"].items() if k not in absent}
        if isinstance(own.get("required"), list):
            own["required"] = [name for name in own["required"] if name not in absent]
        copy = with_subschemas(own, self._copy)
        for key, parts in combined.items():
            copy[key] = [self._copy(part, absent & self._names_in(part)) for part in parts]
        if "$ref" in copy:
            copy["$ref"] = f"#/$defs/{self._name_of(copy['$ref'])}"
        if schema.get("x-nullable") is True:
            copy["nullable"] = True
        if copy.get("format") == "binary":
            hint = "Give text, or other bytes as a data: URL."
            copy["description"] = f"{copy.get('description', '')} {hint}".strip()
        return copy

    def _read_only(self, schema: Node) -> Iterator[str]:
        for part in self._parts(schema, ["allOf"]):
            for name, each in part.get("properties", {}).items():
                if any(own.get("readOnly") for own in self._parts(each, ["allOf"])):
                    yield name

    def _names_in(self, schema: Any) -> set[str]:
        """Return the names that a schema requires, or offers to a request."""
        names: set[str] = set()
        for part in self._parts(schema, COMBINERS):
            required = part.get("required")
            names.update(part.get("properties", ()), required if isinstance(required, list) else ())
        return names - {*self._read_only(schema)} if "$ref" in _as_node(schema) else names

    def _name_of(self, reference: str) -> str:
        if reference not in self._names:
            self.properties_of({"$ref": reference})  # This finds a definition that never ends.
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2])
            while name in self._names.values():
                name += "_"
            self._names[reference] = name
            self._uncopied.append(reference)
        return self._names[reference]


def _as_node(schema: Any) -> Node:
    return schema if isinstance(schema, dict) else {}
