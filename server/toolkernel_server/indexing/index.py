"""Answers searches and overviews, from what each scope's follower has stored."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from toolkernel_server.catalog.redacting import is_open
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.concurrency.coalescing import CoalescingTask
from toolkernel_server.concurrency.gates import Gate
from toolkernel_server.concurrency.pacing import Pacer
from toolkernel_server.indexing.entries import key_words, visible_words
from toolkernel_server.indexing.follower import Follower, is_outdated
from toolkernel_server.indexing.tallies import Grain
from toolkernel_server.indexing.words import has_all, phrases_in
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.index import Counts, Hit, IndexStore
from toolkernel_server.world import World

FEW_EVENTS = 500
"""A backlog of fewer is left for the next reader."""

_CHECKED_AT_ONCE = 16


class Found(NamedTuple):
    positions: list[int]
    head: int
    """What has happened after this sequence may be missing."""
    is_complete: bool


class Tallied(NamedTuple):
    start: int
    """The first bucket begins at this second."""
    by_tool: dict[str, dict[int, Counts]]
    """Each tool has the buckets that are not empty, by their numbers."""
    is_complete: bool


class Index:
    def __init__(
        self, store: IndexStore, catalog: Catalog, pacer: Pacer, world: World, retention: float
    ) -> None:
        self._store = store
        self._catalog = catalog
        self._pacer = pacer
        self._world = world
        self._retention = retention
        self._turns = Gate(1)
        self._followers = WeakValueDictionary[str, Follower]()
        """One that is at work is kept alive by its task, and an idle scope takes no memory."""
        self._survey = CoalescingTask(self._follow_those_behind)
        self._masks: dict[str, tuple[str, ...]] = {}

    def start(self) -> None:
        self._masks = self._catalog.masks()
        self._catalog.changed.subscribe(self._check_masks)
        self._survey.ask()

    def close(self) -> None:
        self._survey.cancel()
        for follower in self._followers.values():
            follower.background.cancel()

    def logged(self, scope: str, after: int, head: int) -> None:
        if after // FEW_EVENTS != head // FEW_EVENTS:
            self.follower(scope).logged(head)

    def follower(self, scope: str) -> Follower:
        if not (follower := self._followers.get(scope)):
            parts = (self._store, self._catalog, self._pacer, self._world, self._turns)
            follower = self._followers[scope] = Follower(scope, *parts)
        return follower

    async def search(
        self, scope: str, filter: Filter, text: str, beyond: int | None, limit: int
    ) -> Found:
        """Find the first `limit` calls in which every reader can see the text.

        An entry can have a word that has since been hidden, as when a call's redacted output
        repeats its input. Such a hit is dropped and made up for, so nothing in the answer shows it.
        """
        head, is_complete = await self.follower(scope).catch_up()
        if not (phrases := phrases_in(text)):
            return Found([], head, is_complete=True)
        positions: list[int] = []
        while (wanted := limit - len(positions)) > 0:
            hits, progress = await self._store.search(scope, filter, phrases, beyond, wanted)
            if progress and is_outdated(progress, self._catalog):
                return Found([], head, is_complete=False)
            is_complete &= not (progress and progress.floor)
            positions += await self._confirmed(scope, hits, phrases)
            if len(hits) < wanted:
                break
            beyond = hits[-1].position
        return Found(positions, head, is_complete)

    async def tallies(self, scope: str, grain: Grain) -> Tallied:
        """Calls can be pruned before they are counted, so nothing is told of that time."""
        _, is_complete = await self.follower(scope).catch_up()
        start = grain.first_start(now := self._world.now().timestamp())
        since = max(start, int(now - self._retention) // grain.width * grain.width)
        by_tool: defaultdict[str, dict[int, Counts]] = defaultdict(dict)
        for second, tool, counts in await self._store.tallies(scope, grain.width, since):
            if (number := (second - start) // grain.width) < grain.buckets:  # Clocks differ.
                by_tool[tool][number] = counts
        return Tallied(start, dict(by_tool), is_complete)

    async def _confirmed(self, scope: str, hits: Sequence[Hit], phrases: list[str]) -> list[int]:
        doubtful = [
            hit.position
            for hit in hits
            if hit.has_words and not is_open(self._catalog, hit.tool_name, hit.is_masked)
        ]
        refuted = set(doubtful)
        for start in range(0, len(doubtful), _CHECKED_AT_ONCE):
            calls = await self._store.load(scope, doubtful[start : start + _CHECKED_AT_ONCE])
            async for position, _, record in self._pacer.each(scope, calls):
                words = key_words(record.status) + await visible_words(self._catalog, record)
                if has_all(words, phrases):
                    refuted.remove(position)
        return [hit.position for hit in hits if hit.position not in refuted]

    def _check_masks(self) -> None:
        if (masks := self._catalog.masks()) != self._masks:
            self._masks = masks
            self._survey.ask()

    async def _follow_those_behind(self) -> None:
        for scope in await self._store.scopes_behind(FEW_EVENTS, self._masks):
            await self.follower(scope).follow()
