"""Builds a form's fields from its entries, and the input from those fields."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import quote

import msgspec

from toolkernel._shared.text import pointer_step
from toolkernel_server.transports.http.console.tool_form.shapes import (
    Kind,
    Schema,
    Shape,
    shape_of,
    write_json,
)
from toolkernel_server.transports.http.console.visit import Form

AS_JSON = "json"
FIRST_VARIANT = "0"
MAX_DEPTH = 12
MAX_FIELDS = 400  # Each has up to two entries, and a form may have 1,000.

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?|null")
_ITEM = re.compile(r"shape(.*)\.([0-9]{1,6})")


class TooManyFieldsError(Exception):
    pass


def path_to(path: str, key: object) -> str:
    """A name is quoted, so that a browser sends it back unchanged."""
    return f"{path}.{quote(str(key), safe='').replace('.', '%2E')}"


def text_entry(path: str) -> str:
    return f"argument{path}" if path else "input"


def shape_entry(path: str) -> str:
    return f"shape{path}"


@dataclass
class Field:
    name: str
    path: str
    shape: Shape
    kind: Kind
    is_required: bool
    chosen: str
    """This is the value of its shape's entry, if it has one."""
    is_item: bool = False
    text: str = ""
    is_absent: bool = False
    """It is an object that has not been added."""
    children: list["Field"] = field(default_factory=list)
    offers: list[tuple[str, str]] = field(default_factory=list)
    """For each thing that can be added here, this has its button's value and its title."""
    faults: list[str] = field(default_factory=list)

    @property
    def is_a_group(self) -> bool:
        return self.kind in ("object", "list")

    @property
    def control(self) -> str:
        return text_entry(self.path)

    def walk(self, pointer: str = "") -> Iterator[tuple[str, "Field"]]:
        """Yield this field and all within it, each after its JSON pointer in the input."""
        yield pointer, self
        for index, child in enumerate(self.children):
            yield from child.walk(pointer + pointer_step(index if child.is_item else child.name))

    def entries(self) -> dict[str, str]:
        """Return what a browser sends of this field and of all within it."""
        pairs = (
            pair
            for _, each in self.walk()
            for pair in ((each.control, each.text), (shape_entry(each.path), each.chosen))
        )
        return {name: value for name, value in pairs if value}

    def as_json(self) -> str:
        """Return the field's value as it was typed, or nothing if it is to be left out."""
        values = [(each.name, value) for each in self.children if (value := each.as_json())]
        if self.kind == "list" and (values or self.is_required):
            return "[" + ", ".join(value for _, value in values) + "]"
        if self.kind == "object" and not self.is_absent:
            return "{" + ", ".join(f"{write_json(name)}: {value}" for name, value in values) + "}"
        if self.kind == "string" and self.text:
            return write_json(self.text)
        return self.text.strip() or ("null" if self.is_required and self.shape.is_nullable else "")

    def check(self) -> None:
        """Note the fault that would keep this field's text from being one JSON value."""
        text = self.text.strip()
        if not self.path and self.kind == "json":
            return  # The kernel explains a whole input's faults.
        if self.is_required and not self.children and not self.as_json():
            missing = "is empty. Fill it in, or remove it" if self.is_item else "is required"
            self.faults.append(f"The field {self.name!r} {missing}.")
        elif text and self.kind == "number" and not _NUMBER.fullmatch(text):
            self.faults.append(f"The field {self.name!r} does not hold a number, such as -12.5.")
        elif text and self.kind != "string" and not _is_json(text):
            self.faults.append(f"The field {self.name!r} does not hold valid JSON.")


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def build(schema: Schema, entries: Form) -> Field:
    """Return the field for the whole input. Raises TooManyFieldsError."""
    return _Builder(schema, entries).field(schema, "input", "", is_required=True)


class _Builder:
    """A schema that refers to itself ends at an optional object or a list, until that is added."""

    def __init__(self, root: Schema, entries: Form) -> None:
        self._root = root
        self._entries = entries
        self._count = 0
        # An item keeps its number when another is removed, so no text moves to another field.
        self._items: defaultdict[str, set[int]] = defaultdict(set)
        for item in filter(None, map(_ITEM.fullmatch, entries)):
            self._items[item[1]].add(int(item[2]))

    def field(self, schema: object, name: str, path: str, *, is_required: bool) -> Field:
        self._count += 1
        if self._count > MAX_FIELDS:
            raise TooManyFieldsError
        shape, chosen = shape_of(schema, self._root), self._entries.get(shape_entry(path), "")
        is_too_deep = path.count(".") >= MAX_DEPTH and shape.kind in ("object", "list")
        kind = "json" if chosen == AS_JSON or is_too_deep else shape.kind
        made = Field(name, path, shape, kind, is_required, chosen)
        if kind == "object":
            self._fill_object(made)
        elif kind == "list":
            self._fill_list(made)
        else:
            made.text = self._entries.get(made.control, "")
        return made

    def _fill_object(self, made: Field) -> None:
        variants = made.shape.variants
        is_certain = made.is_required and len(variants) == 1 and not made.shape.is_nullable
        variant = variants.get(made.chosen or (FIRST_VARIANT if is_certain else ""))
        if variant is None:
            made.is_absent, made.offers = True, _offers(made.path, made.shape)
            return
        required = variant.get("required", [])
        made.children = [
            self.field(schema, name, path_to(made.path, name), is_required=name in required)
            for name, schema in variant.get("properties", {}).items()
        ]

    def _fill_list(self, made: Field) -> None:
        numbers, schema = sorted(self._items[made.path]), made.shape.items
        for place, number in enumerate(numbers, start=1):
            path = path_to(made.path, number)
            item = self.field(schema, f"{made.name} {place}", path, is_required=True)
            item.is_item = True
            made.children.append(item)
        next_path = path_to(made.path, max(numbers, default=-1) + 1)
        made.offers = _offers(next_path, shape_of(schema, self._root))


def _offers(path: str, shape: Shape) -> list[tuple[str, str]]:
    if len(shape.variants) < 2:
        return [(f"{FIRST_VARIANT}:{path}", "")]
    return [
        (f"{key}:{path}", str(variant.get("title", f"variant {int(key) + 1}")))
        for key, variant in shape.variants.items()
    ]
