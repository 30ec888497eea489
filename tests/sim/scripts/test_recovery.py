"""What becomes of a call whose server crashes, or doubts its lease."""

import asyncio

from tests.sim import on_an_exclusive_store, on_both_stores
from tests.sim.scripts.stage import Stage, does
from toolkernel import RetryPolicy


@on_both_stores
async def test_a_call_is_recovered_three_times_at_most(sim):
    stage = await Stage.open(sim)
    await stage.submit("act_idempotently", does("hang"))
    for starts in range(1, 5):
        await asyncio.sleep(10)
        assert len(stage.started) == starts
        await stage.restart()

    assert (await stage.result()).is_unknown
    assert len(stage.started) == 4


@on_both_stores
async def test_a_cancel_that_was_requested_forbids_another_run(sim):
    stage = await Stage.open(sim, server={"kill_grace": 60})
    await stage.start("act_idempotently", does("hang"))
    await stage.cancel("c")
    await stage.cancel("later")
    await stage.restart()

    assert (await stage.result()).is_unknown
    assert (await stage.execute("act", id="later")).is_cancelled
    assert stage.started == ["c"]


@on_both_stores
async def test_a_waiting_call_is_checked_again(sim):
    stage = await Stage.open(sim)
    await stage.submit("act", does("busy"), retry=RetryPolicy(attempts=2, base=20))
    await stage.next("tool_retrying")
    del sim.tools["act"]
    await stage.restart()

    result = await stage.result()
    assert (result.error.kind, result.effect) == ("unknown_tool", "possible")


@on_both_stores
async def test_a_lost_attempt_is_judged_by_the_settings_that_it_began_with(sim):
    stage = await Stage.open(sim)
    await stage.start("act", does("hang"))
    await stage.replica.reload(act={"idempotent": True})
    await stage.restart()

    assert ((await stage.result()).outcome, stage.started) == ("unknown", ["c"])


@on_both_stores
async def test_a_call_whose_secrets_are_not_sent_again_ends(sim):
    stage = await Stage.open(sim, tools={"one_by_one": {"idempotent": True}})
    await stage.start("one_by_one", does("hang"), "started", secrets={"key": "hush"})
    await stage.submit("one_by_one", id="waiting", secrets={"key": "hush"})
    await stage.restart()

    results = [await stage.result(id) for id in ("started", "waiting")]
    endings = [(result.outcome, result.effect) for result in results]
    assert endings == [("unknown", "possible"), ("failure", "none")]
    assert all("secrets were lost" in result.content for result in results)
    assert stage.started == ["started"]


@on_an_exclusive_store
async def test_calls_wait_out_a_doubt_even_if_the_store_commits_and_keep_their_order(sim):
    sim.luck.policy_delay = lambda: 0  # Timers that are due together fire in any order.
    stage = await Stage.open(sim)
    for id in "abc":
        await stage.start("act_idempotently", does("late", "ok"), id)
    replica = stage.replica.server.running.kernel.replica
    replica.lease_in_doubt(0.1)
    for id in "abc":
        await stage.next("tool_retrying", id)
    for number in range(20):  # These are commits enough to use up every recovery.
        await stage.cancel(f"other{number}")
        await asyncio.sleep(1)
    assert stage.started == list("abc")
    replica.lease_renewed()

    for id in "abc":
        assert ((await stage.result(id)).content, (await stage.get(id)).call.attempt) == ("done", 2)
    assert stage.started == list("abcabc")
