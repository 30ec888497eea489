"""Tells each `Batch` when its members end, wherever they run."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from toolkernel import CallState
from toolkernel_server.calls.records import BatchMember, BatchOptions, CallKey, CallRecord
from toolkernel_server.errors import StoreError
from toolkernel_server.kernel.registry import ActiveCalls
from toolkernel_server.kernel.runner import LiveCall
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.kernel.scheduling.batches import Batch
from toolkernel_server.kernel.scheduling.slots import Slots
from toolkernel_server.kernel.waiting import Waiting
from toolkernel_server.store.protocol import Claim

_RETRY_INTERVAL = 0.25


class BatchTracker:
    def __init__(self, runtime: Runtime, active: ActiveCalls, waiting: Waiting) -> None:
        self.runtime = runtime
        self.active = active
        self.waiting = waiting

    def track(self, batch: Batch, launched: Collection[CallKey]) -> None:
        """Follow a batch's members for as long as any of those just launched is on this server."""
        tracking = _Tracking(self, batch, {key for key in launched if key in self.active.calls})
        for member in batch.members if tracking.here else ():
            if member.ended_as:
                tracking.note_end(member.key, is_success=member.ended_as is CallState.COMPLETED)
            else:
                tracking.follow(member.key)

    def inherit(self, claim: Claim) -> None:
        """Launch calls that were another server's, each in its batch."""
        new: list[CallRecord] = []
        by_batch: dict[BatchOptions, list[CallKey]] = {}
        for record in claim.records:
            if earlier := self.active.calls.get(record.key):  # It left and came back unnoticed.
                earlier.refresh(record)
                continue
            new.append(record)
            if record.options.batch:
                by_batch.setdefault(record.options.batch, []).append(record.key)
        # Format 1 did not list a batch's members, so those that are unfinished stand for them.
        batches = {
            options: Batch(options, claim.members[options.id] or list(map(BatchMember, keys)))
            for options, keys in by_batch.items()
        }
        for record in new:
            batch = batches[record.options.batch] if record.options.batch else None
            self.active.launch(LiveCall(self.runtime, record, Slots(self.runtime, batch)))
        for options, keys in by_batch.items():
            self.track(batches[options], keys)


class _Tracking:
    """One batch's subscriptions. They end together, when the last of `here` leaves this server."""

    def __init__(self, tracker: BatchTracker, batch: Batch, here: set[CallKey]) -> None:
        self.here = here
        self._tracker = tracker
        self._batch = batch
        self._unsubscribe: dict[CallKey, Callable[[], object]] = {}

    def follow(self, key: CallKey, delay: float = 0) -> None:
        if live := self._tracker.active.calls.get(key):
            self._subscribe(live.record)
        else:
            self._unsubscribe[key] = asyncio.create_task(self._look_up(key, delay)).cancel

    def note_end(self, key: CallKey, *, is_success: bool) -> None:
        batch = self._batch
        # A member on this server stores the cancel with its own failure, so this is for the others.
        if not is_success and not batch.has_failed and (cancel := batch.note_failure(key)):
            writer = self._tracker.runtime.writer
            self._tracker.active.in_background(writer.cancel(key.scope, *cancel))
        batch.note_end(key)

    async def _look_up(self, key: CallKey, delay: float) -> None:
        await asyncio.sleep(delay)
        with suppress(StoreError):
            if record := await self._tracker.runtime.store.get(key, whole=False):
                return self._subscribe(record)
            return self.note_end(key, is_success=True)  # It ended long ago, and has been pruned.
        return self.follow(key, _RETRY_INTERVAL)

    def _subscribe(self, record: CallRecord) -> None:
        self._unsubscribe[record.key] = self._tracker.waiting.follow(record, self._on_step)

    def _on_step(self, record: CallRecord, is_last: bool) -> None:
        if not is_last:
            return
        self._unsubscribe.pop(record.key, None)
        self.here.discard(record.key)
        if record.result:
            self.note_end(record.key, is_success=record.result.is_success)
        elif self.here:  # It has moved to another server, or is left for the next one.
            self.follow(record.key, _RETRY_INTERVAL)
        while self._unsubscribe and not self.here:
            self._unsubscribe.popitem()[1]()
