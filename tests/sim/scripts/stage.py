"""What the scripts share: a session, and tools that do what their input says.

These are the twins, on virtual time, of `tests/support/calls.py` and `tests/support/tools.py`.
"""

import asyncio
from contextlib import aclosing

from tests.sim import Home
from tests.sim.loop import current_process
from toolkernel import ExecutionContext, ToolCall, ToolError

_TOOLS = {
    "act": {},
    "act_in_time": {"timeout": 5},
    "act_idempotently": {"idempotent": True},
    "one_by_one": {"max_concurrency": 1},
}


def does(*script):
    """Return a tool's input. Each start takes the script's next step, or its last."""
    return {"script": script}


def rule(when, effect, **more):
    return {"when": when, "effect": effect, **more}


async def die():
    """Kill the worker that this runs in."""
    current_process().kill()
    await asyncio.Event().wait()


class Stage:
    """A session's client, the server behind it, and a record of what its tools did."""

    def __init__(self, sim):
        self.sim, self.client, self.replica = sim, sim.client_of("acme"), None
        self.runs = []
        """It has each start of a tool, in order."""
        self.release = (latch := asyncio.Event()).set
        self._latch = latch
        for name, settings in _TOOLS.items():
            sim.add_tool(name, self._act, Home.WORKER, **settings)

    @classmethod
    async def open(cls, sim, **tables):
        """Start a server, with these tables of its config."""
        return await cls(sim).serve(**tables)

    async def serve(self, **tables):
        self.sim.configure(**tables)
        self.replica = await self.sim.start()
        return self

    async def restart(self, how="crash", **tables):
        """End the server by a "crash" or a "drain", and start the next."""
        self.replica.crash() if how == "crash" else await self.replica.drain()
        self.sim.configure(**tables)
        await self.replica.start()

    @property
    def started(self):
        return [run.call.id for run in self.runs]

    def keys(self, id):
        """Return the idempotency key of each start of the calls with this id."""
        return [run.context.idempotency_key for run in self.runs if run.call.id == id]

    def call(self, tool_name, input=None, id="c"):
        return ToolCall.of(tool_name, input, id=id, session_id="s")

    async def execute(self, tool_name, input=None, id="c", **options):
        return await self.client.execute(tool_name, input, id=id, session_id="s", **options)

    async def submit(self, tool_name, input=None, id="c", **options):
        """Return once the call is recorded."""
        return await self.client.submit(self.call(tool_name, input, id), wait=False, **options)

    async def start(self, tool_name, input=None, id="c", **options):
        """Return once the tool is running."""
        await self.submit(tool_name, input, id, **options)
        await self.next("tool_progress", id)

    async def run_plan(self, plan, **options):
        context = ExecutionContext(session_id="s")
        return await self.client.plans.run(plan, run_id="r", context=context, **options)

    async def next(self, kind, id=""):
        watch = self.client.watch(after_sequence=0, call_id=id, kinds=[kind])
        async with aclosing(watch) as events:
            return await anext(events)

    async def result(self, id="c"):
        async with aclosing(self.client.watch(after_sequence=0, call_id=id)) as events:
            return await anext(event.result async for event in events if hasattr(event, "result"))

    async def cancel(self, id="c"):
        return await self.client.cancel(id, session_id="s")

    async def decide(self, id, decision, **options):
        return await self.client.decide(id, decision, session_id="s", **options)

    async def get(self, id="c", **options):
        return await self.client.get_call(id, session_id="s", **options)

    async def kept(self):
        return {call.id for call in (await self.client.list_calls()).calls}

    async def events(self, id=""):
        events = self.client.watch(after_sequence=0, call_id=id, stop_at_end=True)
        return [event async for event in events]

    async def steps(self, id="c"):
        """Return the call's kinds of event, without progress."""
        kinds = [event.kind.removeprefix("tool_") for event in await self.events(id)]
        return [kind for kind in kinds if kind != "progress"]

    async def _act(self, run):
        self.runs.append(run)
        script, context = run.input.get("script", ["ok"]), run.context
        step = script[min(self.started.count(run.call.id), len(script)) - 1]
        context.progress("at work")
        for word in step.split(", "):
            match word:
                case "hold":
                    await self._latch.wait()
                case "hang":
                    await asyncio.Event().wait()
                case "late":
                    await context.canceller.wait_async()
                case "die":
                    await die()
                case "fail" | "busy":
                    raise ToolError(word, retryable=word == "busy")
                case "raise":
                    raise TimeoutError
                case "save":
                    context.artifacts.add("report.txt", "text")
                case _:
                    assert word == "ok"
        return "done"
