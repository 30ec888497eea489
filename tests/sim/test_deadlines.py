"""A reconciler's plain `false` is not believed while the lost attempt's request can still land."""

import asyncio

from tests.sim import on_an_exclusive_store, on_both_stores


@on_an_exclusive_store
async def test_a_start_whose_commit_was_slow_still_has_its_whole_timeout(sim):
    a, acme = await sim.start("a"), sim.tenant()
    await asyncio.sleep(1)
    a.acknowledgements.hold()
    answer = asyncio.create_task(acme.result_of(acme.call("pay", seconds=0.9)))
    await asyncio.sleep(5)
    a.at_the_next("dispatch", a.commits.hold)  # The disk is as slow for the next commit.
    a.acknowledgements.release()
    await asyncio.sleep(0.5)
    a.crash()
    a.commits.release()
    await a.start()

    assert (await answer).is_success
    await sim.check()
    assert sim.history.charges == {"acme:0": 1}


@on_both_stores
async def test_a_payment_starts_even_if_every_commit_outlasts_its_timeout(sim):
    await sim.start("a")
    sim.luck.commit_delay = lambda: 2

    assert (await sim.tenant().result_of(sim.tenant().call("pay"))).is_success
    await sim.check()
