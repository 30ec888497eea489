"""A tool whose every start follows a script, and a model that calls it under new ids."""

import asyncio
from contextlib import aclosing
from itertools import count

from tests.sim import Home
from toolkernel import Effect, ErrorKind, ToolCall, ToolError
from toolkernel._shared import wire
from toolkernel.v1 import kernel_pb2 as pb

TIMEOUT = 5
MINUTE, HOUR, DAY = 60, 3600, 86400


class Shop:
    """`starts` has the idempotency key of each start. Once the script is over, a start succeeds."""

    def __init__(self, sim, *script, home=Home.WORKER, **settings):
        self.script, self.starts = list(script), []
        self.client = sim.client_of("acme")
        self._sim, self._ids = sim, count(1)
        sim.add_tool("order", self._order, home, timeout=TIMEOUT, **settings)

    async def _order(self, run):
        self.starts.append(run.context.idempotency_key)
        number = len(self.starts)
        match self.script.pop(0) if self.script else "succeed":
            case "hang":
                await asyncio.Event().wait()
            case "raise":
                raise RuntimeError("the script asks for this exception")
            case "decline":
                raise ToolError("The card was declined.")
            case "slowly decline":
                await asyncio.sleep(TIMEOUT - 1)
                raise ToolError("The card was declined.")
            case "busy":
                raise ToolError("The bank is busy.", retryable=True)
            case "late":
                await run.context.canceller.wait_async()
            case "slow":
                await asyncio.sleep(TIMEOUT - 1)
        return f"receipt {number}"

    def call(self, input=None, *, session_id="chat", id="", **fields):
        input = {"order_id": "A1", "amount": 5} if input is None else input
        id = id or f"call_{next(self._ids)}"
        return ToolCall.of("order", input, id=id, session_id=session_id, **fields)

    async def ask(self, input=None, *, client=None, context=None, **fields):
        """Send a call under a new id, and return the reply."""
        return await (client or self.client).submit(self.call(input, **fields), context=context)

    async def abandon(self, call, client=None, after=1):
        """Wait for the call and then go away without a cancel, as an agent that is killed does."""
        wire.write_call((request := pb.ExecuteRequest()).call, call)
        await _give_up((client or self.client)._transport.unary("Execute", request), after)

    async def abandon_batch(self, calls, after=1):
        async def read():
            async with aclosing(self.client._transport.stream("ExecuteBatch", request)) as items:
                async for _ in items:
                    pass

        request = pb.ExecuteBatchRequest()
        for call in calls:
            wire.write_call(request.calls.add(), call)
        await _give_up(read(), after)

    async def resolve(self, reply, effect, **more):
        call = reply.call
        await self.client.resolve(call.id, effect, session_id=call.session_id, **more)

    async def unresolved(self):
        return [call.id for call in (await self.client.list_calls(unresolved=True)).calls]


async def _give_up(work, after):
    waiting = asyncio.create_task(work)
    await asyncio.sleep(after)
    waiting.cancel()
    await asyncio.gather(waiting, return_exceptions=True)


def let_pass(replica, seconds):
    """Move the replica's clock on, which is quicker than sleeping through each renewal."""
    replica.skew += seconds


def is_held(reply, by):
    error, call = reply.result.error, reply.call
    is_denied = error and error.kind is ErrorKind.DENIED and reply.result.effect is Effect.NONE
    return bool(is_denied and not call.attempt and call.repeat_of.id == by.call.id)
