"""What a scope's calls have done over the last hour, day or week."""

from datetime import datetime
from enum import StrEnum, auto

from toolkernel._shared.value import Value


class Period(StrEnum):
    HOUR = auto()
    DAY = auto()
    WEEK = auto()


class Tally(Value, frozen=True, kw_only=True):
    """The calls that were recorded in a span of time. Latencies are seconds, or 0 if none ran."""

    calls: int = 0
    failed: int = 0
    """These ended as a failure, a timeout or unknown."""
    stopped_repeats: int = 0
    median_latency: float = 0.0
    p95_latency: float = 0.0


class ToolOverview(Value, frozen=True, kw_only=True):
    """`buckets` has the oldest first. The last two counts are of now, whatever the period."""

    tool_name: str
    total: Tally
    buckets: tuple[Tally, ...]
    awaiting_approval: int
    unresolved: int


class Overview(Value, frozen=True, kw_only=True):
    """The first bucket begins at `start`, and each is `bucket_width` seconds long."""

    start: datetime
    bucket_width: float
    all_tools: ToolOverview
    tools: tuple[ToolOverview, ...]
    is_incomplete: bool
    """Some calls are not counted yet, as after an upgrade."""
