"""The server's own errors. Those that reach callers are in `toolkernel`."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher, get_close_matches

from toolkernel import Refusal, RefusedError

_PLAINLY_ALIKE = 0.82


class ConfigError(Exception):
    """The server cannot start as it was told to. The message is for whoever runs it."""


class StoreError(Exception):
    """The store could not do that just now, and is as it was. Trying again may work."""


class RejectedWriteError(Exception):
    """This write can never succeed, whatever the store's health. It has changed nothing.

    It is not a StoreError, because those are retried until the store recovers.
    """


ENCODING_ERRORS = (OverflowError, UnicodeEncodeError)
"""What Python and the database drivers raise for a number or a string that has no stored form."""


def invalid(message: str) -> RefusedError:
    return RefusedError(Refusal.INVALID_ARGUMENT, message)


def overloaded(message: str) -> RefusedError:
    """The scope has used up a quota for now, so the same request may work a second later."""
    return RefusedError(Refusal.RESOURCE_EXHAUSTED, message, 1.0)


def not_recorded(call: object) -> RefusedError:
    return RefusedError(Refusal.NOT_FOUND, f"{call} is not recorded")


class InvalidPlanError(RefusedError):
    def __init__(self, faults: Sequence[str]) -> None:
        super().__init__(Refusal.INVALID_ARGUMENT, "; ".join(faults))
        self.faults = faults


def bare(name: str) -> str:
    """Return a name without its case and its punctuation."""
    return re.sub(r"[-_. ]", "", name.casefold())


def misspelling_of(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that this one is plainly meant for, as `passwd` is for `password`.

    It is stricter than `suggestion`: `amount` is not `account`, and `line1` is not `line2`.
    """

    def likeness(other: str) -> float:
        ours, theirs = bare(name), bare(other)
        if ours != theirs and re.sub(r"\d", "", ours) == re.sub(r"\d", "", theirs):
            return 0
        ratio = SequenceMatcher(None, ours, theirs).ratio()
        swaps = (ours[:n] + ours[n + 1] + ours[n] + ours[n + 2 :] for n in range(len(ours) - 1))
        return max(ratio, _PLAINLY_ALIKE) if len(ours) > 2 and theirs in swaps else ratio

    nearest = max(known, key=likeness, default=None)
    return nearest if nearest is not None and likeness(nearest) >= _PLAINLY_ALIKE else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    names = sorted(set(known))
    if nearest := misspelling_of(name, names) or next(iter(get_close_matches(name, names)), None):
        return f"did you mean {nearest!r}?"
    return f"the known ones are: {', '.join(names) or 'none'}"
