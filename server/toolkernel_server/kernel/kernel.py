"""The kernel's public methods, which `api/` and `plans/` call."""

import asyncio
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from toolkernel import (
    CallState,
    ExecutionContext,
    OutputPiece,
    Refusal,
    RefusedError,
    ToolCall,
    TurnPage,
)
from toolkernel._shared.text import capped
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.packaging import Packaging
from toolkernel_server.calls.records import CallRecord, LoggedEvent
from toolkernel_server.calls.request import CallKey, Request
from toolkernel_server.calls.status import Status
from toolkernel_server.calls.submissions import (
    Submission,
    batch_options,
    check_turn,
    draft_requests,
    new_status,
)
from toolkernel_server.catalog.feed import ToolFeed
from toolkernel_server.catalog.toolset import Toolset
from toolkernel_server.concurrency.gates import Budget
from toolkernel_server.concurrency.pacing import QUICK_BYTES, Pacer
from toolkernel_server.config.loading import Config
from toolkernel_server.errors import StoreError, not_recorded
from toolkernel_server.events.feed import EventBatch, Feed
from toolkernel_server.indexing.index import Found, Index
from toolkernel_server.kernel.admission import Admission
from toolkernel_server.kernel.observer import Observer
from toolkernel_server.kernel.operator_actions import OperatorActions
from toolkernel_server.kernel.output_reading import OutputReader
from toolkernel_server.kernel.presence import Presence
from toolkernel_server.kernel.registry import Registry
from toolkernel_server.kernel.repeating import Forecast, forecast
from toolkernel_server.kernel.replica import Replica
from toolkernel_server.kernel.reservation import Receipt, Reservation
from toolkernel_server.kernel.runner import CallRunner
from toolkernel_server.kernel.runtime import Follower, Runtime
from toolkernel_server.kernel.scheduling.batch_tracker import BatchTracker
from toolkernel_server.kernel.switches import Switches
from toolkernel_server.kernel.waiting import Waiting
from toolkernel_server.kernel.workspaces import Workspaces
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.protocol import (
    Backlog,
    CallListing,
    CancelTarget,
    Count,
    InputHead,
    Retention,
    Store,
)
from toolkernel_server.store.writer import RetryingWriter
from toolkernel_server.units import KIB
from toolkernel_server.world import World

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
        config: Config,
        store: Store,
        writer: RetryingWriter,
        toolset: Toolset,
        world: World,
        observer: Observer | None,
    ) -> None:
        server, limits = config.settings.server, config.settings.limits
        self.catalog = toolset.catalog
        self.tool_feed = ToolFeed(toolset.catalog)
        self.limits = limits
        self.world = world
        self.pacer = Pacer(world)
        self.health_changed = writer.health_changed
        self.switches = Switches(store.switches, self._deny_waiting_calls)
        self.index = Index(store.index, self.catalog, self.pacer, world, server.retention)
        self._store = store
        self._retention = Retention(server.retention, server.key_retention)
        self._prune_every = min(_PRUNE_EVERY, server.retention / 4)
        self._feed = Feed(store)
        self._registry = Registry()
        self._runtime = Runtime(
            loop=asyncio.get_running_loop(),
            world=world,
            store=store,
            writer=writer,
            toolset=toolset,
            catalog=toolset.catalog,
            admission=Admission(toolset, self.switches, limits, server),
            switches=self.switches,
            workspaces=Workspaces(toolset),
            observer=observer,
            limits=limits,
            packaging=Packaging(limits),
            kill_grace=server.kill_grace,
            pacer=self.pacer,
            follow=self._follow,
        )
        self.waiting = Waiting(self._runtime, self._registry, self._feed)
        self._batches = BatchTracker(self._runtime, self._registry, self.waiting)
        self.replica = Replica(self._runtime, self._registry, self._batches, self._feed)
        self.presence = Presence(self._runtime, self._registry)
        self.actions = OperatorActions(self._runtime, self._registry)
        self._waiting_for_room = Budget(_MOST_WAITING_FOR_ROOM)
        if observer:
            observer.measure_queue(self._registry.depths)
        self._upkeep: list[asyncio.Task[None]] = []
        store.listen(self)

    @property
    def serving(self) -> bool:
        return not self._runtime.draining and self._runtime.writer.fault is None

    @property
    def busy(self) -> bool:
        return bool(self._registry.runners)

    async def start(self) -> None:
        """Take over what an earlier server left unfinished, and begin to prune."""
        self._runtime.admission.salt = await self._store.salt(self.world.new_secret())
        await self.switches.refresh()
        await self.replica.take_over()
        self.index.start()
        self._upkeep.append(asyncio.create_task(self._prune()))
        self._upkeep.append(asyncio.create_task(self._finish_erasures()))
        if observer := self._runtime.observer:
            self._upkeep.append(asyncio.create_task(self._count_calls_for_people(observer)))

    async def drain(self) -> None:
        """Take no new calls, leave the waiting ones, and return when the others have ended."""
        self._runtime.draining = True
        self.health_changed.emit()
        for runner in self._registry.runners.values():
            runner.wake()
        await self._registry.wait_until_idle()

    async def close(self) -> None:
        """Stop the tools that still run, and record what is known of them."""
        draining = asyncio.ensure_future(self.drain())
        deadline = self._runtime.loop.time() + self._runtime.kill_grace + _WIND_UP
        while not draining.done() and self._runtime.loop.time() < deadline:
            # This is done again and again, for the starts that were being stored.
            for runner in self._registry.runners.values():
                runner.interrupt(self._runtime.kill_grace)
            await asyncio.wait([draining], timeout=0.1)
        await self._registry.abort()
        self._runtime.writer.close()
        self._feed.close()
        self.tool_feed.close()
        self.index.close()
        for task in self._upkeep:
            task.cancel()

    async def submit(self, caller: Caller, submission: Submission) -> list[Receipt]:
        """Record the calls, or attach to them. They run whether or not the caller stays."""
        runtime, monotonic = self._runtime, self.world.monotonic
        if not (sent := draft_requests(caller, submission, self.limits, self.world)):
            return []
        judged, slice_began, batch = [], monotonic(), batch_options(submission, self.world)
        arrived_at = slice_began if caller.arrived_at is None else caller.arrived_at
        for request in sent:
            if len(request.input_json) > QUICK_BYTES or monotonic() - slice_began > _LONGEST_SLICE:
                await self.pacer.wait_for_slice(caller.scope)
                slice_began = monotonic()
            request, verdict = await runtime.admission.judge(request)
            status = new_status(
                request, submission, batch, self.world.now(), runtime.admission.salt
            )
            judged.append((CallRecord(status, request), verdict))
        await self.presence.catch_up(keys := [request.key for request in sent])
        reservation = Reservation(
            runtime, self._registry, self._batches, judged, submission, arrived_at
        )
        try:
            receipts = await reservation.make()
        except asyncio.CancelledError:
            if submission.is_awaited:
                self.presence.lose(keys, reservation.written)
            raise
        if attached := [each.record.status for each in receipts if each.replayed]:
            self.presence.attach(filter(caller.has_made, attached), submission.is_awaited)
        if caller.on_recorded:
            caller.on_recorded()
        return receipts

    async def preview(self, caller: Caller, submission: Submission) -> Forecast:
        """Judge one call as `submit` would judge a new one, and record nothing."""
        [request] = draft_requests(caller, submission, self.limits, self.world)
        self._runtime.workspaces.find(request)
        if len(request.input_json) > QUICK_BYTES:
            await self.pacer.wait_for_slice(caller.scope)
        request, verdict = await self._runtime.admission.judge(request)
        await self.presence.catch_up([request.key])
        status = new_status(request, submission, None, self.world.now(), salt="")
        return await forecast(self._runtime, CallRecord(status, request), verdict)

    @asynccontextmanager
    async def room_for_a_call(self, scope: str) -> AsyncIterator[None]:
        """Wait, behind those who asked earlier, until the scope is below `max_unfinished_calls`."""
        async with self._waiting_for_room.slot(scope):
            await self._registry.wait_until_below(scope, self.limits.max_unfinished_calls)
            yield

    def check_admissible(self, caller: Caller, context: ExecutionContext) -> None:
        """Raise what `submit` would for a new call with this context."""
        submission = Submission([ToolCall.of("-")], context)
        self._runtime.workspaces.find(*draft_requests(caller, submission, self.limits, self.world))
        self._registry.check_room(caller.scope, 1, self.limits.max_unfinished_calls)

    async def current(self, receipt: Receipt) -> CallRecord:
        """Return the call. A replay reads it again, as a reader can see a commit before we do."""
        record = receipt.record
        is_stale = receipt.replayed and not record.status.result
        return await self.get(record.status.key) if is_stale else record

    async def cancel(self, scope: str, targets: Sequence[CancelTarget], reason: str) -> int:
        for target in targets:
            if target.turn and not target.id:  # A caller may cancel a plan's call, but only by id.
                check_turn(target.turn)
        write = partial(self._store.cancel, scope, targets, _storable(reason))
        return await self._runtime.writer.try_once(write)

    async def cancel_until_stored(
        self, scope: str, targets: Sequence[CancelTarget], reason: str
    ) -> None:
        """Cancel for a caller in this server, and wait for as long as the store cannot commit."""
        await self._runtime.writer.cancel(scope, targets, reason)

    async def with_request(self, status: Status, request: Request | None = None) -> CallRecord:
        """Return this version of a call whole. Its request is loaded, unless it is given."""
        return CallRecord(status, request or (await self.get(status.key)).request)

    async def status(self, key: CallKey) -> Status | None:
        return await self._store.status(key)

    async def find(self, key: CallKey) -> CallRecord | None:
        return await self._store.get(key)

    async def get(self, key: CallKey) -> CallRecord:
        if record := await self.find(key):
            return record
        raise not_recorded(key)

    async def list_calls(
        self, scope: str, filter: Filter, beyond: int | None, limit: int
    ) -> CallListing:
        return await self._store.list_calls(scope, self._by_real_name(filter), beyond, limit)

    async def search_calls(
        self, scope: str, filter: Filter, text: str, beyond: int | None, limit: int
    ) -> Found:
        return await self.index.search(scope, self._by_real_name(filter), text, beyond, limit)

    async def count_calls(self, scope: str, filter: Filter) -> Count:
        return await self._store.count_calls(scope, self._by_real_name(filter))

    async def list_turns(
        self, scope: str, session_id: str, start: int, limit: int, *, is_upwards: bool
    ) -> TurnPage:
        return await self._store.list_turns(scope, session_id, start, limit, is_upwards=is_upwards)

    async def input_heads(self, scope: str, positions: Sequence[int]) -> dict[int, InputHead]:
        return await self._store.input_heads(scope, positions)

    async def backlog(self, scope: str) -> Backlog:
        return await self._store.backlog(scope)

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

    async def read_artifact(
        self,
        scope: str,
        id: str,
        offset: int,
        check_access: Callable[[CallKey], Awaitable[None]] | None = None,
    ) -> AsyncGenerator[bytes, None]:
        """`check_access` is given the artifact's owner before anything is told, and may raise."""
        while chunk := await self._store.read_artifact(scope, id, offset):
            if check_access:
                await check_access(chunk.owner)
                check_access = None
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
        return OutputReader(self._runtime, self._registry, key, attempt, offset).read(
            caller, follow
        )

    def logged(
        self, scope: str, after: int, head: int, events: Iterable[LoggedEvent] | None
    ) -> None:
        self._feed.logged(scope, after, head, events)
        self.index.logged(scope, after, head)

    def cancel_requested(self, keys: Sequence[CallKey], reason: str) -> None:
        runners = list(filter(None, map(self._registry.runners.get, keys)))
        runners.sort(key=lambda runner: runner.status.state is not CallState.RUNNING)
        self._registry.tell_each(runners, lambda runner: runner.journal.cancel(reason))

    def _follow(self, status: Status, follower: Follower) -> Callable[[], object]:
        return self.waiting.follow(status, follower)

    def _deny_waiting_calls(self) -> None:
        runners = [
            runner
            for key, runner in self._registry.runners.items()
            if self.switches.denial(runner.status.tool_name, key.scope)
        ]
        self._registry.tell_each(runners, CallRunner.wake)

    def _by_real_name(self, filter: Filter) -> Filter:
        tool = self.catalog.find(filter.tool_name)
        return dataclasses.replace(filter, tool_name=tool.spec.name) if tool else filter

    async def _prune(self) -> None:
        while True:
            with suppress(StoreError):  # The writer reports a store that cannot commit.
                await self._store.prune(self._retention)
            await asyncio.sleep(self._prune_every)

    async def _finish_erasures(self) -> None:
        """An erasure can wait for long on a backup or a full disk, and pruning must not."""
        while True:
            with suppress(StoreError):
                await self.actions.finish_erasures()
            await asyncio.sleep(self._prune_every)

    async def _count_calls_for_people(self, observer: Observer) -> None:
        while True:
            with suppress(StoreError):
                observer.note_backlog(await self._store.backlog())
            await asyncio.sleep(_COUNT_EVERY)


def _storable(reason: str) -> str:
    return capped(reason.replace("\0", "\ufffd"), KIB)
