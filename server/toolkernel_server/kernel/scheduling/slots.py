"""What a call must hold before its tool starts: its batch's slot, and its tool's slots."""

from collections.abc import Callable
from functools import partial

from toolkernel_server.calls.request import LARGE_REQUEST_BYTES, CallKey
from toolkernel_server.calls.status import Status
from toolkernel_server.catalog.sources import Source
from toolkernel_server.concurrency.gates import Budget, Gate, Ticket
from toolkernel_server.kernel.admission import Permit
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.kernel.scheduling.batches import Batch
from toolkernel_server.units import MIB

_RUNNING_BYTES_PER_SCOPE = 128 * MIB


class Slots:
    """One call's claims. The `Batch` itself passes its slot on when the call has ended."""

    __slots__ = ("_batch", "_claimed", "_key", "_on_granted", "_runtime", "_source", "_ticket")

    def __init__(
        self, runtime: Runtime, key: CallKey, batch: Batch | None, on_granted: Callable[[], None]
    ) -> None:
        """`on_granted` is called when a slot that `claim` had to queue for has been granted."""
        self._runtime = runtime
        self._key = key
        self._batch = batch
        self._on_granted = on_granted
        self._ticket: Ticket | None = None
        self._claimed: tuple[Gate, ...] = ()
        self._source: Source | None = None

    def claim(self, status: Status) -> bool:
        """Return whether the call holds every slot. If not, it is now queued for the next one."""
        batch = self._batch
        # A call whose attempt was lost has had its turn, even if its batch has failed since.
        if batch and not (status.reconciling or batch.admits(self._key, self._on_granted)):
            return False
        if self._ticket and self._ticket.admitted and self._claimed != self._gates(status):
            self.release()  # A reload has changed the tool's limits while the call waited.
        if self._ticket is None and (gates := self._gates(status)):
            self._claimed = gates
            self._ticket = Ticket(gates, self._key.scope, self._on_granted, status.request_size)
        return self._ticket is None or self._ticket.admitted

    def keep_open(self, permit: Permit) -> bool:
        """Keep the tool's executor open until the slots are released.

        Return False if a reload has come since the permit was given. It may have closed already.
        """
        if permit.guards is not self._runtime.toolset.guards:
            return False
        earlier, self._source = self._source, permit.tool.source
        self._source.acquire()
        if earlier:
            earlier.release()
        return True

    def start_rate_clock(self) -> None:
        if self._ticket:
            self._ticket.use()

    def release(self) -> None:
        """Give up the tool's slots, or the place in their queue. The call may claim them again."""
        ticket, source, self._ticket, self._source = self._ticket, self._source, None, None
        _release(ticket, source)

    def close(self) -> None:
        """Release the slots for good. The callback goes too, since it would keep a cycle alive."""
        self.release()
        if self._batch:
            self._batch.stop_waiting(self._key)
        del self._on_granted

    def detach(self) -> Callable[[], None]:
        """Leave the tool's slots taken, and return the function that releases them."""
        ticket, source, self._ticket, self._source = self._ticket, self._source, None, None
        return partial(_release, ticket, source)

    def _gates(self, status: Status) -> tuple[Gate, ...]:
        tool = self._runtime.catalog.next_tool(status)
        gates = tool.gates if tool else ()
        if tool and tool.affinity and (key := self._key).session_id:
            # This comes first, so that a call which waits for its session blocks no other.
            name = (tool.affinity, key.scope, key.session_id, *status.sender)
            gates = (self._runtime.session_gates.setdefault(name, Gate(1)), *gates)
        # A limit on concurrency already bounds the memory of a tool's running calls. Otherwise the
        # scope's own budget comes first, so that a call waits for it without holding a shared slot.
        # A rate-limited tool has a budget to itself, so that its backlog blocks no other tool.
        if status.request_size > LARGE_REQUEST_BYTES and all(
            gate.hold is not None for gate in gates
        ):
            budget = self._runtime.running_bytes.setdefault(gates, Budget(_RUNNING_BYTES_PER_SCOPE))
            return (budget, *gates)
        return gates


def _release(ticket: Ticket | None, source: Source | None) -> None:
    if ticket:
        ticket.release()
    if source:
        source.release()
