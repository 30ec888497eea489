"""Decides what a remote caller is told of a request that failed."""

import logging
import traceback
from collections.abc import Sequence
from typing import NamedTuple

from toolkernel import RefusedError, UnavailableError
from toolkernel_server.errors import InvalidPlanError, StoreError

_log = logging.getLogger("toolkernel")


class Status(NamedTuple):
    code: str
    """This is a `Refusal`, UNAVAILABLE or INTERNAL. The names are those of `google.rpc.Code`."""
    message: str
    retry_delay: float | None = None
    plan_faults: Sequence[str] = ()


def describe(error: Exception) -> Status:
    """Return what the caller is told of the error, and make the error let go of the request."""
    failure = status_of(error)
    # An error can be kept in a cycle, so its frames, and those of the error that it replaced,
    # would hold the request until a collection.
    traceback.clear_frames(error.__traceback__)
    error.__context__ = None
    return failure


def status_of(error: Exception) -> Status:
    """An unexpected error is logged and not shown, because its text could hold anybody's data."""
    if isinstance(error, RefusedError):
        faults = error.faults if isinstance(error, InvalidPlanError) else ()
        return Status(error.code, str(error), error.retry_delay, faults)
    if isinstance(error, UnavailableError | StoreError):
        return Status("UNAVAILABLE", str(error))
    _log.error("a request failed", exc_info=error)
    return Status("INTERNAL", "the server's log has the cause")
