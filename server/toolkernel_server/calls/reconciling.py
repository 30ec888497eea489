"""Reads the answer of a reconciler: the tool that finds out whether a lost attempt acted."""

from enum import Enum, auto

import msgspec

from toolkernel import Effect, ErrorKind, Outcome, ToolResult

_MAY_PASS = (ErrorKind.UNAVAILABLE, ErrorKind.WORKER_LOST)


class Finding(Enum):
    NOT_APPLIED = auto()
    ASK_AGAIN = auto()
    NO_ANSWER = auto()


class _Answer(msgspec.Struct):
    applied: bool
    output: msgspec.Raw = msgspec.Raw(b"null")


def finding_in(result: ToolResult) -> ToolResult | Finding:
    """Return the success that the lost attempt would have had, or else what was found."""
    if error := result.error:
        return (
            Finding.ASK_AGAIN if error.retryable or error.kind in _MAY_PASS else Finding.NO_ANSWER
        )
    try:
        answer = msgspec.json.decode(result.output_json, type=_Answer)
    except (msgspec.DecodeError, RecursionError):
        return Finding.NO_ANSWER
    if not answer.applied:
        return Finding.NOT_APPLIED
    output_json = bytes(answer.output).decode()
    return ToolResult(outcome=Outcome.SUCCESS, effect=Effect.APPLIED, output_json=output_json)
