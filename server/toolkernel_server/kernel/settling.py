"""Decides what follows an attempt: a reconciler's question, another attempt, or the call's end."""

import random
from collections.abc import Callable

from msgspec.structs import replace

from toolkernel import Effect, ToolResult
from toolkernel_server.calls import states
from toolkernel_server.calls.records import Blob, CallRecord, Change
from toolkernel_server.clock import now
from toolkernel_server.config.settings import Limits
from toolkernel_server.kernel.admission import Permit
from toolkernel_server.kernel.attempts.outcome import AttemptOutcome, Stop


def settle(
    permit: Permit,
    attempt: AttemptOutcome,
    result: ToolResult,
    files: tuple[Blob, ...],
    limits: Limits,
    question: Callable[[str, CallRecord], Change],
    record: CallRecord,
) -> Change:
    """`question` gives the step that asks the reconciler about a loss."""
    idempotent = permit.tool.spec.idempotent
    if permit.tool.reconciler and (loss := _loss_of(attempt, result)):
        return question(loss, record)
    if attempt.stopped_by is Stop.SHUTDOWN:
        return states.recover(record, result, idempotent, now(), limits, files)
    if result.error and not attempt.is_abandoned:
        policy = record.options.retry or permit.tool.retry
        if most := permit.decision.max_attempts:
            policy = replace(policy, attempts=min(policy.attempts, most))
        if again := states.retry(record, result, policy, idempotent, now(), random.random()):
            return again
    return states.finish(record, result, now(), limits, files)


def _loss_of(attempt: AttemptOutcome, result: ToolResult) -> str | None:
    """Say how the attempt was lost, if it was and if nothing of it is still alive."""
    if attempt.is_abandoned or result.effect is not Effect.POSSIBLE or not result.error:
        return None
    if attempt.stopped_by is Stop.SHUTDOWN:
        return states.SERVER_STOPPED
    return result.error.message if result.is_unknown else None
