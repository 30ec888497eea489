"""Keeps long work from filling the event loop.

Scopes take turns at such work, and between turns there is a pause in which the loop is free for
everybody's small calls. A thread would be no better: it holds the GIL, and the loop has to win that
back at every I/O.

Some steps cannot be interrupted, such as checking a large input, which takes up to about a tenth of
a second. `wait_for_slice` keeps many of those from running back to back. Work that comes in small
items, such as reading a ledger, goes through `each`, which cuts it into slices. Work that is
small but comes in crowds, such as an event for each of 3,000 watchers, calls `wait_if_crowded`.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from toolkernel_server.concurrency.gates import Gate, Ticket
from toolkernel_server.units import KIB
from toolkernel_server.world import World

QUICK_BYTES = 32 * KIB
"""Work on a value up to this size need not wait for a turn."""

_T = TypeVar("_T")

# In a real pause, unlike in sleep(0), the store's threads get the GIL.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
# The first slice waits for no turn, so it is short. Most work ends within it.
_FIRST_SLICE, _SLICE = 0.002, 0.008


class Pacer:
    def __init__(self, world: World) -> None:
        self._monotonic = world.monotonic
        self._gate = Gate(1)
        self._crowd_began: float | None = None

    async def wait_for_slice(self, scope: str) -> None:
        """Wait for the scope's turn, which lasts until the caller next yields to the event loop."""
        ticket = await self._gate.acquire(scope)
        asyncio.get_running_loop().call_soon(self._pause_and_release, ticket, self._monotonic())

    async def wait_if_crowded(self, scope: str) -> None:
        """Go on at once, unless this turn of the event loop has had a slice of such work."""
        if self._crowd_began is None:
            self._crowd_began = self._monotonic()
            asyncio.get_running_loop().call_soon(self._end_crowd)
        elif self._monotonic() - self._crowd_began > _SLICE:
            await self.wait_for_slice(scope)

    async def each(self, scope: str, items: Iterable[_T]) -> AsyncIterator[_T]:
        """Yield the items, and pause whenever the work on them has filled a slice."""
        deadline = self._monotonic() + _FIRST_SLICE
        for item in items:
            if self._monotonic() > deadline:
                await self.pause(scope)
                deadline = self._monotonic() + _SLICE
            yield item

    async def pause(self, scope: str) -> None:
        """Leave the event loop free for a moment, and go on in the scope's next turn."""
        async with self._gate.slot(scope):
            await asyncio.sleep(_SHORTEST_PAUSE)

    def _end_crowd(self) -> None:
        self._crowd_began = None

    def _pause_and_release(self, ticket: Ticket, began: float) -> None:
        pause = min((self._monotonic() - began) / 4, _LONGEST_PAUSE)
        if pause < _SHORTEST_PAUSE:
            ticket.release()
        else:
            asyncio.get_running_loop().call_later(pause, ticket.release)
