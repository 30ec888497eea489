"""Decides what happens to a call next, whether it is new, has waited, or was inherited.

`next_action` is a pure function of the call's status, of what its server knows, and of the time.
`kernel/runner.py` carries out the answer, and asks again. Some actions only find out a fact, such
as whether a slot is free. A call that has not started is also held against earlier ones, by
`repeats.py`. Two actions run a tool, and `after_attempt.py` and
`after_question.py` say what follows from its outcome.

Invariants:

- Once a call is cancelled, denied or switched off, no attempt starts.
- An attempt is judged by the settings that it began with.
- A lost attempt's effect is counted only once it has been reconciled. A cancel does not stop that,
  because the result must say what the attempt did.
"""

from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from toolkernel import Decision, Effect, ErrorKind, ToolResult
from toolkernel_server.calls import repeats, steps, wording
from toolkernel_server.calls.after_attempt import SERVER_STOPPED
from toolkernel_server.calls.after_question import after_question, leave_in_doubt
from toolkernel_server.calls.facts import Clearance, Facts
from toolkernel_server.calls.outcomes import NEVER_RAN
from toolkernel_server.calls.phases import (
    Awaited,
    Awaiting,
    Backoff,
    Done,
    Following,
    Reconciling,
    Running,
)
from toolkernel_server.calls.reconciling import Answer
from toolkernel_server.calls.records import Change
from toolkernel_server.calls.repeats import NO_PRECEDENTS, Course, Premise, Ruling
from toolkernel_server.calls.residence import Residence
from toolkernel_server.calls.status import Status

_RESTORED = (
    "The store was restored from a backup, in which this call had not ended. "
    "Nothing is known of it after that."
)
_SECRETS_LOST = "The call's secrets were lost with its server, and were not sent again in time."
_NO_LONGER_IDEMPOTENT = "An attempt may have acted, and the tool is no longer idempotent."


class Commit(msgspec.Struct):
    change: Change


class Sleep(msgspec.Struct):
    """Wait until then, or until something changes."""

    until: datetime | None = None


class ClaimSlots(msgspec.Struct):
    """Find out `has_slots`, and queue for them if need be."""


class Judge(msgspec.Struct):
    """Find out `verdict`. The tool, the policy or the workspace may have changed during a wait."""


class LookUp(msgspec.Struct):
    """Find out `precedents`."""


class Follow(msgspec.Struct):
    """Wait until the earlier call has ended, or until something changes."""

    earlier: Status


class TakeAnswer(msgspec.Struct):
    """End the call with the result of the call in `repeat_of`, or with how it differs from that."""

    premise: Premise


class Start(msgspec.Struct):
    is_reattaching: bool = False


class AskReconciler(msgspec.Struct):
    pass


class Leave(msgspec.Struct):
    """This server is done with the call: it has ended, or is left for another."""


Action = (
    Commit
    | Sleep
    | ClaimSlots
    | Judge
    | LookUp
    | Follow
    | TakeAnswer
    | Start
    | AskReconciler
    | Leave
)


def next_action(status: Status, facts: Facts, now: datetime) -> Action:
    phase = status.phase
    if type(phase) is Done or not facts.is_owner:
        return Leave()
    if status.predates_restore:  # It may have been approved, cancelled or run since the backup.
        return Commit(steps.end_unknown(status, _RESTORED, now, facts.packaging.for_a_finding()))
    if type(phase) is Running:
        return Start() if facts.is_dispatched else _after_takeover(status, phase, facts, now)
    if reconciling := status.reconciling:
        return _towards_question(status, reconciling, facts, now)
    return _towards_start(status, facts, now)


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
    if type(phase) is Following:
        return _after_the_earlier_call(status, facts, now)
    if verdict is None or status.attempt or type(phase) is Awaiting:
        return _towards_attempt(status, verdict, facts, now)
    return _towards_first_attempt(status, verdict, facts, now)


def _towards_first_attempt(
    status: Status, clearance: Clearance, facts: Facts, now: datetime
) -> Action:
    """Decide by the precedents that are known, and have the store check that no more matter."""
    terms, precedents = clearance.terms, facts.precedents or NO_PRECEDENTS
    ruling = repeats.rule(status, terms, precedents, now)
    twin = repeats.twin_in(precedents) if terms.needs_approval else None
    if ruling.course is Course.HOLD:
        held = replace(status, repeat_of=ruling.earlier)
        change = steps.finish(held, wording.hold(ruling), now, facts.packaging)
    elif ruling.earlier and ruling.cause:
        change = steps.follow(status, ruling.earlier, ruling.cause, now)
    elif ruling.course is Course.ASK or (terms.needs_approval and not status.approval):
        asking = (
            replace(status, repeat_of=ruling.earlier) if ruling.course is Course.ASK else status
        )
        reason = wording.approval_reason(clearance.approval_reason, ruling, twin)
        change = steps.ask_for_approval(
            asking, reason, clearance.approval_timeout, now, clearance.defaults_json
        )
    else:
        action = _towards_attempt(status, clearance, facts, now, ruling)
        if type(action) is Commit:
            change = action.change
        elif type(action) is Sleep and not status.revision:
            change = steps.queue(status, now)
        else:
            return action
    if terms.business_key or repeats.is_checked(status, terms):
        change.premise = Premise(status, terms, ruling, twin is not None)
    return Commit(change)


def _towards_attempt(
    status: Status,
    clearance: Clearance | None,
    facts: Facts,
    now: datetime,
    ruling: Ruling = repeats.RUN,
) -> Action:
    phase = status.phase
    if clearance and clearance.approval_reason is not None and not status.approval:
        reason, seconds = clearance.approval_reason, clearance.approval_timeout
        return Commit(steps.ask_for_approval(status, reason, seconds, now, clearance.defaults_json))
    not_before = phase.until if type(phase) is Backoff else None
    if wait := _wait_before_a_run(status, not_before, facts, now):
        return wait
    if clearance is None:
        return Judge()
    if status.needs_idempotence and not clearance.settings.idempotent:
        return Commit(steps.end_unknown(status, _NO_LONGER_IDEMPOTENT, now, facts.packaging))
    if ruling.idempotency_key:
        key = clearance.terms.business_key
        status = replace(
            status,
            repeat_of=ruling.earlier,
            given_key=ruling.idempotency_key,
            business_key=key.digest if key and ruling.claim else 0,
        )
    return Commit(steps.start(status, clearance.settings, clearance.timeout, now))


def _after_the_earlier_call(status: Status, facts: Facts, now: datetime) -> Action:
    if not isinstance(clearance := facts.verdict, Clearance):
        return Judge()
    if facts.precedents is None:
        return LookUp()
    ruling = repeats.rule(status, clearance.terms, facts.precedents, now)
    if ruling.course is Course.HOLD:
        return _towards_first_attempt(status, clearance, facts, now)
    if not (ruling.earlier and ruling.cause):
        return Commit(steps.stop_following(status, now))
    if (status.repeat_of, status.phase) != (ruling.earlier, Following(ruling.cause)):
        return Commit(steps.follow(status, ruling.earlier, ruling.cause, now))
    if ruling.course is Course.WAIT:
        return Follow(facts.precedents.named(ruling.earlier))
    return TakeAnswer(Premise(status, clearance.terms._replace(needs_approval=False), ruling))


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
    if facts.has_reconciler(lost):
        # Its clock may have started late, so nobody knows how much of its timeout was left.
        lost = replace(lost, deadline=now + timedelta(seconds=lost.timeout))
        phase = Reconciling(lost=lost, lost_at=now, lost_because=SERVER_STOPPED)
        return Commit(steps.reconcile(status, phase, now))
    if facts.is_idempotent(lost) and steps.may_recover(status):
        return Commit(steps.recover(status, Effect.POSSIBLE, SERVER_STOPPED, now))
    return Commit(steps.end_unknown(status, SERVER_STOPPED, now, facts.packaging))


def _towards_question(status: Status, phase: Reconciling, facts: Facts, now: datetime) -> Action:
    if phase.asked_at:
        if facts.is_dispatched:
            return AskReconciler()
        return Commit(after_question(status, Answer.UNREACHABLE, facts, now))
    if status.cancel_reason is not None and status.needs_secrets and not facts.has_secrets:
        # Nobody will send the secrets of a cancelled call.
        return Commit(leave_in_doubt(status, phase, "could not be asked", facts, now))
    if facts.is_draining:
        return Leave()
    wait = _wait_before_a_run(status, phase.not_before, facts, now)
    return wait or Commit(steps.ask_reconciler(status, phase, now))
