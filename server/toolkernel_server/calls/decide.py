"""Decides what happens to a call next, whether it is new, has waited, or was inherited.

`next_action` is a pure function of the call's status, of what its server knows, and of the time.
`kernel/runner.py` carries out the answer, and asks again. Some actions only find out a fact, such
as whether a slot is free. Two actions run a tool, and `after_attempt` and `after_question` say what
follows from its outcome.

Invariants:

- Once a call is cancelled, denied or switched off, no attempt starts.
- An attempt is judged by the settings that it began with. It is repeated as idempotent only if the
  tool still is.
- A lost attempt's effect is counted only once it has been reconciled. A cancel does not stop that,
  because the result must say what the attempt did.
- A reconciler is believed that an attempt did not act only if the attempt can no longer land. The
  reconciler may say so itself. Otherwise the attempt's process must be known to be dead, and the
  question must have been asked after the attempt's deadline, by when a request that it had sent is
  taken to have arrived.
"""

from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from toolkernel import Backoff as Growth
from toolkernel import Decision, Effect, ErrorKind, RetryPolicy, ToolResult
from toolkernel._shared.backoff import backoff
from toolkernel_server.calls import steps
from toolkernel_server.calls.outcomes import NEVER_RAN, AttemptOutcome, Stop, overrule
from toolkernel_server.calls.packaging import FINDING_SENTENCES, Packaging
from toolkernel_server.calls.phases import (
    AttemptSettings,
    Awaited,
    Awaiting,
    Backoff,
    Done,
    Reconciling,
    Running,
)
from toolkernel_server.calls.reconciling import Answer
from toolkernel_server.calls.records import Change
from toolkernel_server.calls.residence import Residence
from toolkernel_server.calls.status import Status

MAX_RECOVERIES = 3
MAX_RECONCILE_COUNT = 4
_FIRST_RECONCILE_BACKOFF = 0.25
_RETRIED_IF_IDEMPOTENT = {ErrorKind.TIMEOUT, ErrorKind.UNHANDLED_ERROR, ErrorKind.WORKER_LOST}
_DIES_WITH_ITS_SERVER = (Residence.ATTEMPT, Residence.SERVER)

SERVER_STOPPED = "The server stopped while the tool was running."
_RESTORED = (
    "The store was restored from a backup, in which this call had not ended. "
    "Nothing is known of it after that."
)
_SECRETS_LOST = "The call's secrets were lost with its server, and were not sent again in time."
_TOO_EARLY = (
    " No effect was found so far, but a request may be on its way until {:%Y-%m-%d %H:%M:%S} UTC."
)
_NO_LONGER_IDEMPOTENT = "An attempt may have acted, and the tool is no longer idempotent."


class Clearance(msgspec.Struct, frozen=True):
    """The terms on which the catalog and the policy let a call's tool run."""

    settings: AttemptSettings
    timeout: float
    retry: RetryPolicy
    approval_reason: str | None = None
    """If it is set, a person must approve the call first."""
    approval_timeout: float = 0


class Facts(msgspec.Struct, kw_only=True):
    """What a server knows of a call, besides its status."""

    packaging: Packaging
    tool: AttemptSettings | None = None
    """These are the tool's present settings, if the catalog has it."""
    switched_off: ToolResult | None = None
    has_secrets: bool = False
    has_slots: bool | None = None
    """It is None until they have been claimed since the call last slept."""
    verdict: Clearance | ToolResult | None = None
    """It is None until the call has been judged since it last slept."""
    is_dispatched: bool = False
    """This server stored the start or the question that the phase shows, and is to run it."""
    inherited_at: datetime | None = None
    """If the latest attempt was another server's, this one took the call over then."""
    is_only_server: bool = True
    """The store admits one server at a time, so every earlier one is dead."""
    is_owner: bool = True
    is_draining: bool = False
    is_lease_in_doubt: bool = False


class Commit(msgspec.Struct):
    change: Change


class Sleep(msgspec.Struct):
    """Wait until then, or until something changes."""

    until: datetime | None = None


class ClaimSlots(msgspec.Struct):
    """Find out `has_slots`, and queue for them if need be."""


class Judge(msgspec.Struct):
    """Find out `verdict`. The tool, the policy or the workspace may have changed during a wait."""


class Start(msgspec.Struct):
    is_reattaching: bool = False


class AskReconciler(msgspec.Struct):
    pass


class Leave(msgspec.Struct):
    """This server is done with the call: it has ended, or is left for another."""


Action = Commit | Sleep | ClaimSlots | Judge | Start | AskReconciler | Leave


def next_action(status: Status, facts: Facts, now: datetime) -> Action:
    phase = status.phase
    if type(phase) is Done or not facts.is_owner:
        return Leave()
    if status.predates_restore:  # It may have been approved, cancelled or run since the backup.
        return Commit(steps.end_unknown(status, _RESTORED, now, _as_a_finding(facts)))
    if type(phase) is Running:
        return Start() if facts.is_dispatched else _after_takeover(status, phase, facts, now)
    if reconciling := status.reconciling:
        return _towards_question(status, reconciling, facts, now)
    action = _towards_start(status, facts, now)
    if type(action) is Sleep and not status.revision:
        return Commit(steps.queue(status, now))
    return action


def _towards_start(status: Status, facts: Facts, now: datetime) -> Action:
    phase, verdict = status.phase, facts.verdict
    if isinstance(verdict, ToolResult):
        return Commit(steps.finish(status, verdict, now, facts.packaging))
    if obstacle := _obstacle(status, facts):
        return Commit(steps.finish(status, obstacle, now, facts.packaging))
    if facts.is_draining:
        return Leave()
    if type(phase) is Awaiting and phase.what is Awaited.DECISION:
        if now < phase.deadline:
            return Sleep(phase.deadline)
        expiry = steps.record_decision(status, Decision.EXPIRED, "", "", now)
        assert expiry
        return Commit(expiry)
    if verdict and verdict.approval_reason is not None and not status.approval:
        reason, seconds = verdict.approval_reason, verdict.approval_timeout
        return Commit(steps.ask_for_approval(status, reason, seconds, now))
    if wait := _wait_before_a_run(
        status, phase.until if type(phase) is Backoff else None, facts, now
    ):
        return wait
    if verdict is None:
        return Judge()
    if status.needs_idempotence and not verdict.settings.idempotent:
        return Commit(steps.end_unknown(status, _NO_LONGER_IDEMPOTENT, now, facts.packaging))
    return Commit(steps.start(status, verdict.settings, verdict.timeout, now))


def _obstacle(status: Status, facts: Facts) -> ToolResult | None:
    if status.cancel_reason is not None:
        return NEVER_RAN
    approval = status.approval
    if approval is None or approval.decision in (None, Decision.APPROVE):
        return facts.switched_off
    if approval.decision is Decision.EXPIRED:
        return ToolResult.failure("Nobody approved the call in time.", kind=ErrorKind.DENIED)
    why = f": {approval.decision_reason}" if approval.decision_reason else "."
    return ToolResult.failure(f"An approver denied the call{why}", kind=ErrorKind.DENIED)


def _wait_before_a_run(
    status: Status, not_before: datetime | None, facts: Facts, now: datetime
) -> Commit | Sleep | ClaimSlots | None:
    """A tool and its reconciler both need the secrets, their time, a sure lease and their slots."""
    if type(phase := status.phase) is Awaiting:
        if facts.has_secrets:
            return Commit(steps.resume(status, phase.then, now))
        if now < phase.deadline:
            return Sleep(phase.deadline)
        kind = ErrorKind.WORKER_LOST if status.attempt else ErrorKind.UNAVAILABLE
        failure = ToolResult.failure(_SECRETS_LOST, kind=kind)
        return Commit(steps.end(status, failure, now, facts.packaging))
    if status.needs_secrets and not facts.has_secrets:
        return Commit(steps.await_secrets(status, facts.packaging.limits.secrets_timeout, now))
    if not_before and now < not_before:
        return Sleep(not_before)
    if facts.is_lease_in_doubt:  # A start would be stopped at once, and would use up a recovery.
        return Sleep()
    if facts.has_slots is None:
        return ClaimSlots()
    return None if facts.has_slots else Sleep()


def _after_takeover(status: Status, lost: Running, facts: Facts, now: datetime) -> Action:
    """The server that began the attempt is gone, or has lost its lease."""
    if facts.tool and lost.settings.residence is facts.tool.residence is Residence.DURABLE:
        return Start(is_reattaching=True)
    if _has_reconciler(lost, facts):
        # Its clock may have started late, so nobody knows how much of its timeout was left.
        lost = replace(lost, deadline=now + timedelta(seconds=lost.timeout))
        phase = Reconciling(lost=lost, lost_at=now, lost_because=SERVER_STOPPED)
        return Commit(steps.reconcile(status, phase, now))
    if _is_idempotent(lost, facts) and _may_recover(status):
        return Commit(steps.recover(status, Effect.POSSIBLE, SERVER_STOPPED, now))
    return Commit(steps.end_unknown(status, SERVER_STOPPED, now, facts.packaging))


def _towards_question(status: Status, phase: Reconciling, facts: Facts, now: datetime) -> Action:
    if phase.asked_at:
        if facts.is_dispatched:
            return AskReconciler()
        return Commit(after_question(status, Answer.UNREACHABLE, facts, now))
    if status.cancel_reason is not None and status.needs_secrets and not facts.has_secrets:
        # Nobody will send the secrets of a cancelled call.
        return Commit(_left_in_doubt(status, phase, "could not be asked", facts, now))
    if facts.is_draining:
        return Leave()
    wait = _wait_before_a_run(status, phase.not_before, facts, now)
    return wait or Commit(steps.ask_reconciler(status, phase, now))


def after_attempt(
    status: Status, outcome: AttemptOutcome, facts: Facts, now: datetime, chance: float
) -> Change:
    """Follow an attempt with its reconciler, with another attempt, or with the call's end."""
    attempt, result, clearance = status.phase, outcome.result, facts.verdict
    assert type(attempt) is Running
    assert isinstance(clearance, Clearance)
    error, is_shutdown = result.error, outcome.stopped_by is Stop.SHUTDOWN
    is_idempotent = _is_idempotent(attempt, facts)
    retry_at = None
    if error and not (is_shutdown or outcome.is_abandoned):
        retry_at = _retry_at(status, result, clearance.retry, is_idempotent, now, chance)
    is_lost = is_shutdown or result.is_unknown or result.is_timeout
    if error and is_lost and result.effect is Effect.POSSIBLE and _has_reconciler(attempt, facts):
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
        if (is_idempotent or result.effect is Effect.NONE) and _may_recover(status):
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


def after_question(
    status: Status,
    answer: ToolResult | Answer,
    facts: Facts,
    now: datetime,
    lost_outcome: AttemptOutcome | None = None,
) -> Change:
    """Settle a lost attempt, or ask again. `answer` is a result if the attempt acted.

    `lost_outcome` has what the attempt had produced, if this server ran it.
    """
    phase = status.phase
    assert type(phase) is Reconciling
    if isinstance(answer, ToolResult):
        return steps.finish(status, answer, now, facts.packaging)
    if answer is Answer.NEVER_APPLIED:
        return _not_applied(status, phase, facts, now)
    count = phase.reconcile_count
    if answer is Answer.INTERRUPTED:
        return _ask_again(status, phase, count - 1, now, now)
    if answer is Answer.UNREACHABLE and count < MAX_RECONCILE_COUNT:
        wait = timedelta(seconds=backoff(_FIRST_RECONCILE_BACKOFF, count))
        return _ask_again(status, phase, count, now + wait, now)
    if answer is not Answer.NOT_APPLIED:
        finding = "could not tell whether it had acted"
        return _left_in_doubt(status, phase, finding, facts, now, lost_outcome)
    if not phase.is_timeout:
        settled_at = _settled_at(phase, facts)
        if settled_at and phase.asked_at and phase.asked_at >= settled_at:
            return _not_applied(status, phase, facts, now)
        if _is_idempotent(phase.lost, facts) and _may_recover(status):
            why = f"{phase.lost_because} Its reconciler found that it had not acted so far."
            return steps.recover(status, Effect.POSSIBLE, why, now)
        if settled_at:
            change = _ask_again(status, phase, count - 1, settled_at, now)
            change.note += _TOO_EARLY.format(settled_at)
            return change
    finding = "found no effect, but the attempt may still land"
    return _left_in_doubt(status, phase, finding, facts, now, lost_outcome)


def _settled_at(phase: Reconciling, facts: Facts) -> datetime | None:
    """Return the time after which the lost attempt can no longer land, if there is one.

    An expired lease is no proof of death, since its replica may be frozen or cut off.
    """
    lost, inherited_at = phase.lost, facts.inherited_at
    if not inherited_at:
        return lost.deadline if phase.is_dead else None
    died_with_its_server = facts.is_only_server and lost.settings.residence in _DIES_WITH_ITS_SERVER
    # The deadline may be by another clock, so only the time that was left can be trusted.
    deadline = inherited_at + (lost.deadline - phase.lost_at)
    return deadline if phase.is_dead or died_with_its_server else None


def _ask_again(
    status: Status, phase: Reconciling, count: int, not_before: datetime, now: datetime
) -> Change:
    again = replace(phase, asked_at=None, reconcile_count=count, not_before=not_before)
    return steps.reconcile(status, again, now)


def _not_applied(status: Status, phase: Reconciling, facts: Facts, now: datetime) -> Change:
    why = f"{phase.lost_because} Its reconciler found that it had not acted."
    if _may_recover(status):
        return steps.recover(status, Effect.NONE, why, now)
    kind = ErrorKind.TIMEOUT if phase.is_timeout else ErrorKind.EXECUTION_ERROR
    failure = ToolResult.failure(f"{why} It has been started too often already.", kind=kind)
    return steps.finish(status, replace(failure, effect=Effect.NONE), now, _as_a_finding(facts))


def _left_in_doubt(
    status: Status,
    phase: Reconciling,
    finding: str,
    facts: Facts,
    now: datetime,
    lost_outcome: AttemptOutcome | None = None,
) -> Change:
    why = phase.lost_because
    if not phase.is_timeout:
        return steps.end_unknown(status, f"{why} Its reconciler {finding}.", now, facts.packaging)
    if phase.retry_at and status.cancel_reason is None:
        return steps.retry(status, phase.retry_at, Effect.POSSIBLE, why, now, is_in_doubt=True)
    if lost_outcome:
        return steps.finish(status, lost_outcome.result, now, facts.packaging, lost_outcome.files)
    timeout = ToolResult.failure(why, kind=ErrorKind.TIMEOUT)
    return steps.finish(status, timeout, now, facts.packaging)


def _was_seen_to_die(attempt: Running, outcome: AttemptOutcome) -> bool:
    if attempt.settings.residence is Residence.SERVER:  # A stop only asks it.
        return outcome.stopped_by is None
    return attempt.settings.residence is Residence.ATTEMPT and not outcome.is_abandoned


def _is_idempotent(attempt: Running, facts: Facts) -> bool:
    return attempt.settings.idempotent and facts.tool is not None and facts.tool.idempotent


def _has_reconciler(attempt: Running, facts: Facts) -> bool:
    name = attempt.settings.reconciler
    return bool(facts.tool and facts.tool.reconciler if name is None else name)


def _as_a_finding(facts: Facts) -> Packaging:
    return facts.packaging._replace(sentences=FINDING_SENTENCES)


def _may_recover(status: Status) -> bool:
    return status.cancel_reason is None and status.recoveries < MAX_RECOVERIES
