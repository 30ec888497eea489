"""A key outlives its call's result, until `key_retention`."""

import asyncio

import pytest

from tests.sim import on_an_exclusive_store, on_both_stores
from tests.sim.scripts.shop import DAY, Shop
from toolkernel import Effect

SHORT = {"retention": 20, "key_retention": 200}


def count(sim, table):
    return sim.store.sql.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@on_both_stores
@pytest.mark.parametrize("ending", ["succeed", "decline"])
async def test_a_resend_after_retention_is_told_its_outcome_and_does_not_run(sim, ending):
    sim.configure(server=SHORT)
    shop = Shop(sim, ending)
    await sim.start()
    first = await shop.ask()
    await asyncio.sleep(60)
    assert count(sim, "calls") == 0
    [again, new] = await shop.client.submit_batch([first.call, shop.call({})])

    assert again.replayed and again.call.is_pruned and "result is gone" in again.result.content
    assert (again.result.outcome, again.result.effect) == (
        first.result.outcome,
        first.result.effect,
    )
    assert new.result.output == "receipt 2"
    await asyncio.sleep(240)
    assert count(sim, "tombstones") == 0
    assert (await shop.client.submit(first.call)).call.attempt == 1


@on_an_exclusive_store
@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_pruned_key_with_another_input_has_another_idempotency_key(sim, idempotent):
    sim.configure(server=SHORT)
    shop = Shop(sim, idempotent=idempotent)
    await sim.start()
    await shop.ask(id="call_0")
    await asyncio.sleep(60)
    assert count(sim, "tombstones") == (0 if idempotent else 1)
    assert (await shop.ask({"order_id": "B2"}, id="call_0")).result.output == "receipt 2"
    assert len(set(shop.starts)) == 2


@on_an_exclusive_store
async def test_a_call_that_never_ran_leaves_nothing(sim):
    sim.configure(server=SHORT)
    shop = Shop(sim)
    await sim.start()
    await shop.ask("not JSON")
    await asyncio.sleep(60)
    assert count(sim, "calls") == count(sim, "tombstones") == 0


@on_both_stores
@pytest.mark.parametrize("is_a_task", [False, True])
@pytest.mark.parametrize("is_resolved", [False, True])
async def test_an_unresolved_call_is_kept_whole(sim, is_a_task, is_resolved):
    sim.configure(server=SHORT)
    shop = Shop(sim, "hang")
    await sim.start()
    if is_a_task:
        await shop.client.plans.run({"tasks": [{"id": "t", "tool_name": "order"}]})
    else:
        await shop.ask()
    await shop.ask({})
    await asyncio.sleep(150)
    [call] = (await shop.client.list_calls()).calls
    key = {"session_id": call.session_id, "turn": call.turn}
    assert (await shop.client.get_call(call.id, **key)).result.is_timeout
    assert count(sim, "events") == 2 and await shop.unresolved() == [call.id]

    if is_resolved:
        await shop.client.resolve(call.id, Effect.APPLIED, **key)
    await asyncio.sleep(40 if is_resolved else 80)
    assert count(sim, "calls") == count(sim, "events") == 0


@on_an_exclusive_store
@pytest.mark.parametrize("pause", [0, 60])
async def test_an_erasure_drops_the_digests_of_inputs_and_keeps_the_keys(sim, pause):
    sim.configure(server=SHORT)
    shop = Shop(sim)
    await sim.start()
    await shop.ask(id="erased")
    await shop.ask(id="kept", session_id="another")
    await asyncio.sleep(pause)
    await shop.client.delete_session("chat")
    await asyncio.sleep(60)

    marks = sorted(mark for (mark,) in sim.store.sql.execute("SELECT mark FROM tombstones"))
    assert marks[0] < 16 <= marks[1]
    assert (await shop.ask({}, id="erased")).call.is_pruned


@on_an_exclusive_store
async def test_a_server_that_starts_with_its_clock_far_ahead_prunes_nothing_at_once(sim):
    shop = Shop(sim)
    a = await sim.start()
    first = await shop.ask()
    await a.drain()
    a.skew = 365 * DAY
    await a.start()
    await asyncio.sleep(300)
    a.skew = 0
    await asyncio.sleep(200)
    assert (await shop.client.submit(first.call)).result == first.result
