"""A policy engine's timeout counts only the time in which it could have answered."""

import asyncio

from tests.sim import on_an_exclusive_store
from tests.sim.scripts.stage import Stage


@on_an_exclusive_store
async def test_an_engine_is_not_charged_for_a_stalled_loop(sim):
    stage = await Stage.open(sim)
    (replica := stage.replica).policy.hold()
    answer = asyncio.create_task(stage.execute("act"))
    await replica.policy.reached()
    replica.freeze()
    await asyncio.sleep(60)
    replica.thaw()
    await asyncio.sleep(4)
    replica.policy.release()

    assert (await answer).is_success


@on_an_exclusive_store
async def test_an_engine_that_does_not_answer_in_five_seconds_denies(sim):
    stage, began = await Stage.open(sim), sim.now()
    stage.replica.policy.hold()

    assert (await stage.execute("act")).error.kind == "denied"
    assert 5 <= sim.now() - began < 5.5
