"""Keeps a worker from sending a message for each of a tool's many small writes."""

import threading
import time
from collections.abc import Callable

from toolkernel import OutputStream
from toolkernel._shared.text import pieces_of
from toolkernel_server.executors.python.messages import Output

_INTERVAL = 0.02
_SENDS_PER_INTERVAL = 20
_MAX_HELD_BYTES = 64 * 1024


class OutputBuffer:
    """The first writes of each interval go at once, so that a crash loses as little as it can."""

    def __init__(self, send: Callable[[Output], None]) -> None:
        self._send: Callable[[Output], None] | None = send
        self._lock = threading.RLock()
        self._held: Output | None = None
        self._interval_ends = 0.0
        self._sends_left = 0
        self._is_timer_set = False

    def write(self, stream: OutputStream, data: bytes) -> None:
        with self._lock:
            if (moment := time.monotonic()) > self._interval_ends:
                self._interval_ends, self._sends_left = moment + _INTERVAL, _SENDS_PER_INTERVAL
            for piece in pieces_of(data):
                if self._held and self._held.stream is not stream:
                    self._flush()
                self._held = self._held or Output(stream, bytearray())
                self._held.data += piece
                if self._sends_left > 0 or len(self._held.data) >= _MAX_HELD_BYTES:
                    self._flush()
            if self._held and not self._is_timer_set:
                self._is_timer_set = True
                timer = threading.Timer(_INTERVAL, self._on_timer)
                timer.daemon = True
                timer.start()

    def close(self) -> None:
        """Stop sending, so that a thread left by the tool cannot write for the next call."""
        with self._lock:
            self._flush()
            self._send = None

    def _on_timer(self) -> None:
        with self._lock:
            self._is_timer_set = False
            self._flush()

    def _flush(self) -> None:
        held, self._held = self._held, None
        if held and self._send:
            self._sends_left -= 1
            self._send(held)
