"""Decides what follows from the outcome of an attempt. It is pure, like `decide.py`."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from toolkernel import Backoff as Growth
from toolkernel import Effect, ErrorKind, RetryPolicy, ToolResult
from toolkernel._shared.backoff import backoff
from toolkernel_server.calls import steps
from toolkernel_server.calls.facts import Clearance, Facts
from toolkernel_server.calls.outcomes import AttemptOutcome, Stop, overrule
from toolkernel_server.calls.phases import (
    Reconciling,
    Running,
)
from toolkernel_server.calls.records import Change
from toolkernel_server.calls.residence import Residence
from toolkernel_server.calls.status import Status

_RETRIED_IF_IDEMPOTENT = {ErrorKind.TIMEOUT, ErrorKind.UNHANDLED_ERROR, ErrorKind.WORKER_LOST}
SERVER_STOPPED = "The server stopped while the tool was running."


def after_attempt(
    status: Status, outcome: AttemptOutcome, facts: Facts, now: datetime, chance: float
) -> Change:
    """Follow an attempt with its reconciler, with another attempt, or with the call's end."""
    attempt, result, clearance = status.phase, outcome.result, facts.verdict
    assert type(attempt) is Running
    assert isinstance(clearance, Clearance)
    error, is_shutdown = result.error, outcome.stopped_by is Stop.SHUTDOWN
    is_idempotent = facts.is_idempotent(attempt)
    retry_at = None
    if error and not (is_shutdown or outcome.is_abandoned):
        retry_at = _retry_at(status, result, clearance.retry, is_idempotent, now, chance)
    is_lost = is_shutdown or result.is_unknown or result.is_timeout
    if error and is_lost and result.effect is Effect.POSSIBLE and facts.has_reconciler(attempt):
        phase = Reconciling(
            lost=replace(attempt, deadline=now + timedelta(seconds=max(outcome.time_left, 0))),
            lost_at=now,
            lost_because=SERVER_STOPPED if is_shutdown else error.message,
            is_dead=_was_seen_to_die(attempt, outcome),
            is_timeout=result.is_timeout and not is_shutdown,
            retry_at=retry_at if result.is_timeout else None,
        )
        return steps.reconcile(status, phase, now)
    if error and retry_at:
        is_in_doubt = result.effect is not Effect.NONE and not error.retryable
        return steps.retry(
            status, retry_at, result.effect, error.message, now, is_in_doubt=is_in_doubt
        )
    if is_shutdown and status.cancel_reason is None:
        if (is_idempotent or result.effect is Effect.NONE) and steps.may_recover(status):
            return steps.recover(status, result.effect, SERVER_STOPPED, now)
        # A tool that was told to stop may return early, so its success is not passed off as one.
        kind = ErrorKind.WORKER_LOST if result.effect is Effect.POSSIBLE else ErrorKind.CANCELLED
        result = overrule(result, kind, SERVER_STOPPED)
    return steps.finish(status, result, now, facts.packaging, outcome.files)


def _retry_at(
    status: Status,
    result: ToolResult,
    policy: RetryPolicy,
    is_idempotent: bool,
    now: datetime,
    chance: float,
) -> datetime | None:
    """Return when the next attempt may start, if one is both safe and wanted."""
    error, failures = result.error, status.attempt - status.recoveries
    if error is None or status.cancel_reason is not None or failures >= policy.attempts:
        return None
    if result.effect is Effect.APPLIED and error.kind is not ErrorKind.TIMEOUT:
        return None  # It was a hook that failed, or the output.
    never_received = error.kind is ErrorKind.UNAVAILABLE and result.effect is Effect.NONE
    is_safe = (
        error.retryable
        or never_received
        or (is_idempotent and error.kind in _RETRIED_IF_IDEMPOTENT)
    )
    if not is_safe or error.retry_after > policy.max:
        return None
    doublings = failures - 1 if policy.backoff is Growth.EXPONENTIAL else 0
    wait = backoff(policy.base, doublings, policy.max, chance if policy.jitter else 1)
    return now + timedelta(seconds=max(wait, error.retry_after))


def _was_seen_to_die(attempt: Running, outcome: AttemptOutcome) -> bool:
    if attempt.settings.residence is Residence.SERVER:  # A stop only asks it.
        return outcome.stopped_by is None
    return attempt.settings.residence is Residence.ATTEMPT and not outcome.is_abandoned
