"""A model's repeat races with the record that its earlier call has lost its caller."""

import asyncio

import pytest

from tests.sim import on_a_shared_store, on_both_stores
from tests.sim.scripts.shop import TIMEOUT, Shop
from toolkernel import AsyncClient, UnavailableError


@on_both_stores
@pytest.mark.parametrize("gate", ["commits", "acknowledgements"])
async def test_a_repeat_waits_for_its_replica_to_record_the_loss(sim, gate):
    shop = Shop(sim, "slow")
    a = await sim.start()
    await asyncio.sleep(1)
    getattr(a, gate).hold()
    await shop.abandon(first := shop.call(), after=0.2)
    preview = asyncio.create_task(shop.client.preview(shop.call()))
    repeat = asyncio.create_task(shop.ask())
    await asyncio.sleep(0.2)
    getattr(a, gate).release()

    assert (await repeat).result.output == "receipt 1" and len(shop.starts) == 1
    assert (await preview).repeat_of.id == first.id


@on_both_stores
async def test_a_replay_does_not_wait_for_a_loss_that_cannot_be_recorded(sim):
    shop = Shop(sim, "succeed", "hang")
    a = await sim.start()
    answered = await shop.ask({"order_id": "other"})
    leaving = asyncio.create_task(shop.abandon(shop.call()))
    await asyncio.sleep(0.5)
    a.fill_the_disk()
    await leaving
    assert (await shop.client.submit(answered.call)).replayed


@on_both_stores
@pytest.mark.parametrize("first", ["in doubt", "being reconciled"])
async def test_a_repeat_that_lost_its_caller_leaves_no_result_for_a_second_order(sim, first):
    async def find(run):
        await asyncio.sleep(3)
        return {"applied": True, "output": "found"}

    settings = {"idempotent": True} if first == "in doubt" else {"reconcile": "find"}
    shop = Shop(sim, "hang", "slow", **settings)
    sim.add_tool("find", find)
    await sim.start()
    await shop.client.submit(shop.call(), wait=False)
    await asyncio.sleep(TIMEOUT + 0.5)
    await shop.abandon(shop.call())
    repeat = await shop.ask()
    await asyncio.sleep(TIMEOUT)
    order = await shop.ask()

    assert repeat.result.is_success and not repeat.call.attempt
    assert order.call.attempt == 1 and len(set(shop.starts)) == 2


@on_a_shared_store
@pytest.mark.parametrize("is_in_a_batch", [False, True])
async def test_a_call_that_a_drain_leaves_behind_has_lost_its_caller(sim, is_in_a_batch):
    sim.configure(server={"drain_timeout": TIMEOUT})
    shop = Shop(sim, "slow", max_concurrency=1)
    a, b = await sim.start("a"), await sim.start("b")
    await a.client.submit(shop.call({"order_id": "other"}), wait=False)
    client = AsyncClient(reconnect_timeout=0, _transport=a.client._transport)
    call = shop.call()
    first = asyncio.create_task(
        client.submit_batch([call]) if is_in_a_batch else client.submit(call)
    )
    await asyncio.sleep(0.5)
    draining = asyncio.create_task(a.drain())
    with pytest.raises(UnavailableError):
        await first
    repeat = await shop.ask(client=b.client)
    await draining

    assert (repeat.result.output, repeat.call.attempt) == ("receipt 2", 0)


@on_a_shared_store
async def test_a_repeat_does_not_take_the_result_that_a_dead_replicas_repeat_was_due(sim):
    shop = Shop(sim, "slow")
    a, b = await sim.start("a"), await sim.start("b")
    await shop.abandon(shop.call(), a.client)
    second = asyncio.create_task(shop.abandon(shop.call(), b.client, after=TIMEOUT - 2.5))
    await asyncio.sleep(TIMEOUT - 3)
    b.crash()
    await second
    third = await shop.ask(client=a.client)
    await asyncio.sleep(2 * sim.lease)

    assert third.result.output == "receipt 1" and len(shop.starts) == 1


@on_a_shared_store
async def test_a_loss_that_waits_to_be_recorded_does_not_keep_a_replica_from_a_new_lease(sim):
    shop = Shop(sim)
    a = await sim.start()
    await asyncio.sleep(1)
    a.commits.hold()
    await shop.abandon(shop.call(), after=0.2)
    sim.store.sql.execute("DELETE FROM owners")
    await asyncio.sleep(sim.lease)
    a.commits.release()
    assert (await shop.ask()).result.is_success
