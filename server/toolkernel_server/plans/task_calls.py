"""Makes the calls of a run's tasks, and reports how each goes. It writes nothing to the ledger.

A call's key follows from the ledger, so sending it again attaches to it. That is how a call rides
out a fault of the store, and how the next driver goes on with the calls of one that has died.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from toolkernel import RefusedError, ToolCall, UnavailableError
from toolkernel_server.calls.callers import RUNNING, Caller
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.calls.request import Request
from toolkernel_server.calls.status import Parent, ParentKind, Status
from toolkernel_server.calls.submissions import Submission
from toolkernel_server.errors import StoreError
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.plans import resuming
from toolkernel_server.plans.loaded import LoadedRun
from toolkernel_server.plans.resources import Resources
from toolkernel_server.plans.schedule import CallInput, input_in
from toolkernel_server.store.protocol import CancelTarget
from toolkernel_server.store.runs import RUN_HAS_STOPPED, RunStore
from toolkernel_server.units import KIB

_log = logging.getLogger("toolkernel")

_TRY_AGAIN_AFTER = 0.25
_RETRY_DELAY_AFTER_A_BUG = 10.0
_MAX_HELD_RESULT_BYTES = 16 * KIB

Update = Status | RefusedError | None
"""None stands for a call that has ended, and whose result is too large to hold."""


class TaskCalls:
    """A task has one call here at most, which is its own or its compensation's."""

    def __init__(
        self,
        kernel: Kernel,
        store: RunStore,
        resources: Resources,
        run: LoadedRun,
        on_update: Callable[[int, Update], None],
    ) -> None:
        self.withdrawn: set[int] = set()
        """A cancel for each of these tasks' calls is in the store, so none can start any more."""
        self._kernel = kernel
        self._store = store
        self._large_inputs = resources.large_inputs
        self._run = run
        self._schedule = run.schedule
        self._on_update = on_update
        request = run.request
        self._caller = Caller(
            run.key.scope, RUNNING, request.grant, request.capabilities, trace=request.trace
        )
        self._calls: dict[int, asyncio.Task[None]] = {}
        self._requests: dict[int, Request] = {}
        """The small requests of the calls under way, which saves reading them when they end."""
        self._waiting_for_room: set[int] = set()

    def start(self, task: int) -> None:
        """Make the call whose start the ledger has committed."""
        self._calls[task] = asyncio.create_task(self._call(task))

    async def record_of(self, task: int, latest: Status | None) -> CallRecord:
        """Return the call of an update, as a success if the task stands on its resolution."""
        if latest is None:
            record = await self._kernel.get(self._run.latest_call(task))
        else:
            record = await self._kernel.with_request(latest, self._requests.get(task))
        if self._stands_on_resolution(task):
            return record._replace(status=record.status.as_resolved())
        return record

    async def withdraw(self, tasks: Sequence[int]) -> None:
        """Cancel these tasks' calls, whether or not the kernel has recorded them."""
        if targets := [CancelTarget(*self._run.latest_call(task)[1:]) for task in tasks]:
            await self._kernel.cancel_until_stored(self._run.key.scope, targets, RUN_HAS_STOPPED)
        self.withdrawn.update(tasks)
        for task in self._waiting_for_room.intersection(tasks):  # Each submits one last time.
            self._calls[task].cancel()
            self.start(task)

    def forget(self, task: int) -> None:
        """The call has ended."""
        self.withdrawn.discard(task)
        self._requests.pop(task, None)
        del self._calls[task]

    def close(self) -> None:
        """Stop waiting. The kernel goes on with the calls that it has recorded."""
        for call in self._calls.values():
            call.cancel()

    async def _call(self, task: int) -> None:
        ended = False

        def report(latest: Status | RefusedError) -> None:
            self._on_update(task, _to_hold(latest) if isinstance(latest, Status) else latest)

        while not ended:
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
                _log.exception("a fault in the kernel holds up the run %r", self._run.key.run_id)
                await asyncio.sleep(_RETRY_DELAY_AFTER_A_BUG)

    async def _submit_when_there_is_room(self, task: int) -> Status:
        room: AbstractAsyncContextManager[None] = nullcontext()
        try:
            while True:
                try:
                    async with room:
                        return await self._submit(task)
                except RefusedError as error:
                    if error.retry_delay is None or task in self.withdrawn:
                        raise
                self._waiting_for_room.add(task)
                room = self._kernel.room_for_a_call(self._run.key.scope)
        finally:
            self._waiting_for_room.discard(task)

    def _stands_on_resolution(self, task: int) -> bool:
        progress = self._schedule.tasks[task]
        return progress.stands_on_resolution and not progress.undoing

    async def _submit(self, task: int) -> Status:
        # After a restore, a call that the backup lacks may have been made, and must not be again.
        if self._stands_on_resolution(task) or self._schedule.is_behind:
            return (await self._kernel.get(self._run.latest_call(task))).status
        input = self._schedule.under_way[task]
        if isinstance(input, CallInput):
            return await self._submit_with(task, input)
        async with self._large_inputs.slot(self._run.key.scope):
            return await self._submit_with(task, await self._read_input(input))

    async def _read_input(self, index: int) -> CallInput:
        page = await self._store.read_ledger(self._run.key, index - 1)
        assert page, "an unfinished run is never pruned"
        return input_in(page.entries[0].as_draft())

    async def _submit_with(self, task: int, input: CallInput) -> Status:
        [receipt] = await self._kernel.submit(self._caller, await self._submission(task, input))
        if not receipt.record.request.is_large:
            self._requests[task] = receipt.record.request
        return receipt.record.status

    async def _submission(self, task: int, input: CallInput) -> Submission:
        planned, key = self._run.request.plan.tasks[task], self._run.latest_call(task)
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
            self._run.request.context,
            timeout,
            retry,
            parent=Parent(ParentKind.RUN, self._run.key.run_id, cancels_it=not undo),
            idempotency_key=await resuming.inherited_key(self._kernel, key, call.input_json),
            carried=input.carried,
        )


def _to_hold(status: Status) -> Status | None:
    """Return what the driver keeps of a call's update, which may wait long behind an expression."""
    if not (result := status.result):  # It cannot be read again later, since it may have moved on.
        return status
    size = len(result.output_json) + len(result.content)
    size += sum(len(media.data) for media in result.media)
    return status if size <= _MAX_HELD_RESULT_BYTES else None
