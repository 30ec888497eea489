"""What can explain a call that was cancelled, denied, or given up while it waited."""

from collections.abc import Iterator

from soak.checkers.attempts import last_attempt, server_faults
from soak.history import Call, CallName, History, time_of
from soak.tools import Step
from toolkernel import ApprovalRequested, Effect


def unexplained_cancels(history: History) -> Iterator[Call]:
    for call in history.calls.values():
        if call.result and call.result.is_cancelled and not may_be_cancelled(history, call):
            last = last_attempt(history, call)
            # A tool may return, or not yet have the call, when its own server asks it to stop.
            was_stopped = last and last.has_lost_its_server and not last.is_inherited
            if not was_stopped or call.result.effect is Effect.POSSIBLE:
                yield call


def may_be_cancelled(history: History, call: Call) -> bool:
    """Return whether something had asked the call to stop by the time that it ended."""
    if _has_a_cancel(history, call.name, call):
        return True
    if not call.sent.run:
        return any(_fails_its_batch(history, other, call) for other in _batch_mates(history, call))
    if call.name.mark.endswith("/undo"):
        return False
    # A run's cancel stops its tasks, and a failure withdraws their requests for approval.
    return _has_a_cancel(history, CallName(call.sent.run), call) or (
        any(isinstance(event, ApprovalRequested) for event in call.events)
        and any(_failed_before(other, call) for other in history.calls_of_runs[call.sent.run])
    )


def may_be_switched_off(history: History, call: Call) -> bool:
    arrived = min([time_of(call.events[0]), *history.arrivals.get(call.name.mark, ())])
    return any(
        (outage.tenant, outage.tool_name) == (call.tenant, call.sent.tool_name)
        and outage.disable_sent <= time_of(call.events[-1])
        and arrived <= outage.enable_answered
        for outage in history.outages
    )


def may_be_held(history: History, call: Call) -> bool:
    """Return whether the call that it names was in doubt, or had its business key by then."""
    earlier = history.earlier(call)
    if not (earlier and earlier.result):
        return False
    finding = history.findings.get(earlier.name.mark)
    is_settled = finding and finding.answered < time_of(call.events[0])
    if call.has_the_input_of(earlier):
        return earlier.never_reported and not is_settled and not call.tool.is_idempotent
    may_have_acted = earlier.never_reported or earlier.result.effect is Effect.APPLIED
    return call.tool.is_unique and may_have_acted


def has_waited_out_its_secrets(history: History, call: Call) -> bool:
    """Return whether a replica that held its secrets was lost, `secrets_timeout` before its end."""
    if not call.tool.needs_a_secret:
        return False
    shortest_wait = max(history.secrets_timeout - history.skew, 0)
    began, ended = time_of(call.events[0]), time_of(call.events[-1]) - shortest_wait
    holders = {history.writer_of(call, event) for event in call.events[:-1]}
    return began <= ended and any(server_faults(history, each, began, ended) for each in holders)


def _has_a_cancel(history: History, name: CallName, call: Call) -> bool:
    return any(each.sent <= time_of(call.events[-1]) for each in history.cancels.get(name, ()))


def _batch_mates(history: History, call: Call) -> Iterator[Call]:
    """Yield the calls whose failure cancels this one."""
    for batch in history.batches_of.get(call.name.mark, ()):
        if batch.fail_fast and call.name.mark not in batch.attached:
            yield from (history.calls[CallName(mark)] for mark in batch.marks)


def _fails_its_batch(history: History, other: Call, call: Call) -> bool:
    """A mate's failure can be logged after the cancel that it causes, in three cases.

    The two calls may end as they are recorded, in one commit. Or the mate's own cancel may have
    raced with its failure, which then had to be written again. So may the mark of its lost caller.
    """
    if other is call or not other.result or other.result.is_success:
        return False
    is_born_failed = len(other.events) == len(call.events) == 1 and not other.result.is_cancelled
    if _failed_before(other, call) or is_born_failed or _has_a_cancel(history, other.name, call):
        return True
    ended = time_of(call.events[-1])
    has_declined = any(report.at <= ended for report in other.reported(Step.DECLINED))
    return has_declined and any(fault.began <= ended <= fault.recovered for fault in history.faults)


def _failed_before(other: Call, call: Call) -> bool:
    ending = other.ending
    if not ending or ending.result.is_success:
        return False
    return ending.sequence < call.events[-1].sequence
