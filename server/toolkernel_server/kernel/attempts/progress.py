"""Thins out an attempt's progress reports, so that a chatty tool cannot flood the log."""

import asyncio
import math
import threading
from collections.abc import Callable

from toolkernel._shared.text import capped
from toolkernel_server.redaction.scrubbing import Scrubber
from toolkernel_server.units import KIB
from toolkernel_server.world import World

_BURST = 20
_INTERVAL = 0.1
_MAX_SCRUBBED_BYTES = 16 * KIB
_MAX_UNWRITTEN = 100  # They pile up only while the store is stuck.

Report = tuple[str, float | None]


class ProgressReports:
    """After a burst, one report gets through in each interval: the latest."""

    __slots__ = (
        "_allowance",
        "_counted_at",
        "_held_back",
        "_lock",
        "_loop",
        "_on_ready",
        "_ready",
        "_scrubber",
        "_world",
    )

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        world: World,
        on_ready: Callable[[], None],
        scrubber: Scrubber,
    ) -> None:
        self._scrubber = scrubber
        self._loop = loop
        self._world = world
        self._on_ready = on_ready
        self._lock = threading.Lock()
        self._ready: list[Report] = []
        self._held_back: Report | None = None
        self._allowance = float(_BURST)
        self._counted_at = self._world.monotonic()

    def add(self, message: str, fraction: float | None) -> None:
        """Add a report. Any thread may call this."""
        if fraction is not None:
            fraction = None if math.isnan(fraction) else min(max(fraction, 0.0), 1.0)
        # Only the reports that get through are scrubbed. A secret that this cuts is still found.
        report = (capped(message, _MAX_SCRUBBED_BYTES), fraction)
        with self._lock:
            already_waiting, self._held_back = self._held_back is not None, report
            if not already_waiting:
                self._release_or_wait()

    def take(self, *, last: bool) -> list[Report]:
        with self._lock:
            reports, self._ready = self._ready, []
            if last and self._held_back:
                reports.append(self._held_back)
                self._held_back = None
        return [(capped(self._scrubber.text(text), KIB), fraction) for text, fraction in reports]

    def _release_or_wait(self) -> None:
        if self._held_back is None:
            return
        moment = self._world.monotonic()
        earned = (moment - self._counted_at) / _INTERVAL
        self._allowance, self._counted_at = min(_BURST, self._allowance + earned), moment
        if self._allowance >= 1:
            self._allowance -= 1
            self._ready.append(self._held_back)
            del self._ready[:-_MAX_UNWRITTEN]
            self._held_back = None
            self._loop.call_soon_threadsafe(self._on_ready)
        else:
            self._loop.call_soon_threadsafe(self._loop.call_later, _INTERVAL, self._look_again)

    def _look_again(self) -> None:
        with self._lock:
            self._release_or_wait()
