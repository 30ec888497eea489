"""Under load, lets new calls into the kernel in small groups, with a share for each scope.

A group goes through each stage together, and shares its commits. One call at a time would have
gRPC's code and ours push each other out of the processor's caches.

The groups also keep one scope's backlog from delaying another's call. gRPC hands over requests in
the order in which they came, so the backlog must not stay there. A group is therefore let in only
once requests have stopped arriving, or after `_LONGEST_WAIT`. That moves the backlog here, where a
scope that is not busy passes it.
"""

import asyncio
from collections import Counter, deque

_BUSY_FROM = 4  # With fewer requests in progress than this, a scope has none held.
_CALLS_PER_SCOPE = 16
# gRPC takes several turns of the loop to hand over a request that it has already read.
_QUIET_TURNS = 32
_LONGEST_WAIT = 0.02


class Arrivals:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._in_progress: Counter[str] = Counter()
        self._held: dict[str, deque[tuple[int, asyncio.Future[None]]]] = {}
        self._were_busy: set[str] = set()
        """The first of a burst finds nothing in progress, but the last group shows the load."""
        self._arrivals = 0

    def enter(self, scope: str, calls: int = 1) -> asyncio.Future[None] | None:
        """Return what the request must wait for, if anything. Either way, it must call `leave`."""
        self._in_progress[scope] += 1
        is_busy = self._in_progress[scope] >= _BUSY_FROM or scope in self._were_busy
        if not is_busy and scope not in self._held:
            return None
        if not self._held:
            self._start_gathering()
        self._arrivals += 1
        turn = self._loop.create_future()
        self._held.setdefault(scope, deque()).append((calls, turn))
        return turn

    def leave(self, scope: str) -> None:
        self._in_progress[scope] -= 1

    def _start_gathering(self) -> None:
        self._loop.call_soon(self._look, self._arrivals, 0, self._loop.time() + _LONGEST_WAIT)

    def _look(self, seen: int, quiet_turns: int, deadline: float) -> None:
        """Count turns of the loop, not time, so as to wait only while requests keep arriving."""
        quiet_turns = quiet_turns + 1 if self._arrivals == seen else 0
        if quiet_turns < _QUIET_TURNS and self._loop.time() < deadline:
            self._loop.call_soon(self._look, self._arrivals, quiet_turns, deadline)
            return
        self._were_busy = {scope for scope, held in self._held.items() if len(held) >= _BUSY_FROM}
        for queue in self._held.values():
            room = _CALLS_PER_SCOPE
            while queue and room > 0:
                calls, turn = queue.popleft()
                if not turn.cancelled():
                    room -= calls
                    turn.set_result(None)
        self._held = {scope: queue for scope, queue in self._held.items() if queue}
        if self._held:
            self._start_gathering()
