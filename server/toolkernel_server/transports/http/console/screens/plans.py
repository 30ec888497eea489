"""Runs of plans: their list, one run's graph and tasks, and its ledger."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from toolkernel import LedgerEntry, Run, RunState, TaskState, TaskStatus
from toolkernel._shared import plan_wire
from toolkernel.v1 import kernel_pb2, plan_pb2
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console import graph
from toolkernel_server.transports.http.console.rendering import Page
from toolkernel_server.transports.http.console.visit import Form, Visit

_PAGE = 50
_BLOCKS = 100
_MOST_URGENT_FIRST = (
    *(TaskState.LOST, TaskState.COMPENSATION_FAILED, TaskState.FAILED, TaskState.RUNNING),
    *(TaskState.CANCELLED, TaskState.PENDING, TaskState.COMPENSATED, TaskState.SUCCEEDED),
    TaskState.SKIPPED,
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
    return await run_on_thread(visit.caller.scope, partial(_run_page, visit, pages))


def _run_page(visit: Visit, pages: list[plan_pb2.Run]) -> Page:
    run, state, text = plan_wire.read_run(pages), visit.text("state"), visit.text("find").lower()
    selected = next((task for task in run.tasks if task.task_id == visit.text("task")), None)
    focus = selected or _most_urgent(run.tasks)
    found = [
        task
        for task in run.tasks
        if state in ("", task.state) and text in f"{task.task_id} {task.title}".lower()
    ]
    counts, start = Counter(task.state for task in run.tasks), max(visit.number("start"), 0)
    return Page(
        "run",
        run=run,
        selected=selected,
        focus=focus,
        graph=graph.around(run.tasks, focus.task_id) if focus else None,
        node_size=(graph.NODE_WIDTH, graph.NODE_HEIGHT),
        blocks=_blocks(run) if len(run.tasks) > graph.MAX_TASKS else [],
        task_states=list(TaskState),
        counts=[(each, counts[each]) for each in TaskState if counts[each]],
        tasks=found[start : start + _PAGE],
        found=len(found),
        start=start,
        page_size=_PAGE,
    )


def _most_urgent(tasks: Iterable[TaskStatus]) -> TaskStatus | None:
    return min(tasks, key=lambda task: _URGENCY[task.state], default=None)


def _blocks(run: Run) -> Sequence[Block]:
    size, total = math.ceil(len(run.tasks) / _BLOCKS), len(run.tasks)
    return [
        Block(start + 1, min(start + size, total), task)
        for start in range(0, total, size)
        if (task := _most_urgent(run.tasks[start : start + size]))
    ]


async def show_ledger(visit: Visit) -> Page:
    run_id, after = visit.text("id"), max(visit.number("after"), 0)
    first_page = plan_pb2.GetRunRequest(run_id=run_id, page_size=1)
    run = plan_wire.read_run([(await visit.transport.unary("GetRun", first_page)).run])
    entries: list[LedgerEntry] = []
    async with aclosing(visit.kernel.plans.ledger(run_id, after_index=after)) as ledger:
        async for entry in ledger:
            if len(entries) > _PAGE:
                break
            entries.append(entry)
    shown, has_more = entries[:_PAGE], len(entries) > _PAGE
    return Page("ledger", run=run, entries=shown, after=after, has_more=has_more, page_size=_PAGE)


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
    await visit.transport.unary("ResumeRun", request)
    return visit.url("run", id=request.run_id)
