"""Backoffs, timeouts, and the limits on how many calls run and how often."""

import asyncio
from itertools import pairwise

import pytest

from tests.sim import on_both_stores
from tests.sim.scripts.stage import Stage, does
from tests.support.plans import states, task
from toolkernel import RetryPolicy
from toolkernel_server.kernel.kernel import Kernel


def seconds_between(events):
    return [(b.timestamp - a.timestamp).total_seconds() for a, b in pairwise(events)]


async def starts(stage):
    return [event for event in await stage.events() if event.kind == "tool_started"]


@on_both_stores
async def test_a_retryable_failure_is_tried_again_after_a_growing_wait(sim):
    stage, retry = await Stage.open(sim), RetryPolicy(attempts=5, base=10, max=600)
    assert (await stage.execute("act", does("busy", "busy", "ok"), retry=retry)).output == "done"

    assert (await stage.get()).call.attempt == 3
    assert (await stage.next("tool_retrying")).reason == "busy"
    first, second = seconds_between(await starts(stage))
    assert 10 <= first < 20 <= second < 40


@on_both_stores
async def test_a_cancel_ends_a_backoff_and_keeps_the_earlier_effect(sim):
    stage = await Stage.open(sim)
    await stage.submit("act", does("busy"), retry=RetryPolicy(attempts=2, base=600, max=600))
    await stage.next("tool_retrying")
    await stage.cancel()

    result = await stage.result()
    assert (result.outcome, result.effect, stage.started) == ("cancelled", "possible", ["c"])


@on_both_stores
@pytest.mark.parametrize(("step", "effect"), [("hang", "possible"), ("late", "applied")])
async def test_a_timeout_stands_whatever_the_tool_then_does_and_is_not_retried(sim, step, effect):
    stage = await Stage.open(sim)
    result = await stage.execute("act", does(step), timeout=9, retry=RetryPolicy(attempts=3))

    assert (result.outcome, result.effect) == ("timeout", effect)
    assert await stage.steps() == ["started", "timed_out"]


@on_both_stores
async def test_a_request_cannot_extend_the_tools_timeout(sim):
    stage, began = await Stage.open(sim, tools={"act": {"timeout": 7}}), sim.now()

    assert "7 s" in (await stage.execute("act", does("hang"), timeout=3600)).content
    assert 7 <= sim.now() - began < 8


@on_both_stores
async def test_calls_past_max_concurrency_wait_in_order_with_their_timeouts_paused(sim):
    stage = await Stage.open(sim)
    await stage.start("one_by_one", does("hold"), "a")
    for id in "bcd":
        assert (await stage.submit("one_by_one", id=id, timeout=1)).call.state == "pending"
    await stage.cancel("c")
    await asyncio.sleep(30)
    stage.release()

    assert (await stage.result("d")).is_success
    assert stage.started == ["a", "b", "d"]
    assert await stage.steps("b") == ["queued", "started", "completed"]
    assert await stage.steps("c") == ["queued", "cancelled"]


@on_both_stores
async def test_a_rate_limit_spaces_out_starts(sim):
    stage = await Stage.open(sim, tools={"act": {"rate_limit": {"calls": 2, "per": 10}}})
    results = await stage.client.execute_batch([stage.call("act", id=id) for id in "abcdef"])

    assert all(result.is_success for result in results)
    events = await starts(stage)
    gaps = seconds_between(events[::2]) + seconds_between(events[1::2])
    assert gaps == pytest.approx([10] * 4, abs=0.01)


@on_both_stores
async def test_a_rate_limit_is_shared_in_turn(sim):
    stage = await Stage.open(sim, tools={"act": {"rate_limit": {"calls": 1, "per": 10}}})
    await stage.client.submit_batch([stage.call("act", id=f"n{n}") for n in range(50)], wait=False)
    await asyncio.sleep(5)

    assert (await sim.client_of("rival").execute("act", id="quiet")).is_success
    assert stage.started == ["n0", "quiet"]


@on_both_stores
async def test_tasks_that_wait_for_room_do_not_poll_and_a_cancel_withdraws_them(sim, monkeypatch):
    submit, tries = Kernel.submit, []
    monkeypatch.setattr(Kernel, "submit", lambda *given: tries.append(None) or submit(*given))
    stage = await Stage.open(sim, limits={"max_unfinished_calls": 2})
    await stage.submit("act", does("hang"), "other")
    plan = {"tasks": [task(f"t{n}", "act", does("hang")) for n in range(50)]}
    await stage.run_plan(plan, wait=False)
    await asyncio.sleep(30)
    assert len(tries) == 1 + 50

    await stage.client.plans.cancel("r")
    await stage.submit("act", does("hang"), "takes the room")
    run = await stage.run_plan(plan)
    assert (run.state, set(states(run).values())) == ("cancelled", {"cancelled"})
