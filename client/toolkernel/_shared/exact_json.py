"""Reads and writes JSON without changing the value of a number.

An integer is an `int`, of any size. Another number is a `float` if that float is written back with
the same value, as 0.1 and 1.50 are. Only the rest, such as 12345678901234567.89, become an
`ExactFloat`, so ordinary data has ordinary types.

Other encoders write an `ExactFloat` as the nearest double. It gets past them as a stand-in: a
string that `restore` turns back into the number.
"""

import math
import os
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Self

import msgspec

# A double holds any 15 digits, except near the ends of its range.
_SAFE_LENGTH, _SAFE_MIN, _SAFE_MAX = 15, 1e-300, 1e300
_PREFIX = f"number-{os.urandom(16).hex()}:"
# A stand-in that is a key keeps its quotes.
_STAND_IN = re.compile(rf'"{_PREFIX}(-?\d[\d.eE+-]*)"(?!:)|{_PREFIX}')


class ExactFloat(float):
    """It computes as the nearest double, and `str` gives all of its digits."""

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        self = super().__new__(cls, text)
        self._text = str(text)
        return self

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return ExactFloat, (self._text,)


def read_float(text: str) -> float:
    """Read a JSON number that is not written as an integer. Raises ValueError if it overflows."""
    number = float(text)
    if len(text) <= _SAFE_LENGTH and _SAFE_MIN < abs(number) < _SAFE_MAX:
        return number
    if math.isinf(number):
        raise ValueError("Number out of range")
    if not number:  # Its exponent may be too large even for a Decimal.
        return ExactFloat(text) if text.lower().partition("e")[0].strip("-0.") else number
    shortest = repr(number)
    return number if shortest == text or Decimal(shortest) == Decimal(text) else ExactFloat(text)


def _as_written(value: object) -> msgspec.Raw:
    if type(value) is not ExactFloat:
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return msgspec.Raw(repr(value))


decode = msgspec.json.Decoder(float_hook=read_float).decode
encode = msgspec.json.Encoder(enc_hook=_as_written).encode


def stand_in(number: ExactFloat) -> str:
    return f"{_PREFIX}{number!r}"


def _float_or_stand_in(text: str) -> float | str:
    number = read_float(text)
    return stand_in(number) if type(number) is ExactFloat else number


decode_with_stand_ins = msgspec.json.Decoder(float_hook=_float_or_stand_in).decode


def restore(text: str) -> str:
    """Replace each stand-in in this JSON with its number."""
    return _STAND_IN.sub(r"\1", text) if _PREFIX in text else text


class RepeatedKeyError(ValueError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the key {key[:100]!r} is given twice, with different values; keep one")


def unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Build an object, as the `object_pairs_hook` of `json.loads`, without dropping a value."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members and repr(members[key]) != repr(value):
            raise RepeatedKeyError(key)
        members[key] = value
    return members
