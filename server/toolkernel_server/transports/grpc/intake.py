"""Reads requests no faster than their scope's calls can be recorded.

gRPC's flow control leaves a request with its sender until we ask for it. A scope has only a few
requests being read at once, and a large one then waits until the scope has room for it in memory.
So a burst of large requests waits in its clients, and not here.

The first 64 KiB of a request arrive unasked, so waiting would not keep those out. They count
against a second allowance, past which a request is refused.
"""

import asyncio
from collections.abc import Callable
from typing import Any

import grpc

from toolkernel_server.concurrency.gates import Budget
from toolkernel_server.concurrency.tally import Tally
from toolkernel_server.errors import invalid, overloaded
from toolkernel_server.units import KIB, MIB

_READS_PER_SCOPE = 8
# A read that takes longer gives up its slot, so that a slow sender cannot hold up its scope.
_SLOW_READ = 1.0
_SMALL, _UNASKED = 4 * KIB, 64 * KIB
_BYTES_PER_SCOPE = 16 * MIB
_UNASKED_BYTES_PER_SCOPE = 128 * MIB


class _Readers:
    """These are a scope's requests that are being read, or wait to be."""

    def __init__(self) -> None:
        self.slots = asyncio.Semaphore(_READS_PER_SCOPE)
        self.count = 0
        self.large = 0


class Intake:
    def __init__(self, max_requests: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._max_requests = max_requests
        self._readers: dict[str, _Readers] = {}
        self._memory = Budget(_BYTES_PER_SCOPE)
        self._unasked = Tally()
        # One timer serves all the reads, because a timer for each costs more than a small read.
        self._deadlines: dict[object, tuple[float, asyncio.Semaphore]] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def read(
        self, scope: str, context: grpc.aio.ServicerContext[Any, Any]
    ) -> tuple[bytes, Callable[[], None] | None]:
        """Return the request and, unless it is small, a function that gives back its memory."""
        if (readers := self._readers.get(scope)) is None:
            readers = self._readers[scope] = _Readers()
        # We cannot see the size of a request that is not read, so large ones are taken for a sign.
        most = _UNASKED_BYTES_PER_SCOPE // _UNASKED if readers.large else self._max_requests
        if readers.count >= most:
            raise overloaded(f"{most:,} requests are already waiting to be read")
        readers.count += 1
        try:
            await readers.slots.acquire()
            self._deadlines[reading := object()] = self._loop.time() + _SLOW_READ, readers.slots
            if not self._timer:
                self._timer = self._loop.call_later(_SLOW_READ, self._release_slow_reads)
            try:
                data = await context.read()
                if not isinstance(data, bytes):
                    raise invalid("the request has no message")
                if len(data) <= _SMALL:
                    return data, None
                if len(data) <= _UNASKED:
                    return data, self._hold_unasked(scope, len(data))
                return data, await self._wait_for_memory(scope, len(data), readers, reading)
            finally:
                if self._deadlines.pop(reading, None):
                    readers.slots.release()
        finally:
            readers.count -= 1
            if not readers.count:
                del self._readers[scope]

    def _hold_unasked(self, scope: str, size: int) -> Callable[[], None]:
        def release() -> None:
            nonlocal size
            self._unasked.add(scope, -size)
            size = 0

        if self._unasked[scope] >= (most := _UNASKED_BYTES_PER_SCOPE):
            raise overloaded(f"over {most:,} bytes of requests are already waiting to be recorded")
        self._unasked.add(scope, size)
        return release

    async def _wait_for_memory(
        self, scope: str, size: int, readers: _Readers, reading: object
    ) -> Callable[[], None]:
        """The wait for memory is not the sender's fault, so it has no deadline."""
        has_slot = self._deadlines.pop(reading, None)
        readers.large += 1
        try:
            return (await self._memory.acquire(scope, size)).release
        finally:
            readers.large -= 1
            if has_slot:
                readers.slots.release()

    def _release_slow_reads(self) -> None:
        """The deadlines are in the order in which the reads began, so the first is the earliest."""
        self._timer = None
        for reading, (deadline, slots) in list(self._deadlines.items()):
            if deadline > self._loop.time():
                self._timer = self._loop.call_at(deadline, self._release_slow_reads)
                return
            del self._deadlines[reading]
            slots.release()
