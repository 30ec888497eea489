"""Gives CEL the numbers of a call so that no digit past a double's can change a comparison.

A tool gets 100.000000000000000001 as it was written, and the nearest double is 100, for which
`> 100` is false. So a number that no double holds gets a stand-in: the nearest double that is not
also a number of 15 digits or fewer. That is on the right side of every such number. Longer numbers
can still be too close to it to tell apart, so those in the values and in the rules are searched.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

_SURE_DIGITS = 15
_LONG_NUMBER = re.compile(rb"\d[\d.]{15,}(?:[eE][-+]?\d+)?")


class NumberReader:
    """Its `read` is the `float_hook` for all the values of one evaluation."""

    def __init__(self) -> None:
        self._doubtful: list[tuple[Decimal, float]] = []

    def read(self, text: str) -> float:
        """This raises ValueError for a number that is out of a double's range."""
        double = float(text)
        if len(text) <= _SURE_DIGITS and 1e-300 < abs(double) < 2**53:
            return double
        if math.isinf(double) or len(text.lower().partition("e")[2]) > 9:
            raise ValueError("out of range")
        exact, held = Decimal(text), Decimal(repr(double))
        if exact == held and abs(double) < 2**53:
            return double
        if exact != held and abs(double) < 2**63 and exact == (whole := int(exact)):
            return whole
        if exact != held and float(f"{double:.{_SURE_DIGITS}g}") == double:
            double = math.nextafter(double, math.inf if exact > held else -math.inf)
        self._doubtful.append((exact.copy_abs(), abs(double)))
        return double

    def confuses_any(self, texts: Iterable[bytes | bytearray]) -> bool:
        """Return whether a number that was read could pass for a different one in these texts."""
        if not self._doubtful:
            return False
        near: dict[float, set[Decimal]] = defaultdict(set)
        for exact, double in self._doubtful:
            for each in (math.nextafter(double, 0), double, math.nextafter(double, math.inf)):
                near[each].add(exact)
        if any(len(near[double]) > 1 for _, double in self._doubtful):
            return True
        written = (match[0].decode() for text in texts for match in _LONG_NUMBER.finditer(text))
        return any(
            (others := near.get(float(number))) and others != {Decimal(number)}
            for number in written
            if number.count(".") <= 1 and len(number.lower().partition("e")[2]) <= 9
        )
