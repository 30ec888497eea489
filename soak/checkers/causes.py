"""What can explain an attempt that was cut short, or a call that was cancelled."""

from collections.abc import Iterator
from itertools import pairwise

from soak.history import Call, CallName, FaultKind, History, time_of
from soak.tools import IN_A_WORKER
from toolkernel import ApprovalRequested, Effect, Event, ToolProgress, ToolStarted

SERVER_STOPS_TOOLS = frozenset(
    {FaultKind.RESTART_SERVER, FaultKind.FREEZE, FaultKind.STALL}
    | {FaultKind.CRASH_POSTGRES, FaultKind.CUT_OFF_DATABASE}
)
"""Under these faults a server lives to stop its tools, so it can know whether they had started."""


def attempts(call: Call) -> Iterator[tuple[Event, Event]]:
    """Yield the first and last events of each attempt that has ended."""
    steps = [event for event in call.events if not isinstance(event, ToolProgress)]
    for first, last in pairwise(steps):
        if isinstance(first, ToolStarted):
            yield first, last


def faults_during(history: History, call: Call, first: Event, last: Event) -> set[FaultKind]:
    """Return the kinds of fault that could have cut this attempt short."""
    began, ended = time_of(first), time_of(last)
    kinds = {f.kind for f in history.faults if f.began <= ended and began <= f.ended}
    kinds.discard(FaultKind.FILL_THE_DISK)  # The server holds each result until it can commit.
    kinds -= {FaultKind.RELOAD, FaultKind.CUT_OFF_CLIENTS}
    if call.sent.tool_name not in IN_A_WORKER:
        kinds.discard(FaultKind.KILL_WORKER)
    return kinds


def faults_in_last_attempt(history: History, call: Call) -> set[FaultKind]:
    last_attempts = [each for each in attempts(call) if each[1] is call.ending]
    return faults_during(history, call, *last_attempts[0]) if last_attempts else set()


def ran_past_its_timeout(call: Call, first: Event, last: Event) -> bool:
    timeout = call.sent.timeout
    # The event loop rounds its timers to milliseconds, and reads its clock once in each pass.
    return timeout is not None and time_of(last) - time_of(first) >= timeout / 2


def unexplained_cancels(history: History) -> Iterator[Call]:
    """Two cancelled calls of one batch do not explain each other: some call must end first."""
    suspects = {
        name
        for name, call in history.calls.items()
        if call.result and call.result.is_cancelled and not _has_own_cause(history, call)
    }
    explained: set[CallName] = set()
    for batch in history.batches:
        names = [CallName(mark) for mark in batch.marks]
        results = [history.calls[name].result for name in names if name not in suspects]
        if batch.fail_fast and any(result and not result.is_success for result in results):
            explained.update(name for name in names if name.mark not in batch.attached)
    return (history.calls[name] for name in sorted(suspects - explained))


def _has_own_cause(history: History, call: Call) -> bool:
    assert call.result
    if call.name.mark in history.cancels:
        return True
    if call.result.effect is not Effect.POSSIBLE and (
        faults_in_last_attempt(history, call) & SERVER_STOPS_TOOLS
    ):
        return True  # The tool returned when a shutdown asked it to stop.
    if not call.sent.run or call.name.mark.endswith("/undo"):
        return False
    # A run's cancel stops its tasks, and a failure withdraws their requests for approval.
    return call.sent.run in history.cancels or (
        any(isinstance(event, ApprovalRequested) for event in call.events)
        and any(
            other is not call and other.result and not other.result.is_success
            for other in history.calls_of_runs[call.sent.run]
        )
    )
