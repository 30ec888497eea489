"""The promises about one call: Once, Answered, Honest and Stopped."""

import re
from collections.abc import Iterator

from soak.checkers import causes
from soak.history import Call, CallName, FaultKind, History
from soak.tools import IN_A_WORKER, Step
from toolkernel import Effect, EventKind, Outcome, ToolRetrying, ToolStarted

_MAX_RECOVERIES = 3

_LEGAL_ORDER = re.compile(
    r"""(queued\ )?
    (   approval_requested\ cancelled
    |   (approval_requested\ approval_decided\ )?
        (started\ (progress\ )*(reconciling\ )*retrying\ )*
        (   failed | cancelled
        |   started\ (progress\ )*(timed_out | (reconciling\ )*(completed|failed|cancelled|lost))
        )
    )""",
    re.VERBOSE,
)
_OUTCOMES = {
    EventKind.TOOL_COMPLETED: Outcome.SUCCESS,
    EventKind.TOOL_FAILED: Outcome.FAILURE,
    EventKind.TOOL_CANCELLED: Outcome.CANCELLED,
    EventKind.TOOL_TIMED_OUT: Outcome.TIMEOUT,
    EventKind.TOOL_LOST: Outcome.UNKNOWN,
}


def once(history: History) -> Iterator[str]:
    owners: dict[str, str] = {}
    for name, call in history.calls.items():
        runs, starts = len(call.tool_runs), _starts(call)
        if runs > starts:
            yield f"{name} ran {runs} times, and has {starts} TOOL_STARTED events"
        if starts > call.sent.attempts + _MAX_RECOVERIES:
            yield f"{name} started {starts} times, with a policy of {call.sent.attempts} attempts"
        if not call.is_idempotent and len(call.reported(Step.ACTED, Step.DECLINED)) > 1:
            yield f"{name} is not idempotent, and ran again after a run that was not safe to repeat"
        if starts > 1 and not _restarts_are_allowed(history, call):
            yield f"{name} started {starts} times, without a reason for each restart"
        if call.is_elsewhere and history.charges[name.mark] > 1:
            yield f"{name} was charged {history.charges[name.mark]} times"
        keys = {report.idempotency_key for report in call.reports}
        if len(keys) > 1:
            yield f"{name} ran under {len(keys)} idempotency keys"
        for key in keys:
            if owners.setdefault(key, name.mark) != name.mark:
                yield f"{name} has the idempotency key of {owners[key]}"


def _restarts_are_allowed(history: History, call: Call) -> bool:
    """Each restart must be a recovery from a fault, or a retry that the policy has room for.

    Reports are counted, not matched to attempts by time, because a frozen replica can run its
    attempt after another replica has started the next.
    """
    repeatable_failures = len(call.reported(Step.BUSY))
    if call.is_idempotent:
        repeatable_failures += len(call.reported(Step.RAISED))
    retries = 0
    for first, last in causes.attempts(call):
        if not isinstance(last, ToolRetrying):
            continue
        faults = causes.faults_during(history, call, first, last)
        # After a crash nobody knows whether the tool ran, so only an idempotent one may recover.
        if faults & causes.SERVER_STOPS_TOOLS or (
            call.is_idempotent and FaultKind.KILL_SERVER in faults
        ):
            continue
        retries += 1
        timed_out = call.is_idempotent and causes.ran_past_its_timeout(call, first, last)
        if not timed_out and FaultKind.KILL_WORKER not in faults:
            repeatable_failures -= 1
    return retries < call.sent.attempts and repeatable_failures >= 0


def answered(history: History) -> Iterator[str]:
    told = {CallName(mark) for mark, _ in history.answers}
    told |= {CallName(answer.mark) for answer in history.mcp_answers}
    for name, call in history.calls.items():
        order = " ".join(event.kind.removeprefix("tool_") for event in call.events)
        if not _LEGAL_ORDER.fullmatch(order):
            yield f"{name} has its events in an illegal order: {order or 'there are none'}"
        elif call.ending and call.ending.result.outcome is not _OUTCOMES[call.ending.kind]:
            yield f"{name} has the outcome {call.ending.result.outcome} in {call.ending.kind}"
        if not call.sent.run and name not in told:
            yield f"the caller of {name} got no answer"
    yield from (f"the run {run} never ended" for run, ends in history.runs.items() if not ends)


def honest(history: History) -> Iterator[str]:
    for name, call in history.calls.items():
        if not (result := call.result):
            continue
        if result.is_success and history.cancels.get(name.mark):
            yield f"{name} was cancelled, and is a success"
        if call.is_reconciled:
            continue  # Its tool reports nothing, and it has a checker of its own.
        if result.effect not in _honest_effects(history, call):
            steps = ", ".join(report.step for report in call.reports) or "nothing"
            steps = f"{history.charges[name.mark]} charges" if call.is_elsewhere else steps
            yield f"{name} has the effect {result.effect}, and its tool reported {steps}"
        if result.is_unknown and not causes.faults_in_last_attempt(history, call):
            yield f"{name} ended as UNKNOWN, and no fault explains that"
    for call in causes.unexplained_cancels(history):
        yield f"{call.name} ended as CANCELLED, and no cancel or failure explains that"


def _honest_effects(history: History, call: Call) -> set[Effect]:
    assert call.result
    if call.is_elsewhere and history.charges[call.name.mark]:
        return {Effect.APPLIED} if call.result.is_success else {Effect.APPLIED, Effect.POSSIBLE}
    if call.reported(Step.RETURNED):
        # A success can be lost with its server, or with a worker that is killed as it answers.
        may_be_lost = not call.result.is_success and (
            call.sent.tool_name in IN_A_WORKER
            or any(causes.faults_during(history, call, *each) for each in causes.attempts(call))
        )
        return {Effect.APPLIED, Effect.POSSIBLE} if may_be_lost else {Effect.APPLIED}
    if call.result.is_success:
        return set()
    if call.tool_runs:
        return {Effect.POSSIBLE}
    return {Effect.NONE, Effect.POSSIBLE} if _starts(call) else {Effect.NONE}


def stopped(history: History) -> Iterator[str]:
    yield from (f"the process {pid} was left running" for pid in history.survivors)


def _starts(call: Call) -> int:
    return sum(isinstance(event, ToolStarted) for event in call.events)
