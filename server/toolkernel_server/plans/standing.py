"""A run as far as its ledger has been read."""

import asyncio

from toolkernel import CallRef, Edge, Refusal, RefusedError, TaskStatus
from toolkernel._plans.values import follows
from toolkernel._text import capped
from toolkernel_server.model.records import CallKey
from toolkernel_server.model.runs import RunKey, RunRequest, Tip
from toolkernel_server.plans.graph import Graph
from toolkernel_server.plans.schedule import Schedule
from toolkernel_server.store.protocol import RunStore


class Standing:
    def __init__(self, key: RunKey, request: RunRequest) -> None:
        self.key = key
        self.request = request
        self.schedule = Schedule(Graph(request.plan), request.max_concurrency)
        self.tip = Tip(0, "", False)
        self._reading = asyncio.Lock()

    @classmethod
    async def load(cls, store: RunStore, key: RunKey, through: int | None = None) -> "Standing":
        if (request := await store.request(key)) is None:
            raise no_such_run(key)
        run = cls(key, request)
        await run.catch_up(store, through)
        return run

    async def catch_up(self, store: RunStore, through: int | None = None) -> None:
        """Raises RefusedError if the run is gone, or its ledger was tampered with."""
        async with self._reading:
            while page := await store.read_ledger(self.key, self.tip.size):
                for entry in page.entries:
                    if self.tip.size == through:
                        return
                    public = entry.public
                    is_next = public.index == self.tip.size + 1
                    if not (is_next and follows(public, self.tip.digest or self.key.run_id)):
                        raise self._tampered()
                    self.schedule.apply(entry.as_note())
                    self.tip = Tip(public.index, public.digest, False)
                if self.tip[:2] == page.tip[:2]:
                    self.tip = page.tip
                    return
                if not page.entries:
                    raise self._tampered()
            raise no_such_run(self.key)

    def call_key(self, task: int, *, undo: bool) -> CallKey:
        progress = self.schedule.tasks[task]
        id = f"{self.key.run_id}/{self.request.plan.tasks[task].id}{'/undo' if undo else ''}"
        turn = -(progress.undo_generation if undo else progress.generation)
        return CallKey(self.key.scope, self.request.context.session_id, turn, id)

    def latest_call(self, task: int) -> CallKey:
        return self.call_key(task, undo=self.schedule.tasks[task].undoing)

    def status(self, task: int, with_edges: bool) -> TaskStatus:
        plan, progress, key = self.request.plan, self.schedule.tasks[task], self.latest_call(task)
        edges = [plan.edges[n] for n in self.schedule.graph.entering[task]] if with_edges else ()
        return TaskStatus(
            task_id=plan.tasks[task].id,
            state=progress.state,
            title=capped(plan.tasks[task].title or plan.tasks[task].tool_name, 256),
            call=CallRef(id=key.id, session_id=key.session_id, turn=key.turn) if key.turn else None,
            output_json=progress.ending.get("output_json", ""),
            error=progress.error,
            narrative=tuple(progress.ending.get("narrative", ())),
            edges=tuple(
                Edge(
                    source=e.source, target=e.target, guard=capped(e.guard, 60), on_error=e.on_error
                )
                for e in edges
            ),
        )

    def _tampered(self) -> RefusedError:
        message = (
            f"the ledger of the run {self.key.run_id!r} was changed after entry {self.tip.size}"
        )
        return RefusedError(Refusal.FAILED_PRECONDITION, message)


def no_such_run(key: RunKey) -> RefusedError:
    return RefusedError(Refusal.NOT_FOUND, f"there is no run {key.run_id!r}")
