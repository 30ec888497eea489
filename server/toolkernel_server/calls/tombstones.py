"""What is left of a pruned call that may have acted, so that a resend does not run it again."""

from typing import NamedTuple

from msgspec.structs import replace

from toolkernel import Effect, ErrorDetail, ErrorKind, Outcome, ToolResult
from toolkernel_server.calls.packaging import EFFECT_SENTENCES
from toolkernel_server.calls.phases import Done
from toolkernel_server.calls.status import Status

_ENDINGS = {
    Outcome.SUCCESS: (None, "succeeded"),
    Outcome.FAILURE: (ErrorKind.EXECUTION_ERROR, "failed"),
    Outcome.CANCELLED: (ErrorKind.CANCELLED, "was cancelled"),
    Outcome.TIMEOUT: (ErrorKind.TIMEOUT, "timed out"),
    Outcome.UNKNOWN: (ErrorKind.WORKER_LOST, "was lost"),
}


class Tombstone(NamedTuple):
    outcome: Outcome
    effect: Effect


def effect_to_remember(status: Status) -> Effect:
    """A call that has ended needs a tombstone unless this is NONE."""
    if status.settings and status.settings.idempotent:
        return Effect.NONE
    return status.resolved_effect or status.effect


def replay(sent: Status, tombstone: Tombstone) -> Status:
    """Answer a call that has been sent again. A plan cannot go on without the output."""
    outcome, effect = tombstone
    kind, ending = _ENDINGS[outcome]
    message = f"The call {ending} long ago, and has not been run again. Its result is gone."
    if sent.parent and not kind:
        outcome, kind = Outcome.FAILURE, ErrorKind.OUTPUT_ERROR
    result = ToolResult(
        outcome=outcome,
        effect=effect,
        content=f"{message}\n{EFFECT_SENTENCES[effect]}",
        error=ErrorDetail(kind=kind, message=message) if kind else None,
    )
    return replace(sent, phase=Done(result), effect=effect, is_pruned=True)
