"""An attempt's live output, on its way from the tool to the store.

A tool writes from any thread. The call's `CallRunner` takes a chunk when one is due, and stores it
before it takes the next, so the chunks are in order and all are stored before the result is.
Readers see only what is stored, which is why any replica can serve them.

Commands and workers stop being read while there is a backlog. A tool that runs in the server cannot
be made to wait, so only `max_output_bytes` bounds what it has waiting.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable

from toolkernel import OutputStream
from toolkernel_server.calls.chunks import Chunk
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.redaction.scrubbing import Scrubber
from toolkernel_server.units import KIB

# Writes that come within this time of each other share a commit.
_GATHER_FOR = 0.025
_CHUNK_BYTES = 256 * KIB
_PIECES_PER_CHUNK = 1000
_MAX_BACKLOG_BYTES = 2 * _CHUNK_BYTES

_OVERLAP_BYTES = 4 * KIB

_Pieces = list[tuple[OutputStream, bytes]]


class Screen:
    """Has the policy judge each stream in parts, which overlap so that none cuts a phrase."""

    def __init__(self, allows: Callable[[str], Awaitable[bool]]) -> None:
        self._allows = allows
        self._unjudged = {stream: bytearray() for stream in OutputStream}
        self._is_denied = False

    async def add(self, pieces: _Pieces) -> None:
        for stream, data in pieces:
            (unjudged := self._unjudged[stream]).extend(data)
            if len(unjudged) >= _CHUNK_BYTES:
                await self._judge(unjudged)
                del unjudged[:-_OVERLAP_BYTES]

    async def allows_all(self) -> bool:
        for unjudged in filter(None, self._unjudged.values()):
            await self._judge(unjudged)
        return not self._is_denied

    async def _judge(self, data: bytearray) -> None:
        self._is_denied = self._is_denied or not await self._allows(data.decode(errors="replace"))


class LiveOutput:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        on_due: Callable[[], None],
        scope: str,
        scrubber: Scrubber,
        max_bytes: int,
        screen: Screen | None,
    ) -> None:
        """With a screen, the output is held until the policy has allowed it."""
        self.is_due = False
        self._loop = loop
        self._on_due = on_due
        self._scope = scope
        self._room = max_bytes
        self._screen = screen
        self.is_truncated = False
        self._lock = threading.Lock()
        self._waiting: deque[tuple[OutputStream, bytearray]] = deque()
        self._waiting_bytes = 0
        self._backlog: asyncio.Future[None] | None = None
        self._scrubbing = {stream: scrubber.stream() for stream in OutputStream} if scrubber else {}
        self._end = 0

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def write(self, stream: OutputStream, data: bytes) -> None:
        with self._lock:
            self.is_truncated |= len(data) > self._room
            if not (data := data[: self._room]):
                return
            if not self._waiting:
                self._loop.call_soon_threadsafe(self._loop.call_later, _GATHER_FOR, self._fall_due)
            if not self._waiting or self._waiting[-1][0] is not stream:
                self._waiting.append((stream, bytearray()))
            self._waiting[-1][1].extend(data)
            self._room -= len(data)
            self._waiting_bytes += len(data)

    def backlog(self) -> asyncio.Future[None] | None:
        if self._waiting_bytes > _MAX_BACKLOG_BYTES or len(self._waiting) > _PIECES_PER_CHUNK:
            self._backlog = self._backlog or self._loop.create_future()
            self._fall_due()
        return self._backlog

    async def take(self) -> Chunk | None:
        """Return the next chunk, unless all of its bytes must wait for those that follow."""
        pieces = self._take_pieces()
        if self._backlog:
            self._backlog.set_result(None)
            self._backlog = None
        if self._scrubbing:
            pieces = await run_on_thread(self._scope, lambda: self._scrub(pieces))
        if self._screen:
            await self._screen.add(pieces)
        return self._chunk(pieces, is_held=bool(self._screen)) if pieces else None

    async def last_chunk(self, is_allowed: bool) -> Chunk | None:
        """Return what is left to store once all has been taken, and the policy has answered."""
        pieces = [
            (stream, data)
            for stream, scrubbing in self._scrubbing.items()
            if (data := scrubbing.end(is_cut=self.is_truncated))
        ]
        was_allowed = bool(self._screen and is_allowed and await self._screen.allows_all())
        if not (pieces or self.is_truncated or was_allowed):
            return None
        is_held = bool(self._screen) and not was_allowed
        return self._chunk(
            pieces, is_held=is_held, was_allowed=was_allowed, is_truncated=self.is_truncated
        )

    def _fall_due(self) -> None:
        if self._waiting:
            self.is_due = True
            self._on_due()

    def _take_pieces(self) -> _Pieces:
        pieces: _Pieces = []
        room = _CHUNK_BYTES
        with self._lock:
            while self._waiting and room and len(pieces) < _PIECES_PER_CHUNK:
                stream, buffer = self._waiting[0]
                pieces.append((stream, data := bytes(buffer[:room])))
                del buffer[:room]
                room -= len(data)
                if not buffer:
                    self._waiting.popleft()
            self._waiting_bytes -= _CHUNK_BYTES - room
            self.is_due = bool(self._waiting)
        return pieces

    def _scrub(self, pieces: _Pieces) -> _Pieces:
        scrubbed = [(stream, self._scrubbing[stream].write(data)) for stream, data in pieces]
        return [piece for piece in scrubbed if piece[1]]

    def _chunk(self, pieces: _Pieces, **flags: bool) -> Chunk:
        chunk = Chunk(self._end, pieces, **flags)
        self._end = chunk.end
        return chunk
