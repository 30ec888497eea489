"""What a kernel does because other servers share its store."""

import asyncio
from contextlib import suppress

from toolkernel_server.concurrency.coalescing import CoalescingTask
from toolkernel_server.errors import StoreError
from toolkernel_server.events.feed import Feed
from toolkernel_server.kernel.registry import Registry
from toolkernel_server.kernel.runner import CallRunner
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.kernel.scheduling.batch_tracker import BatchTracker

_STOP_TIMEOUT = 3.0


class Replica:
    def __init__(
        self, runtime: Runtime, registry: Registry, batches: BatchTracker, feed: Feed
    ) -> None:
        self.doubts = 0
        """This counts the times that the lease has been in doubt."""
        self._runtime = runtime
        self._registry = registry
        self._batches = batches
        self._feed = feed
        self._checking = CoalescingTask(self._check_own_calls)
        self._taking_over = CoalescingTask(self.take_over)
        self._reading_switches = CoalescingTask(runtime.switches.refresh)

    def is_sure_since(self, doubts: int) -> bool:
        """Return whether the lease has held since `doubts` had this value."""
        return doubts == self.doubts and not self._runtime.writer.lease_in_doubt

    async def take_over(self) -> None:
        if not self._runtime.draining and not self._runtime.writer.lease_in_doubt:
            async for claim in self._runtime.store.orphans():
                self._batches.inherit(claim)

    def on_other_writes(self, *, is_urgent: bool) -> None:
        self._feed.on_other_writes()
        if is_urgent:
            self._checking.ask()
            self._taking_over.ask()
            self._reading_switches.ask()

    def lease_renewed(self) -> None:
        if self._runtime.writer.lease_in_doubt:
            self._runtime.writer.set_lease_in_doubt(False)
            self._registry.tell_each(list(self._registry.runners.values()), CallRunner.wake)

    def lease_in_doubt(self, grace: float) -> None:
        # The stopped tools' results are still recorded, if the store returns before a takeover.
        self.doubts += 1
        self._runtime.writer.set_lease_in_doubt(True)
        for runner in self._registry.runners.values():
            runner.interrupt(grace)

    async def lease_lost(self) -> None:
        self.doubts += 1
        self._runtime.writer.set_lease_in_doubt(True)
        self._taking_over.cancel()
        stopping = [
            task for runner in self._registry.runners.values() if (task := runner.interrupt(0))
        ]
        await self._registry.abort()
        if stopping:
            await asyncio.wait(stopping, timeout=_STOP_TIMEOUT)
        with suppress(StoreError):  # Writes that were queued fail now, under the old epoch.
            await self._runtime.store.probe()

    async def _check_own_calls(self) -> None:
        """Pick up the cancels and decisions that came in through other servers."""
        store, runners = self._runtime.store, list(self._registry.runners.values())
        revisions = await store.revisions() if runners else {}
        for runner in runners:
            key, known = runner.status.key, runner.status.revision
            is_stale = not runner.status.result and revisions.get(key, known + 1) > known
            if is_stale and (stored := await store.status(key)):
                runner.journal.refresh(stored)
