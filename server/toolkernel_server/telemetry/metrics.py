"""The metrics. The alert rules and the dashboard in `deploy/` are written against them."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from opentelemetry.metrics import CallbackOptions, Observation, get_meter

from toolkernel import CallState, ErrorKind, ToolResult
from toolkernel_server.calls.status import Status
from toolkernel_server.store.protocol import Backlog, Need, Waiting

_UNFINISHED = (CallState.PENDING, CallState.AWAITING_APPROVAL, CallState.RUNNING)
_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)


class Metrics:
    def __init__(self) -> None:
        self._meter = meter = get_meter("toolkernel")
        self._calls = meter.create_counter("toolkernel.calls", "{call}", "Calls that ended")
        self._stopped = meter.create_counter(
            "toolkernel.repeats.stopped", "{call}", "Repeats that ended without running"
        )
        self._duration = meter.create_histogram(
            "toolkernel.call.duration",
            "s",
            "How long a call's last attempt ran",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._backlog: Backlog | None = None
        for need in Need:
            meter.create_observable_gauge(
                f"toolkernel.calls.{need}",
                [partial(self._in_all, need)],
                "{call}",
                f"Calls in the store that are {need.replace('_', ' ')}",
            )
        meter.create_observable_gauge(
            "toolkernel.inbox.calls",
            [partial(self._for_each_tool, lambda each: each.calls)],
            "{call}",
            "Calls in the store that need a person",
        )
        meter.create_observable_gauge(
            "toolkernel.inbox.age",
            [partial(self._for_each_tool, lambda each: time.time() - each.since.timestamp())],
            "s",
            "The age of the oldest call in the store that needs a person",
        )

    def count(self, status: Status, result: ToolResult) -> None:
        # A model can invent names without end, and each would be a new series.
        no_tool = (ErrorKind.UNKNOWN_TOOL, ErrorKind.UNAVAILABLE)
        invented = not status.attempt and result.error and result.error.kind in no_tool
        tool = "" if invented else status.tool_name
        labels = {"tool": tool, "outcome": str(result.outcome)}
        self._calls.add(1, labels)
        if status.attempt:
            self._duration.record(result.duration, labels)
        elif status.is_stopped_repeat:
            self._stopped.add(1, {"tool": tool})

    def measure_queue(self, depths: Callable[[], Mapping[str, int]]) -> None:
        def observe(options: CallbackOptions) -> list[Observation]:
            counts = depths()
            return [Observation(counts.get(s, 0), {"state": str(s)}) for s in _UNFINISHED]

        self._meter.create_observable_gauge(
            "toolkernel.queue.depth", [observe], "{call}", "Unfinished calls on this server"
        )

    def note_backlog(self, backlog: Backlog) -> None:
        self._backlog = backlog

    def _in_all(self, need: Need, options: CallbackOptions) -> list[Observation]:
        if not (backlog := self._backlog):
            return []
        return [Observation(sum(each.calls for each in backlog.waiting if each.need is need))]

    def _for_each_tool(
        self, value: Callable[[Waiting], float], options: CallbackOptions
    ) -> list[Observation]:
        """The label `store` tells a query whether servers' values are to be added, or are one."""
        if not (backlog := self._backlog):
            return []
        store = "shared" if backlog.is_shared else "own"
        return [
            Observation(value(each), {"tool": each.tool, "need": str(each.need), "store": store})
            for each in backlog.waiting
        ]
