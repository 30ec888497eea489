"""Carries numbers that no double holds through an expression, although CEL has only doubles.

The expression is evaluated a second time, with each such number nudged to a nearby double of
its own. Where the two results agree, no long number matters. Where the second has a nudged double,
the number was only passed on, and gets its digits back. Any other difference means that the
expression computed with a rounded number, which is an error. A sum can also lose a small term
whole, and look like a number that was passed on, so an expression with arithmetic passes none on.

C and PHP print a double with 17 digits, as in 0.10000000000000001. Reading that back loses
nothing, so an expression may compute with it.
"""

import math
import re
from decimal import Decimal
from typing import Any

import msgspec

from toolkernel._shared.exact_json import ExactFloat, read_float
from toolkernel_server.policy.expressions import STRING, ExpressionError

_SHAPES = bytes.maketrans(b"123456789.E", b"0000000000e")
_ARITHMETIC = re.compile(r"[-+*/]|\bmath\.|\bu?int\(")
_ROUNDED = (
    "it would round a number that has more digits than a double holds; "
    "pass that on in an expression with no arithmetic, and let a tool compute with it"
)


class LongNumbers:
    def __init__(self) -> None:
        self._exact: dict[tuple[float, float], ExactFloat] = {}
        """The key is a number's nearest double and its nudged one."""
        self._nudged: dict[str, float] = {}
        self._has_rounded = False

    def nudged(self, text: bytes | bytearray) -> Any:
        """Decode JSON with its long numbers nudged. Return None if it has none."""
        shapes = text.translate(_SHAPES)
        if b"0" * 16 not in shapes and b"e-000" not in shapes:
            return None
        has_some = False

        def nudge(written: str) -> float:
            nonlocal has_some
            if type(number := read_float(written)) is not ExactFloat:
                return number
            has_some = True
            return self._nudged.get(written) or self._add(number)

        value = msgspec.json.Decoder(float_hook=nudge).decode(text)
        return value if has_some else None

    def restore(self, expression: str, value: Any, on_nudged: Any) -> Any:
        """Merge an expression's two results. This raises ExpressionError."""
        computes = _ARITHMETIC.search(re.sub(STRING, "", expression))
        if computes and self._has_rounded and value != on_nudged:
            raise ExpressionError(_ROUNDED)
        return self._merge(value, on_nudged)

    def _merge(self, value: Any, on_nudged: Any) -> Any:
        if value == on_nudged:
            return value
        match value, on_nudged:
            case float(), float() if (value, on_nudged) in self._exact:
                return self._exact[value, on_nudged]
            case list(), list() if len(value) == len(on_nudged):
                return list(map(self._merge, value, on_nudged))
            case dict(), dict() if value.keys() == on_nudged.keys():
                return {key: self._merge(each, on_nudged[key]) for key, each in value.items()}
        if self._has_rounded:
            raise ExpressionError(_ROUNDED)
        return value

    def _add(self, number: ExactFloat) -> float:
        double, written = float(number), repr(number)
        # Each nudge is of another size, so that no two cancel out, and too large to round away.
        distance = (2 * len(self._nudged) + 1) * 4 * math.ulp(double)
        self._nudged[written] = nudged = double - math.copysign(distance, double)
        self._exact[double, nudged] = number
        self._has_rounded |= not double or Decimal(f"{double:.17g}") != Decimal(written)
        return nudged
