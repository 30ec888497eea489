"""The service that the payment tools charge. No fault of a server reaches it."""

import asyncio

from tests.sim.loop import Process


class Bank:
    def __init__(self, sim):
        self._sim = sim
        self._process = Process()
        self._busy_until = 0
        self._voided = {}
        """For each mark, the attempts up to this number can no longer land."""

    async def charge(self, run, seconds):
        """Half of the time passes before the request leaves, and half before it lands.

        Once it has left, it lands even if its sender dies. It is never on its way beyond its
        attempt's timeout, which is all that the kernel assumes.
        """
        self._busy_until = max(self._busy_until, self._sim.now() + seconds)
        await asyncio.sleep(run.dispatched + seconds / 2 - self._sim.now())  # A freeze counts too.
        answered = asyncio.Event()
        delay = min(seconds / 2, run.deadline - self._sim.now())
        self._process.call_later(delay, self._land, run, answered)
        await answered.wait()

    async def await_stragglers(self):
        """A charge may land after its call has been answered, and the history must have it."""
        await asyncio.sleep(max(self._busy_until - self._sim.now(), 0) + 0.01)

    def has_charged(self, mark):
        return self._sim.history.charges[mark] > 0

    def void(self, mark):
        """Refuse every attempt that has been started so far, and return whether one has landed."""
        self._voided[mark] = self._sim.store.starts[mark]
        return self.has_charged(mark)

    def _land(self, run, answered):
        if run.call.attempt <= self._voided.get(run.mark, 0):
            self._sim.trace.add("bank", f"drops attempt {run.call.attempt} of {run.mark}")
            return
        is_keyed = self._sim.tools[run.call.tool_name].traits.is_idempotent
        if not (is_keyed and self.has_charged(run.mark)):
            self._sim.history.charges[run.mark] += 1
            self._sim.trace.add("bank", f"charges {run.mark}, for attempt {run.call.attempt}")
        answered.set()
