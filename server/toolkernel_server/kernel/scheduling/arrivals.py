"""Under load, lets new calls into the kernel in small groups, with a share for each scope.

A group goes through each stage together, and shares its commits. One call at a time would have
gRPC's code and ours push each other out of the processor's caches.

The groups also keep one scope's backlog from delaying another's call, because the backlog waits
here, and a scope that is not busy passes it. Two rules keep it here:

- gRPC hands over requests in the order in which they came, so none may be left there. A group is
  let in only once requests have stopped arriving.
- The kernel and the store must not fill up either. While a backlog is left, the next group waits
  until the last has been recorded, or until the event loop is idle. The second condition lets
  commits grow on a slow disk, and keeps a slow policy engine from holding up other calls.

A scope that has the server to itself may be one group further ahead, so that the event loop works
on one group while the store commits the other.
"""

import asyncio
import math
from collections import defaultdict, deque

from toolkernel_server.concurrency.tally import Tally
from toolkernel_server.world import World

_BUSY_FROM = 4  # With fewer requests on their way to the store than this, a scope has none held.
# A scope's share of a group is smaller for a while after another scope has sent a call.
_SHARE_ALONE, _SHARE_BESIDE_OTHERS, _OTHERS_COUNT_FOR = 16, 4, 10.0
# gRPC takes several turns of the loop to hand over a request that it has already read.
_QUIET_TURNS = 32
# Where other work makes each turn slow, fewer are enough, if they have taken this many seconds.
_FEWEST_QUIET_TURNS, _QUIET_TIME = 6, 0.002
_LONGEST_GATHERING = 0.05
# The loop is idle if it has worked for less than a quarter of this many seconds.
_IDLE_CHECK = 0.002

Turn = asyncio.Future[None]


class Arrivals:
    def __init__(self, world: World) -> None:
        self._world = world
        self._loop = asyncio.get_running_loop()
        self._unrecorded = Tally()
        self._held = defaultdict[str, deque[tuple[int, Turn]]](deque)
        self._were_busy: set[str] = set()
        """The first of a burst finds nothing on its way, but the last group shows the load."""
        self._quiet_turns = 0
        self._last_arrival = 0.0
        self._last_scope = ""
        self._shared_until = -math.inf
        self._last_group: set[Turn] = set()
        self._awaited: set[Turn] = set()
        """The next group waits for these. They are the last group, or the one before it."""
        self._idle_check: asyncio.TimerHandle | None = None

    def enter(self, scope: str, calls: int) -> Turn | None:
        """Return what the request must wait for, if anything. Either way, it must call `leave`."""
        if self._last_scope not in ("", scope):
            self._shared_until = self._loop.time() + _OTHERS_COUNT_FOR
        self._last_scope = scope
        self._unrecorded.add(scope, 1)
        is_busy = self._unrecorded[scope] >= _BUSY_FROM or scope in self._were_busy
        if not is_busy and scope not in self._held:
            return None
        self._quiet_turns, self._last_arrival = 0, self._loop.time()
        if not self._held:
            self._start_gathering()
        turn = self._loop.create_future()
        self._held[scope].append((calls, turn))
        return turn

    def leave(self, scope: str, turn: Turn | None) -> None:
        """The request has been recorded, refused or given up."""
        self._unrecorded.add(scope, -1)
        self._last_group.discard(turn)
        self._awaited.discard(turn)
        if self._idle_check and not self._awaited:
            self._start_gathering()

    def _start_gathering(self) -> None:
        if self._idle_check:
            self._idle_check.cancel()
            self._idle_check = None
        self._loop.call_soon(self._gather, self._loop.time() + _LONGEST_GATHERING)

    def _gather(self, deadline: float) -> None:
        """Count turns of the loop, with no timer, so as to wait only while requests keep coming."""
        self._quiet_turns += 1
        now = self._loop.time()
        enough = _FEWEST_QUIET_TURNS if now - self._last_arrival > _QUIET_TIME else _QUIET_TURNS
        if self._quiet_turns < enough and now < deadline:
            self._loop.call_soon(self._gather, deadline)
            return
        self._let_a_group_in()
        if self._held and self._awaited:
            self._wait_for_idleness(self._loop.time() + _LONGEST_GATHERING)
        elif self._held:
            self._start_gathering()

    def _let_a_group_in(self) -> None:
        self._were_busy = {scope for scope, held in self._held.items() if len(held) >= _BUSY_FROM}
        is_shared = self._loop.time() < self._shared_until
        earlier_group, self._last_group = self._last_group, set()
        self._awaited = self._last_group if is_shared else earlier_group
        for scope, queue in list(self._held.items()):
            room = _SHARE_BESIDE_OTHERS if is_shared else _SHARE_ALONE
            while queue and room > 0:
                calls, turn = queue.popleft()
                if not turn.cancelled():
                    room -= calls
                    turn.set_result(None)
                    self._last_group.add(turn)
            if not queue:
                del self._held[scope]

    def _wait_for_idleness(self, deadline: float, worked_before: float = -math.inf) -> None:
        """The deadline is for a loop that other work keeps busy."""
        worked = self._world.thread_time()
        if worked - worked_before < _IDLE_CHECK / 4 or self._loop.time() > deadline:
            self._start_gathering()
        else:
            check = self._wait_for_idleness
            self._idle_check = self._loop.call_later(_IDLE_CHECK, check, deadline, worked)
