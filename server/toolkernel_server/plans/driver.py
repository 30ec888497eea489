"""Carries out what a run's schedule decides.

The driver repeats one cycle. It drafts ledger entries for the calls that have changed and for the
schedule's next steps, commits them, and only then makes or cancels calls. So each step is in the
ledger before it has an effect. A call's key follows from the ledger, so after a crash the next
driver submits the same calls, and attaches to those that were already recorded.

Drafts are applied to the schedule before they are committed. If another writer has appended to the
ledger meanwhile, as a cancel does, the schedule is stale: the driver stops, and the supervisor
reads the run again.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial

from toolkernel import (
    CallState,
    Checkpoint,
    Effect,
    RefusedError,
    TaskState,
    ToolCall,
    UnavailableError,
)
from toolkernel import LedgerEntryType as Type
from toolkernel_server.calls.callers import RUNNING, Caller
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.calls.request import NOTHING_CARRIED, Request
from toolkernel_server.calls.status import Parent, ParentKind, Status
from toolkernel_server.calls.submissions import Submission
from toolkernel_server.errors import StoreError
from toolkernel_server.inputs.decoding import InputError
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.plans import entries, repeats
from toolkernel_server.plans.evaluation import Evaluator
from toolkernel_server.plans.loaded import LoadedRun
from toolkernel_server.plans.resources import Output, Resources
from toolkernel_server.plans.schedule import CallInput, Evaluate, Start, input_in
from toolkernel_server.policy.expressions import ExpressionError
from toolkernel_server.redaction.masking import masked_off_the_loop
from toolkernel_server.store.protocol import CancelTarget
from toolkernel_server.store.runs import RUN_HAS_STOPPED, DraftEntry, LedgerHead, RunStore, chain
from toolkernel_server.store.writer import RetryingWriter
from toolkernel_server.units import KIB, MIB

_log = logging.getLogger("toolkernel")

_TRY_AGAIN_AFTER = 0.25
_RETRY_DELAY_AFTER_A_BUG = 10.0
_MOST_STEPS_PER_COMMIT = 200  # Between commits, other work gets the event loop.
_GUARDS_PER_JOB = 100
_FULL_COMMIT_BYTES = MIB  # The step that passes it is the commit's last.
_MAX_HELD_RESULT_BYTES = 16 * KIB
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
        self._large_inputs = resources.large_inputs
        request = run.request
        self._caller = Caller(
            run.key.scope, RUNNING, request.grant, request.capabilities, trace=request.trace
        )
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._requests: dict[int, Request] = {}
        """The small requests of the calls under way, which saves reading them when they end."""
        self._to_call = list(self._schedule.under_way)
        self._cancelled: set[int] = set()
        self._withdrawn: set[int] = set()
        """A cancel for each of these tasks' calls is in the store, so none can start any more."""
        self._waiting_for_room: set[int] = set()
        self._updates: list[tuple[int, Status | RefusedError | None]] = []
        """None stands for a call that has ended, and whose result is too large to hold."""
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
                    task = self._to_call.pop(0)
                    self._calls[task] = asyncio.create_task(self._call(task))
                if not more:
                    await self._changed.wait()
        except _StaleError:
            pass
        finally:
            self._evaluator.close()
            for call in self._calls.values():
                call.cancel()
        return False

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
            return self._record(entries.never_made(planned.id, str(error), undone))
        except ExpressionError as error:
            why = f"The input of {planned.id!r}: {error}"
            if undo:
                undone = await self._judge_compensation(task, Effect.NONE)
                return self._record(entries.never_made(planned.id, why, undone))
            return self._record(entries.error(why))
        self._to_call.append(task)
        return self._record(entries.starting(details, undo, input, shown_json))

    async def _record_update(self, task: int, latest: Status | RefusedError | None) -> None:
        id, undo = self.run.request.plan.tasks[task].id, self._schedule.tasks[task].undoing
        if latest is None:
            await self._record_call(task, await self._kernel.get(self.run.latest_call(task)))
        elif isinstance(latest, Status):
            await self._record_call(
                task, await self._kernel.with_request(latest, self._requests.get(task))
            )
        elif self._schedule.is_behind:
            self._record(entries.lost_in_restore(id, undo))
        elif task in self._withdrawn:
            self._record(entries.withdrawn(id))
        else:
            undone = await self._judge_compensation(task, Effect.NONE) if undo else None
            self._record(entries.never_made(id, f"The call was refused: {latest}.", undone))
        if task not in self._schedule.under_way:
            self._withdrawn.discard(task)
            self._requests.pop(task, None)
            del self._calls[task]

    async def _record_call(self, task: int, record: CallRecord) -> None:
        id, undo = self.run.request.plan.tasks[task].id, self._schedule.tasks[task].undoing
        if self._stands_on_resolution(task):
            record = record._replace(status=record.status.as_resolved())
        status = record.status
        shown, scrubber = await masked_off_the_loop(record.request, record.view())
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
        self._record(ending)

    async def _judge_compensation(self, task: int, effect: Effect) -> TaskState:
        key = self.run.call_key(task, undo=True)
        return await repeats.compensation_state(self._kernel, key, effect)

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
        if targets := [CancelTarget(*self.run.latest_call(task)[1:]) for task in tasks]:
            await self._kernel.cancel_until_stored(self.run.key.scope, targets, RUN_HAS_STOPPED)
        self._withdrawn.update(tasks)
        for task in self._waiting_for_room.intersection(tasks):  # Each submits one last time.
            self._calls[task].cancel()
            self._calls[task] = asyncio.create_task(self._call(task))

    async def _call(self, task: int) -> None:
        ended = False

        def report(latest: Status | RefusedError) -> None:
            self._updates.append((task, _to_hold(latest) if isinstance(latest, Status) else latest))
            self._changed.set()

        while not ended:  # Sending it again attaches, so this is also how a run recovers.
            try:
                status = await self._submit_when_there_is_room(task)
                report(await self._kernel.waiting.for_one(status, True, on_approval=report))
                ended = True
            except RefusedError as error:
                report(error)
                ended = True
            except (UnavailableError, StoreError):
                await asyncio.sleep(_TRY_AGAIN_AFTER)
            except Exception:
                _log.exception("a fault in the kernel holds up the run %r", self.run.key.run_id)
                await asyncio.sleep(_RETRY_DELAY_AFTER_A_BUG)

    async def _submit_when_there_is_room(self, task: int) -> Status:
        room: AbstractAsyncContextManager[None] = nullcontext()
        try:
            while True:
                try:
                    async with room:
                        return await self._submit(task)
                except RefusedError as error:
                    if error.retry_delay is None or task in self._withdrawn:
                        raise
                self._waiting_for_room.add(task)
                room = self._kernel.room_for_a_call(self.run.key.scope)
        finally:
            self._waiting_for_room.discard(task)

    def _stands_on_resolution(self, task: int) -> bool:
        progress = self._schedule.tasks[task]
        return progress.stands_on_resolution and not progress.undoing

    async def _submit(self, task: int) -> Status:
        # After a restore, a call that the backup lacks may have been made, and must not be again.
        if self._stands_on_resolution(task) or self._schedule.is_behind:
            return (await self._kernel.get(self.run.latest_call(task))).status
        input = self._schedule.under_way[task]
        if isinstance(input, CallInput):
            return await self._submit_with(task, input)
        async with self._large_inputs.slot(self.run.key.scope):
            return await self._submit_with(task, await self._read_input(input))

    async def _read_input(self, index: int) -> CallInput:
        page = await self._store.read_ledger(self.run.key, index - 1)
        assert page, "an unfinished run is never pruned"
        return input_in(page.entries[0].as_draft())

    async def _submit_with(self, task: int, input: CallInput) -> Status:
        [receipt] = await self._kernel.submit(self._caller, await self._submission(task, input))
        if not receipt.record.request.is_large:
            self._requests[task] = receipt.record.request
        return receipt.record.status

    async def _submission(self, task: int, input: CallInput) -> Submission:
        planned, key = self.run.request.plan.tasks[task], self.run.latest_call(task)
        undo = planned.compensation if self._schedule.tasks[task].undoing else None
        call = ToolCall(
            tool_name=(undo or planned).tool_name,
            input_json=input.json,
            id=key.id,
            session_id=key.session_id,
            turn=key.turn,
            metadata=planned.metadata,
        )
        timeout, retry = (None, None) if undo else (planned.timeout, planned.retry)
        return Submission(
            [call],
            self.run.request.context,
            timeout,
            retry,
            parent=Parent(ParentKind.RUN, self.run.key.run_id, cancels_it=not undo),
            idempotency_key=await repeats.inherited_key(self._kernel, key, call.input_json),
            carried=input.carried,
        )


def _to_hold(status: Status) -> Status | None:
    """Return what the driver keeps of a call's update, which may wait long behind an expression."""
    if not (result := status.result):  # It cannot be read again later, since it may have moved on.
        return status
    size = len(result.output_json) + len(result.content)
    size += sum(len(media.data) for media in result.media)
    return status if size <= _MAX_HELD_RESULT_BYTES else None
