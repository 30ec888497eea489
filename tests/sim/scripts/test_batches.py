"""What one call's ending means for the others in its batch survives a drain and a crash."""

import asyncio

import pytest

from tests.sim import on_both_stores
from tests.sim.scripts.stage import Stage, does

IN_ORDER = {"max_concurrency": 1, "fail_fast": True, "wait": False}


async def release_during_a_drain(stage):
    asyncio.get_running_loop().call_later(0.25, stage.release)
    await stage.restart("drain")


@on_both_stores
@pytest.mark.parametrize("is_attached", [False, True])
async def test_a_failure_during_a_drain_cancels_the_rest(sim, is_attached):
    stage = await Stage.open(sim)
    backup = stage.call("act", does("hold, fail"), "backup")
    if is_attached:
        await stage.client.submit(backup, wait=False)
    await stage.client.submit_batch([backup, stage.call("act", id="delete")], **IN_ORDER)
    await stage.next("tool_progress")
    await release_during_a_drain(stage)

    result = await stage.result("delete")
    assert (result.outcome, result.effect) == ("cancelled", "none")
    assert "'backup'" in result.content
    assert ((await stage.result("backup")).outcome, stage.started) == ("failure", ["backup"])


@on_both_stores
async def test_a_success_during_a_drain_lets_the_rest_run_in_order(sim):
    stage = await Stage.open(sim)
    calls = [stage.call("act", does("hold"), id) for id in "abc"]
    await stage.client.submit_batch(calls, **IN_ORDER)
    await stage.next("tool_progress")
    await release_during_a_drain(stage)

    assert (await stage.result("c")).is_success
    assert stage.started == list("abc")


@on_both_stores
@pytest.mark.parametrize("fail_fast", [False, True])
async def test_a_batch_keeps_its_order_and_options_through_a_crash(sim, fail_fast):
    stage = await Stage.open(sim)
    calls = [stage.call("act", does("hang" if id == "z" else "ok"), id) for id in "zyxw"]
    batch = asyncio.create_task(
        stage.client.execute_batch(calls, max_concurrency=1, fail_fast=fail_fast)
    )
    await stage.next("tool_progress")
    await stage.restart()

    outcomes = [result.outcome for result in await batch]
    assert outcomes == ["unknown", *["cancelled" if fail_fast else "success"] * 3]
    assert stage.started == list("z" if fail_fast else "zyxw")


@on_both_stores
async def test_a_batch_heeds_a_call_that_it_attached_to_and_that_a_crash_loses(sim):
    stage = await Stage.open(sim)
    await stage.start("act", does("hang"), "backup")
    calls = [stage.call("act", does("hang"), "backup"), stage.call("act", id="delete")]
    await stage.client.submit_batch(calls, **IN_ORDER)
    await stage.restart()

    assert (await stage.result("backup")).is_unknown
    assert ((await stage.result("delete")).effect, stage.started) == ("none", ["backup"])


@on_both_stores
async def test_a_batch_still_waits_for_a_call_that_it_attached_to(sim):
    stage = await Stage.open(sim)
    await stage.start("act_idempotently", does("hold"), "first")
    calls = [stage.call("act_idempotently", does("hold"), "first"), stage.call("act", id="second")]
    await stage.client.submit_batch(calls, max_concurrency=1, wait=False)
    await stage.restart()
    await stage.next("tool_retrying")
    await asyncio.sleep(30)
    assert await stage.steps("second") == ["queued"]

    stage.release()
    assert (await stage.result("second")).is_success


@on_both_stores
async def test_a_failure_that_frees_a_slot_does_not_start_the_call_that_it_cancels(sim):
    stage = await Stage.open(sim)
    await stage.start("one_by_one", does("hold, fail"), "a")
    calls = [stage.call("one_by_one", does("hold, fail"), id) for id in "ab"]
    await stage.client.submit_batch(calls, fail_fast=True, wait=False)
    stage.release()

    await stage.result("b")
    assert await stage.steps("b") == ["queued", "cancelled"]
