"""Tells each `Batch` when its members end, wherever they run."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from toolkernel import CallState
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import BatchOptions, Status
from toolkernel_server.errors import StoreError
from toolkernel_server.kernel.registry import Registry
from toolkernel_server.kernel.runner import CallRunner
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.kernel.scheduling.batches import Batch
from toolkernel_server.kernel.waiting import Waiting
from toolkernel_server.store.protocol import Claim

_RETRY_INTERVAL = 0.25


class BatchTracker:
    def __init__(self, runtime: Runtime, registry: Registry, waiting: Waiting) -> None:
        self.runtime = runtime
        self.registry = registry
        self.waiting = waiting

    def track(self, batch: Batch, launched: Collection[CallKey]) -> None:
        """Follow a batch's members for as long as any of those just launched is on this server."""
        tracking = _Tracking(self, batch, {key for key in launched if key in self.registry.runners})
        for member in batch.members if tracking.here else ():
            if member.ended_as:
                tracking.note_end(member.key, is_success=member.ended_as is CallState.COMPLETED)
            else:
                tracking.follow(member.key)

    def inherit(self, claim: Claim) -> None:
        """Launch calls that were another server's, each in its batch."""
        new: list[Status] = []
        by_batch: dict[BatchOptions, list[CallKey]] = {}
        for status in claim.statuses:
            if earlier := self.registry.runners.get(status.key):  # It left and came back unnoticed.
                earlier.journal.refresh(status)
                continue
            new.append(status)
            if status.batch:
                by_batch.setdefault(status.batch, []).append(status.key)
        batches = {options: Batch(options, claim.members[options.id]) for options in by_batch}
        for status in new:
            batch = batches[status.batch] if status.batch else None
            self.registry.launch(CallRunner(self.runtime, status, batch))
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
        if runner := self._tracker.registry.runners.get(key):
            self._subscribe(runner.status)
        else:
            self._unsubscribe[key] = asyncio.create_task(self._look_up(key, delay)).cancel

    def note_end(self, key: CallKey, *, is_success: bool) -> None:
        batch = self._batch
        # A member on this server stores the cancel with its own failure, so this is for the others.
        if not is_success and not batch.has_failed and (cancel := batch.note_failure(key)):
            writer = self._tracker.runtime.writer
            self._tracker.registry.in_background(writer.cancel(key.scope, *cancel))
        batch.note_end(key)

    async def _look_up(self, key: CallKey, delay: float) -> None:
        await asyncio.sleep(delay)
        with suppress(StoreError):
            if status := await self._tracker.runtime.store.status(key):
                return self._subscribe(status)
            return self.note_end(key, is_success=True)  # It ended long ago, and has been pruned.
        return self.follow(key, _RETRY_INTERVAL)

    def _subscribe(self, status: Status) -> None:
        self._unsubscribe[status.key] = self._tracker.waiting.follow(status, self._on_step)

    def _on_step(self, status: Status, is_last: bool) -> None:
        if not is_last:
            return
        self._unsubscribe.pop(status.key, None)
        self.here.discard(status.key)
        if status.result:
            self.note_end(status.key, is_success=status.result.is_success)
        elif self.here:  # It has moved to another server, or is left for the next one.
            self.follow(status.key, _RETRY_INTERVAL)
        while self._unsubscribe and not self.here:
            self._unsubscribe.popitem()[1]()
