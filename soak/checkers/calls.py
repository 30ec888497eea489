"""The promises about one call: Once, Answered, Honest and Stopped."""

import re
from collections.abc import Iterator

from soak.checkers import causes
from soak.checkers.attempts import MAX_RECOVERIES, Attempt, attempts_of, last_attempt
from soak.history import Call, CallName, FaultKind, History
from soak.tools import Step
from toolkernel import Effect, EventKind, Outcome, ToolRetrying, ToolStarted

_LEGAL_ORDER = re.compile(
    r"""(queued\ )?
    (   approval_requested\ (cancelled|failed)
    |   (approval_requested\ approval_decided\ )?
        (started\ (progress\ )*(reconciling\ )*retrying\ )*
        (   failed | cancelled | (?<=retrying\ )lost
        |   started\ (progress\ )*(reconciling\ )*(completed|failed|cancelled|timed_out|lost)
        )
    )""",
    re.VERBOSE,
)
_ORDER_OF_A_BORROWER = re.compile("queued (completed|failed|timed_out)")
_OUTCOMES = {
    EventKind.TOOL_COMPLETED: Outcome.SUCCESS,
    EventKind.TOOL_FAILED: Outcome.FAILURE,
    EventKind.TOOL_CANCELLED: Outcome.CANCELLED,
    EventKind.TOOL_TIMED_OUT: Outcome.TIMEOUT,
    EventKind.TOOL_LOST: Outcome.UNKNOWN,
}


def once(history: History) -> Iterator[str]:
    for mark, charges in history.charges.items():
        if charges > 1:
            yield f"{mark} was charged {charges} times"
    owners: dict[str, str] = {}
    for name, call in history.calls.items():
        runs, starts = len(call.tool_runs), _starts(call)
        if runs > starts:
            yield f"{name} ran {runs} times, and has {starts} TOOL_STARTED events"
        if starts > call.sent.attempts + MAX_RECOVERIES:
            yield f"{name} started {starts} times, with a policy of {call.sent.attempts} attempts"
        if not all(map(call.is_safe_to_repeat, call.tool_runs[:-1])):
            yield f"{name} is not idempotent, and ran again after a run that was not safe to repeat"
        if not _restarts_are_allowed(history, call):
            yield f"{name} was queued again, without a reason for each restart"
        keys = {report.idempotency_key for report in call.reports}
        if len(keys) > 1:
            yield f"{name} ran under {len(keys)} idempotency keys"
        for key in keys:
            owner = history.first_with_the_key(call).name.mark
            if owners.setdefault(key, owner) != owner:
                yield f"{name} has the idempotency key of {owners[key]}"


def _restarts_are_allowed(history: History, call: Call) -> bool:
    """Each restart must be a recovery or a retry, and each of the two has its own bound."""
    reasons = [
        (_may_be_recovered(attempt), _may_be_retried(attempt))
        for attempt in attempts_of(history, call)
        if isinstance(attempt.settled, ToolRetrying)
    ]
    return (
        (False, False) not in reasons
        and reasons.count((True, False)) <= MAX_RECOVERIES
        and reasons.count((False, True)) < call.sent.attempts
    )


def _may_be_recovered(attempt: Attempt) -> bool:
    if attempt.questions:
        return True  # The checker of reconcilers holds the restart against the answer.
    if attempt.is_idempotent:
        return attempt.has_lost_its_server
    # Only the server that stopped an attempt can know that the tool never got the call.
    return attempt.has_lost_its_server and not attempt.is_inherited and not attempt.reports


def _may_be_retried(attempt: Attempt) -> bool:
    steps, lost_its_worker = (
        {report.step for report in attempt.reports},
        attempt.has_lost_its_worker,
    )
    if Step.BUSY in steps or (lost_its_worker and not steps):
        return True
    has_failed = Step.RAISED in steps or lost_its_worker or attempt.ran_past_its_timeout
    return attempt.is_idempotent and has_failed


def answered(history: History) -> Iterator[str]:
    told = {CallName(mark) for mark, _ in history.answers}
    told |= {CallName(answer.mark) for answer in history.mcp_answers}
    tries = (each for intents in history.orders.values() for some in intents for each in some)
    abandoned = {CallName(each.mark) for each in tries if not each.effect}
    for name, call in history.calls.items():
        if name in abandoned and not call.events:
            continue
        order = " ".join(event.kind.removeprefix("tool_") for event in call.events)
        if not (_ORDER_OF_A_BORROWER if call.has_borrowed else _LEGAL_ORDER).fullmatch(order):
            yield f"{name} has its events in an illegal order: {order or 'there are none'}"
        elif call.ending and call.ending.result.outcome is not _OUTCOMES[call.ending.kind]:
            yield f"{name} has the outcome {call.ending.result.outcome} in {call.ending.kind}"
        if not call.sent.run and name not in told and name not in abandoned:
            yield f"the caller of {name} got no answer"
    yield from (f"the run {run} never ended" for run, ends in history.runs.items() if not ends)


def honest(history: History) -> Iterator[str]:
    for name, call in history.calls.items():
        if not (result := call.result) or call.has_borrowed:
            continue  # `repeats` holds a borrowed result against the earlier call's.
        if result.effect not in _honest_effects(history, call):
            steps = ", ".join(report.step for report in call.reports) or "nothing"
            steps = f"{history.charges[name.mark]} charges" if call.tool.is_silent else steps
            yield f"{name} has the effect {result.effect}, and its tool reported {steps}"
        if result.is_unknown and not _may_be_unknown(history, call):
            yield f"{name} ended as UNKNOWN, and no fault of its replica explains that"
    for call in causes.unexplained_cancels(history):
        yield f"{call.name} ended as CANCELLED, and no cancel or failure explains that"


def _may_be_unknown(history: History, call: Call) -> bool:
    if causes.has_waited_out_its_secrets(history, call):
        return True
    if not (last := last_attempt(history, call)):
        # It was to be repeated, and its tool had ceased to be idempotent.
        return call.tool.is_reloaded and any(each.is_lost for each in attempts_of(history, call))
    if last.has_lost_its_worker or last.questions or call.tool.is_reloaded:
        return last.is_lost
    is_due_again = last.is_idempotent and _starts(call) <= MAX_RECOVERIES
    return last.is_lost and (not is_due_again or causes.may_be_cancelled(history, call))


def _honest_effects(history: History, call: Call) -> set[Effect]:
    assert call.result
    if history.charges[call.name.mark]:
        return {Effect.APPLIED} if call.result.is_success else {Effect.APPLIED, Effect.POSSIBLE}
    if successes := len(call.reported(Step.RETURNED)):
        unheard = sum(_may_lose_a_success(history, each) for each in attempts_of(history, call))
        may_be_lost = successes <= unheard and not call.result.is_success
        return {Effect.APPLIED, Effect.POSSIBLE} if may_be_lost else {Effect.APPLIED}
    if call.result.is_success:
        return set()
    if call.tool_runs:
        return {Effect.POSSIBLE}
    return {Effect.NONE, Effect.POSSIBLE} if _starts(call) else {Effect.NONE}


def _may_lose_a_success(history: History, attempt: Attempt) -> bool:
    """A success is lost with its server, or with a worker that is killed as it answers."""
    if not attempt.call.tool.is_in_a_worker:
        return attempt.is_inherited or bool(attempt.faults - {FaultKind.RESTART_SERVER})
    is_stopped = attempt.ran_past_its_timeout or causes.may_be_cancelled(history, attempt.call)
    return attempt.is_lost or is_stopped


def stopped(history: History) -> Iterator[str]:
    yield from (f"the process {pid} was left running" for pid in history.survivors)


def _starts(call: Call) -> int:
    return sum(isinstance(event, ToolStarted) for event in call.events)
