"""Decides what it takes to make a task's call again.

A resume makes a new call for a task, in the next generation. If the tool reported how the last call
went, the new one is a fresh request. If it never reported, that call may have acted, so the new one
must reach the service behind the tool under the same idempotency key, and somebody has to agree to
it unless the tool is idempotent. A person's resolution settles that: a call that did not act may be
repeated, and one that did is not repeated at all.

All of this is read from the calls, which are kept as long as their run.
"""

from toolkernel import Effect, ErrorKind, TaskState
from toolkernel_server.calls.identity import sent_digest
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import Status
from toolkernel_server.calls.turns import plan_generation, plan_turns_through, previous_plan_turn
from toolkernel_server.inputs.decoding import digest
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.plans.loaded import LoadedRun

_REPORTED_BY_THE_TOOL = (ErrorKind.EXECUTION_ERROR, ErrorKind.UNHANDLED_ERROR)
_NOT_UNDONE = (TaskState.LOST, TaskState.COMPENSATION_FAILED)


async def _last_started_call(kernel: Kernel, latest: CallKey) -> Status | None:
    """Return the last call up to this generation whose result says that it may have acted."""
    for turn in plan_turns_through(latest.turn):
        status = await kernel.status(latest._replace(turn=turn))
        if status and status.result and status.result.effect is not Effect.NONE:
            return status
    return None


async def unreported_call(kernel: Kernel, latest: CallKey) -> Status | None:
    """Return that call, unless its tool reported or it is known to have acted."""
    status = await _last_started_call(kernel, latest)
    if not (status and status.result and (error := status.result.error)):
        return None
    has_acted = Effect.APPLIED in (status.result.effect, status.resolved_effect)
    return None if has_acted or error.kind in _REPORTED_BY_THE_TOOL else status


async def resolved_successes(kernel: Kernel, run: LoadedRun) -> dict[int, int]:
    """Return the tasks that a resume need not run, with their resolved calls' generations."""
    found = {}
    for task, progress in enumerate(run.schedule.tasks):
        if not progress.generation or progress.has_output or progress.handled:
            continue
        status = await _last_started_call(kernel, run.call_key(task, undo=False))
        if not status or status.resolved_effect is not Effect.APPLIED:
            continue
        # A call that was taken before has since been compensated, or has failed `verify`.
        if (generation := plan_generation(status.key.turn)) > progress.resolved:
            found[task] = generation
    return found


async def inherited_key(kernel: Kernel, key: CallKey, input_json: str) -> str:
    """Return the idempotency key that this call takes over from an earlier one, if any."""
    earlier = await unreported_call(kernel, key._replace(turn=previous_plan_turn(key.turn)))
    if earlier is None:
        return ""
    _, request = await kernel.with_request(earlier)
    is_same = sent_digest(request, kernel.limits) == digest(input_json, kernel.limits)
    return earlier.idempotency_key if is_same else ""


async def compensation_state(kernel: Kernel, latest: CallKey, effect: Effect) -> TaskState:
    """Judge a compensation by its effect, whatever its outcome.

    One that was lost stays lost if the call that was to repeat it never ran.
    """
    if effect is Effect.APPLIED:
        return TaskState.COMPENSATED
    is_lost = await unreported_call(kernel, latest)
    return TaskState.LOST if is_lost else TaskState.COMPENSATION_FAILED


async def misjudged_compensations(kernel: Kernel, run: LoadedRun) -> dict[int, TaskState]:
    """Return the true states of the compensations whose ledger has another, as after a resolve."""
    judged = {}
    for task, progress in enumerate(run.schedule.tasks):
        if not progress.undoing or progress.state not in _NOT_UNDONE:
            continue
        key, is_lost = run.latest_call(task), progress.state is TaskState.LOST
        status = await (_last_started_call(kernel, key) if is_lost else kernel.status(key))
        if status and status.result:
            effect = status.resolved_effect or status.result.effect
            if (state := await compensation_state(kernel, key, effect)) is not progress.state:
                judged[task] = state
    return judged


async def risky_tasks(kernel: Kernel, run: LoadedRun) -> set[int]:
    """Return the tasks that a resume may only repeat with `retry_lost`."""
    effects = run.schedule.effects_of_unhandled_failures()
    in_doubt = set(run.schedule.lost)
    for task in [task for task, effect in effects.items() if effect is Effect.POSSIBLE]:
        tool = kernel.catalog.find(run.request.plan.tasks[task].tool_name)
        is_idempotent = tool and tool.spec.idempotent
        if not is_idempotent and await unreported_call(kernel, run.latest_call(task)):
            in_doubt.add(task)
    risky = {task for task, effect in effects.items() if effect is Effect.APPLIED}
    for task in in_doubt:
        status = await _last_started_call(kernel, run.latest_call(task))
        if not (status and status.resolution):
            risky.add(task)
    return risky
