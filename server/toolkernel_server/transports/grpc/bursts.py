"""Sets a scope's burst of RPCs aside until gRPC has handed over all of it.

gRPC hands over RPCs one at a time and in order, before their scope is known. So another scope's RPC
that comes after a burst waits for all the work that the server does in the meantime. That is least
if the burst's RPCs are only authorised. They are read, parsed and answered afterwards, when they
can take turns with other scopes.

We cannot see gRPC's queue, so a burst is known by its effect: the number of a scope's open RPCs
grows in every tick. A client that sends its next RPC as one ends has no burst, whatever its rate.
A steep and steady rise in traffic does look like one, so no RPC is set aside for long.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from toolkernel_server.concurrency.tally import Tally

_CROWD = 32  # A scope with fewer RPCs open is not watched.
_TICK, _LEAST_GROWTH = 0.05, 8
_LONGEST_WAIT = 3.0
_REFUSAL_COUNTS_FOR = 0.25
_RELEASED_PER_TURN = 4


class _Burst:
    def __init__(self, already_open: int) -> None:
        self.open_at_start = self.open_at_last_tick = already_open
        self.is_growing = True
        self.is_being_released = False
        self.waiting: deque[tuple[float, asyncio.Future[None]]] = deque()
        """Each RPC is here with the time at which it goes on, even if the burst is not over."""


class Bursts:
    def __init__(self, free: int, check_room: Callable[[int], None]) -> None:
        """The first `free` RPCs of a burst go on at once.

        `check_room` may refuse an RPC, given how many others its scope has open.
        """
        self._loop = asyncio.get_running_loop()
        self._free = free
        self._check_room = check_room
        self._open = Tally()
        self._bursts: dict[str, _Burst] = {}

    def enter(self, scope: str) -> asyncio.Future[None] | None:
        """Return what the RPC must wait for, if anything. Unless refused, it must call `leave`."""
        if (already := self._open.get(scope, 0)) < _CROWD:
            self._open[scope] = already + 1
            return None
        self._check_room(already)
        self._open[scope] = already + 1
        if (burst := self._bursts.get(scope)) is None:
            burst = self._bursts[scope] = _Burst(already)
            self._loop.call_later(_TICK, self._tick, scope, burst)
        if already - burst.open_at_start < self._free and not burst.waiting:
            return None
        turn = self._loop.create_future()
        burst.waiting.append((self._loop.time() + _LONGEST_WAIT, turn))
        return turn

    def leave(self, scope: str, was_turned_away: bool = False) -> None:
        """An RPC that was turned away counts for a little longer, so a burst of those shows too."""
        if was_turned_away:
            self._loop.call_later(_REFUSAL_COUNTS_FOR, self.leave, scope)
        else:
            self._open.add(scope, -1)

    def _tick(self, scope: str, burst: _Burst) -> None:
        burst.is_growing = self._open[scope] - burst.open_at_last_tick >= _LEAST_GROWTH
        burst.open_at_last_tick = self._open[scope]
        if not burst.is_growing:
            burst.open_at_start = self._open[scope]
        if not burst.is_being_released:
            self._release(burst)
        if burst.is_growing or burst.waiting:
            self._loop.call_later(_TICK, self._tick, scope, burst)
        else:
            del self._bursts[scope]

    def _release(self, burst: _Burst) -> None:
        """Let a few RPCs go on in each turn of the event loop, for as long as any are due."""
        waiting, burst.is_being_released = burst.waiting, False
        for _ in range(_RELEASED_PER_TURN):
            if not waiting or (burst.is_growing and waiting[0][0] > self._loop.time()):
                return
            if not (turn := waiting.popleft()[1]).cancelled():
                turn.set_result(None)
        burst.is_being_released = True
        self._loop.call_soon(self._release, burst)
