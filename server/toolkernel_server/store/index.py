"""What search and the overview need of a store. `indexing/follower.py` has the invariants."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

import msgspec

from toolkernel_server.calls.records import CallRecord
from toolkernel_server.store.filters import Filter

EVENTS_PER_BATCH = 2000


class Progress(msgspec.Struct, frozen=True):
    """How much of a scope is indexed."""

    followed: int
    """The log has been followed up to this sequence."""
    floor: int
    """The calls up to this position are still to be indexed. It is 0 if there are none."""
    masks: Mapping[str, tuple[str, ...]] = {}
    """This is the `redact` of each tool, or glob of tools, that had one."""
    revision: int = 0
    """It rises with every step, and is 0 for a scope that has had none."""


class Counted(IntEnum):
    """How much of a call the tallies have."""

    NOTHING = 0
    ARRIVAL = 1
    ENDING = 2


class CallToIndex(NamedTuple):
    position: int
    counted: Counted
    record: CallRecord


class Entry(NamedTuple):
    """Its words each have a space before them, and no ASCII punctuation but the point."""

    position: int
    counted: Counted
    key_words: str
    words: str
    """An erasure removes these."""


class Hit(NamedTuple):
    position: int
    tool_name: str
    is_masked: bool
    has_words: bool
    """Its entry has more than `key_words`."""


class Bucket(NamedTuple):
    """Its times are whole seconds."""

    width: int
    start: int
    tool_name: str
    kept_until: int


class Counts(msgspec.Struct, array_like=True):
    calls: int = 0
    failed: int = 0
    stopped_repeats: int = 0
    latencies: dict[int, int] = {}
    """This has the number of calls in each bin of a histogram."""

    def add(self, other: "Counts") -> None:
        self.calls += other.calls
        self.failed += other.failed
        self.stopped_repeats += other.stopped_repeats
        for bin, calls in other.latencies.items():
            self.latencies[bin] = self.latencies.get(bin, 0) + calls


class IndexStore(Protocol):
    async def progress(self, scope: str) -> tuple[Progress, int]:
        """Return a scope's progress, and the end of its log."""

    async def scopes_behind(self, events: int, masks: Mapping[str, tuple[str, ...]]) -> list[str]:
        """Return those with this many events left to index, or indexed under other masks."""

    async def next_batch(
        self, scope: str, progress: Progress, *, forwards: bool
    ) -> tuple[Iterable[CallToIndex], Progress]:
        """Return calls in order of position, bounded in bytes, and the progress that they make."""

    async def put(
        self,
        scope: str,
        progress: Progress,
        entries: Sequence[Entry],
        buckets: Mapping[Bucket, Counts],
    ) -> bool:
        """Store a batch, and add to the tallies. Return False if another step came first.

        A call that was pruned or erased since it was read does not get its words back.
        """

    async def search(
        self, scope: str, filter: Filter, phrases: Sequence[str], beyond: int | None, limit: int
    ) -> tuple[list[Hit], Progress | None]:
        """Return the entries above the floor that have every phrase, and the stored progress.

        Their calls pass the filter, apart from its `effects` and `caller_id`.
        """

    async def load(self, scope: str, positions: Sequence[int]) -> Iterable[CallToIndex]: ...

    async def tallies(self, scope: str, width: int, since: int) -> list[tuple[int, str, Counts]]:
        """Return the start, the tool and the counts of each bucket that is not empty."""
