"""Carries out what a run's schedule decides.

The driver repeats one cycle. It drafts ledger entries for the calls that have changed and for the
schedule's next steps, commits them, and only then makes or cancels calls. So each step is in the
ledger before it has an effect. `task_calls.py` makes the calls.

Drafts are applied to the schedule before they are committed. If another writer has appended to the
ledger meanwhile, as a cancel does, the schedule is stale: the driver stops, and the supervisor
reads the run again.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from toolkernel import CallState, Checkpoint, Effect, RefusedError, TaskState
from toolkernel import LedgerEntryType as Type
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.calls.request import NOTHING_CARRIED
from toolkernel_server.catalog.redacting import under_current_redact
from toolkernel_server.inputs.decoding import InputError
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.plans import entries, resuming
from toolkernel_server.plans.evaluation import Evaluator
from toolkernel_server.plans.history import read_history
from toolkernel_server.plans.loaded import LoadedRun
from toolkernel_server.plans.resources import Output, Resources
from toolkernel_server.plans.schedule import CallInput, Evaluate, Start
from toolkernel_server.plans.task_calls import TaskCalls, Update
from toolkernel_server.policy.expressions import ExpressionError
from toolkernel_server.redaction.masking import masked_off_the_loop
from toolkernel_server.redaction.pointers import redacts_output
from toolkernel_server.redaction.scrubbing import MASK_EVERYTHING
from toolkernel_server.store.runs import DraftEntry, LedgerHead, RunStore, chain
from toolkernel_server.store.writer import RetryingWriter
from toolkernel_server.units import MIB

_MOST_STEPS_PER_COMMIT = 200  # Between commits, other work gets the event loop.
_GUARDS_PER_JOB = 100
_FULL_COMMIT_BYTES = MIB  # The step that passes it is the commit's last.
_NO_INPUT = CallInput("{}", NOTHING_CARRIED)


class _StaleError(Exception):
    """Somebody else has added to the ledger, so the uncommitted drafts are void."""


class Driver:
    def __init__(
        self,
        kernel: Kernel,
        store: RunStore,
        writer: RetryingWriter,
        resources: Resources,
        run: LoadedRun,
        on_append: Callable[[], None],
    ) -> None:
        self.run = run
        self._kernel = kernel
        self._store = store
        self._writer = writer
        self._on_append = on_append
        self._schedule = run.schedule
        self._evaluator = Evaluator(kernel, resources, run)
        self._calls = TaskCalls(kernel, store, resources, run, self._note_update)
        self._to_call = list(self._schedule.under_way)
        self._cancelled: set[int] = set()
        self._updates: list[tuple[int, Update]] = []
        self._changed = asyncio.Event()
        self._is_stale = False
        self._deciding: asyncio.Timeout | None = None
        self._drafts: list[DraftEntry] = []
        self._draft_bytes = 0
        self._guards_per_job = _GUARDS_PER_JOB
        self._checkpoints: list[int] = []
        self._endings = sum(bool(progress.ending) for progress in self._schedule.tasks)

    def mark_stale(self) -> None:
        """Somebody else has added to the ledger."""
        if self._deciding and not self._is_stale:  # A cancel must not wait for an evaluator.
            self._deciding.reschedule(0)
        self._is_stale = True
        self._changed.set()

    async def drive(self) -> bool:
        """Return True when the run has ended, or False if it has to be read again."""
        try:
            while not self._is_stale:
                self._changed.clear()
                more = await self._decide()
                await self._commit()
                if self._schedule.has_ended:
                    return True
                await self._cancel_what_must_stop()
                while self._to_call:
                    self._calls.start(self._to_call.pop(0))
                if not more:
                    await self._changed.wait()
        except _StaleError:
            pass
        finally:
            self._evaluator.close()
            self._calls.close()
        return False

    def _note_update(self, task: int, latest: Update) -> None:
        self._updates.append((task, latest))
        self._changed.set()

    async def _decide(self) -> bool:
        """Record the calls' updates and take some steps. Return True if more may be due."""
        try:
            async with asyncio.timeout(None) as self._deciding:
                updates, self._updates = self._updates, []
                for task, latest in updates:
                    await self._commit_if_full()
                    await self._record_update(task, latest)
                return await self._take_steps()
        except TimeoutError:
            raise _StaleError from None
        finally:
            self._deciding = None

    def _record(self, draft: DraftEntry) -> None:
        self._drafts.append(draft)
        self._draft_bytes += entries.size_of(draft)
        self._schedule.apply(draft)
        if draft.type is Type.TASK_END:
            self._endings += 1
            if self._endings % self.run.request.checkpoint_interval == 0:
                self._checkpoints.append(self.run.head.size + len(self._drafts))

    async def _commit_if_full(self) -> None:
        """Call this only while a task is under way, so that the commit cannot end the run."""
        if self._draft_bytes >= _FULL_COMMIT_BYTES:
            await self._commit()

    async def _commit(self) -> None:
        run, at, ended = self.run, self._kernel.world.now(), self._schedule.has_ended
        state = self._schedule.state
        if not self._drafts:
            if ended:  # Another writer's entry, such as a cancel, has ended the run.
                await self._writer.write_until_stored(
                    partial(self._store.mark_ended, run.key, run.head.size, state, at)
                )
                self._on_append()
            return
        appended = chain(run.key, run.head, self._drafts, at)
        last = appended[-1].public
        places = sorted({*self._checkpoints, *([last.index] if ended else [])})
        checkpoints = [Checkpoint(id=f"cp_{n}", ledger_index=n, created_at=at) for n in places]
        self._drafts, self._checkpoints, self._draft_bytes = [], [], 0
        append = partial(
            self._store.append, run.key, appended, checkpoints, state, at if ended else None
        )
        if not await self._writer.write_until_stored(append):
            raise _StaleError
        run.head = LedgerHead(last.index, last.digest, ended)
        self._on_append()

    async def _take_steps(self) -> bool:
        """Return True if more steps may be due."""
        for _ in range(_MOST_STEPS_PER_COMMIT):
            if self._draft_bytes >= _FULL_COMMIT_BYTES:
                break
            match self._schedule.next_step():
                case Evaluate(edge):
                    await self._evaluate(edge)
                case Start(task, undo):
                    await self._start(task, undo)
                case None:
                    return False
        return True

    async def _evaluate(self, first: int) -> None:
        """Evaluate this edge's guard and, since a job has a cost of its own, those that follow."""
        edges = self.run.request.plan.edges
        if len(numbers := self._schedule.next_guards(self._guards_per_job)) > 1:
            verdicts = await self._evaluator.hold_together([edges[n].guard for n in numbers])
            if verdicts is None:
                self._guards_per_job = 1
            for number, holds in zip(numbers, verdicts or (), strict=False):
                if self._schedule.error is None:
                    self._record(entries.guard(number, edges[number], holds))
            return
        edge = edges[first]
        try:
            self._record(entries.guard(first, edge, await self._evaluator.holds(edge.guard)))
        except ExpressionError as error:
            self._record(
                entries.error(f"The guard from {edge.source!r} to {edge.target!r}: {error}")
            )

    async def _start(self, task: int, undo: bool) -> None:
        planned, progress = self.run.request.plan.tasks[task], self._schedule.tasks[task]
        call = planned.compensation if undo and planned.compensation else planned
        if not undo and task in self._schedule.standing_on_resolutions:
            self._to_call.append(task)
            return self._record(entries.standing_on_resolution(planned, progress))
        generation = (progress.undo_generation if undo else progress.generation) + 1
        details = {"task_id": planned.id, "generation": generation, "tool_name": call.tool_name}
        try:
            input, shown_json = await self._evaluator.input_of(call)
        except InputError as error:
            # It fails as its call would have. Both entries are in one commit, so none is made.
            self._record(entries.starting(details, undo, _NO_INPUT, None))
            undone = await self._judge_compensation(task, Effect.NONE) if undo else None
            return await self._record_ending(
                task, entries.never_made(planned.id, str(error), undone)
            )
        except ExpressionError as error:
            why = f"The input of {planned.id!r}: {error}"
            if undo:
                undone = await self._judge_compensation(task, Effect.NONE)
                return self._record(entries.never_made(planned.id, why, undone))
            return self._record(entries.error(why))
        self._to_call.append(task)
        return self._record(entries.starting(details, undo, input, shown_json))

    async def _record_update(self, task: int, latest: Update) -> None:
        id, undo = self.run.request.plan.tasks[task].id, self._schedule.tasks[task].undoing
        if not isinstance(latest, RefusedError):
            await self._record_call(task, await self._calls.record_of(task, latest))
        elif self._schedule.is_behind:
            self._record(entries.lost_in_restore(id, undo))
        elif task in self._calls.withdrawn:
            await self._record_ending(task, entries.withdrawn(id))
        else:
            undone = await self._judge_compensation(task, Effect.NONE) if undo else None
            why = f"The call was refused: {latest}."
            await self._record_ending(task, entries.never_made(id, why, undone))
        if task not in self._schedule.under_way:
            self._calls.forget(task)

    async def _record_call(self, task: int, record: CallRecord) -> None:
        id, undo = self.run.request.plan.tasks[task].id, self._schedule.tasks[task].undoing
        status = record.status
        request = under_current_redact(self._kernel.catalog, record.request, status.result)
        shown, scrubber = await masked_off_the_loop(request, record.view())
        if status.attempt > 1 and redacts_output(request):  # Earlier attempts had other values.
            scrubber = MASK_EVERYTHING
        is_awaiting = status.state is CallState.AWAITING_APPROVAL
        if status.approval and is_awaiting != (task in self._schedule.awaiting):
            self._record(entries.approval(id, shown))
        if status.result is None:
            return
        for verdict in entries.verdicts(id, shown):
            self._record(verdict)
        undone = await self._judge_compensation(task, status.result.effect) if undo else None
        ending = entries.ending(id, shown, list(map(scrubber.text, status.narrative)), undone)
        if status.result.is_success and not undo:
            output = self._evaluator.remember(task, record)
            if why := await self._verify(task, output):
                ending.details.update(state=TaskState.FAILED, error=why)
        elif status.result.is_unknown and status.settings and status.settings.read_only:
            ending.details.update(state=undone or TaskState.FAILED)  # It can have done nothing.
        await self._record_ending(task, ending)

    async def _record_ending(self, task: int, ending: DraftEntry) -> None:
        if ending.type is Type.TASK_END and ending.details["state"] is not TaskState.SUCCEEDED:
            history = await read_history(self._kernel, self.run.call_key(task, undo=False))
            is_in_doubt = resuming.stops_rollback(self.run, task, history)
            planned = self.run.request.plan.tasks[task]
            entries.mark_for_rollback(ending, planned, is_in_doubt=is_in_doubt)
        self._record(ending)

    async def _judge_compensation(self, task: int, effect: Effect) -> TaskState:
        key = self.run.call_key(task, undo=True)
        return await resuming.compensation_state(self._kernel, key, effect)

    async def _verify(self, task: int, output: Output) -> str | None:
        planned = self.run.request.plan.tasks[task]
        for text in planned.verify:
            await self._commit_if_full()
            try:
                holds = await self._evaluator.holds(text, output)
            except ExpressionError as error:
                self._record(entries.error(f"The verification of {planned.id!r}: {error}"))
                return str(error)
            self._record(
                DraftEntry(
                    Type.VERIFICATION, {"task_id": planned.id, "expression": text, "holds": holds}
                )
            )
            if not holds:
                return f"`{text}` does not hold."
        return None

    async def _cancel_what_must_stop(self) -> None:
        """After a failure, running tools may finish, but nobody should be asked to approve more."""
        schedule = self._schedule
        if schedule.error is None or schedule.is_behind:
            return
        to_stop = (
            schedule.under_way.keys()
            if schedule.must_stop or schedule.cancelled
            else schedule.awaiting
        )
        tasks = [task for task in to_stop - self._cancelled if not schedule.tasks[task].undoing]
        self._cancelled.update(tasks)
        await self._calls.withdraw(tasks)
