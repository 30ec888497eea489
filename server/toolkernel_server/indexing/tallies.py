"""Counts calls into the overview's buckets, by their tool and the time that they were recorded.

Each period has buckets of its own, so that an overview reads one row for each that it shows.
Latencies go into a histogram with four bins to each doubling, whose middles are at most 9% off.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from toolkernel import Outcome, Period
from toolkernel_server.calls.status import Status
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.store.index import Bucket, Counted, Counts

NO_TOOL = ""
"""Models make names up without end, so calls of unknown tools share this one."""

_BINS_PER_DOUBLING = 4
_FAILURES = frozenset({Outcome.FAILURE, Outcome.TIMEOUT, Outcome.UNKNOWN})


class Grain(NamedTuple):
    width: int
    """This is a bucket's length, in seconds."""
    buckets: int

    def first_start(self, now: float) -> int:
        return (int(now) // self.width - self.buckets + 1) * self.width


GRAINS = {Period.HOUR: Grain(120, 30), Period.DAY: Grain(3600, 24), Period.WEEK: Grain(21600, 28)}
_FINEST = GRAINS[Period.HOUR].width  # It divides the others.


class Tallier:
    """Adds up a batch of calls."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._finest: defaultdict[tuple[int, str], Counts] = defaultdict(Counts)

    def count(self, status: Status, counted: Counted) -> Counted:
        """Add what has not been counted of the call, and return how much now has."""
        if counted is Counted.ENDING:
            return counted
        name = status.tool_name
        tool = name if status.attempt or self._catalog.find(name) else NO_TOOL
        counts = self._finest[int(status.created_at.timestamp()) // _FINEST * _FINEST, tool]
        counts.calls += counted is Counted.NOTHING
        if not (result := status.result):
            return Counted.ARRIVAL
        counts.failed += result.outcome in _FAILURES
        counts.stopped_repeats += status.is_stopped_repeat
        if result.duration > 0:
            bin = round(math.log2(result.duration) * _BINS_PER_DOUBLING)
            counts.latencies[bin] = counts.latencies.get(bin, 0) + 1
        return Counted.ENDING

    def buckets(self, now: float) -> dict[Bucket, Counts]:
        totals: defaultdict[Bucket, Counts] = defaultdict(Counts)
        for (second, tool), counts in self._finest.items():
            for width, buckets in GRAINS.values():
                start = second // width * width
                if (kept_until := start + width * buckets) > now:
                    totals[Bucket(width, start, tool, kept_until)].add(counts)
        return totals


def percentile(counts: Counts, share: float) -> float:
    """Return the seconds within which this share of the calls ran, or 0 if none did."""
    left = share * sum(counts.latencies.values())
    for bin, calls in sorted(counts.latencies.items()):
        if (left := left - calls) <= 0:
            return math.exp2(bin / _BINS_PER_DOUBLING)
    return 0.0
