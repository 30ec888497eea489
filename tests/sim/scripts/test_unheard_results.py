"""A repeat gets the result of a call that has lost its caller, and of no other."""

import asyncio

import pytest

from tests.sim import on_an_exclusive_store, on_both_stores
from tests.sim.scripts.shop import MINUTE, TIMEOUT, Shop, is_held, let_pass
from toolkernel import (
    Decision,
    Event,
    EventSink,
    UnavailableError,
)


@on_both_stores
@pytest.mark.parametrize("pause", [0, 9 * MINUTE])
async def test_one_repeat_gets_the_result_that_a_lost_caller_never_had(sim, pause):
    shop = Shop(sim, "slow")
    await sim.start()
    await shop.abandon(first := shop.call())
    await asyncio.sleep(pause)
    preview = await shop.client.preview(shop.call())
    repeat, order = await shop.ask(), await shop.ask()

    assert preview.repeat_of.id == repeat.call.repeat_of.id == first.id
    assert (repeat.result.output, repeat.call.attempt) == ("receipt 1", 0)
    assert "never reached its caller" in repeat.result.content
    assert order.result.output == "receipt 2" and len(set(shop.starts)) == 2


@on_both_stores
@pytest.mark.parametrize("then", ["resend", "resend early", "get", "ten minutes"])
async def test_a_repeat_runs_once_the_lost_result_is_asked_for_or_old(sim, then):
    shop = Shop(sim, "slow")
    a = await sim.start()
    await shop.abandon(first := shop.call())
    await asyncio.sleep(0.1 if then == "resend early" else TIMEOUT)
    if then == "get":
        await shop.client.get_call(first.id, session_id="chat")
    elif then == "ten minutes":
        let_pass(a, 10 * MINUTE)
    else:
        await shop.client.submit(first, wait=then == "resend")
    assert (await shop.ask()).call.attempt == 1


@on_an_exclusive_store
async def test_a_person_who_looks_at_a_lost_result_does_not_take_it_from_the_model(sim):
    shop = Shop(sim, "slow")
    await sim.start()
    await shop.abandon(first := shop.call())
    await asyncio.sleep(TIMEOUT)
    await shop.client.get_call(first.id, session_id="chat", peek=True)
    assert (await shop.ask()).result.output == "receipt 1"


@on_both_stores
@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_an_agent_that_is_killed_again_and_again_has_one_effect(sim, is_cancelled):
    shop = Shop(sim, "slow")
    await sim.start()
    await shop.abandon(shop.call())
    await shop.abandon(second := shop.call(), after=0.5)
    third = asyncio.create_task(shop.ask())
    await asyncio.sleep(0.5)
    if is_cancelled:
        await shop.client.cancel(second.id, session_id="chat")
    assert (await third).result.output == "receipt 1" and len(shop.starts) == 1


@on_both_stores
@pytest.mark.parametrize("gate", ["commits", "acknowledgements"])
async def test_a_caller_that_goes_while_its_call_is_being_recorded_is_lost_too(sim, gate):
    shop = Shop(sim, "slow")
    a = await sim.start()
    await asyncio.sleep(1)
    getattr(a, gate).hold()
    await shop.abandon(shop.call(), after=0.2)
    await asyncio.sleep(0.1)
    getattr(a, gate).release()
    await asyncio.sleep(0.1)
    assert (await shop.ask()).result.output == "receipt 1" and len(shop.starts) == 1


@on_both_stores
async def test_a_repeat_that_waits_for_a_lost_callers_result_is_held_if_that_is_in_doubt(sim):
    shop = Shop(sim, "hang")
    await sim.start()
    await shop.abandon(first := shop.call())
    repeat = await shop.ask()
    assert is_held(repeat, by=await shop.client.get_call(first.id, session_id="chat"))


@on_both_stores
async def test_the_repeat_of_a_call_that_waited_through_a_crash_gets_its_result(sim):
    shop = Shop(sim, "hang", "slow", max_concurrency=1)
    a = await sim.start()
    await shop.client.submit(shop.call({"order_id": "other"}), wait=False)
    leaving = asyncio.create_task(shop.abandon(shop.call(), after=2))
    await asyncio.sleep(1)
    a.crash()
    await leaving
    await a.start()
    assert (await shop.ask()).result.output == "receipt 2" and len(shop.starts) == 2


@on_both_stores
async def test_identical_calls_that_waited_through_a_crash_both_run(sim):
    shop = Shop(sim, "hang", max_concurrency=1)
    a = await sim.start()
    await shop.client.submit(shop.call({"order_id": "other"}), wait=False)
    both = asyncio.create_task(shop.client.execute_batch([shop.call(), shop.call()]))
    await asyncio.sleep(1)
    a.crash()
    await a.start()
    assert {each.output for each in await both} == {"receipt 2", "receipt 3"}


@on_both_stores
@pytest.mark.parametrize("end", ["crash", "drain"])
async def test_a_repeat_goes_on_waiting_after_its_server_has_stopped(sim, end):
    shop = Shop(sim, "hang", idempotent=True)
    a = await sim.start()
    await shop.abandon(shop.call())
    repeat = asyncio.create_task(shop.ask())
    await asyncio.sleep(1)
    a.crash() if end == "crash" else await a.drain()
    await a.start()
    assert ((await repeat).result.output, (await repeat).call.attempt) == ("receipt 2", 0)


@on_both_stores
async def test_a_batch_that_a_crash_cut_short_has_lost_its_finished_calls_too(sim):
    shop = Shop(sim, "succeed", "succeed", "hang", "succeed")
    a = await sim.start()
    heard = await shop.ask({"order_id": "before"})
    inputs = [{"order_id": "quick"}, {"order_id": "slow"}]
    waiting = asyncio.create_task(shop.abandon_batch(list(map(shop.call, inputs)), after=3))
    await asyncio.sleep(1)
    a.crash()
    await waiting
    await a.start()
    quick, slow = await shop.client.submit_batch(map(shop.call, inputs))

    assert (quick.result.output, quick.call.attempt, slow.call.attempt) == ("receipt 2", 0, 0)
    assert (await shop.ask(heard.call.input)).call.attempt == 1


@on_both_stores
async def test_a_restart_does_not_lose_a_caller_that_was_told_of_a_pause(sim):
    shop = Shop(sim, traits={"needs_approval": True})
    a = await sim.start()
    first = await shop.client.submit(shop.call(), through_approvals=False)
    await a.drain()
    await a.start()
    await shop.client.decide(first.call.id, Decision.APPROVE, session_id="chat")
    await asyncio.sleep(1)
    assert (await shop.client.submit(shop.call(), through_approvals=False)).call.approval


@on_an_exclusive_store
async def test_each_of_many_repeats_gets_another_of_many_lost_results(sim):
    shop = Shop(sim, *["slow"] * 40)
    await sim.start()
    await shop.abandon_batch([shop.call() for _ in range(40)])
    await asyncio.sleep(TIMEOUT)
    results = await shop.client.execute_batch([shop.call() for _ in range(40)])
    assert len({result.output for result in results}) == len(shop.starts) == 40


@on_both_stores
@pytest.mark.parametrize("end", ["crash", "drain"])
async def test_a_caller_that_resends_the_rest_of_its_batch_has_had_every_result(sim, end):
    shop = Shop(sim, "succeed", "hang")
    a = await sim.start()
    calls = [shop.call({"order_id": "quick"}), shop.call({"order_id": "slow"})]
    waiting = asyncio.create_task(shop.client.execute_batch(calls))
    await asyncio.sleep(1)
    a.crash() if end == "crash" else await a.drain()
    await a.start()
    await waiting
    assert (await shop.ask({"order_id": "quick"})).call.attempt == 1


@on_both_stores
@pytest.mark.parametrize("is_killed", [False, True])
async def test_a_caller_that_waits_by_watching_can_be_lost(sim, is_killed):
    shop = Shop(sim, "slow")
    await sim.start()
    (sink := EventSink()).on(Event, lambda event: None)
    client = sim.client_of("acme")
    client._requester._cancel = lambda exchange: asyncio.sleep(0)  # A killed agent sends nothing.
    waiting = asyncio.create_task(client.submit(shop.call(), sink=sink))
    await asyncio.sleep(1)
    if is_killed:
        waiting.cancel()
    await asyncio.sleep(TIMEOUT)
    assert (await shop.ask()).call.attempt == (0 if is_killed else 1)


@on_both_stores
async def test_a_call_that_is_first_recorded_and_then_awaited_loses_its_caller_in_a_crash(sim):
    shop = Shop(sim, "hang", max_concurrency=1)
    a = await sim.start()
    await shop.client.submit(shop.call({"order_id": "other"}), wait=False)
    await shop.client.submit(first := shop.call(), wait=False)
    leaving = asyncio.create_task(shop.abandon(first, after=2))
    await asyncio.sleep(1)
    a.crash()
    await leaving
    await a.start()
    assert (await shop.ask()).result.output == "receipt 2" and len(shop.starts) == 2


@on_an_exclusive_store
async def test_a_colleague_is_not_a_calls_caller(sim):
    colleague = {"name": "colleague", "token": "colleague", "scope": "acme", "roles": ["execute"]}
    sim.configure(tokens=[*sim._tables["tokens"], colleague])
    shop, other = Shop(sim, "slow", "slow"), sim.client_of("colleague")
    await sim.start()
    await shop.abandon(lost := shop.call())
    await other.submit(lost)
    await other.get_call(lost.id, session_id="chat")
    assert (await shop.ask()).call.attempt == 0

    await shop.client.submit(unawaited := shop.call(), wait=False)
    await shop.abandon(unawaited, client=other)
    assert (await shop.ask()).call.attempt == 1


@on_both_stores
async def test_a_watch_that_breaks_and_reconnects_has_lost_none_of_its_batch(sim):
    shop = Shop(sim, "succeed", "slow")
    a = await sim.start()
    (sink := EventSink()).on(Event, lambda event: None)
    calls = [shop.call({"order_id": "quick"}), shop.call({"order_id": "slow"})]
    waiting = asyncio.create_task(shop.client.execute_batch(calls, sink=sink))
    await asyncio.sleep(1)
    for messages in a.server.connections:
        messages.put_nowait(UnavailableError("the connection has closed"))
    await waiting
    assert (await shop.ask({"order_id": "quick"})).call.attempt == 1


@on_both_stores
async def test_an_idempotent_repeat_does_not_overtake_one_that_has_lost_its_caller(sim):
    shop = Shop(sim, "hang", "slow", idempotent=True, max_concurrency=1)
    await sim.start()
    await shop.ask()
    await shop.client.submit(shop.call({"order_id": "other"}), wait=False)
    await shop.abandon(second := shop.call())
    third = await shop.ask()
    assert (third.call.attempt, third.call.repeat_of.id) == (0, second.id)
    assert len(shop.starts) == 3 and shop.starts[0] == shop.starts[2]
