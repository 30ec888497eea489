"""Streams a call's live output from the store.

Each round reads the call, and then the chunks. An attempt's chunks are all stored before the step
that ends it, so if the call showed the attempt as over, that round has read the whole of it.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator

from toolkernel import OutputPiece, Refusal, RefusedError, UnavailableError
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.chunks import Chunk
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import Status
from toolkernel_server.errors import not_recorded
from toolkernel_server.kernel.registry import Registry
from toolkernel_server.kernel.runtime import Runtime

_HEARTBEAT_EVERY = 10.0
_POLL_ANOTHER_REPLICA_EVERY = 0.075


class OutputReader:
    """One request's place in a call's output."""

    def __init__(
        self, runtime: Runtime, registry: Registry, key: CallKey, attempt: int, offset: int
    ) -> None:
        self._runtime = runtime
        self._registry = registry
        self._key = key
        self._attempt = attempt
        self._offset = offset
        self._is_masked = self._is_own = False
        self._told_of_cut = 0

    async def read(self, caller: Caller, follow: bool) -> AsyncGenerator[OutputPiece, None]:
        """A piece with nothing in it is a heartbeat."""
        status = await self._status()
        if self._attempt > status.attempt:
            message = f"{self._key} has had {status.attempt} attempts"
            raise RefusedError(Refusal.OUT_OF_RANGE, message)
        self._is_own = caller.has_made(status)
        self._attempt = self._attempt or status.attempt
        spoke_at = self._runtime.world.monotonic()
        while True:
            runner = self._registry.runners.get(self._key)
            written = runner.journal.next_write() if runner and follow else None
            status = await self._status()
            if status.erasure:
                return
            redact = self._runtime.catalog.redact_of(status.tool_name)  # A reload may add to it.
            self._is_masked = status.is_masked or bool(redact)
            self._attempt = self._attempt or min(status.attempt, 1)
            last = await self._runtime.store.read_output(self._key, self._attempt, None)
            must_wait = last is not None and not status.result and self._waits_for_the_end(last)
            if not (follow and must_wait):
                async for piece in self._pieces(last, status):
                    yield piece
                    spoke_at = self._runtime.world.monotonic()
                if not follow or (status.result and self._attempt == status.attempt):
                    return
                if self._attempt < status.attempt:
                    self._attempt, self._offset = self._attempt + 1, 0
                    continue
            if self._runtime.world.monotonic() - spoke_at >= _HEARTBEAT_EVERY:
                yield OutputPiece(attempt=self._attempt, offset=self._offset)
                spoke_at = self._runtime.world.monotonic()
            await self._wait(written)

    async def _status(self) -> Status:
        if status := await self._runtime.store.status(self._key):
            return status
        raise not_recorded(self._key)

    async def _wait(self, written: asyncio.Future[None] | None) -> None:
        if written:
            await asyncio.wait([written], timeout=_HEARTBEAT_EVERY)
        elif self._runtime.draining:
            raise UnavailableError("it is shutting down; read on from another")
        else:
            await asyncio.sleep(_POLL_ANOTHER_REPLICA_EVERY)

    def _waits_for_the_end(self, last: Chunk) -> bool:
        return self._is_masked or last.is_held or last.was_allowed

    def _is_withheld(self, last: Chunk, status: Status) -> bool:
        if not status.result:
            return self._waits_for_the_end(last)
        return last.is_held or (self._is_masked and not self._is_own)

    async def _pieces(
        self, last: Chunk | None, status: Status
    ) -> AsyncGenerator[OutputPiece, None]:
        if last and self._is_withheld(last, status):
            yield OutputPiece(attempt=self._attempt, offset=self._offset, withheld=True)
            return
        end = last.end if last else 0
        if self._offset > end:
            raise RefusedError(Refusal.OUT_OF_RANGE, f"the attempt has written {end:,} bytes")
        self._offset = max(0, end + self._offset) if self._offset < 0 else self._offset
        while last and self._offset < end:
            chunk: Chunk | None = last
            if self._offset < last.start:
                chunk = await self._runtime.store.read_output(
                    self._key, self._attempt, self._offset
                )
            if not chunk:
                raise RefusedError(Refusal.NOT_FOUND, "the output has just been pruned or erased")
            for piece in self._rest_of(chunk):
                yield piece
        if last and last.is_truncated and self._told_of_cut != self._attempt:
            self._told_of_cut = self._attempt
            yield OutputPiece(attempt=self._attempt, offset=end, truncated=True)

    def _rest_of(self, chunk: Chunk) -> Iterator[OutputPiece]:
        start = chunk.start
        for stream, data in chunk.pieces:
            if rest := data[self._offset - start :]:
                yield OutputPiece(
                    attempt=self._attempt, offset=self._offset, stream=stream, data=rest
                )
                self._offset += len(rest)
            start += len(data)
