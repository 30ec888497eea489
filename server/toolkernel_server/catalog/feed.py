"""Tells watchers when their tools change."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

from toolkernel import UnavailableError
from toolkernel_server.catalog.tools import Catalog

_HEARTBEAT = 10.0


class ToolFeed:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._changed = asyncio.Event()  # Each change sets this one and puts a new one here.
        self._closed = False
        self._beats = 0
        catalog.changed.subscribe(self._wake)

    def beat(self) -> None:
        """Have every watcher get a heartbeat now."""
        self._beats += 1
        self._wake()

    def close(self) -> None:
        self._closed = True
        self._wake()

    async def watch(self, is_allowed: Callable[[str], bool]) -> AsyncGenerator[str, None]:
        """Yield the allowed tools' digest now, when it changes, and as a heartbeat."""
        sent, due, now = ("", 0), 0.0, asyncio.get_running_loop().time
        while not self._closed:
            changed = self._changed  # We take it first, so that no change during a yield is lost.
            digest = self._catalog.digest(is_allowed)
            # A watcher is not told of a change to tools that it may not see.
            if (digest, self._beats) != sent or now() >= due:
                sent = digest, self._beats
                yield digest
                due = now() + _HEARTBEAT
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due):
                    await changed.wait()
        raise UnavailableError("it is shutting down")

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
