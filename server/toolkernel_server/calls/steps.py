"""Each step that a call can take, as a function from its status to a `Change`.

`decide.py` says which step is due. An approver's decision and an operator's resolution are steps
too, which others take.

Invariants:

- Every step but progress raises the revision. So does a cancel, which is not a step: it only sets
  `cancel_reason`. A step that raced with one therefore fails to be stored, and is decided again.
- `finish` turns the result of a cancelled call into a cancelled one. The effect still says what the
  tool did.
- A call's effect never falls. It is the greatest of its settled attempts' effects.
"""

from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from toolkernel import (
    Approval,
    CallState,
    Decision,
    Effect,
    ErrorKind,
    Outcome,
    Refusal,
    RefusedError,
    Resolution,
    ToolResult,
)
from toolkernel import EventKind as Kind
from toolkernel_server.calls.outcomes import is_an_answer, overrule
from toolkernel_server.calls.packaging import Packaging, package
from toolkernel_server.calls.phases import (
    QUEUED,
    TRANSITIONS,
    AttemptSettings,
    Awaited,
    Awaiting,
    Backoff,
    Cause,
    Done,
    Following,
    Phase,
    Queued,
    Reconciling,
    Repeats,
    Running,
)
from toolkernel_server.calls.records import Blob, Change
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import Doubt, Status

MAX_RECOVERIES = 3
_ENDINGS = {
    Outcome.SUCCESS: Kind.TOOL_COMPLETED,
    Outcome.FAILURE: Kind.TOOL_FAILED,
    Outcome.CANCELLED: Kind.TOOL_CANCELLED,
    Outcome.TIMEOUT: Kind.TOOL_TIMED_OUT,
    Outcome.UNKNOWN: Kind.TOOL_LOST,
}
_DOUBTS = {
    ErrorKind.WORKER_LOST: Doubt.LOST,
    ErrorKind.TIMEOUT: Doubt.LOST,
    ErrorKind.UNHANDLED_ERROR: Doubt.RAISED,
    ErrorKind.OUTPUT_ERROR: Doubt.RAISED,
    ErrorKind.CANCELLED: Doubt.CANCELLED,
}
_IDEMPOTENT = AttemptSettings(idempotent=True)
_EFFECT_RANK = {Effect.NONE: 0, Effect.POSSIBLE: 1, Effect.APPLIED: 2}


class IllegalTransitionError(Exception):
    """The table has no such step, so the kernel has a bug."""


def request_cancel(status: Status, reason: str) -> Status:
    """Return the status as the store's `cancel` leaves it. The first reason stands."""
    if status.result or status.cancel_reason is not None:
        return status
    return replace(status, cancel_reason=reason, revision=status.revision and status.revision + 1)


def queue(status: Status, now: datetime) -> Change:
    return _step(status, QUEUED, Kind.TOOL_QUEUED, now)


def follow(status: Status, earlier: CallKey, cause: Cause, now: datetime) -> Change:
    kind = None if status.revision else Kind.TOOL_QUEUED
    return _step(status, Following(cause), kind, now, repeat_of=earlier)


def stop_following(status: Status, now: datetime) -> Change:
    return _step(status, QUEUED, None, now, repeat_of=None)


def start(status: Status, settings: AttemptSettings, timeout: float, now: datetime) -> Change:
    attempt, deadline = status.attempt + 1, now + timedelta(seconds=timeout)
    phase = Running(attempt=attempt, timeout=timeout, deadline=deadline, settings=settings)
    started_at = status.started_at or now
    return _step(status, phase, Kind.TOOL_STARTED, now, attempt=attempt, started_at=started_at)


def progress(status: Status, message: str, fraction: float | None, now: datetime) -> Change:
    _check(status, status.phase, Kind.TOOL_PROGRESS)
    return Change(status, status.revision, Kind.TOOL_PROGRESS, now, message, fraction)


def ask_for_approval(
    status: Status, reason: str, seconds: float, now: datetime, defaults_json: str = ""
) -> Change:
    expires_at = now + timedelta(seconds=seconds)
    approval = Approval(reason=reason, expires_at=expires_at, defaults_json=defaults_json)
    phase = Awaiting(what=Awaited.DECISION, deadline=approval.expires_at)
    return _step(status, phase, Kind.APPROVAL_REQUESTED, now, approval=approval)


def record_decision(
    status: Status, decision: Decision, by: str, reason: str, now: datetime
) -> Change | None:
    """Return None if this decision already stands, and refuse one that can no longer be made."""
    approval = status.approval
    if approval is None:
        obstacle = "has not asked for approval"
    elif approval.decision is decision:
        return None
    elif approval.decision:
        obstacle = f"already has the decision {approval.decision.name}"
    elif status.cancel_reason is not None:
        obstacle = "was cancelled"
    elif status.state is not CallState.AWAITING_APPROVAL:
        obstacle = "has ended"
    elif now >= approval.expires_at and decision is not Decision.EXPIRED:
        obstacle = "has expired"
    else:
        approval = replace(approval, decision=decision, decided_by=by, decision_reason=reason)
        return _step(status, QUEUED, Kind.APPROVAL_DECIDED, now, approval=approval)
    raise RefusedError(Refusal.FAILED_PRECONDITION, f"{status.key} {obstacle}")


def await_secrets(status: Status, seconds: float, now: datetime) -> Change:
    then = status.phase
    assert isinstance(then, Queued | Backoff | Reconciling)
    phase = Awaiting(what=Awaited.SECRETS, deadline=now + timedelta(seconds=seconds), then=then)
    return _step(status, phase, None, now)


def resume(status: Status, then: Queued | Backoff | Reconciling, now: datetime) -> Change:
    """Go on with the secrets that were awaited."""
    if type(then) is Reconciling:
        return reconcile(status, then, now)
    return _step(status, then, None, now)


def retry(
    status: Status, until: datetime, effect: Effect, why: str, now: datetime, *, is_in_doubt: bool
) -> Change:
    """Follow a failed attempt with another, by the retry policy."""
    return _requeue(status, Backoff(until), effect, why, now, is_in_doubt, status.recoveries)


def may_recover(status: Status) -> bool:
    return status.cancel_reason is None and status.recoveries < MAX_RECOVERIES


def recover(status: Status, effect: Effect, why: str, now: datetime) -> Change:
    """Follow a lost attempt with another, whatever the retry policy says."""
    is_in_doubt = effect is not Effect.NONE
    return _requeue(status, QUEUED, effect, why, now, is_in_doubt, status.recoveries + 1)


def reconcile(status: Status, phase: Reconciling, now: datetime) -> Change:
    """Record that the reconciler is to be asked, or asked again."""
    return _step(status, phase, Kind.TOOL_RECONCILING, now, note=phase.lost_because)


def ask_reconciler(status: Status, phase: Reconciling, now: datetime) -> Change:
    """Each question is counted before it is asked, since it may be what kills the server."""
    asking = replace(phase, asked_at=now, reconcile_count=phase.reconcile_count + 1)
    return _step(status, asking, None, now)


def finish(
    status: Status,
    result: ToolResult,
    now: datetime,
    packaging: Packaging,
    files: tuple[Blob, ...] = (),
) -> Change:
    """End the call with this result, unless a cancel got in first."""
    if (reason := status.cancel_reason) is not None:
        message = f"The call was cancelled: {reason}" if reason else "The call was cancelled."
        result = overrule(result, ErrorKind.CANCELLED, message)
    return end(status, result, now, packaging, files)


def end_unknown(status: Status, why: str, now: datetime, packaging: Packaging) -> Change:
    """Nobody saw the tool stop, so nobody may say that a cancel is what ended it."""
    return end(status, ToolResult.failure(why, kind=ErrorKind.WORKER_LOST), now, packaging)


def end(
    status: Status,
    result: ToolResult,
    now: datetime,
    packaging: Packaging,
    files: tuple[Blob, ...] = (),
) -> Change:
    effect, settings = _greater(status.effect, result.effect), status.latest_settings
    doubt, is_overruled = None, False
    if result.error is None or effect is Effect.NONE:  # Only the tombstone needs any settings.
        settings = _IDEMPOTENT if settings and settings.idempotent else None
    elif settings and settings.read_only:
        packaging = packaging.advising("It changes nothing, so it is safe to call again.")
    else:
        doubt = _doubt(status, result) if effect is Effect.POSSIBLE else None
        is_overruled = effect is Effect.APPLIED and not result.is_cancelled
        if (doubt or is_overruled) and _holds_repeats(status, settings):
            until = " before a person has checked" if doubt else ""
            packaging = packaging.advising(f"Do not send it again{until}.")
    result, blobs = package(status.key, result, effect, files, packaging)
    return _step(
        status,
        Done(result),
        _ENDINGS[result.outcome],
        now,
        blobs=blobs,
        effect=effect,
        finished_at=now,
        doubt=doubt,
        is_overruled=is_overruled,
        settings=settings,
    )


def take_result(status: Status, result: ToolResult, now: datetime) -> Change:
    """End the call with an earlier call's result, which is already packaged."""
    kind = _ENDINGS[result.outcome]
    return _step(status, Done(result), kind, now, effect=result.effect, finished_at=now)


def supersede(status: Status, now: datetime) -> Change:
    return _step(status, status.phase, None, now, is_superseded=True)


def resolve(status: Status, resolution: Resolution) -> Change | None:
    """Return None if this resolution already stands, and refuse one that cannot be made."""
    if earlier := status.resolution:
        is_same_output = status.erasure or earlier.output_json == resolution.output_json
        if earlier.effect is resolution.effect and is_same_output:
            return None
        obstacle = f"was already resolved as {earlier.effect.name} by {earlier.resolved_by}"
        obstacle += ", with another output" if earlier.effect is resolution.effect else ""
    elif (result := status.result) is None:
        obstacle = "has not ended"
    elif result.effect is not Effect.POSSIBLE:
        obstacle = f"has the effect {result.effect.name}, so there is nothing to resolve"
    elif status.erasure and (resolution.output_json or resolution.reason):
        obstacle = "was erased, so it cannot be given an output or a reason"
    else:
        at = resolution.resolved_at
        return _step(status, status.phase, Kind.CALL_RESOLVED, at, resolution=resolution)
    raise RefusedError(Refusal.FAILED_PRECONDITION, f"{status.key} {obstacle}")


def _doubt(status: Status, result: ToolResult) -> Doubt | None:
    """Say why nobody knows whether a call whose effect is POSSIBLE has acted."""
    assert result.error
    if doubt := _DOUBTS.get(result.error.kind):
        return doubt
    return Doubt.LOST if status.needs_idempotence and not is_an_answer(result) else None


def _holds_repeats(status: Status, settings: AttemptSettings | None) -> bool:
    may_repeat = settings and (settings.idempotent or settings.repeats is Repeats.RUN)
    return not (may_repeat or status.parent)


def _requeue(
    status: Status,
    phase: Queued | Backoff,
    effect: Effect,
    why: str,
    now: datetime,
    is_in_doubt: bool,
    recoveries: int,
) -> Change:
    return _step(
        status,
        phase,
        Kind.TOOL_RETRYING,
        now,
        note=why,
        effect=_greater(status.effect, effect),
        needs_idempotence=status.needs_idempotence or is_in_doubt,
        recoveries=recoveries,
        settings=status.latest_settings,
    )


def _greater(first: Effect, second: Effect) -> Effect:
    return first if _EFFECT_RANK[first] > _EFFECT_RANK[second] else second


def _step(
    status: Status,
    phase: Phase,
    kind: Kind | None,
    now: datetime,
    note: str = "",
    blobs: tuple[Blob, ...] = (),
    **fields: Any,
) -> Change:
    _check(status, phase, kind)
    after = replace(status, phase=phase, revision=status.revision + 1, **fields)
    return Change(after, status.revision, kind, now, note, None, blobs)


def _check(status: Status, phase: Phase, kind: Kind | None) -> None:
    source = type(status.phase) if status.revision else None
    if kind not in TRANSITIONS.get((source, type(phase)), ()):
        raise IllegalTransitionError(f"{kind} cannot lead from {source} to {type(phase)}")
