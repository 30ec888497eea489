"""The signal that asks a running tool to stop."""

import logging
import threading
from collections.abc import Callable

from toolkernel._shared.tool_error import ToolError

_log = logging.getLogger("toolkernel")


class Canceller:
    """A request to stop, which any thread can make, test or wait for. It cannot be undone."""

    __slots__ = ("_callbacks", "_lock", "_reason")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reason: str | None = None
        self._callbacks: dict[object, Callable[[], object]] = {}

    @property
    def cancelled(self) -> bool:
        return self._reason is not None

    @property
    def reason(self) -> str | None:
        """The first reason given, or None while not cancelled."""
        return self._reason

    def cancel(self, reason: str = "cancelled") -> bool:
        """Cancel, and run the callbacks. Return False if it was already cancelled."""
        with self._lock:
            if self._reason is not None:
                return False
            self._reason = reason
            callbacks, self._callbacks = self._callbacks, {}
        for callback in callbacks.values():
            _run(callback)
        return True

    def on_cancel(self, callback: Callable[[], object]) -> Callable[[], None]:
        """Run `callback` once on cancel, or now if that has happened. Returns an undo.

        It runs on the cancelling thread with no lock held, so it may use this canceller. It should
        not block. What it raises is logged, and does not keep other callbacks from running.
        """
        token = object()
        with self._lock:
            already_cancelled = self._reason is not None
            if not already_cancelled:
                self._callbacks[token] = callback
        if already_cancelled:
            _run(callback)

        def undo() -> None:
            with self._lock:
                self._callbacks.pop(token, None)

        return undo

    def wait(self, timeout: float | None = None) -> bool:
        """Block this thread until cancelled or for `timeout` seconds. Returns `cancelled`."""
        woken = threading.Event()
        undo = self.on_cancel(woken.set)
        woken.wait(timeout)
        undo()
        return self.cancelled

    async def wait_async(self) -> None:
        """Return when cancelled, without blocking the event loop."""
        import asyncio  # asyncio is slow to import, and most workers never need it.

        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        undo = self.on_cancel(lambda: loop.call_soon_threadsafe(woken.set))
        try:
            await woken.wait()
        finally:
            undo()

    def raise_if_cancelled(self) -> None:
        """Leave the tool, with a ToolError, if it has been asked to stop."""
        if self._reason is not None:
            raise ToolError(self._reason)


def _run(callback: Callable[[], object]) -> None:
    try:
        callback()
    except Exception:
        _log.exception("a cancel callback failed")
