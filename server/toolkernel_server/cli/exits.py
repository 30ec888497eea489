"""Exit codes. Scripts depend on them."""

from enum import IntEnum

from toolkernel import Outcome


class Exit(IntEnum):
    OK = 0
    FAILURE = 1
    USAGE = 2
    UNAVAILABLE = 3
    REFUSED = 4
    CANCELLED = 5
    TIMEOUT = 6
    UNKNOWN = 7


EXIT_FOR = {
    Outcome.SUCCESS: Exit.OK,
    Outcome.FAILURE: Exit.FAILURE,
    Outcome.CANCELLED: Exit.CANCELLED,
    Outcome.TIMEOUT: Exit.TIMEOUT,
    Outcome.UNKNOWN: Exit.UNKNOWN,
}
