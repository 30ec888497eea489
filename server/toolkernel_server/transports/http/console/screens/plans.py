"""Runs of plans: their list, and one run's graph and tasks."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from toolkernel import CallState, Run, RunState, TaskState, TaskStatus
from toolkernel._shared import plan_wire
from toolkernel.v1 import kernel_pb2, plan_pb2
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console import graph
from toolkernel_server.transports.http.console.rendering import Page
from toolkernel_server.transports.http.console.screens.call import keys_of
from toolkernel_server.transports.http.console.visit import Form, Visit, too_late

_PAGE = 50
_BLOCKS = 100
# A task's own state says neither of these. Its call's does.
_IN_DOUBT, _AWAITING_APPROVAL = "in_doubt", CallState.AWAITING_APPROVAL
_STATES = [*TaskState, _AWAITING_APPROVAL, _IN_DOUBT]
_MOST_URGENT_FIRST = (
    *(_IN_DOUBT, TaskState.LOST, TaskState.COMPENSATION_FAILED, _AWAITING_APPROVAL),
    *(TaskState.FAILED, TaskState.RUNNING, TaskState.CANCELLED, TaskState.PENDING),
    *(TaskState.COMPENSATED, TaskState.SUCCEEDED, TaskState.SKIPPED),
)
_URGENCY = {state: rank for rank, state in enumerate(_MOST_URGENT_FIRST)}


class Block(NamedTuple):
    """Some tasks that are next to each other in the plan, and the most urgent of them."""

    first: int
    last: int
    task: TaskStatus


async def show_runs(visit: Visit) -> Page:
    if (state := visit.text("state")) and state not in list(RunState):
        raise invalid(f"state must be one of {', '.join(RunState)}")
    page = await visit.kernel.plans.list_runs(
        states=[RunState(state)] if state else [], page_size=_PAGE, page_token=visit.text("page")
    )
    return Page("plans", page=page, states=list(RunState))


async def show_run(visit: Visit) -> Page:
    request = plan_pb2.GetRunRequest(run_id=visit.text("id"), with_edges=True)
    pages = [(await visit.transport.unary("GetRun", request)).run]
    while token := pages[-1].next_page_token:
        request.page_token = token
        pages.append((await visit.transport.unary("GetRun", request)).run)
    run = await run_on_thread(visit.caller.scope, partial(plan_wire.read_run, pages))
    states = await _shown_states(visit, run)
    return await run_on_thread(visit.caller.scope, partial(_run_page, visit, run, states))


async def _shown_states(visit: Visit, run: Run) -> dict[str, str]:
    """Return each task's state as a person knows it, by the task's id."""
    states: dict[str, str] = {task.task_id: task.state for task in run.tasks}
    calls = {task.call: task.task_id for task in run.tasks if task.call}
    if not calls:
        return states
    session_id = next(iter(calls)).session_id
    for state, keys in (
        (_IN_DOUBT, await keys_of(visit, session_id=session_id, unresolved=True)),
        (
            _AWAITING_APPROVAL,
            await keys_of(visit, session_id=session_id, states=[_AWAITING_APPROVAL]),
        ),
    ):
        states |= {calls[key]: state for key in keys if key in calls}
    return states


def _run_page(visit: Visit, run: Run, states: Mapping[str, str]) -> Page:
    state, text = visit.text("state"), visit.text("find").lower()
    selected = next((task for task in run.tasks if task.task_id == visit.text("task")), None)
    focus = selected or _most_urgent(run.tasks, states)
    found = [
        task
        for task in run.tasks
        if state in ("", states[task.task_id]) and text in f"{task.task_id} {task.title}".lower()
    ]
    counts, start = Counter(states.values()), max(visit.number("start"), 0)
    return Page(
        "run",
        run=run,
        states=states,
        selected=selected,
        focus=focus,
        awaiting=[task for task in run.tasks if states[task.task_id] == _AWAITING_APPROVAL],
        graph=graph.around(run.tasks, focus.task_id) if focus else None,
        node_size=(graph.NODE_WIDTH, graph.NODE_HEIGHT),
        blocks=_blocks(run, states) if len(run.tasks) > graph.MAX_TASKS else [],
        task_states=_STATES,
        counts=[(each, counts[each]) for each in _STATES if counts[each]],
        tasks=found[start : start + _PAGE],
        found=len(found),
        start=start,
        page_size=_PAGE,
    )


def _most_urgent(tasks: Iterable[TaskStatus], states: Mapping[str, str]) -> TaskStatus | None:
    return min(tasks, key=lambda task: _URGENCY[states[task.task_id]], default=None)


def _blocks(run: Run, states: Mapping[str, str]) -> Sequence[Block]:
    size, total = math.ceil(len(run.tasks) / _BLOCKS), len(run.tasks)
    return [
        Block(start + 1, min(start + size, total), task)
        for start in range(0, total, size)
        if (task := _most_urgent(run.tasks[start : start + size], states))
    ]


async def cancel(visit: Visit, form: Form) -> str:
    reason = visit.signed(form.get("reason", ""))
    request = plan_pb2.CancelRunRequest(run_id=visit.text("id"), reason=reason)
    await visit.transport.unary("CancelRun", request)
    return visit.url("run", id=request.run_id)


async def resume(visit: Visit, form: Form) -> str:
    """The form has the count of resumes that its page showed, so sending it twice resumes once."""
    request = plan_pb2.ResumeRunRequest(
        run_id=visit.text("id"),
        resumes=visit.number("resumes"),
        retry_lost=form.get("retry_lost") == "yes",
        wait=kernel_pb2.WAIT_NONE,
    )
    first_page = plan_pb2.GetRunRequest(run_id=request.run_id, page_size=1)
    if (await visit.transport.unary("GetRun", first_page)).run.resumes != request.resumes:
        raise too_late(f"this changed nothing: the run {request.run_id} was already resumed")
    await visit.transport.unary("ResumeRun", request)
    return visit.url("run", id=request.run_id)
