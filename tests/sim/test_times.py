"""A step is timed from when it is taken."""

import asyncio

from tests.sim import on_a_shared_store


@on_a_shared_store
async def test_a_call_that_is_cancelled_as_it_is_recorded_ends_after_its_cancel(sim):
    a, b, acme = await sim.start("a"), await sim.start("b"), sim.tenant()
    a.commits.hold()
    reply = asyncio.create_task(a.client.submit(call := acme.call("charge")))
    await asyncio.sleep(1)
    cancelled_at = sim.now()
    await acme.cancel(b.client, call)
    a.commits.release()

    assert (await reply).result.is_cancelled
    assert (await reply).call.finished_at.timestamp() > cancelled_at
