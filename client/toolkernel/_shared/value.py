"""The base of the immutable value types."""

from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

import msgspec
from msgspec.structs import asdict, force_setattr


class Value(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """Stores hold these as JSON without their defaults, so a default must never change."""


_V = TypeVar("_V", bound=Value)
_M = TypeVar("_M")


def value_from(message: object, cls: type[_V], /, **converted: Any) -> _V:
    """Copy a protobuf message's fields by name, but for those that are given already converted."""
    return cls(**{name: getattr(message, name) for name in cls.__struct_fields__} | converted)


def message_from(value: Value, cls: type[_M], /, **converted: Any) -> _M:
    """The reverse of `value_from`. Protobuf takes a datetime as it is, and leaves out a None."""
    return cls(**asdict(value) | converted)


class FrozenMap(dict[str, str]):
    """A read-only mapping. It subclasses dict so that every serialiser accepts it."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("this mapping is read-only")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[type, tuple[dict[str, str]]]:
        return FrozenMap, (dict(self),)


EMPTY_MAP: Mapping[str, str] = FrozenMap()


def frozen_copy(mapping: Mapping[str, str]) -> Mapping[str, str]:
    return FrozenMap(mapping) if mapping else EMPTY_MAP


def freeze_map(value: Value, field: str) -> None:
    """Swap a mapping that the caller still holds for a read-only copy."""
    mapping = getattr(value, field)
    if type(mapping) is not FrozenMap:
        force_setattr(value, field, frozen_copy(mapping))


def freeze_names(value: Value, field: str) -> None:
    names = getattr(value, field)
    if isinstance(names, str):
        raise TypeError(f"{field} takes a list of names, not one string")
    if type(names) is not tuple:
        force_setattr(value, field, tuple(names))
