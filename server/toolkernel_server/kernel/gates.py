"""First-come, first-served limits on how many calls run at once, or start in a given time."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Sequence


class Gate:
    """So many places. With `hold`, a place comes free that long after a start, not at the end."""

    __slots__ = ("_free", "_queue", "hold")

    def __init__(self, size: int, hold: float | None = None) -> None:
        self.hold = hold
        self._free = size
        self._queue: OrderedDict[Ticket, None] = OrderedDict()

    def enter(self, ticket: "Ticket") -> bool:
        """Take a place, or else join the queue."""
        if self._free:
            self._free -= 1
            return True
        self._queue[ticket] = None
        return False

    def give_up(self, ticket: "Ticket") -> None:
        self._queue.pop(ticket, None)

    def leave(self) -> None:
        if self._queue:
            self._queue.popitem(last=False)[0].let_through()
        else:
            self._free += 1


class Ticket:
    """One call's way through some gates. All calls take them in one order, so none deadlock."""

    __slots__ = ("_ahead", "_held", "_on_admitted")

    def __init__(self, gates: Sequence[Gate], on_admitted: Callable[[], None]) -> None:
        self._ahead = list(gates)
        self._held: list[Gate] = []
        self._on_admitted = on_admitted
        self._advance()

    @property
    def admitted(self) -> bool:
        return not self._ahead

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
                asyncio.get_running_loop().call_later(gate.hold, gate.leave)

    def release(self) -> None:
        if self._ahead:
            self._ahead[0].give_up(self)
        while self._held:
            self._held.pop().leave()

    def _advance(self) -> None:
        while self._ahead and self._ahead[0].enter(self):
            self._held.append(self._ahead.pop(0))
