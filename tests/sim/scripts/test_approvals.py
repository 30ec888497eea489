"""Approvals through expiries and restarts."""

import asyncio

from tests.sim import on_both_stores
from tests.sim.scripts.stage import Stage, does, rule
from tests.support.calls import refusal
from tests.support.plans import chain, states, task

ASK = [rule('tool == "one_by_one"', "approve")]


@on_both_stores
async def test_an_approval_expires_on_time_though_its_server_has_crashed(sim):
    stage = await Stage.open(sim, rules=[rule('tool == "act"', "approve", expires_in=60)])
    await stage.submit("act")
    await asyncio.sleep(30)
    await stage.restart()
    await asyncio.sleep(29)
    assert (await stage.get()).call.state == "awaiting_approval"

    await asyncio.sleep(2)
    reply = await stage.get()
    assert (reply.call.approval.decision, reply.result.error.kind) == ("expired", "denied")
    with refusal("FAILED_PRECONDITION"):
        await stage.decide("c", "approve")
    assert not stage.started


@on_both_stores
async def test_the_first_decision_wins_across_a_restart(sim):
    stage = await Stage.open(sim, rules=ASK)
    await stage.client.submit_batch([stage.call("one_by_one", id=id) for id in "abc"], wait=False)
    await stage.restart()
    first, again = [await stage.decide("b", "approve") for _ in range(2)]
    assert first.approval == again.approval
    await stage.decide("a", "deny", reason="Too much")
    with refusal("FAILED_PRECONDITION", "DENY"):
        await stage.decide("a", "approve")

    denied = await stage.result("a")
    assert (denied.error.kind, denied.effect) == ("denied", "none")
    assert "Too much" in denied.content
    assert (await stage.result("b")).is_success
    assert (await stage.get("c")).call.state == "awaiting_approval"
    assert stage.started == ["b"]


@on_both_stores
async def test_a_waiting_call_meets_the_rules_of_the_next_server(sim):
    stage = await Stage.open(sim)
    await stage.start("one_by_one", does("hang"), "first")
    await stage.submit("one_by_one")
    await stage.restart(rules=ASK)
    await stage.next("approval_requested", "c")

    assert await stage.steps() == ["queued", "approval_requested"]
    assert (await stage.events("c"))[0].call.approval is None


@on_both_stores
async def test_an_approval_in_mid_plan(sim):
    stage, plan = await Stage.open(sim, rules=ASK), chain(task("a", "act"), task("b", "one_by_one"))
    paused = await stage.run_plan(plan, through_approvals=False)
    assert paused.state == "awaiting_approval"
    await stage.restart()
    await stage.decide(paused.tasks[1].call.id, "approve", turn=paused.tasks[1].call.turn)
    assert (await stage.run_plan(plan, through_approvals=False)).state == "succeeded"

    beside = {"tasks": [task("ask", "one_by_one"), task("bad", "act", does("fail"))]}
    assert states(await stage.client.plans.run(beside)) == {"ask": "cancelled", "bad": "failed"}
