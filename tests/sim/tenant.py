"""The soak's tenant, with the requests that only the simulation makes."""

import asyncio

from msgspec.structs import replace

from soak.history import CallName, Cancel, Outage
from soak.model import Model
from soak.tenant import Tenant


class SimTenant(Tenant):
    def __init__(self, sim, name):
        super().__init__(name, [], sim.history)
        self.client = sim.client_of(name)
        self.clients = [self.client]
        self._sim = sim
        self._calls = []
        self._watching = asyncio.create_task(self.watch())

    def call(self, tool_name, *arguments, session_id="main", turn=0, **options):
        call = replace(
            super().call(tool_name, *arguments, **options), session_id=session_id, turn=turn
        )
        self._calls.append(call)
        return call

    def task(self, run_id, id, *arguments, **options):
        """Its mark is written out, because an expression would need an evaluator's process."""
        task = super().task(run_id, id, *arguments, **options)
        for step, path in ((task, id), (task.get("compensation"), f"{id}/undo")):
            if step:
                del step["input_from"]
                step["input"]["mark"] = self.mark(f"{run_id}/{path}")
        return task

    async def order(self, tool_name, chance):
        sim = self._sim
        clients = [sim.client_of(self.name, lambda r=r: r) for r in sim.replicas.values()]
        await Model(clients, sim.history, chance, sim.history.has_acted).order(
            self.new_order(), tool_name
        )

    async def result_of(self, call, client=None):
        """Send the call, or send it again, and return its result."""
        await self.send(client or self.client, [call])
        return self._history.answers[-1][1]

    async def await_result(self, call):
        """Return a call's result without sending it, and so without sending its secrets."""
        key = {"session_id": call.session_id, "turn": call.turn}
        while not (result := (await self.client.get_call(call.id, **key)).result):
            await asyncio.sleep(1)
        self._history.answers.append((self.mark(call.id), result))
        return result

    async def cancel(self, client, call):
        self._say(f"cancels {self.mark(call.id)}")
        await super().cancel(client, call)

    async def cancel_session(self, client, session_id, turn=None):
        """Cancel a session, or one turn of it. Its calls must have been made, if not yet sent."""
        what = f"the session {session_id}" + ("" if turn is None else f", turn {turn}")
        cancel = Cancel(self._sim.now(), is_remembered=turn is not None)
        for call in self._calls:
            if call.session_id == session_id and turn in (None, call.turn):
                self._history.cancels[CallName(self.mark(call.id))].append(cancel)
        self._say(f"cancels {what}")
        await client.cancel(session_id=session_id, turn=turn)
        cancel.answered = self._sim.now()
        self._say(f"has cancelled {what}")

    async def disable(self, client, tool_name):
        self._history.outages.append(outage := Outage(self.name, tool_name, self._sim.now()))
        await client.disable_tool(tool_name)
        outage.disable_answered = self._sim.now()
        self._say(f"has disabled {tool_name}")
        return outage

    async def enable(self, client, outage):
        self._say(f"enables {outage.tool_name}")
        outage.enable_sent = self._sim.now()
        await client.enable_tool(outage.tool_name)
        outage.enable_answered = self._sim.now()

    async def finish(self):
        await self.read_back()
        await self.await_watcher(10)
        self._watching.cancel()

    def _say(self, what):
        self._sim.trace.add(self.name, what)
