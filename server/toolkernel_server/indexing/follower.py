"""Follows a scope's log, and puts its calls into the search index and the overview's tallies.

No call's commit does any of this. A step reads a large batch of calls, works out their words, and
commits those with its new `Progress`. It goes forwards through new and newly ended calls, or
backwards through those from before the index. A reader first has the follower catch up, so a few
new calls need no work in the background, and a quiet server makes no commit for them. For
the same reason the follower can give way to a burst of calls, for a few seconds.

Invariants:

- A step commits only if the stored progress is still the one that it began from. So any replica
  may take one, and a crash loses only its work.
- Every call above `floor` is indexed as it stood at `followed`, or later.
- Those calls are masked by at least the progress's `masks`. When the config comes to mask more, the
  floor goes up to `followed`. No search looks below it, so words that are now hidden cost no time.
- A call's entry says how much of it the tallies have, so it is counted once, however often it is
  indexed.
"""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.concurrency.coalescing import CoalescingTask
from toolkernel_server.concurrency.gates import Gate
from toolkernel_server.concurrency.pacing import Pacer
from toolkernel_server.errors import StoreError
from toolkernel_server.indexing.entries import key_words, visible_words
from toolkernel_server.indexing.tallies import Tallier
from toolkernel_server.store.index import EVENTS_PER_BATCH, Entry, IndexStore, Progress
from toolkernel_server.world import World

# The follower pauses again if a pause has seen a burst of this many events. Indexing a small call
# takes a third of the time that running it did, so a reader can catch up with all of the pauses.
_TIME_TO_GATHER, _MOST_PAUSES, _BURST = 0.5, 10, 1000
_SHORTEST_PAUSE = 0.005
# A reader waits this long, or until this many calls from before the index are in it. It then takes
# what there is.
_LONGEST_WAIT, _MOST_OLDER_CALLS = 3.0, 8000


class Follower:
    def __init__(
        self,
        scope: str,
        store: IndexStore,
        catalog: Catalog,
        pacer: Pacer,
        world: World,
        turns: Gate,
    ) -> None:
        """All scopes' followers share `turns`, for their steps in the background."""
        self._scope = scope
        self._store = store
        self._catalog = catalog
        self._pacer = pacer
        self._world = world
        self._turns = turns
        self._stepping = asyncio.Lock()
        self._last_logged = 0
        self.background = CoalescingTask(self._follow_soon)

    def logged(self, head: int) -> None:
        self._last_logged = head
        self.background.ask()

    async def catch_up(self) -> tuple[int, bool]:
        """Return the end of the log, and whether every call is now indexed as it stood there."""
        progress, head = await self._store.progress(self._scope)
        return head, self._has_reached(progress, head) or await self._reach(head)

    async def _reach(self, head: int) -> bool:
        left, deadline = _MOST_OLDER_CALLS, self._world.monotonic() + _LONGEST_WAIT
        with suppress(StoreError):  # What is indexed can be read even if the disk is full.
            while left > 0 and self._world.monotonic() < deadline:
                async with self._stepping:
                    progress, _ = await self._store.progress(self._scope)
                    if self._has_reached(progress, head):
                        return True
                    forwards = progress.followed < head
                    after, calls = await self._step(progress, forwards=forwards)
                left -= 0 if forwards else calls
                if after and self._has_reached(after, head):
                    return True
        self.background.ask()
        return False

    def _has_reached(self, progress: Progress, head: int) -> bool:
        is_whole = progress.followed >= head and not progress.floor
        return is_whole and not is_outdated(progress, self._catalog)

    async def _follow_soon(self) -> None:
        for _ in range(_MOST_PAUSES):
            before = self._last_logged
            await asyncio.sleep(_TIME_TO_GATHER)
            if self._last_logged - before < _BURST:
                break
        await self.follow()

    async def follow(self) -> None:
        """Take steps until nothing is left, or another replica is found to be taking them."""
        last_head = None
        while True:
            async with self._turns.slot(self._scope):
                async with self._stepping:
                    began = self._world.monotonic()
                    progress, head = await self._store.progress(self._scope)
                    if self._has_reached(progress, head):
                        return
                    is_behind = head - progress.followed >= EVENTS_PER_BATCH
                    after, _ = await self._step(progress, forwards=is_behind or not progress.floor)
                if not after or self._has_reached(after, head):
                    return
                # While calls come in, they get at least half of the time.
                took = self._world.monotonic() - began
                await asyncio.sleep(_SHORTEST_PAUSE if head == last_head else took)
            last_head = head

    async def _step(self, progress: Progress, *, forwards: bool) -> tuple[Progress | None, int]:
        """Return the new progress, or None if another replica came first, and the batch's size."""
        scope, catalog = self._scope, self._catalog
        if is_outdated(progress, catalog):
            progress = replace(progress, floor=progress.followed)
        # The tools of a server that has yet to answer, as after a restart, keep their masks.
        masks = {name: own for name, own in progress.masks.items() if catalog.may_be_unlisted(name)}
        progress = replace(progress, masks=masks | catalog.masks())
        calls, after = await self._store.next_batch(scope, progress, forwards=forwards)
        entries, tallier = [], Tallier(catalog)
        async for position, counted, record in self._pacer.each(scope, calls):
            now_counted = tallier.count(record.status, counted)
            words = await visible_words(catalog, record)
            entries.append(Entry(position, now_counted, key_words(record.status), words))
        if not (entries or progress.revision):  # The scope has no calls, and needs no row.
            return after, 0
        buckets = tallier.buckets(self._world.now().timestamp())
        is_stored = await self._store.put(scope, after, entries, buckets)
        return after if is_stored else None, len(entries)


def is_outdated(progress: Progress, catalog: Catalog) -> bool:
    """Return whether the index may hold words that the config has come to mask."""
    masks = catalog.masks().items()
    return any(not {*pointers} <= {*progress.masks.get(name, ())} for name, pointers in masks)
