"""What is pruned when its retention ends, and what is kept for longer."""

import asyncio

import pytest

from tests.sim import on_both_stores
from tests.sim.scripts.stage import Stage, does, rule
from tests.support.calls import refusal
from tests.support.plans import chain, task
from toolkernel.v1.kernel_pb2 import WatchEventsRequest

RETENTION = 20
BRIEFLY = {"server": {"retention": RETENTION}}


async def let_a_retention_pass():
    await asyncio.sleep(RETENTION * 1.3)  # The server prunes four times in each.


@on_both_stores
async def test_pruning_spares_unfinished_calls_and_never_hides_a_hole(sim):
    stage = await Stage.open(sim, **BRIEFLY)
    await stage.start("act", does("hang"), "long")
    [artifact] = (await stage.execute("act", does("save"))).artifacts
    await asyncio.sleep(RETENTION - 1)
    assert await stage.kept() == {"long", "c"}

    await let_a_retention_pass()
    assert await stage.kept() == {"long"}
    with refusal("NOT_FOUND"):
        await stage.client.read_artifact(artifact)
    with refusal("OUT_OF_RANGE", "pruned"):
        await anext(stage.client.watch(after_sequence=1))
    assert [event.call.id for event in await stage.events()] == ["long"] * 2
    assert (await stage.submit("act", does("save"))).call.is_pruned


@on_both_stores
@pytest.mark.parametrize("source", ["watch", "list"])
async def test_a_cursor_from_an_empty_log_is_refused_after_pruning(sim, source):
    stage = await Stage.open(sim, **BRIEFLY)
    if source == "watch":
        stream = stage.client._transport.stream("WatchEvents", WatchEventsRequest(stop_at_end=True))
        [cursor] = {message.sequence async for message in stream}
    else:
        cursor = (await stage.client.list_calls()).sequence
    await stage.execute("act")
    await let_a_retention_pass()

    with refusal("OUT_OF_RANGE", "pruned"):
        await anext(stage.client.watch(after_sequence=cursor))


@on_both_stores
async def test_views_are_pruned(sim):
    client = (await Stage.open(sim, **BRIEFLY)).client
    view = await client.record_model_view("text", session_id="s", turn=1)
    await asyncio.sleep(RETENTION - 1)
    assert len(await client.list_model_views("s")) == 1

    await let_a_retention_pass()
    assert not await client.list_model_views("s")
    with refusal("NOT_FOUND"):
        await client.read_artifact(view.artifact)


@on_both_stores
async def test_calls_are_kept_as_long_as_their_run(sim):
    stage = await Stage.open(sim, **BRIEFLY)
    await stage.run_plan(chain(task("a", "act"), task("b", "act", does("hold"))), wait=False)
    await stage.next("tool_progress", "r/b")
    await stage.execute("act", id="plain")
    await let_a_retention_pass()
    assert await stage.kept() == {"r/a", "r/b"}
    assert (await stage.get("r/a", turn=-1)).result.output == "done"

    stage.release()
    await let_a_retention_pass()
    assert not await stage.kept()
    with refusal("NOT_FOUND"):
        await stage.client.plans.get("r")


@on_both_stores
async def test_a_resolution_keeps_its_call_and_its_run_for_another_retention(sim):
    stage = await Stage.open(sim, **BRIEFLY)
    await stage.execute("act", does("die"))
    await stage.run_plan(chain(task("pay", "act", does("die"))))
    await stage.execute("act", id="later")
    await asyncio.sleep(RETENTION - 1)
    await stage.client.resolve("c", "none", session_id="s")
    await stage.client.resolve("r/pay", "none", session_id="s", turn=-1)
    await stage.restart()
    await asyncio.sleep(RETENTION - 1)
    assert await stage.kept() == {"c", "r/pay"}
    assert await stage.steps() == ["started", "lost"]
    assert (await stage.client.plans.get("r")).state == "failed"

    await let_a_retention_pass()
    assert not await stage.kept()
    assert sim.store.sql.execute("SELECT count(*) FROM events").fetchone() == (0,)


@on_both_stores
async def test_sending_a_batch_again_does_not_repeat_a_call_that_was_pruned(sim):
    rules, limits = [rule('tool == "one_by_one"', "approve")], {"secrets_timeout": 900}
    stage = await Stage.open(sim, rules=rules, limits=limits, **BRIEFLY)
    calls = [stage.call("act", id="quick"), stage.call("one_by_one")]
    results = asyncio.create_task(stage.client.execute_batch(calls, secrets={"key": "hush"}))
    await let_a_retention_pass()
    assert await stage.kept() == {"c"}
    await stage.restart()
    await stage.decide("c", "approve")

    assert all(result.is_success for result in await results)
    assert stage.started == ["quick", "c"]
