"""Decides what it takes to make a task's call again, and whether a run may roll back past it.

If the tool reported how each earlier call went, the new one is a fresh request. While any is in
doubt, the new one must reach the service behind the tool under the same idempotency key, and
somebody has to agree to it unless the tool is idempotent. A person's resolution settles that: a
call that did not act may be made again, and one that did is not made again at all.
"""

from dataclasses import dataclass, field

from toolkernel import Effect, TaskState
from toolkernel_server.calls.identity import sent_digest
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.turns import previous_plan_turn
from toolkernel_server.inputs.decoding import digest
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.plans.history import History, read_history
from toolkernel_server.plans.loaded import LoadedRun

_NOT_UNDONE = (TaskState.LOST, TaskState.COMPENSATION_FAILED)


@dataclass
class Findings:
    """What a resume has learnt from the run's calls, by task."""

    misjudged: dict[int, TaskState]
    """These are the true states of the compensations whose ledger has another."""
    risky: dict[int, CallKey] = field(default_factory=dict)
    """These calls may have acted, and are made again only with `retry_lost`."""
    resolved: dict[int, int] = field(default_factory=dict)
    """These tasks need not run, and go on from their resolved calls of these generations."""
    in_doubt: list[int] = field(default_factory=list)
    """The run must not roll back past these tasks."""


async def examine(kernel: Kernel, run: LoadedRun) -> Findings:
    findings = Findings(await misjudged_compensations(kernel, run))
    for task, progress in enumerate(run.schedule.tasks):
        planned = run.request.plan.tasks[task]
        state = findings.misjudged.get(task, progress.state)
        if progress.undoing and state is TaskState.LOST:
            assert planned.compensation
            history = await read_history(kernel, run.latest_call(task))
            risky = _risky_call(kernel, planned.compensation.tool_name, history)
        elif progress.has_failed_after_acting and state is not TaskState.COMPENSATED:
            tool = kernel.catalog.find(planned.tool_name)
            risky = None if tool and tool.spec.read_only else run.call_key(task, undo=False)
        elif progress.generation and not (progress.has_output or progress.handled):
            history = await read_history(kernel, run.call_key(task, undo=False))
            if stops_rollback(run, task, history):
                findings.in_doubt.append(task)
            if history.resolved_generation > progress.resolved:
                findings.resolved[task] = history.resolved_generation
                continue
            risky = _risky_call(kernel, planned.tool_name, history)
        else:
            continue
        if risky:
            findings.risky[task] = risky
    return findings


def _risky_call(kernel: Kernel, tool_name: str, history: History) -> CallKey | None:
    """Return a call in doubt, unless its tool was idempotent when it began and still is."""
    tool = kernel.catalog.find(tool_name)
    for call in history.unsettled:
        was_idempotent = call.latest_settings is None or call.latest_settings.idempotent
        if not (was_idempotent and tool and tool.spec.idempotent):
            return call.key
    return None


def stops_rollback(run: LoadedRun, task: int, history: History) -> bool:
    """Tell whether a task that has not succeeded may have an effect that the run does not know of.

    A cancel rolls back whether or not the call that it killed had acted. So that doubt matters only
    if the task would need undoing too.
    """
    if history.resolved_generation > run.schedule.tasks[task].resolved:
        return True
    has_compensation = run.request.plan.tasks[task].compensation is not None
    return any(has_compensation or call.is_unresolved for call in history.unsettled)


async def inherited_key(kernel: Kernel, key: CallKey, input_json: str) -> str:
    """Return the idempotency key that this call takes over from an earlier one, if any."""
    history = await read_history(kernel, key._replace(turn=previous_plan_turn(key.turn)))
    for earlier in history.unanswered:
        _, request = await kernel.with_request(earlier)
        if sent_digest(request, kernel.limits) == digest(input_json, kernel.limits):
            return earlier.idempotency_key
    return ""


async def compensation_state(kernel: Kernel, latest: CallKey, effect: Effect) -> TaskState:
    """Judge a compensation by its effect, whatever its outcome.

    One that was lost stays lost if the call that was to make it again never ran, or failed.
    """
    if effect is Effect.APPLIED:
        return TaskState.COMPENSATED
    history = await read_history(kernel, latest)
    return TaskState.LOST if history.unanswered else TaskState.COMPENSATION_FAILED


async def misjudged_compensations(kernel: Kernel, run: LoadedRun) -> dict[int, TaskState]:
    """Return the true states of the compensations whose ledger has another, as after a resolve."""
    judged = {}
    for task, progress in enumerate(run.schedule.tasks):
        if not progress.undoing or progress.state not in _NOT_UNDONE:
            continue
        status = await kernel.status(key := run.latest_call(task))
        if not (status and status.result):
            continue
        effect = status.resolved_effect or status.result.effect
        history = await read_history(kernel, key)
        if progress.state is TaskState.LOST and history.resolved_generation and not history.since:
            effect = Effect.APPLIED  # The call that was lost need not be the latest.
        if (state := await compensation_state(kernel, key, effect)) is not progress.state:
            judged[task] = state
    return judged
