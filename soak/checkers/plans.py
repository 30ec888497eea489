"""The rules for compensation and resume.

They model the service behind a task as one that ignores a request whose idempotency key it has
seen. An effect is then a tool's act under a new key, and a task's effects must alternate with its
compensation's unless somebody has sent `retry_lost`.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from soak.history import Call, CallName, History, Resume, time_of
from soak.tools import Step
from toolkernel import Effect, Run, RunState, TaskState, TaskStatus

_UNDO = "/undo"


def plans(history: History) -> Iterator[str]:
    resumes = defaultdict(list)
    for resume in history.resumes:
        resumes[resume.run].append(resume)
        if not resume.retry_lost:
            yield from _plain_resume(history, resume)
        elif resume.refused:
            yield f"a resume of {resume.run} was refused despite retry_lost"
    for mark, ends in history.runs.items():
        tasks = defaultdict(list)
        for call in history.calls_of_runs[mark]:
            tasks[call.name.mark.removesuffix(_UNDO)].append(call)
        for task, calls in tasks.items():
            effects = _effects(calls)
            yield from _no_effect_twice(effects, resumes[mark])
            yield from _keys([call for call in calls if not _is_undo(call)])
            yield from _keys([call for call in calls if _is_undo(call)])
            if ends and ends[-1].state is RunState.SUCCEEDED and effects and _is_undo(effects[-1]):
                yield f"the run {mark} succeeded, though {task} was undone"
        for run in ends:
            yield from _compensations(history, mark, run)


def _effects(calls: list[Call]) -> list[Call]:
    first_with_key: dict[str, Call] = {}
    for call in calls:
        for report in call.reported(Step.ACTED):
            first_with_key.setdefault(report.idempotency_key, call)
    return list(first_with_key.values())


def _no_effect_twice(effects: list[Call], resumes: list[Resume]) -> Iterator[str]:
    for earlier, later in pairwise(effects):
        began, ended = time_of(earlier.events[0]), time_of(later.events[0])
        allowed = any(each.retry_lost and began <= each.at <= ended for each in resumes)
        if _is_undo(earlier) == _is_undo(later) and not allowed:
            yield f"{later.name} repeated its effect under a new key, without retry_lost"


def _keys(calls: list[Call]) -> Iterator[str]:
    """Check the calls that one task, or one compensation, made with its one input."""
    last_key, spent_keys, is_in_doubt = "", set[str](), False
    for call in calls:
        if call.tool_runs:
            key = call.tool_runs[0].idempotency_key
            if is_in_doubt and last_key not in ("", key):
                yield f"{call.name} has a new idempotency key, though its tool never reported"
            if key in spent_keys:
                yield f"{call.name} kept its idempotency key after its tool had reported"
            last_key = key
        if call.never_reported:  # If it was lost before its tool began, nobody has seen its key.
            is_in_doubt = True
        elif call.result and call.result.effect is not Effect.NONE:
            is_in_doubt &= call.result.effect is not Effect.APPLIED
            if not is_in_doubt:
                spent_keys.add(last_key)
                last_key = ""


def _compensations(history: History, mark: str, run: Run) -> Iterator[str]:
    for task in run.tasks:
        call = _latest_call(history, mark, task)
        if not (call and call.result and _is_undo(call)):
            continue
        if call.result.effect is Effect.APPLIED and task.state is not TaskState.COMPENSATED:
            yield f"{call.name} returned a success, and its task is {task.state}"
        if call.result.effect is not Effect.APPLIED and task.state is TaskState.COMPENSATED:
            yield f"{call.name} did not return a success, and its task is {task.state}"
        if call.never_reported and task.state is not TaskState.LOST:
            yield f"{call.name} may have acted and never reported, and its task is {task.state}"


def _plain_resume(history: History, resume: Resume) -> Iterator[str]:
    latest = [_latest_call(history, resume.run, task) for task in resume.before.tasks]
    for call in filter(None, latest):
        if call.never_reported and not call.tool.is_idempotent and not resume.refused:
            yield f"a plain resume was accepted, though {call.name} never reported"
    earlier = (c for c in history.calls_of_runs[resume.run] if time_of(c.events[0]) < resume.at)
    if resume.refused and not any(map(_is_risky_to_repeat, earlier)):
        yield f"a plain resume of {resume.run} was refused, though nothing in it is in doubt"


def _is_risky_to_repeat(call: Call) -> bool:
    if not call.result or call.result.is_success:
        return False
    is_harmless = call.tool.is_idempotent and not call.result.is_unknown
    return call.result.effect is Effect.APPLIED or (call.never_reported and not is_harmless)


def _latest_call(history: History, run: str, task: TaskStatus) -> Call | None:
    tenant = run.partition(":")[0]
    name = CallName(f"{tenant}:{task.call.id}", task.call.turn) if task.call else None
    return history.calls.get(name) if name else None


def _is_undo(call: Call) -> bool:
    return call.name.mark.endswith(_UNDO)
