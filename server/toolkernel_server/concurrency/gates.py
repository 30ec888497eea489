"""Shares a limited number of slots: in turn between scopes, and in order within each.

A free slot goes to the waiting scope that was served longest ago. So a scope that has just arrived
gets the next slot however long another's queue is, and no scope can be passed over for ever.

A call may need several gates, such as its tool's `max_concurrency` and then a worker. It keeps each
slot while it queues for the next. If another scope is waiting for a slot that it keeps, it goes to
the front of its own scope's queue (priority inheritance). Otherwise that scope would wait for all
of this one's backlog.
"""

import asyncio
import sys
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import count

_MOST_IDLE_SCOPES = 32


class Gate:
    """A number of slots. It belongs to one event loop.

    With `per_scope`, no scope holds more than that many, so some are always left for the others.
    With `hold` it is a rate limit: a slot comes free that many seconds after its use begins.
    """

    __slots__ = (
        "__weakref__",
        "_clock",
        "_free",
        "_held",
        "_per_scope",
        "_queues",
        "_served_at",
        "_size",
        "hold",
    )

    def __init__(self, size: int, hold: float | None = None, *, per_scope: int | None = None):
        self.hold = hold
        self._size = self._free = size
        self._per_scope = per_scope or size
        self._held: dict[str, int] = {}
        # A scope's tickets are grouped by the gates that they hold, each with its time of arrival.
        self._queues: dict[str, dict[tuple[Gate, ...], OrderedDict[Ticket, int]]] = {}
        self._served_at: dict[str, int] = {}
        self._clock = count(1)

    def resize(self, size: int, hold: float | None) -> None:
        """Change a gate that has no `per_scope`. Whoever holds a slot keeps it."""
        self._free += size - self._size
        self._size = self._per_scope = size
        self.hold = hold
        self._serve_the_queues()

    async def acquire(self, scope: str, weight: int = 1) -> "Ticket":
        """Wait for a slot. The caller must release the ticket."""
        admitted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        ticket = Ticket(
            [self], scope, lambda: None if admitted.done() else admitted.set_result(None), weight
        )
        if not ticket.admitted:
            try:
                await admitted
            except BaseException:
                ticket.release()
                raise
        return ticket

    @asynccontextmanager
    async def slot(self, scope: str, weight: int = 1) -> AsyncIterator[None]:
        """Wait for a slot, and hold it for the length of the block."""
        ticket = await self.acquire(scope, weight)
        try:
            yield
        finally:
            ticket.release()

    def enter(self, ticket: "Ticket") -> bool:
        """Take a slot and return True, or else join the queue."""
        if ticket.scope not in self._queues and self._has_room_for(ticket):
            self._take(ticket)
            return True
        groups = self._queues.setdefault(ticket.scope, {})
        groups.setdefault(ticket.held, OrderedDict())[ticket] = next(self._clock)
        return False

    def withdraw(self, ticket: "Ticket") -> None:
        """Take a ticket out of the queue, if it is there."""
        self._dequeue(ticket)
        self._serve_the_queues()

    def leave(self, scope: str, weight: int) -> None:
        self._free += (cost := self._cost(weight))
        if left := self._held.pop(scope, 0) - cost:
            self._held[scope] = left
        self._serve_the_queues()
        if not self._held:
            self._served_at.clear()
        elif len(self._served_at) > 2 * (len(self._held) + len(self._queues)) + _MOST_IDLE_SCOPES:
            self._forget_idle_scopes()

    def _forget_idle_scopes(self) -> None:
        """This is not done as each leaves, or one that came straight back would pass for new."""
        present = self._held.keys() | self._queues.keys()
        self._served_at = {scope: at for scope, at in self._served_at.items() if scope in present}

    def _cost(self, weight: int) -> int:
        return 1

    def _has_room_for(self, ticket: "Ticket") -> bool:
        room = min(self._free, self._per_scope - self._held.get(ticket.scope, 0))
        return self._cost(ticket.weight) <= room

    def _serve_the_queues(self) -> None:
        while self._free > 0 and self._queues:
            firsts = map(self._first_of, self._queues)
            if not (ready := list(filter(self._has_room_for, firsts))):
                return
            ticket = min(ready, key=lambda each: self._served_at.get(each.scope, 0))
            self._dequeue(ticket)
            self._take(ticket)
            ticket.let_through()

    def _first_of(self, scope: str) -> "Ticket":
        groups = self._queues[scope]

        def rank(held: tuple[Gate, ...]) -> tuple[bool, int]:
            blocks_another = any(other != scope for gate in held for other in gate._queues)
            return not blocks_another, next(iter(groups[held].values()))

        return next(iter(groups[min(groups, key=rank)]))

    def _take(self, ticket: "Ticket") -> None:
        self._free -= (cost := self._cost(ticket.weight))
        self._held[ticket.scope] = self._held.get(ticket.scope, 0) + cost
        self._served_at[ticket.scope] = next(self._clock)

    def _dequeue(self, ticket: "Ticket") -> None:
        groups = self._queues.get(ticket.scope, {})
        if queue := groups.get(ticket.held):
            queue.pop(ticket, None)
            if not queue:
                del groups[ticket.held]
            if not groups:
                del self._queues[ticket.scope]


class Budget(Gate):
    """Gives each scope so much of something, such as bytes, of which a ticket takes its weight.

    A ticket that weighs more than the whole budget passes alone.
    """

    __slots__ = ()

    def __init__(self, per_scope: int) -> None:
        super().__init__(sys.maxsize, per_scope=per_scope)

    def _cost(self, weight: int) -> int:
        return min(weight, self._per_scope)


class Ticket:
    """One call's claim on some gates. All calls take them in one order, so none deadlock.

    `on_admitted` is called when the ticket passes its last gate, unless it does so at once.
    """

    __slots__ = ("_ahead", "_held", "_on_admitted", "scope", "weight")

    def __init__(
        self, gates: Sequence[Gate], scope: str, on_admitted: Callable[[], None], weight: int = 1
    ) -> None:
        self.scope = scope
        self.weight = weight
        self._ahead = list(gates)
        self._held: list[Gate] = []
        self._on_admitted = on_admitted
        self._advance()

    @property
    def admitted(self) -> bool:
        return not self._ahead

    @property
    def held(self) -> tuple[Gate, ...]:
        return tuple(self._held)

    def let_through(self) -> None:
        self._held.append(self._ahead.pop(0))
        self._advance()
        if self.admitted:
            self._on_admitted()

    def use(self) -> None:
        """The tool is starting, so its rate limit's clock runs from now."""
        for gate in tuple(self._held):
            if gate.hold is not None:
                self._held.remove(gate)
                asyncio.get_running_loop().call_later(
                    gate.hold, gate.leave, self.scope, self.weight
                )

    def release(self) -> None:
        """Give up the ticket's slots and its place in a queue. A second call does nothing."""
        if self._ahead:
            self._ahead[0].withdraw(self)
        # The first gate is left first, so that whoever waited there can compete for the next.
        while self._held:
            self._held.pop(0).leave(self.scope, self.weight)

    def _advance(self) -> None:
        while self._ahead and self._ahead[0].enter(self):
            self._held.append(self._ahead.pop(0))
