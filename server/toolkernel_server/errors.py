"""The server's own errors. Those that reach callers are in `toolkernel`."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from toolkernel import Refusal, RefusedError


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


def not_recorded(call: object) -> RefusedError:
    return RefusedError(Refusal.NOT_FOUND, f"{call} is not recorded")


class InvalidPlanError(RefusedError):
    def __init__(self, faults: Sequence[str]) -> None:
        super().__init__(Refusal.INVALID_ARGUMENT, "; ".join(faults))
        self.faults = faults


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"the known ones are: {', '.join(names) or 'none'}"
