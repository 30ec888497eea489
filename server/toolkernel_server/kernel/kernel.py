"""The kernel's public methods, which `api/` and `plans/` call."""

import asyncio
import dataclasses
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial

from toolkernel import (
    CallState,
    Decision,
    ExecutionContext,
    OutputPiece,
    Refusal,
    RefusedError,
    ToolCall,
    ToolResult,
)
from toolkernel._shared.text import capped
from toolkernel._shared.value import EMPTY_MAP
from toolkernel_server.calls import states
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.records import CallKey, CallRecord, LoggedEvent
from toolkernel_server.calls.submissions import Submission, check_id, check_turn, draft_records
from toolkernel_server.catalog.feed import ToolFeed
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.clock import now
from toolkernel_server.concurrency.gates import Budget
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.config.settings import Limits
from toolkernel_server.errors import StoreError, not_recorded
from toolkernel_server.events.feed import EventBatch, Feed
from toolkernel_server.kernel.admission import Admission, Permit
from toolkernel_server.kernel.observer import Observer
from toolkernel_server.kernel.operator_actions import Operating
from toolkernel_server.kernel.output_reading import OutputReader
from toolkernel_server.kernel.registry import ActiveCalls
from toolkernel_server.kernel.replica import Replica
from toolkernel_server.kernel.reservation import Receipt, Reservation
from toolkernel_server.kernel.runner import LiveCall
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.kernel.scheduling.batch_tracker import BatchTracker
from toolkernel_server.kernel.waiting import Waiting
from toolkernel_server.store.protocol import CallListing, CancelTarget, Filter, Store
from toolkernel_server.store.writer import RetryingWriter
from toolkernel_server.units import KIB

_PRUNE_EVERY = 60.0
_LONGEST_SLICE = 0.02
_COUNT_EVERY = 2.0
_MOST_WAITING_FOR_ROOM = 16  # The others queue behind these, and cost nothing when a call ends.
# After `kill_grace`, this many seconds remain to kill the tools and store their results.
_WIND_UP = 3.0


class Kernel:
    """Its methods raise RefusedError, UnavailableError, or for a read that fails, StoreError."""

    def __init__(
        self,
        store: Store,
        catalog: Catalog,
        *,
        writer: RetryingWriter,
        limits: Limits,
        admission: Admission,
        observer: Observer | None,
        kill_grace: float,
    ) -> None:
        self.catalog = catalog
        self.tool_feed = ToolFeed(catalog)
        self.limits = limits
        self.on_health_change: Callable[[], None] = lambda: None
        self._store = store
        self._feed = Feed(store)
        self._active = ActiveCalls(observer)
        self._runtime = Runtime(
            loop=asyncio.get_running_loop(),
            store=store,
            writer=writer,
            admission=admission,
            observer=observer,
            limits=limits,
            kill_grace=kill_grace,
        )
        self.waiting = Waiting(self._runtime, self._active, self._feed)
        self._batches = BatchTracker(self._runtime, self._active, self.waiting)
        self.replica = Replica(self._runtime, self._active, self._batches, self._feed)
        self.operating = Operating(self._runtime, self._active)
        self.switches = admission.switches
        self.switches.on_disabled = self._deny_waiting_calls
        self.pacer = self._runtime.pacer
        self._waiting_for_room = Budget(_MOST_WAITING_FOR_ROOM)
        if observer:
            observer.measure_queue(self._active.depths)
        self._upkeep: list[asyncio.Task[None]] = []
        store.listen(self)

    @property
    def serving(self) -> bool:
        return not self._runtime.draining and self._runtime.writer.fault is None

    @property
    def busy(self) -> bool:
        return bool(self._active.calls)

    async def start(self, retention: float) -> None:
        """Take over what an earlier server left unfinished, and begin to prune."""
        await self.switches.refresh()
        await self.replica.take_over()
        self._upkeep.append(asyncio.create_task(self._prune(retention)))
        self._upkeep.append(asyncio.create_task(self._finish_erasures(retention)))
        if observer := self._runtime.observer:
            self._upkeep.append(asyncio.create_task(self._count_calls_for_people(observer)))

    async def drain(self) -> None:
        """Take no new calls, leave the waiting ones, and return when the others have ended."""
        self._runtime.draining = True
        self.on_health_change()
        for live in self._active.calls.values():
            live.wake()
        await self._active.wait_until_idle()

    async def close(self) -> None:
        """Stop the tools that still run, and record what is known of them."""
        draining = asyncio.ensure_future(self.drain())
        deadline = self._runtime.loop.time() + self._runtime.kill_grace + _WIND_UP
        while not draining.done() and self._runtime.loop.time() < deadline:
            for live in self._active.calls.values():  # Again, for starts that were being stored.
                live.interrupt(self._runtime.kill_grace)
            await asyncio.wait([draining], timeout=0.1)
        await self._active.abort()
        self._runtime.writer.close()
        self._feed.close()
        self.tool_feed.close()
        for task in self._upkeep:
            task.cancel()

    async def submit(
        self, caller: Caller, submission: Submission, cancels: Mapping[str, str] = EMPTY_MAP
    ) -> list[Receipt]:
        """Record the calls, or attach to them. They run whether or not the caller stays.

        `cancels` has the reason for each session that has been cancelled since the request came.
        """
        records = draft_records(caller, submission, now(), self.limits)
        if not records:
            return []
        verdicts, slice_began = [], time.monotonic()
        for record in records:
            is_slow = len(record.call.input_json) > QUICK_BYTES
            if is_slow or time.monotonic() - slice_began > _LONGEST_SLICE:
                await self.pacer.wait_for_slice(caller.scope)
                slice_began = time.monotonic()
            verdicts.append(await self._runtime.admission.judge(record))
        reservation = Reservation(
            self._runtime, self._active, self._batches, verdicts, submission.secrets
        )
        for session_id, reason in cancels.items():
            reservation.cancel_session(session_id, _storable(reason))
        receipts = await reservation.make()
        if caller.on_recorded:
            caller.on_recorded()
        return receipts

    async def preview(self, caller: Caller, submission: Submission) -> Permit | ToolResult:
        """Judge one call as `submit` would judge a new one, and record nothing."""
        [record] = draft_records(caller, submission, now(), self.limits)
        self._runtime.admission.workspace(record)
        if len(record.call.input_json) > QUICK_BYTES:
            await self.pacer.wait_for_slice(caller.scope)
        return (await self._runtime.admission.judge(record)).outcome

    @asynccontextmanager
    async def room_for_a_call(self, scope: str) -> AsyncIterator[None]:
        """Wait, behind those who asked earlier, until the scope is below `max_unfinished_calls`."""
        async with self._waiting_for_room.slot(scope):
            await self._active.wait_until_below(scope, self.limits.max_unfinished_calls)
            yield

    def check_admissible(self, caller: Caller, context: ExecutionContext) -> None:
        """Raise what `submit` would for a new call with this context."""
        [draft] = draft_records(caller, Submission([ToolCall.of("-")], context), now(), self.limits)
        self._runtime.admission.workspace(draft)
        self._active.check_room(caller.scope, 1, self.limits.max_unfinished_calls)

    async def current(self, receipt: Receipt) -> CallRecord:
        """Return the call. A replay reads it again, as a reader can see a commit before we do."""
        record = receipt.record
        return await self.get(record.key) if receipt.replayed and not record.result else record

    async def decide(self, key: CallKey, decision: Decision, by: str, reason: str) -> CallRecord:
        return await self._active.run_detached_task(self._decide(key, decision, by, reason))

    async def cancel(self, scope: str, targets: Sequence[CancelTarget], reason: str) -> int:
        for target in targets:
            check_id("session_id", target.session_id, self.limits)
            check_id("call.id", target.id or "", self.limits)
            if target.turn and not target.id:  # A caller may cancel a plan's call, but only by id.
                check_turn(target.turn)
        write = partial(self._store.cancel, scope, targets, _storable(reason), now())
        return await self._runtime.writer.try_once(write)

    async def cancel_until_stored(
        self, scope: str, targets: Sequence[CancelTarget], reason: str
    ) -> None:
        """Cancel for a caller in this server, and wait for as long as the store cannot commit."""
        await self._runtime.writer.cancel(scope, targets, reason)

    async def whole(self, record: CallRecord) -> CallRecord:
        """Return this version of a call with its request, which a summary has left in the store."""
        return record.with_request_of(await self.get(record.key)) if record.is_summary else record

    async def find(self, key: CallKey) -> CallRecord | None:
        return await self._store.get(key)

    async def get(self, key: CallKey) -> CallRecord:
        if record := await self.find(key):
            return record
        raise not_recorded(key)

    async def list_calls(
        self, scope: str, filter: Filter, before: int | None, limit: int
    ) -> CallListing:
        return await self._store.list_calls(scope, self._by_real_name(filter), before, limit)

    def watch(
        self, scope: str, filter: Filter, after: int | None, stop_at_end: bool
    ) -> AsyncGenerator[EventBatch, None]:
        return self._feed.watch(scope, self._by_real_name(filter), after, stop_at_end)

    def wake_watchers(self) -> None:
        """Have every watch send a message now, as it does when it has been idle."""
        self._feed.beat()
        self.tool_feed.beat()

    async def scopes(self) -> list[str]:
        return await self._store.scopes()

    async def read_artifact(self, scope: str, id: str, offset: int) -> AsyncGenerator[bytes, None]:
        while chunk := await self._store.read_artifact(scope, id, offset):
            if offset > chunk.artifact_size:
                message = f"the artifact has only {chunk.artifact_size:,} bytes"
                raise RefusedError(Refusal.OUT_OF_RANGE, message)
            if not chunk.data:
                return
            yield chunk.data
            offset += len(chunk.data)
        raise RefusedError(Refusal.NOT_FOUND, f"there is no artifact {id!r}")

    def read_output(
        self, caller: Caller, key: CallKey, attempt: int, offset: int, follow: bool
    ) -> AsyncGenerator[OutputPiece, None]:
        return OutputReader(self._runtime, self._active, key, attempt, offset).read(caller, follow)

    def logged(self, scope: str, after: int, head: int, events: Iterable[LoggedEvent]) -> None:
        self._feed.logged(scope, after, head, events)

    def cancel_requested(self, keys: Sequence[CallKey], reason: str) -> None:
        lives = list(filter(None, map(self._active.calls.get, keys)))
        lives.sort(key=lambda live: live.record.call.state is not CallState.RUNNING)
        self._active.tell_each(lives, lambda live: live.cancel(reason))

    def _deny_waiting_calls(self) -> None:
        lives = [live for live in self._active.calls.values() if self.switches.denial(live.record)]
        self._active.tell_each(lives, LiveCall.wake)

    async def _decide(self, key: CallKey, decision: Decision, by: str, reason: str) -> CallRecord:
        record = await self.get(key)
        while change := states.decide(record, decision, by, capped(reason, KIB), now()):
            lost = await self._runtime.writer.try_once(
                partial(self._store.write, [change], notify_owner=True)
            )
            record = await self.get(key) if lost else change.record
        if live := self._active.calls.get(key):
            # A takeover leaves the revision as it is, so this copy may name the former owner.
            live.refresh(record if self._store.owns(record) else await self.get(key))
        return record

    def _by_real_name(self, filter: Filter) -> Filter:
        tool = self.catalog.find(filter.tool_name)
        return dataclasses.replace(filter, tool_name=tool.spec.name) if tool else filter

    async def _prune(self, retention: float) -> None:
        while True:
            with suppress(StoreError):  # The writer reports a store that cannot commit.
                await self._store.prune(now() - timedelta(seconds=retention))
            await asyncio.sleep(min(_PRUNE_EVERY, retention / 4))

    async def _finish_erasures(self, retention: float) -> None:
        """An erasure can wait for long on a backup or a full disk, and pruning must not."""
        while True:
            with suppress(StoreError):
                await self.operating.finish_erasures()
            await asyncio.sleep(min(_PRUNE_EVERY, retention / 4))

    async def _count_calls_for_people(self, observer: Observer) -> None:
        while True:
            with suppress(StoreError):
                observer.note_backlog(await self._store.backlog())
            await asyncio.sleep(_COUNT_EVERY)


def _storable(reason: str) -> str:
    return capped(reason.replace("\0", "\ufffd"), KIB)
