"""What a call must hold before its tool starts, and the first step that follows from that."""

from collections.abc import Callable

from toolkernel_server.calls import states
from toolkernel_server.calls.records import CallRecord, Change
from toolkernel_server.catalog.sources import Source
from toolkernel_server.clock import now
from toolkernel_server.concurrency.gates import Gate, Ticket
from toolkernel_server.config.settings import Limits
from toolkernel_server.kernel.admission import Permit
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.kernel.scheduling.batches import Batch


class Slots:
    """One call's claim on its batch's slot and its tool's slots.

    It has one holder at a time, who must release it: `Reservation` until the call is recorded, and
    then the call's `LiveCall`. The `Batch` itself passes its slot on when the call has ended.
    """

    __slots__ = ("_claimed", "_runtime", "_source", "_ticket", "batch", "on_granted")

    def __init__(self, runtime: Runtime, batch: Batch | None) -> None:
        self.batch = batch
        self.on_granted: Callable[[], None] | None = None
        """It is called when the tool's slots, which `claim` had to queue for, have been granted."""
        self._runtime = runtime
        self._ticket: Ticket | None = None
        self._claimed: tuple[Gate, ...] = ()
        self._source: Source | None = None

    def claim(self, record: CallRecord) -> bool:
        """Return whether the call holds every slot. If not, it is now queued for the next one."""
        # A call whose attempt was lost has had its turn, even if its batch has failed since.
        if self.batch and not record.loss and not self.batch.admits(record.key):
            return False
        if self._ticket and self._ticket.admitted and self._claimed != self._gates(record):
            self.release()  # A reload has changed the tool's limits while the call waited.
        if self._ticket is None:
            self._claimed = self._gates(record)
            self._ticket = Ticket(self._claimed, record.key.scope, self._granted, record.size)
        return self._ticket.admitted

    def keep_open(self, permit: Permit) -> bool:
        """Keep the tool's executor open until the slots are released.

        Return False if a reload has come since the permit was given. It may have closed already.
        """
        if not self._runtime.admission.is_current(permit):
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
        if self._ticket or self._source:
            self.detach()()

    def detach(self) -> Callable[[], None]:
        """Leave the tool's slots taken, and return the function that releases them."""
        ticket, source, self._ticket, self._source = self._ticket, self._source, None, None

        def release() -> None:
            if ticket:
                ticket.release()
            if source:
                source.release()

        return release

    def _granted(self) -> None:
        if self.on_granted:
            self.on_granted()

    def _gates(self, record: CallRecord) -> tuple[Gate, ...]:
        tool = self._runtime.admission.next_tool(record)
        gates = tool.gates if tool else ()
        if tool and tool.affinity and record.key.session_id:
            # This comes first, so that a call which waits for its session blocks no other.
            key = record.key
            name = (tool.affinity, key.scope, key.session_id, *record.options.grant.identity)
            gates = (self._runtime.session_gates.setdefault(name, Gate(1)), *gates)
        # A limit on concurrency already bounds the memory of a tool's running calls. Otherwise the
        # scope's own budget comes first, so that a call waits for it without holding a shared slot.
        # A rate-limited tool has a budget to itself, so that its backlog blocks no other tool.
        if record.is_large and all(gate.hold is not None for gate in gates):
            return (self._runtime.running_bytes[gates], *gates)
        return gates


def approval_request(record: CallRecord, permit: Permit, limits: Limits) -> Change | None:
    """Return the step that asks for approval, if the policy wants one and none has been asked."""
    decision = permit.decision
    if decision.effect != "approve" or record.call.approval:
        return None
    seconds = decision.expires_in or limits.approval_timeout
    return states.ask(record, decision.reason, seconds, now(), limits)


def first_step(record: CallRecord, permit: Permit, slots: Slots, limits: Limits) -> Change:
    """Return the step that records a new call: as running, if it can have its slots at once."""
    if request := approval_request(record, permit, limits):
        return request
    step = states.start if slots.claim(record) and slots.keep_open(permit) else states.queue
    return step(record, record.call.created_at or now(), limits)
