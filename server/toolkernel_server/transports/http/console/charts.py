"""Lays out the overview's charts. Each number carries the filter that lists its calls."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from toolkernel import Overview, Tally, ToolOverview
from toolkernel_server.transports.http.console.text import duration

_LEAST_HEIGHT = 6  # One call beside a million must still be seen.


class Span(NamedTuple):
    """These are the first and the last minute of a bucket, as the filter of calls takes them."""

    first: str
    last: str
    label: str


class Figure(NamedTuple):
    """A number and its bar. Heights are percentages, and `filter` is None if it has no calls."""

    place: int
    text: str
    detail: str
    filter: Mapping[str, str] | None
    height: int
    inner_height: int


class Chart(NamedTuple):
    name: str
    title: str
    total: Figure
    bars: list[Figure]


class _Measure(NamedTuple):
    name: str
    title: str
    outcome: str
    value: Callable[[Tally], float]
    text: Callable[[Tally], str]
    detail: Callable[[Tally], str] = lambda _: ""
    inner_value: Callable[[Tally], float] = lambda _: 0
    least_peak: float = 0


def _share(tally: Tally) -> float:
    return tally.failed / tally.calls if tally.calls else 0


def _percentage(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _latency(seconds: float) -> str:
    return "<1 ms" if seconds < 0.001 else duration(seconds)


_MEASURES = (
    _Measure("calls", "Calls", "", lambda t: t.calls, lambda t: f"{t.calls:,}"),
    _Measure(
        "failures",
        "Failed",
        "unsuccessful",
        _share,
        lambda t: _percentage(_share(t)),
        lambda t: f"{t.failed:,} of {t.calls:,}",
        least_peak=1,
    ),
    _Measure(
        "latency",
        "Latency, p95",
        "",
        lambda t: t.p95_latency,
        lambda t: _latency(t.p95_latency) if t.p95_latency else "None",
        lambda t: f"median {_latency(t.median_latency)}",
        lambda t: t.median_latency,
    ),
    _Measure(
        "repeats",
        "Repeats stopped",
        "stopped",
        lambda t: t.stopped_repeats,
        lambda t: f"{t.stopped_repeats:,}",
    ),
)


def spans_of(overview: Overview) -> list[Span]:
    width = timedelta(seconds=overview.bucket_width)

    def span(first: datetime) -> Span:
        last = first + width - timedelta(minutes=1)
        label = f"{first:%a %H:%M} to {last:%H:%M}"
        return Span(f"{first:%Y-%m-%dT%H:%M}", f"{last:%Y-%m-%dT%H:%M}", label)

    return [span(overview.start + n * width) for n in range(len(overview.all_tools.buckets))]


def charts_of(tool: ToolOverview, spans: list[Span]) -> list[Chart]:
    return [_chart(measure, tool, spans) for measure in _MEASURES]


def _chart(measure: _Measure, tool: ToolOverview, spans: list[Span]) -> Chart:
    peak = max(measure.least_peak, *map(measure.value, tool.buckets))

    def height(value: float) -> int:
        return max(round(100 * value / peak), _LEAST_HEIGHT) if value and peak else 0

    def figure(tally: Tally, first: int, last: int) -> Figure:
        if not (value := measure.value(tally)):
            return Figure(first, measure.text(tally), "", None, 0, 0)
        times = {"from": spans[first].first, "to": spans[last].last}
        filter = {"tool": tool.tool_name, "outcome": measure.outcome, **times}
        heights = height(value), height(measure.inner_value(tally))
        return Figure(first, measure.text(tally), measure.detail(tally), filter, *heights)

    bars = [figure(tally, place, place) for place, tally in enumerate(tool.buckets)]
    return Chart(measure.name, measure.title, figure(tool.total, 0, len(spans) - 1), bars)
