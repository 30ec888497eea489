"""Decides what follows from a reconciler's answer. It is pure, like `decide.py`.

A reconciler is believed that an attempt did not act only if the attempt can no longer land. The
reconciler may say so itself. Otherwise the attempt's process must be known to be dead, and the
question must have been asked after the attempt's deadline, by when a request that it had sent is
taken to have arrived.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from toolkernel import Effect, ErrorKind, ToolResult
from toolkernel._shared.backoff import backoff
from toolkernel_server.calls import steps
from toolkernel_server.calls.facts import Facts
from toolkernel_server.calls.outcomes import AttemptOutcome
from toolkernel_server.calls.phases import (
    Reconciling,
)
from toolkernel_server.calls.reconciling import Answer
from toolkernel_server.calls.records import Change
from toolkernel_server.calls.residence import Residence
from toolkernel_server.calls.status import Status

MAX_RECONCILE_COUNT = 4
_FIRST_RECONCILE_BACKOFF = 0.25
_DIES_WITH_ITS_SERVER = (Residence.ATTEMPT, Residence.SERVER)
_TOO_EARLY = (
    " No effect was found so far, but a request may be on its way until {:%Y-%m-%d %H:%M:%S} UTC."
)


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
        return leave_in_doubt(status, phase, finding, facts, now, lost_outcome)
    if not phase.is_timeout:
        settled_at = _settled_at(phase, facts)
        if settled_at and phase.asked_at and phase.asked_at >= settled_at:
            return _not_applied(status, phase, facts, now)
        if facts.is_idempotent(phase.lost) and steps.may_recover(status):
            why = f"{phase.lost_because} Its reconciler found that it had not acted so far."
            return steps.recover(status, Effect.POSSIBLE, why, now)
        if settled_at:
            change = _ask_again(status, phase, count - 1, settled_at, now)
            change.note += _TOO_EARLY.format(settled_at)
            return change
    finding = "found no effect, but the attempt may still land"
    return leave_in_doubt(status, phase, finding, facts, now, lost_outcome)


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
    if steps.may_recover(status):
        return steps.recover(status, Effect.NONE, why, now)
    kind = ErrorKind.TIMEOUT if phase.is_timeout else ErrorKind.EXECUTION_ERROR
    failure = ToolResult.failure(f"{why} It has been started too often already.", kind=kind)
    return steps.finish(
        status, replace(failure, effect=Effect.NONE), now, facts.packaging.for_a_finding()
    )


def leave_in_doubt(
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
