"""Exponential backoff, for everything that tries again after a failure."""

import math

_MAX_DOUBLINGS = 1000  # A few more would overflow a float.


def backoff(first: float, doublings: int, longest: float = math.inf, chance: float = 1.0) -> float:
    """Return the seconds to wait: `first`, doubled so many times, but at most `longest`.

    For jitter, pass a random `chance` from 0 to 1. It picks a wait from half of that to all of it.
    """
    return min(first * 2.0 ** min(doublings, _MAX_DOUBLINGS), longest) * (0.5 + chance / 2)
