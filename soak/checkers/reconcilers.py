"""The rules for when a reconciler is asked, and for what the kernel may make of its answer.

`once` and `honest` hold a reconciled call against its charges, as they do any other. These rules
also catch a kernel that believed too much and was lucky, or that gave up with the answer in hand.
"""

from collections.abc import Iterator
from enum import StrEnum

from soak.checkers import causes
from soak.checkers.attempts import MAX_RECOVERIES, Attempt, attempts_of, server_faults
from soak.history import History, Report, time_of
from soak.tools import Step
from toolkernel import Effect, ToolFinished, ToolRetrying


class _Verdict(StrEnum):
    ACTED = "that it had acted"
    DID_NOT_ACT = "that it had not acted"
    IN_DOUBT = "in doubt"


def reconciled(history: History) -> Iterator[str]:
    for name, call in history.calls.items():
        for restarts, attempt in enumerate(attempts_of(history, call)):
            if attempt.questions:
                yield from (f"{name} {fault}" for fault in _faults_of(attempt, restarts))
            elif call.tool.is_reconciled and _is_left_in_doubt(attempt):
                yield f"{name} was lost or timed out, and its reconciler was not asked"


def _is_left_in_doubt(attempt: Attempt) -> bool:
    if not isinstance(attempt.settled, ToolFinished):
        return False
    result = attempt.settled.result
    return result.effect is Effect.POSSIBLE and (result.is_unknown or result.is_timeout)


def _faults_of(attempt: Attempt, restarts: int) -> Iterator[str]:
    if not (attempt.is_lost or attempt.ran_past_its_timeout):
        yield "was reconciled, and neither its timeout nor a fault of its replica explains that"
    history, call = attempt.history, attempt.call
    verdict, last = _verdict_on(attempt), _last_answer(attempt)
    allowed = _allowed_by(attempt, *last) if last else {_Verdict.IN_DOUBT}
    may_start_again = restarts < MAX_RECOVERIES and not causes.may_be_cancelled(history, call)
    if attempt.is_idempotent and not may_start_again and _Verdict.ACTED not in allowed:
        allowed.add(_Verdict.IN_DOUBT)  # Its `false` was enough to repeat it, and proved nothing.
    if _may_go_unheard(attempt):
        allowed.add(_Verdict.IN_DOUBT)
    elif not last:
        yield "has tool_reconciling, and its reconciler was never asked"
    if _Verdict.IN_DOUBT in allowed and (
        _is_retried_by_its_policy(attempt) or _keeps_an_earlier_effect(attempt)
    ):
        return
    if verdict not in allowed:
        answer = f"the answer {last[1].step}" if last else "no answer"
        yield f"had an attempt settled as {verdict}, on {answer}"
    if isinstance(attempt.settled, ToolFinished):
        result = attempt.settled.result
        if verdict is _Verdict.DID_NOT_ACT and may_start_again:
            yield "had not acted, and was not started again"
        if result.is_unknown and not attempt.is_lost:
            yield "timed out, and ended as UNKNOWN"


def _verdict_on(attempt: Attempt) -> _Verdict:
    """Return what the kernel made of the attempt."""
    if not isinstance(attempt.settled, ToolFinished):
        return _Verdict.DID_NOT_ACT
    by_effect = {Effect.APPLIED: _Verdict.ACTED, Effect.NONE: _Verdict.DID_NOT_ACT}
    return by_effect.get(attempt.settled.result.effect, _Verdict.IN_DOUBT)


def _last_answer(attempt: Attempt) -> tuple[Report, Report] | None:
    """Return the last question that the reconciler got, and the last thing that it reported."""
    began, ended = time_of(attempt.ended), time_of(attempt.settled)
    steps = (Step.QUESTIONED, Step.FOUND, Step.NOT_FOUND, Step.VOIDED)
    reports = [each for each in attempt.call.reported(*steps) if began <= each.at <= ended]
    if settler := attempt.history.writer_of(attempt.call, attempt.settled):
        # A replica that wakes from a freeze may still ask a question that is no longer its own.
        reports = [r for r in reports if attempt.history.servers.get(r.pid, settler) == settler]
    questions = [each for each in reports if each.step is Step.QUESTIONED]
    return (questions[-1], reports[-1]) if questions else None


def _allowed_by(attempt: Attempt, question: Report, answer: Report) -> set[_Verdict]:
    if answer.step is Step.FOUND:
        return {_Verdict.ACTED}
    if answer.step is Step.VOIDED:
        return {_Verdict.DID_NOT_ACT}
    if answer.step is not Step.NOT_FOUND or not attempt.is_lost:
        return {_Verdict.IN_DOUBT}
    allowed = set()
    if attempt.is_idempotent or (_may_be_known_dead(attempt) and question.at >= attempt.lands_by):
        allowed.add(_Verdict.DID_NOT_ACT)
    # From outside, a loss near the deadline cannot be told from a timeout.
    may_be_a_timeout = attempt.ran_past_its_timeout and not attempt.is_inherited
    if may_be_a_timeout or not (attempt.is_idempotent or _is_surely_dead(attempt)):
        allowed.add(_Verdict.IN_DOUBT)
    return allowed


def _may_be_known_dead(attempt: Attempt) -> bool:
    """An expired lease is no proof of death, and a remote tool has no process of ours."""
    is_exclusive = attempt.history.lease is None
    return not attempt.call.tool.is_remote and (is_exclusive or not attempt.is_inherited)


def _is_surely_dead(attempt: Attempt) -> bool:
    if attempt.history.lease is None and attempt.is_inherited:
        return not attempt.call.tool.is_remote
    return attempt.has_lost_its_worker and not attempt.has_lost_its_server


def _may_go_unheard(attempt: Attempt) -> bool:
    """Return whether the last question, or its answer, could have been lost with its replica."""
    history, call, question = attempt.history, attempt.call, attempt.questions[-1]
    replica, began = history.writer_of(call, question), time_of(question)
    is_lost = bool(server_faults(history, replica, began, time_of(attempt.settled)))
    return is_lost or causes.has_waited_out_its_secrets(history, call)


def _is_retried_by_its_policy(attempt: Attempt) -> bool:
    is_retried = isinstance(attempt.settled, ToolRetrying) and attempt.call.sent.attempts > 1
    return is_retried and attempt.is_idempotent and attempt.ran_past_its_timeout


def _keeps_an_earlier_effect(attempt: Attempt) -> bool:
    """An earlier attempt may have returned a success after its timeout, and been retried."""
    result = attempt.settled.result if isinstance(attempt.settled, ToolFinished) else None
    if not result or result.is_success or result.effect is not Effect.APPLIED:
        return False
    attempts = attempts_of(attempt.history, attempt.call)
    return any(_is_retried_by_its_policy(each) and not each.questions for each in attempts)
