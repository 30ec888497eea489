"""Reads the answer of a reconciler: the tool that finds out whether a lost attempt acted."""

from enum import Enum, auto

import msgspec

from toolkernel import ErrorKind, ToolResult
from toolkernel_server.calls.status import found_success

_MAY_PASS = (ErrorKind.UNAVAILABLE, ErrorKind.WORKER_LOST)


class Answer(Enum):
    """What came of asking a reconciler, unless it found that the attempt had acted."""

    NOT_APPLIED = auto()
    """The attempt had not acted when the reconciler looked."""
    NEVER_APPLIED = auto()
    """The attempt has not acted, and the reconciler has made sure that it cannot."""
    UNCLEAR = auto()
    UNREACHABLE = auto()
    """The reconciler was lost or is busy, so asking again may work."""
    INTERRUPTED = auto()
    """Its own server stopped the reconciler, which is no fault of the reconciler's."""


class _Output(msgspec.Struct):
    applied: bool
    final: bool | None = None
    output: msgspec.Raw = msgspec.Raw(b"null")


def answer_in(result: ToolResult) -> ToolResult | Answer:
    """Return the success that the lost attempt would have had, or else what was found."""
    if error := result.error:
        return Answer.UNREACHABLE if error.retryable or error.kind in _MAY_PASS else Answer.UNCLEAR
    try:
        found = msgspec.json.decode(result.output_json, type=_Output)
    except (msgspec.DecodeError, RecursionError):
        return Answer.UNCLEAR
    if found.applied:
        return found_success(bytes(found.output).decode())
    return Answer.NEVER_APPLIED if found.final else Answer.NOT_APPLIED
