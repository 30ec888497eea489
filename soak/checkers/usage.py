"""A server that lives long holds no more at its end than it did once it had warmed up.

Its store keeps nothing beyond `retention` and `key_retention`.
"""

from collections.abc import Iterator
from statistics import median

from soak.history import History, Usage

FEWEST_SAMPLES = 100
# The noisy tenant's loads come and go, so this much is not growth.
_MEMORY_FACTOR, _DESCRIPTORS, _PROCESSES = 1.1, 20, 3


def flat(history: History) -> Iterator[str]:
    for early, late in early_and_late(history):
        if (
            late.mebibytes > early.mebibytes * _MEMORY_FACTOR
            or late.descriptors > early.descriptors + _DESCRIPTORS
            or late.processes > early.processes + _PROCESSES
        ):
            yield f"a server grew from {describe(early)} to {describe(late)}"


def pruned(history: History) -> Iterator[str]:
    for table, rows in (history.leftovers or {}).items():
        yield f"the table {table} kept {rows:,} rows that had expired"


def early_and_late(history: History) -> Iterator[tuple[Usage, Usage]]:
    """Yield the medians of the middle and the last third of each long life."""
    for samples in history.usage.values():
        if len(samples) >= FEWEST_SAMPLES:
            third = len(samples) // 3
            yield _median(samples[third : 2 * third]), _median(samples[2 * third :])


def describe(usage: Usage) -> str:
    held = f"{usage.mebibytes:.0f} MiB, {usage.descriptors:.0f} descriptors"
    return f"{held} and {usage.processes:.0f} processes"


def _median(samples: list[Usage]) -> Usage:
    return Usage(*map(median, zip(*samples, strict=True)))
