"""Loads a run into memory, and keeps it up to date with its ledger."""

import asyncio
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from toolkernel import Edge, Refusal, RefusedError, TaskStatus
from toolkernel._shared.plans import follows
from toolkernel._shared.text import capped
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.turns import plan_turn
from toolkernel_server.concurrency.pacing import Pacer
from toolkernel_server.plans.graph import Graph
from toolkernel_server.plans.schedule import Schedule
from toolkernel_server.plans.sizes import size_of
from toolkernel_server.store.runs import LedgerHead, LedgerPage, RunKey, RunRequest, RunStore

# A run whose reports fit in this is shown at its end without being read again.
_DRIVERS_REPORT_BYTES_PER_TASK = 256
END_OF_LEDGER = 2**62


class LoadedPlan(NamedTuple):
    """The part of a run that never changes, which its driver and its readers can share."""

    request: RunRequest
    graph: Graph
    size: int
    """An estimate of the memory that it takes, with one schedule."""


async def load_plan(store: RunStore, key: RunKey, pacer: Pacer) -> LoadedPlan:
    if (request := await store.request(key)) is None:
        await read_ledger(store, key, END_OF_LEDGER)
        raise no_such_run(key)
    size = await size_of(request, key.scope, pacer)
    return LoadedPlan(request, Graph(request.plan), size.in_memory)


class LoadedRun:
    def __init__(self, key: RunKey, loaded: LoadedPlan, pacer: Pacer, *, to_drive: bool = False):
        """None of the ledger is read yet. A driver needs few of the tasks' reports."""
        self.key = key
        self.loaded = loaded
        self.request = request = loaded.request
        report_bytes = _DRIVERS_REPORT_BYTES_PER_TASK * len(request.plan.tasks) if to_drive else inf
        self.schedule = Schedule(loaded.graph, request.max_concurrency, report_bytes)
        self.head = LedgerHead(0, "", False)
        self.recorded_redact: dict[CallKey, frozenset[str] | None] = {}
        """The API keeps here what each call was recorded with, so that a poll does not read it."""
        self._pacer = pacer
        self._reading = asyncio.Lock()

    async def catch_up(self, store: RunStore, through: int | None = None) -> None:
        """This raises RefusedError if the run is gone, or its ledger was tampered with."""
        async with self._reading:
            while True:
                page = await read_ledger(store, self.key, self.head.size)
                async for entry in self._pacer.each(self.key.scope, page.entries):
                    if self.head.size == through:
                        return
                    public = entry.public
                    is_next = public.index == self.head.size + 1
                    if not (is_next and follows(public, self.head.digest or self.key.run_id)):
                        raise self._tampered()
                    self.schedule.apply(entry.as_draft())
                    self.head = LedgerHead(public.index, public.digest, False)
                if self.head[:2] == page.head[:2]:
                    self.head = page.head
                    return
                if not page.entries:
                    raise self._tampered()

    def call_key(self, task: int, *, undo: bool) -> CallKey:
        progress = self.schedule.tasks[task]
        id = f"{self.key.run_id}/{self.request.plan.tasks[task].id}{'/undo' if undo else ''}"
        own = progress.resolved if progress.stands_on_resolution else progress.generation
        turn = plan_turn(progress.undo_generation if undo else own)
        return CallKey(self.key.scope, self.request.context.session_id, turn, id)

    def latest_call(self, task: int) -> CallKey:
        return self.call_key(task, undo=self.schedule.tasks[task].undoing)

    def status(self, task: int) -> TaskStatus:
        plan, progress, key = self.request.plan, self.schedule.tasks[task], self.latest_call(task)
        return TaskStatus(
            task_id=plan.tasks[task].id,
            state=progress.state,
            title=capped(plan.tasks[task].title or plan.tasks[task].tool_name, 256),
            call=key.ref() if key.turn else None,
            output_json=progress.ending.get("output_json", ""),
            error=progress.error,
            narrative=tuple(progress.ending.get("narrative", ())),
        )

    def edges_to(self, task: int, skip: int) -> Iterator[Edge]:
        """Yield a task's incoming edges as a caller is shown them, except for the first `skip`."""
        for number in self.schedule.graph.entering[task][skip:]:
            edge = self.request.plan.edges[number]
            yield replace(edge, guard=capped(edge.guard, 60)) if edge.guard else edge

    def _tampered(self) -> RefusedError:
        message = (
            f"the ledger of the run {self.key.run_id!r} was changed after entry {self.head.size}"
        )
        return RefusedError(Refusal.FAILED_PRECONDITION, message)


async def read_ledger(store: RunStore, key: RunKey, after: int) -> LedgerPage:
    """Return a page of the ledger, or raise RefusedError if the run is gone or erased."""
    if (page := await store.read_ledger(key, after)) is None:
        raise no_such_run(key)
    if page.head.is_erased:
        raise erased_run(key)
    return page


def erased_run(key: RunKey) -> RefusedError:
    message = f"the run {key.run_id!r} was erased with its session, and cannot be read or run again"
    return RefusedError(Refusal.FAILED_PRECONDITION, message)


def no_such_run(key: RunKey) -> RefusedError:
    return RefusedError(Refusal.NOT_FOUND, f"there is no run {key.run_id!r}")
