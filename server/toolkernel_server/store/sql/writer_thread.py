"""The thread on which a store's commits run."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

Commit = Callable[[], Callable[[], None]]
"""It blocks, and returns what the event loop is to do afterwards. It raises nothing."""


class WriterThread:
    """This is not an executor, whose futures cost as much as a small commit's own Python."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._commits: SimpleQueue[Commit | None] = SimpleQueue()
        self._statements_done: SimpleQueue[None] = SimpleQueue()
        """It serves as an event for one commit. `threading.Event` is written in Python."""
        threading.Thread(target=self._run, name="store-writer", daemon=True).start()

    def submit(self, commit: Commit) -> None:
        self._statements_done = SimpleQueue()
        self._commits.put(commit)

    def wait_for_statements(self, timeout: float) -> None:
        with suppress(Empty):
            self._statements_done.get(timeout=timeout)

    def note_statements_done(self) -> None:
        self._statements_done.put(None)

    def stop(self) -> None:
        self._commits.put(None)

    def _run(self) -> None:
        while commit := self._commits.get():
            report = commit()
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(report)
            del commit, report  # An idle server would otherwise hold its last inputs and outputs.
