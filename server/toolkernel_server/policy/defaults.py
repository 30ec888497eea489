"""The defaults that a tool's schema declares for what a call leaves out.

Rules, engines, approvers and business keys see them. The call itself never gets them, so its
identity and what its tool receives stay as they were sent.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec

from toolkernel._shared.text import capped, follow_pointer, pointer_step, pointer_steps
from toolkernel_server.policy.shapes import Each, Fit, Shape
from toolkernel_server.units import KIB

# An approval is part of its call's status, which must stay small.
_MAX_SHOWN_BYTES, _MAX_SHOWN_VALUE_BYTES = 8 * KIB, KIB // 2
_MAX_NESTING = 4


class View(NamedTuple):
    """Which defaults one rule sees, by the names of their fields."""

    unfilled: frozenset[str] = frozenset()
    """The rule asks only whether these were sent. With a default, the answer would never vary."""
    nullable: frozenset[str] | None = None
    """Only these get a default of null, which would break `has(x.n) && x.n > 1`. None means all."""

    def has(self, name: str, default: object) -> bool:
        is_seen = default is not None or self.nullable is None or name in self.nullable
        return is_seen and name not in self.unfilled


_WHOLE = View()


class Defaults:
    def __init__(self, schema_json: str) -> None:
        self.schema_json = schema_json
        self._declared: dict[Shape, dict[str, Any]] = {}

    def narrowed(self, view: View) -> View:
        """Drop the names that cannot matter here, so that more rules can share one filled input."""
        return view._replace(nullable=view.nullable and view.nullable & self._null_by_default)

    def filled(self, input: Any, view: View = _WHOLE) -> Any:
        """Return a copy of an input, with the defaults."""
        return self._filled(self._shape, input, view, 0)

    def applied_json(self, input: Any) -> str:
        """Return the defaults that apply, by JSON pointer, with * for an index or a map's key."""
        shown, room = {}, _MAX_SHOWN_BYTES
        for pointer, value in dict(self._applied(self._shape, input, "")).items():
            if len(text := msgspec.json.encode(value)) > _MAX_SHOWN_VALUE_BYTES:
                text = msgspec.json.encode(capped(text.decode(), _MAX_SHOWN_VALUE_BYTES))
            if (room := room - len(pointer) - len(text)) < 0:
                shown["…"] = msgspec.Raw(b'"There are more in the tool\'s schema."')
                break
            shown[pointer] = msgspec.Raw(text)
        return msgspec.json.encode(shown).decode() if shown else ""

    def at(self, input: Any, pointer: str) -> Any:
        """Return what an input has at a pointer that starts with /input, or else its default."""
        shape, value = self._shape, input
        for step in pointer_steps(pointer)[1:]:
            if type(value) is dict:
                shape = _form_of(shape, value)
                value = self._defaults_of(shape) | value
            value = follow_pointer(value, pointer_step(step))
            shape = shape.step(step)[1]
        return value

    @cached_property
    def _shape(self) -> Shape:
        return Shape.of(msgspec.json.decode(self.schema_json))

    @cached_property
    def _null_by_default(self) -> set[str]:
        shapes = (shape for shape, _ in self._shape.descendants())
        return {
            name for each in shapes for name in each.names if None in each.step(name)[1].defaults
        }

    def _defaults_of(self, form: Shape) -> dict[str, Any]:
        if form not in self._declared:
            each = ((name, form.step(name)[1].defaults) for name in form.names)
            self._declared[form] = {name: found[0] for name, found in each if found}
        return self._declared[form]

    def _filled(self, shape: Shape, value: Any, view: View, nesting: int) -> Any:
        """`nesting` counts the defaults above, since a recursive schema's could go on for ever."""
        if type(value) is list and (found := shape.step(Each.MEMBER))[0] is Fit.LISTED:
            return [self._filled(found[1], each, view, nesting) for each in value]
        if type(value) is not dict or nesting > _MAX_NESTING:
            return value
        form = _form_of(shape, value)
        seen = {
            name: each for name, each in self._defaults_of(form).items() if view.has(name, each)
        }
        copy = seen | value
        for name, inner in _containers(form, copy):
            copy[name] = self._filled(inner, copy[name], view, nesting + (name not in value))
        return copy

    def _applied(self, shape: Shape, value: Any, at: str) -> Iterator[tuple[str, Any]]:
        if type(value) is list and (found := shape.step(Each.MEMBER))[0] is Fit.LISTED:
            for each in value:
                yield from self._applied(found[1], each, f"{at}/*")
        elif type(value) is dict:
            form = _form_of(shape, value)
            for name, default in self._defaults_of(form).items():
                if name not in value:
                    whole = self._filled(form.step(name)[1], default, _WHOLE, 1)
                    yield at + pointer_step(name), whole
            for name, inner in _containers(form, value):
                step = pointer_step(name if name in form.names else "*")
                yield from self._applied(inner, value[name], at + step)


def _containers(form: Shape, value: dict[str, Any]) -> Iterator[tuple[str, Shape]]:
    for name, each in value.items():
        if type(each) is dict or type(each) is list:
            # A shape remembers each step, so it must not be given every key that callers make up.
            yield name, form.step(name if name in form.names else Each.OTHER)[1]


def _form_of(shape: Shape, value: dict[str, Any]) -> Shape:
    """Choose among a union's objects as pydantic does: the first that fits and uses most fields."""
    if len(shape.alternatives) < 2:
        return shape

    def merit(form: Shape) -> tuple[bool, int]:
        known = [name for name in form.names if name in value]
        allowed = ((value[name], form.step(name)[1].values) for name in known)
        fits = all(values is None or given in values for given, values in allowed)
        return fits and form.required <= value.keys(), len(known)

    return max(shape.alternatives, key=merit)


@lru_cache(256)
def defaults_in(schema_json: str) -> Defaults | None:
    return Defaults(schema_json) if '"default"' in schema_json else None
