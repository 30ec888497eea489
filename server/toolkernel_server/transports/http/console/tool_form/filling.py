"""Turns an input into the entries of a form."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from toolkernel._shared.text import MASK
from toolkernel_server.transports.http.console.text import STRING, has_invisible, with_escapes
from toolkernel_server.transports.http.console.tool_form.fields import (
    AS_JSON,
    FIRST_VARIANT,
    MAX_DEPTH,
    MAX_FIELDS,
    path_to,
    shape_entry,
    text_entry,
)
from toolkernel_server.transports.http.console.tool_form.shapes import (
    Schema,
    Shape,
    read_json,
    shape_of,
    write_json,
)
from toolkernel_server.units import KIB

GAP = "<masked>"
"""It stands for a masked value within JSON, which is then not valid and cannot be run."""

_MAX_SPREAD = 64 * KIB


class Filling:
    """With `may_be_masked`, no value that has the mask in it is filled in."""

    def __init__(self, root: Schema, *, may_be_masked: bool = False) -> None:
        self.entries: dict[str, str] = {}
        self.masked_paths: set[str] = set()
        self._root = root
        self._may_be_masked = may_be_masked

    def as_fields(self, input: str) -> None:
        """An input that is large, or that is not JSON, stays whole."""
        if len(input) <= _MAX_SPREAD:
            with suppress(ValueError, RecursionError):
                self._fill("", self._root, read_json(input.strip() or "{}"), is_required=True)
                return
        self.whole(input)

    def whole(self, input: str) -> None:
        self.entries, self.masked_paths = {}, set()
        self._as_json("", input)

    def _fill(self, path: str, schema: object, value: Any, *, is_required: bool) -> None:
        shape = shape_of(schema, self._root)
        has_room = path.count(".") < MAX_DEPTH and len(self.entries) < MAX_FIELDS
        if isinstance(value, str) and self._is_masked(value):
            self.masked_paths.add(path)
        elif has_room and (key := self._variant_for(shape, value)):
            variant = shape.variants[key]
            if not is_required or shape.is_nullable or len(shape.variants) > 1:
                self.entries[shape_entry(path)] = key
            for name, member in value.items():
                part, required = variant["properties"][name], variant.get("required", [])
                self._fill(path_to(path, name), part, member, is_required=name in required)
        elif has_room and shape.kind == "list" and _fits_a_list(value, is_required=is_required):
            for number, item in enumerate(value):
                self.entries[shape_entry(path_to(path, number))] = FIRST_VARIANT
                self._fill(path_to(path, number), shape.items, item, is_required=True)
        elif text := _text_for(shape, value):
            self.entries[text_entry(path)] = text
        else:
            self._as_json(path, write_json(value))

    def _variant_for(self, shape: Shape, value: object) -> str:
        """Return the variant that has a field for each member, and suits the value best."""
        if not isinstance(value, dict):
            return ""

        def mismatches(key: str) -> int:
            variant = shape.variants[key]
            shapes = {name: shape_of(variant["properties"][name], self._root) for name in value}
            return len(set(variant.get("required", [])) - value.keys()) + sum(
                bool(each.choices) and not _text_for(each, value[name])
                for name, each in shapes.items()
            )

        able = [
            key
            for key, variant in shape.variants.items()
            if value.keys() <= variant.get("properties", {}).keys()
        ]
        return min(able, key=mismatches, default="")

    def _as_json(self, path: str, text: str) -> None:
        if len(text) <= _MAX_SPREAD:
            with suppress(msgspec.DecodeError, RecursionError):
                text = msgspec.json.format(text, indent=2)
        if self._is_masked(text):
            self.masked_paths.add(path)
            text = re.sub(STRING, lambda each: GAP if MASK in each[0] else each[0], text)
        self.entries |= {shape_entry(path): AS_JSON, text_entry(path): with_escapes(text)}

    def _is_masked(self, text: str) -> bool:
        return self._may_be_masked and MASK in text


def _fits_a_list(value: object, *, is_required: bool) -> bool:
    """An optional list without items is left out of the input, so it cannot stand for `[]`."""
    return isinstance(value, list) and (bool(value) or is_required) and len(value) < MAX_FIELDS


def _text_for(shape: Shape, value: object) -> str:
    """Return what the shape's usual control holds for a value, or nothing if it cannot hold it."""
    if shape.kind == "string" and isinstance(value, str):
        return "" if "\r" in value or has_invisible(value) else value
    is_number = shape.kind == "number" and isinstance(value, msgspec.Raw)
    is_a_choice = shape.kind == "choice" and write_json(value) in shape.choices
    return write_json(value) if is_number or is_a_choice else ""
