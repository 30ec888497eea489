"""Binds arguments to plain parameters, so that a worker process need not import pydantic.

A parameter is plain if it is a `str`, `int` or `bool`, optional or not. This module never rejects
an input: whatever it cannot bind exactly as pydantic would goes to pydantic. A test compares them.

This second way to read arguments is kept because the import is more than half of a worker's start,
and a worker is replaced after every cancel and timeout. Over 15 interleaved starts of each kind, on
Python 3.11 and two shared cores, the medians and ranges were:

                        plain parameters    with pydantic
    CPU time to start   98 ms (90 to 121)   227 ms (203 to 314)
    resident memory     20.8 MiB            31.4 MiB
"""

from collections.abc import Sequence
from decimal import Decimal
from inspect import Parameter
from typing import Any, get_args

import msgspec

from toolkernel import ToolError
from toolkernel._shared.exact_json import read_float

_PLAIN_HINTS = (str, int, bool, str | None, int | None, bool | None)
_EXACT_FLOATS_END = 2**53
_CONVERTED_FLOATS_END = 2**63  # pydantic makes no `int` of a larger float.


class UnfitInputError(ToolError):
    """The input does not fit the function's signature, so the function was not called."""


def _read_number(text: str) -> float:
    """An `int` parameter must not get the double nearest to, say, 9007199254740993.0."""
    number = read_float(text)
    if _EXACT_FLOATS_END <= abs(number) <= _CONVERTED_FLOATS_END:
        whole = int(written := Decimal(text))
        return whole if whole == written and whole != number else number
    return number


read_arguments = msgspec.json.Decoder(dict[str, Any], float_hook=_read_number).decode


class PlainParameters:
    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._parameters = [(each.name, _types_of(each), each.default) for each in parameters]
        self._names = {each.name for each in parameters}

    def bind(self, input: dict[str, Any]) -> dict[str, Any] | None:
        """Return the arguments as pydantic would, in the same order, or None if unsure."""
        arguments = {}
        for name, types, default in self._parameters:
            value = input.get(name, default)
            if type(value) not in types:
                if int not in types or not _is_whole_float(value):
                    return None
                value = int(value)
            arguments[name] = value
        return arguments if input.keys() <= self._names else None


def is_plain(parameter: Parameter) -> bool:
    return (
        parameter.kind is parameter.KEYWORD_ONLY
        and parameter.annotation in _PLAIN_HINTS
        and (
            parameter.default is parameter.empty or type(parameter.default) in _types_of(parameter)
        )
    )


def _types_of(parameter: Parameter) -> tuple[type, ...]:
    return get_args(parameter.annotation) or (parameter.annotation,)


def _is_whole_float(value: object) -> bool:
    """JSON Schema takes 2.0 for an integer."""
    return type(value) is float and value.is_integer() and abs(value) < _EXACT_FLOATS_END
