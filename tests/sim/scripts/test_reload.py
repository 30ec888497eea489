"""What a reload means for the calls that are waiting."""

import asyncio

from tests.sim import on_both_stores
from tests.sim.scripts.stage import Stage, does, rule


@on_both_stores
async def test_waiting_calls_are_checked_again_and_limits_hold(sim):
    stage = await Stage.open(sim)
    await stage.start("one_by_one", does("hold"), "first")
    for id in ("denied", "second", "third"):
        await stage.submit("one_by_one", {"name": id}, id)
    sim.configure(rules=[rule('input.name == "denied"', "deny")])
    await stage.replica.reload()
    assert (await stage.submit("one_by_one", {"name": "new"}, "new")).call.state == "pending"
    stage.release()

    assert (await stage.result("new")).is_success
    assert (await stage.result("denied")).error.kind == "denied"
    assert stage.started == ["first", "second", "third", "new"]


@on_both_stores
async def test_a_higher_limit_lets_waiting_calls_start(sim):
    stage = await Stage.open(sim)
    await stage.start("one_by_one", does("hang"), "first")
    await stage.submit("one_by_one", id="second")
    await stage.replica.reload(one_by_one={"max_concurrency": 2})

    async with asyncio.timeout(1):
        assert (await stage.result("second")).is_success
