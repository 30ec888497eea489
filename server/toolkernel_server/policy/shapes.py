"""What a JSON Schema says about each place in a value: its kinds, its fields and its defaults.

A shape is a list of forms, of which a value must have one. A form is the subschemas that then apply
together, once `$ref`, `allOf`, `anyOf` and `oneOf` are unfolded. A shape may allow more than its
schema does, and never less, so what it rules out is proved impossible. Whatever is not understood
here allows everything. That includes a malformed part, since nothing validates an output's schema.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, IntEnum, auto
from functools import cached_property
from itertools import product
from math import prod
from typing import Any
from urllib.parse import unquote

from toolkernel._shared.text import follow_pointer

Schema = dict[str, Any]
_Form = tuple[Schema, ...]

_KINDS = frozenset({"null", "boolean", "number", "string", "array", "object"})
_UNKNOWN: _Form = ({"additionalProperties": True},)
_OPENERS = ("additionalProperties", "unevaluatedProperties", "patternProperties")
_NO_CONDITION: Schema = {}
_MAX_FORMS = 256
_MAX_DEPTH = 40
_MAX_DESCENDANTS = 2000


class Each(Enum):
    VALUE = auto()
    """Any item of an array, or any value of an object."""
    MEMBER = auto()
    """What a loop ranges over: any item of an array, or any key of an object."""
    OTHER = auto()
    """Any value of an object, under a name that its schema does not list."""


Step = str | Each


class Fit(IntEnum):
    """How a schema regards a place."""

    IMPOSSIBLE = auto()
    UNLISTED = auto()
    """Its object lists other properties, and does not say whether it may have more."""
    OPEN = auto()
    LISTED = auto()


def kind_of(value: object) -> str:
    kinds = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}
    return kinds.get(type(value), "number")


class Shape:
    def __init__(self, document: "_Document", forms: Iterable[_Form]) -> None:
        self._document = document
        self._forms = list(forms)
        self._steps: dict[Step, tuple[Fit, Shape]] = {}

    @classmethod
    def of(cls, schema: Any) -> "Shape":
        document = _Document(schema)
        return document.shape(document.forms(schema))

    @cached_property
    def kinds(self) -> frozenset[str]:
        """A default counts even if its own schema would refuse it, since a rule sees it."""
        return frozenset(map(kind_of, self.defaults)).union(*map(_kinds, self._forms))

    @cached_property
    def has_fractions(self) -> bool:
        """Whether it is declared as a number, and not as an integer."""
        each = ({kind for part in form for kind in _types(part)} for form in self._forms)
        return any("number" in types and "integer" not in types for types in each)

    @cached_property
    def values(self) -> list[Any] | None:
        """These are all the values that it allows, if it enumerates them."""
        values = list(self.defaults)
        for form in self._forms:
            if (own := _values(form)) is None and _kinds(form) != {"null"}:
                return None
            values += own or ()
        return values

    @cached_property
    def defaults(self) -> list[Any]:
        return [part["default"] for form in self._forms for part in form if "default" in part]

    @cached_property
    def names(self) -> dict[str, None]:
        """These are the properties that it lists, in order."""
        return dict.fromkeys(name for form in self._forms for name in _names(form))

    @cached_property
    def required(self) -> set[str]:
        each = [{name for part in form for name in _required(part)} for form in self._forms]
        return set.intersection(*each) if each else set()

    @cached_property
    def alternatives(self) -> list["Shape"]:
        """These are the forms that an object can have, each as a shape."""
        return [self._document.shape([form]) for form in self._forms if "object" in _kinds(form)]

    def step(self, step: Step) -> tuple[Fit, "Shape"]:
        if step not in self._steps:
            found = [each for form in self._forms for each in _inside(form, step)]
            fit = max((own for own, _ in found), default=Fit.IMPOSSIBLE)
            # A form that merely fails to forbid a field must not hide what another says about it.
            kept = [schemas for own, schemas in found if own >= min(fit, Fit.OPEN)]
            forms = [form for schemas in kept for form in self._document.all_of(schemas)]
            self._steps[step] = fit, self._document.shape(forms)
        return self._steps[step]

    def descendants(self) -> Iterator[tuple["Shape", tuple[Step, ...]]]:
        """Yield this shape and those within it, each with a way to it, and the shallowest first."""
        queue, seen = deque([(self, tuple[Step, ...]())]), {self}
        while queue and len(seen) < _MAX_DESCENDANTS:
            yield (found := queue.popleft())
            shape, steps = found
            for step in list[Step]([*shape.names, Each.MEMBER, Each.OTHER]):
                if (inner := shape.step(step)[1]) not in seen:
                    seen.add(inner)
                    queue.append((inner, (*steps, step if isinstance(step, str) else Each.VALUE)))


class _Document:
    """Unfolds the parts of one schema, each only once, so that a recursive one has few shapes."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._forms: dict[int, list[_Form]] = {}
        self._shapes: dict[tuple[tuple[int, ...], ...], Shape] = {}

    def shape(self, forms: Sequence[_Form]) -> Shape:
        distinct = {tuple(map(id, form)): form for form in forms}
        if len(distinct) > _MAX_FORMS:
            return self.shape([_UNKNOWN])
        return self._shapes.setdefault(tuple(distinct), Shape(self, distinct.values()))

    def all_of(self, schemas: Iterable[Any]) -> list[_Form]:
        return _combined([self.forms(each) for each in schemas])

    def forms(self, schema: Any, above: frozenset[int] = frozenset()) -> list[_Form]:
        """Threads share a document, so it remembers only what is finished."""
        if not isinstance(schema, dict) or id(schema) in above or len(above) > _MAX_DEPTH:
            return [] if schema is False else [_UNKNOWN]
        if id(schema) not in self._forms:
            unfolded = (
                [form for each in choices for form in self.forms(each, above | {id(schema)})]
                for choices in self._choices(schema)
            )
            self._forms[id(schema)] = _combined([[(schema,)], *unfolded])
        return self._forms[id(schema)]

    def _choices(self, schema: Schema) -> Iterator[list[Any]]:
        """Yield lists of subschemas. A value must match one of each list."""
        if reference := schema.get("$ref") or schema.get("$dynamicRef"):
            pointer = unquote(str(reference))
            is_local = pointer == "#" or pointer.startswith("#/")
            yield [follow_pointer(self._root, pointer[1:]) if is_local else None]
        yield from ([each] for each in _list(schema.get("allOf")))
        yield from filter(None, (_list(schema.get(key)) for key in ("anyOf", "oneOf")))
        conditional = [schema[key] for key in ("if", "then", "else") if key in schema]
        for key in ("dependentSchemas", "dependencies"):
            conditional += [each for each in _dict(schema.get(key)).values() if _dict(each)]
        if conditional:
            yield [_NO_CONDITION, *conditional]


def _combined(choices: Sequence[list[_Form]]) -> list[_Form]:
    if prod(map(len, choices)) > _MAX_FORMS:
        return [_UNKNOWN]
    return [
        tuple({id(part): part for form in forms for part in form}.values())
        for forms in product(*choices)
    ]


def _inside(form: _Form, step: Step) -> Iterator[tuple[Fit, list[Any]]]:
    """Yield each way in which the form can have that place, with the schemas that then apply."""
    kinds = _kinds(form)
    if "array" in kinds and (step.isdecimal() if isinstance(step, str) else step is not Each.OTHER):
        is_known = any("items" in part for part in form)
        is_tuple = any("prefixItems" in part or _list(part.get("items")) for part in form)
        items = [] if is_tuple else [part["items"] for part in form if "items" in part]
        yield Fit.LISTED if is_known else Fit.OPEN, items
    if "object" not in kinds:
        return
    if step is Each.MEMBER:
        yield Fit.OPEN, []
    elif step is Each.VALUE:
        yield from (each for name in [*_names(form), None] for each in _property(form, name))
    else:
        yield from _property(form, None if step is Each.OTHER else step)


def _property(form: _Form, name: str | None) -> Iterator[tuple[Fit, list[Any]]]:
    """None stands for a name that the form does not list."""
    schemas = []
    for part in form:
        if name in (properties := _dict(part.get("properties"))):
            schemas.append(properties[name])
        elif "additionalProperties" in part and not part.get("patternProperties"):
            schemas.append(part["additionalProperties"])
    openers = [part[key] for part in form for key in _OPENERS if key in part]
    if any(each is False for each in schemas):
        return
    if name in _names(form):
        yield Fit.LISTED, schemas
    elif any(each is not False for each in openers):
        yield Fit.OPEN, schemas
    elif not openers:
        lists_any = any(isinstance(part.get("properties"), dict) for part in form)
        yield Fit.UNLISTED if lists_any else Fit.OPEN, schemas


def _names(form: _Form) -> list[str]:
    return [name for part in form for name in (*_dict(part.get("properties")), *_required(part))]


def _required(part: Schema) -> list[str]:
    return [name for name in _list(part.get("required")) if isinstance(name, str)]


def _kinds(form: _Form) -> frozenset[str]:
    kinds = _KINDS if (values := _values(form)) is None else frozenset(map(kind_of, values))
    for part in form:
        if (own := {each.replace("integer", "number") for each in _types(part)}) <= _KINDS:
            kinds &= own
    return kinds


def _types(part: Schema) -> list[str]:
    return [str(each) for each in _list(part.get("type")) or [part.get("type")]]


def _values(form: _Form) -> list[Any] | None:
    lists = ([part["const"]] if "const" in part else _list(part.get("enum")) for part in form)
    return min(filter(None, lists), key=len, default=None)


def _dict(value: object) -> Schema:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
