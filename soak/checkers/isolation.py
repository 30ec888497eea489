"""The promise Isolated. The history holds only what the quiet tenants sent and saw."""

from collections.abc import Iterator

from soak.checkers import causes
from soak.checkers.attempts import LEASE_FAULTS, last_attempt
from soak.history import Call, Fault, FaultKind, History, Probe
from soak.tools import Step
from toolkernel import Effect, ErrorKind, RunState, TaskState

MAX_DELAY = 1.0

_SUCCEEDED_OR_NOT_RUN = {
    TaskState.SUCCEEDED,
    TaskState.COMPENSATED,
    TaskState.COMPENSATION_FAILED,
    TaskState.PENDING,
    TaskState.SKIPPED,
}


def isolated(history: History) -> Iterator[str]:
    yield from history.exits
    yield from history.errors
    for name, call in history.calls.items():
        if call.result and call.result.error and not _has_a_reason(history, call):
            error = call.result.error
            yield f"{name} ended with {error.kind} for no reason of its own: {error.message}"
    for mark, ends in history.runs.items():
        for run in ends:
            no_task_failed = all(task.state in _SUCCEEDED_OR_NOT_RUN for task in run.tasks)
            # After a lost compensation, a resume only finishes compensating, and fails again.
            is_first_end = run.resumes == 0
            is_unexplained = no_task_failed and not _has_a_late_task(history, mark)
            if run.state is RunState.FAILED and is_unexplained and is_first_end:
                yield f"the run {mark} failed, though none of its tasks did: {run.error}"


def _has_a_late_task(history: History, run: str) -> bool:
    """A task that returns a success after its timeout fails its run, and is then compensated."""
    return any(
        call.result and call.result.is_timeout and call.result.effect is Effect.APPLIED
        for call in history.calls_of_runs[run]
        if call.name.turn == -1 and not call.name.mark.endswith("/undo")
    )


def prompt(history: History) -> Iterator[str]:
    for probe in probes_outside_faults(history):
        if (took := probe.answered - probe.sent) - probe.machine_delay > MAX_DELAY:
            share = f"{probe.machine_delay:.2f} s"
            yield f"a probe at {probe.sent:.1f} took {took:.2f} s; the machine explains {share}"


def probes_outside_faults(history: History) -> list[Probe]:
    return [
        probe
        for probe in history.probes
        if not any(_may_delay(fault, probe) for fault in history.faults)
    ]


def _may_delay(fault: Fault, probe: Probe) -> bool:
    if fault.began > probe.answered or probe.sent > fault.recovered:
        return False
    # A replica that hangs in the middle of a write holds its scope's lock, on every replica.
    is_near = fault.struck(probe.replica) or fault.kind in LEASE_FAULTS
    return is_near and fault.kind is not FaultKind.KILL_WORKER


def _has_a_reason(history: History, call: Call) -> bool:
    assert call.result and call.result.error
    if call.has_borrowed:
        return True  # The earlier call needs the reason.
    last, never_acted = last_attempt(history, call), call.result.effect is Effect.NONE
    if never_acted and causes.has_waited_out_its_secrets(history, call):
        return True
    match call.result.error.kind:
        case ErrorKind.CANCELLED | ErrorKind.WORKER_LOST:
            return True  # Honest asks for the cause of these.
        case ErrorKind.DENIED if call.sent.order:
            return causes.may_be_held(history, call)
        case ErrorKind.DENIED:
            return call.name.mark in history.denials or causes.may_be_switched_off(history, call)
        case _ if last is None:
            return False
        case ErrorKind.EXECUTION_ERROR if last.questions:
            return never_acted  # It has run out of recoveries, which `reconciled` checks.
        case ErrorKind.EXECUTION_ERROR:
            return any(report.step in (Step.DECLINED, Step.BUSY) for report in last.reports)
        case ErrorKind.UNHANDLED_ERROR:
            return any(report.step is Step.RAISED for report in last.reports)
        case ErrorKind.TIMEOUT:
            return last.ran_past_its_timeout
        case ErrorKind.UNAVAILABLE:
            return last.has_lost_its_worker and not last.reports
    return False
