"""The state table, and every decision about a call's next step, as pure functions.

A call is PENDING, AWAITING_APPROVAL or RUNNING until it reaches one of five final states. Each step
is announced by one kind of event, and `TRANSITIONS` lists every legal pair of a state and a kind.
The functions here take a record and return a `Change`: the next record and its event. They do no
I/O. `kernel/runner.py` stores the change, and asks again if the stored record has moved on.

Invariants:

- No step leaves a final state, though a resolution may follow it. A record has a result exactly
  when its state is final.
- Every step but progress raises the record's revision. So does a cancel, which is not a step: it
  only sets `cancel_reason`.
- Once `cancel_reason` is set, no attempt starts, and `finish` turns any result into a cancelled
  one. The effect still says what the tool did.
- A call's effect never falls. It is the greatest of its attempts' effects.
- While a lost attempt is being reconciled, the call is PENDING with its `loss` set, and that
  attempt's effect is not yet counted. Only `ask_reconciler` and `reconciled` lead on from there.
"""

from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from toolkernel import (
    Approval,
    Backoff,
    CallState,
    Decision,
    Effect,
    ErrorKind,
    Outcome,
    Refusal,
    RefusedError,
    Resolution,
    RetryPolicy,
    ToolResult,
)
from toolkernel import EventKind as Kind
from toolkernel_server.calls.packaging import package
from toolkernel_server.calls.reconciling import Finding
from toolkernel_server.calls.records import Blob, CallRecord, Change
from toolkernel_server.config.settings import Limits

MAX_RECOVERIES = 3
_MAX_QUESTIONS = 4

# None is a call that is not recorded yet.
TRANSITIONS: dict[tuple[CallState | None, Kind], CallState] = {
    (None, Kind.TOOL_QUEUED): CallState.PENDING,
    (None, Kind.TOOL_STARTED): CallState.RUNNING,
    (None, Kind.TOOL_FAILED): CallState.FAILED,
    (None, Kind.TOOL_CANCELLED): CallState.CANCELLED,
    (None, Kind.APPROVAL_REQUESTED): CallState.AWAITING_APPROVAL,
    (CallState.AWAITING_APPROVAL, Kind.APPROVAL_DECIDED): CallState.PENDING,
    (CallState.AWAITING_APPROVAL, Kind.TOOL_CANCELLED): CallState.CANCELLED,
    (CallState.AWAITING_APPROVAL, Kind.TOOL_FAILED): CallState.FAILED,
    (CallState.PENDING, Kind.APPROVAL_REQUESTED): CallState.AWAITING_APPROVAL,
    (CallState.PENDING, Kind.TOOL_STARTED): CallState.RUNNING,
    (CallState.PENDING, Kind.TOOL_FAILED): CallState.FAILED,
    (CallState.PENDING, Kind.TOOL_CANCELLED): CallState.CANCELLED,
    (CallState.RUNNING, Kind.TOOL_PROGRESS): CallState.RUNNING,
    (CallState.RUNNING, Kind.TOOL_RETRYING): CallState.PENDING,
    (CallState.RUNNING, Kind.TOOL_COMPLETED): CallState.COMPLETED,
    (CallState.RUNNING, Kind.TOOL_FAILED): CallState.FAILED,
    (CallState.RUNNING, Kind.TOOL_CANCELLED): CallState.CANCELLED,
    (CallState.RUNNING, Kind.TOOL_TIMED_OUT): CallState.TIMED_OUT,
    (CallState.RUNNING, Kind.TOOL_LOST): CallState.LOST,
    (CallState.RUNNING, Kind.TOOL_RECONCILING): CallState.PENDING,
    (CallState.PENDING, Kind.TOOL_RECONCILING): CallState.PENDING,
    (CallState.PENDING, Kind.TOOL_RETRYING): CallState.PENDING,
    (CallState.PENDING, Kind.TOOL_COMPLETED): CallState.COMPLETED,
    (CallState.PENDING, Kind.TOOL_LOST): CallState.LOST,
    (CallState.FAILED, Kind.CALL_RESOLVED): CallState.FAILED,
    (CallState.CANCELLED, Kind.CALL_RESOLVED): CallState.CANCELLED,
    (CallState.TIMED_OUT, Kind.CALL_RESOLVED): CallState.TIMED_OUT,
    (CallState.LOST, Kind.CALL_RESOLVED): CallState.LOST,
}

_ENDINGS = {
    Outcome.SUCCESS: Kind.TOOL_COMPLETED,
    Outcome.FAILURE: Kind.TOOL_FAILED,
    Outcome.CANCELLED: Kind.TOOL_CANCELLED,
    Outcome.TIMEOUT: Kind.TOOL_TIMED_OUT,
    Outcome.UNKNOWN: Kind.TOOL_LOST,
}
_EFFECT_RANK = {Effect.NONE: 0, Effect.POSSIBLE: 1, Effect.APPLIED: 2}
_RETRIED_IF_IDEMPOTENT = {ErrorKind.TIMEOUT, ErrorKind.UNHANDLED_ERROR, ErrorKind.WORKER_LOST}

NEVER_RAN = ToolResult.failure("The tool never received the call.", kind=ErrorKind.UNAVAILABLE)
SERVER_STOPPED = "The server stopped while the tool was running."


class IllegalTransitionError(Exception):
    """The table has no such step, so the kernel has a bug."""


def final_state(outcome: Outcome) -> CallState:
    return TRANSITIONS[CallState.RUNNING, _ENDINGS[outcome]]


def request_cancel(record: CallRecord, reason: str) -> CallRecord:
    """Return the record as the store's `cancel` leaves it. The first reason stands."""
    if record.result or record.cancel_reason is not None:
        return record
    return replace(record, cancel_reason=reason, revision=record.revision and record.revision + 1)


def queue(record: CallRecord, now: datetime, limits: Limits) -> Change:
    if record.cancel_reason is not None:
        return finish(record, NEVER_RAN, now, limits)
    return _step(record, Kind.TOOL_QUEUED, now, {})


def start(record: CallRecord, now: datetime, limits: Limits) -> Change:
    if record.cancel_reason is not None:
        return finish(record, NEVER_RAN, now, limits)
    if denial := denial_of(record):
        return finish(record, denial, now, limits)
    call = {"attempt": record.call.attempt + 1, "started_at": record.call.started_at or now}
    return _step(record, Kind.TOOL_STARTED, now, call)


def ask(record: CallRecord, reason: str, seconds: float, now: datetime, limits: Limits) -> Change:
    if record.cancel_reason is not None:
        return finish(record, NEVER_RAN, now, limits)
    approval = Approval(reason=reason, expires_at=now + timedelta(seconds=seconds))
    return _step(record, Kind.APPROVAL_REQUESTED, now, {"approval": approval})


def decide(
    record: CallRecord, decision: Decision, by: str, reason: str, now: datetime
) -> Change | None:
    """Return None if this decision already stands, and refuse one that can no longer be made."""
    approval = record.call.approval
    if approval is None:
        obstacle = "has not asked for approval"
    elif approval.decision is decision:
        return None
    elif approval.decision:
        obstacle = f"already has the decision {approval.decision.name}"
    elif record.cancel_reason is not None:
        obstacle = "was cancelled"
    elif record.result:
        obstacle = "has ended"
    elif now >= approval.expires_at and decision is not Decision.EXPIRED:
        obstacle = "has expired"
    else:
        approval = replace(approval, decision=decision, decided_by=by, decision_reason=reason)
        return _step(record, Kind.APPROVAL_DECIDED, now, {"approval": approval})
    raise RefusedError(Refusal.FAILED_PRECONDITION, f"{record.key} {obstacle}")


def denial_of(record: CallRecord) -> ToolResult | None:
    """Return the result of a call whose approval was denied or has expired."""
    approval = record.call.approval
    if approval is None or approval.decision in (None, Decision.APPROVE):
        return None
    if approval.decision is Decision.EXPIRED:
        return ToolResult.failure("Nobody approved the call in time.", kind=ErrorKind.DENIED)
    why = f": {approval.decision_reason}" if approval.decision_reason else "."
    return ToolResult.failure(f"An approver denied the call{why}", kind=ErrorKind.DENIED)


def progress(record: CallRecord, message: str, fraction: float | None, now: datetime) -> Change:
    _next_state(record, Kind.TOOL_PROGRESS)
    return Change(record, record.revision, Kind.TOOL_PROGRESS, now, message, fraction)


def backoff(policy: RetryPolicy, failures: int, chance: float) -> float:
    """Return the seconds to wait after so many failures. `chance` is random, from 0 to 1."""
    growth = 2.0 ** (failures - 1) if policy.backoff is Backoff.EXPONENTIAL else 1
    return min(policy.base * growth, policy.max) * (0.5 + chance / 2 if policy.jitter else 1)


def retry(
    record: CallRecord,
    result: ToolResult,
    policy: RetryPolicy,
    idempotent: bool,
    now: datetime,
    chance: float,
) -> Change | None:
    """Return the step that queues another attempt, if one is both safe and wanted."""
    error = result.error
    failures = record.call.attempt - record.recoveries
    if error is None or record.cancel_reason is not None or failures >= policy.attempts:
        return None
    succeeded = result.effect is Effect.APPLIED and error.kind is not ErrorKind.TIMEOUT
    if succeeded:  # It was a hook that failed, or the output.
        return None
    if error.retry_after > policy.max:
        return None
    never_received = error.kind is ErrorKind.UNAVAILABLE and result.effect is Effect.NONE
    if error.retryable or never_received or (idempotent and error.kind in _RETRIED_IF_IDEMPOTENT):
        wait = max(backoff(policy, failures, chance), error.retry_after)
        not_before = now + timedelta(seconds=wait)
        return _requeue(record, result.effect, error.message, now, not_before=not_before)
    return None


def recover(
    record: CallRecord,
    seen: ToolResult | None,
    idempotent: bool,
    now: datetime,
    limits: Limits,
    files: tuple[Blob, ...] = (),
) -> Change:
    """Settle an attempt that was cut short by a server's crash, or by its shutdown.

    `seen` is what the tool gave when a shutdown stopped it. A crash leaves nothing.
    """
    lost = ToolResult.failure(SERVER_STOPPED, kind=ErrorKind.WORKER_LOST)
    effect = (seen or lost).effect
    if record.cancel_reason is not None:
        # Only a server that saw the tool stop may say that the cancel is what ended it.
        return finish(record, seen, now, limits, files) if seen else _end(record, lost, now, limits)
    if (idempotent or effect is Effect.NONE) and record.recoveries < MAX_RECOVERIES:
        return _requeue(record, effect, SERVER_STOPPED, now, recoveries=record.recoveries + 1)
    if seen is None:
        return _end(record, lost, now, limits)
    # A tool that was told to stop may return early, so its success is not passed off as one.
    kind = ErrorKind.WORKER_LOST if effect is Effect.POSSIBLE else ErrorKind.CANCELLED
    return _end(record, overrule(seen, kind, SERVER_STOPPED), now, limits, files)


def ask_reconciler(
    record: CallRecord, loss: str, now: datetime, limits: Limits, *, backs_off: bool = False
) -> Change:
    """Record that the reconciler is to be asked about a lost attempt, or asked again."""
    if record.questions >= _MAX_QUESTIONS:
        return reconciled(record, Finding.NO_ANSWER, now, limits)
    wait = timedelta(seconds=0.25 * 2**record.questions if backs_off else 0)
    own = {"loss": loss, "questions": record.questions + 1, "not_before": now + wait}
    return _step(record, Kind.TOOL_RECONCILING, now, {}, loss, (), **own)


def reconciled(
    record: CallRecord, finding: ToolResult | Finding, now: datetime, limits: Limits
) -> Change:
    """Settle a lost attempt. `finding` is a result if the attempt acted."""
    if finding is Finding.ASK_AGAIN:
        return ask_reconciler(record, record.loss, now, limits, backs_off=True)
    loss, record = record.loss, replace(record, loss="", questions=0)
    if isinstance(finding, ToolResult):
        return finish(record, finding, now, limits)
    if finding is Finding.NO_ANSWER:
        why = f"{loss} Its reconciler could not tell whether it had acted."
        return _end(record, ToolResult.failure(why, kind=ErrorKind.WORKER_LOST), now, limits)
    why = f"{loss} Its reconciler found that it had not acted."
    if record.cancel_reason is None and record.recoveries < MAX_RECOVERIES:
        return _requeue(record, Effect.NONE, why, now, recoveries=record.recoveries + 1)
    failure = ToolResult.failure(f"{why} It was lost too often to be started again.")
    return finish(record, replace(failure, effect=Effect.NONE), now, limits)


def resolve(record: CallRecord, resolution: Resolution) -> Change | None:
    """Return None if this resolution already stands, and refuse one that cannot be made."""
    call, result = record.call, record.result
    if earlier := call.resolution:
        is_same_output = call.erasure or earlier.output_json == resolution.output_json
        if earlier.effect is resolution.effect and is_same_output:
            return None
        obstacle = f"was already resolved as {earlier.effect.name} by {earlier.resolved_by}"
        obstacle += ", with another output" if earlier.effect is resolution.effect else ""
    elif result is None:
        obstacle = "has not ended"
    elif result.effect is not Effect.POSSIBLE:
        obstacle = f"has the effect {result.effect.name}, so there is nothing to resolve"
    elif call.erasure and (resolution.output_json or resolution.reason):
        obstacle = "was erased, so it cannot be given an output or a reason"
    else:
        return _step(record, Kind.CALL_RESOLVED, resolution.resolved_at, {"resolution": resolution})
    raise RefusedError(Refusal.FAILED_PRECONDITION, f"{record.key} {obstacle}")


def finish(
    record: CallRecord,
    result: ToolResult,
    now: datetime,
    limits: Limits,
    files: tuple[Blob, ...] = (),
) -> Change:
    """End the call with this result, unless a cancel got in first."""
    if (reason := record.cancel_reason) is not None:
        message = f"The call was cancelled: {reason}" if reason else "The call was cancelled."
        result = overrule(result, ErrorKind.CANCELLED, message)
    return _end(record, result, now, limits, files)


def overrule(result: ToolResult, kind: ErrorKind, message: str) -> ToolResult:
    """Change why an attempt ended, and keep what it did and produced."""
    verdict = ToolResult.failure(message, kind=kind)
    return replace(result, outcome=verdict.outcome, error=verdict.error)


def _end(
    record: CallRecord,
    result: ToolResult,
    now: datetime,
    limits: Limits,
    files: tuple[Blob, ...] = (),
) -> Change:
    effect = _greater(record.effect, result.effect)
    result, blobs = package(record.key, result, effect, files, limits, record.remarks)
    kind, call = _ENDINGS[result.outcome], {"finished_at": now}
    return _step(record, kind, now, call, blobs=blobs, result=result, effect=effect)


def _requeue(record: CallRecord, effect: Effect, why: str, now: datetime, **own: Any) -> Change:
    effect = _greater(record.effect, effect)
    return _step(record, Kind.TOOL_RETRYING, now, {}, note=why, effect=effect, **own)


def _greater(first: Effect, second: Effect) -> Effect:
    return first if _EFFECT_RANK[first] > _EFFECT_RANK[second] else second


def _step(
    record: CallRecord,
    kind: Kind,
    now: datetime,
    call_fields: dict[str, Any],
    note: str = "",
    blobs: tuple[Blob, ...] = (),
    **record_fields: Any,
) -> Change:
    call = replace(record.call, state=_next_state(record, kind), **call_fields)
    after = replace(record, call=call, revision=record.revision + 1, **record_fields)
    return Change(after, record.revision, kind, now, note, None, blobs)


def _next_state(record: CallRecord, kind: Kind) -> CallState:
    try:
        return TRANSITIONS[record.call.state, kind]
    except KeyError:
        raise IllegalTransitionError(f"{kind} cannot follow {record.call.state}") from None
