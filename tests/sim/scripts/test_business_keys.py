"""With `unique_by`, at most one call with the same values acts, whatever its session."""

import asyncio

import pytest

from tests.sim import on_a_shared_store, on_an_exclusive_store, on_both_stores
from tests.sim.scripts.shop import HOUR, Shop, is_held, let_pass
from toolkernel import CallRef, Effect, ErrorKind, Verdict

UNIQUE = {"unique_by": ["/input/order_id"]}


@on_both_stores
async def test_a_later_call_gets_the_first_result_or_is_told_what_differs(sim):
    shop = Shop(sim, **UNIQUE)
    await sim.start()
    first, same = await shop.ask(), await shop.ask(session_id="another")
    changed = {"order_id": "A1", "amount": 777, "note": "x"}
    preview, other = await shop.client.preview(shop.call(changed)), await shop.ask(changed)

    assert (same.result.output, same.call.attempt) == ("receipt 1", 0)
    assert same.call.repeat_of.id == first.call.id and "only once" in same.result.content
    assert is_held(other, by=first) and "at /input/amount, /input/note." in other.result.content
    assert (preview.verdict, preview.reason) == (Verdict.DENY, other.result.error.message)
    assert (await shop.ask({"order_id": "A2"})).result.output == "receipt 2"
    assert (await shop.ask(client=sim.client_of("rival"))).result.output == "receipt 3"


@on_an_exclusive_store
async def test_calls_that_have_none_of_the_values_all_run(sim):
    shop = Shop(sim, **UNIQUE)
    await sim.start()
    assert [(await shop.ask({})).call.attempt for _ in range(2)] == [1, 1]


@on_a_shared_store
async def test_fifty_at_once_over_two_replicas_have_one_effect(sim):
    shop = Shop(sim, "slow", **UNIQUE)
    replicas = [await sim.start("a"), await sim.start("b")]
    sent = [shop.ask(session_id=f"s{n}", client=replicas[n % 2].client) for n in range(50)]
    assert {reply.result.output for reply in await asyncio.gather(*sent)} == {"receipt 1"}
    assert len(shop.starts) == 1


@on_both_stores
@pytest.mark.parametrize("max_concurrency", [0, 1])
async def test_the_calls_of_one_batch_have_one_effect(sim, max_concurrency):
    shop = Shop(sim, **UNIQUE)
    await sim.start()
    calls = [shop.call() for _ in range(3)]
    results = await shop.client.execute_batch(calls, max_concurrency=max_concurrency)
    assert {result.output for result in results} == {"receipt 1"} and len(shop.starts) == 1


@on_both_stores
async def test_a_reported_failure_frees_the_values_for_a_call_that_waits(sim):
    shop = Shop(sim, "decline", "decline", **UNIQUE)
    await sim.start()
    replies = await asyncio.gather(*(shop.ask() for _ in range(5)))
    assert sorted(reply.result.output or "" for reply in replies) == ["", ""] + ["receipt 3"] * 3
    assert len(set(shop.starts)) == len(shop.starts) == 3


@on_both_stores
@pytest.mark.parametrize("effect", [Effect.APPLIED, Effect.NONE])
async def test_a_call_in_doubt_keeps_the_values_until_it_is_resolved(sim, effect):
    shop = Shop(sim, "hang", **UNIQUE)
    a = await sim.start()
    first = await shop.client.submit(shop.call(), wait=False)
    await asyncio.sleep(1)
    a.crash()
    await a.start()
    let_pass(a, 25 * HOUR)
    confirmed = CallRef(id=first.call.id, session_id="chat")
    assert is_held(await shop.ask(session_id="another"), by=first)
    assert is_held(await shop.ask(confirmed_repeat_of=confirmed), by=first)

    await shop.resolve(first, effect, **{"output": "found"} if effect is Effect.APPLIED else {})
    outputs = {(await shop.ask()).result.output for _ in range(2)}
    assert outputs == {"found" if effect is Effect.APPLIED else "receipt 2"}
    assert len(set(shop.starts)) == len(shop.starts)


@on_both_stores
async def test_an_idempotent_tool_runs_again_under_the_same_key_until_it_succeeds(sim):
    shop = Shop(sim, "hang", "busy", idempotent=True, **UNIQUE)
    await sim.start()
    *_, last = [await shop.ask(session_id=f"s{n}") for n in range(4)]
    assert (last.result.output, last.call.attempt) == ("receipt 3", 0)
    assert len(set(shop.starts)) == 1 and await shop.unresolved() == []


@on_both_stores
async def test_values_are_free_after_their_time_under_another_idempotency_key(sim):
    shop = Shop(sim, unique_for=60, **UNIQUE)
    await sim.start()
    await shop.ask()
    await asyncio.sleep(50)
    assert (await shop.ask()).call.attempt == 0
    await asyncio.sleep(150)
    assert sim.store.sql.execute("SELECT count(*) FROM claims").fetchone() == (0,)
    assert (await shop.ask()).call.attempt == 1 and len(set(shop.starts)) == 2


@on_an_exclusive_store
async def test_a_hold_outlasts_a_short_claim(sim):
    shop = Shop(sim, "hang", unique_for=60, **UNIQUE)
    a = await sim.start()
    first = await shop.ask()
    let_pass(a, 100)
    assert is_held(await shop.ask(), by=first)


@on_both_stores
@pytest.mark.parametrize("how", ["erased", "pruned"])
async def test_the_values_stay_taken_when_the_first_call_is_gone(sim, how):
    sim.configure(server={"retention": 20})
    shop = Shop(sim, **UNIQUE)
    await sim.start()
    await shop.ask()
    await (shop.client.delete_session("chat") if how == "erased" else asyncio.sleep(60))
    error = (await shop.ask(session_id="another")).result.error

    assert error.kind is ErrorKind.DENIED and "no longer kept" in error.message
    assert len(shop.starts) == 1
    [[digest]] = sim.store.sql.execute("SELECT input_digest FROM claims")
    assert (digest == 0) == (how == "erased")


@on_an_exclusive_store
async def test_a_colleague_gets_the_first_result_as_it_may_see_it(sim):
    colleague = {"name": "colleague", "token": "colleague", "scope": "acme", "roles": ["execute"]}
    sim.configure(tokens=[*sim._tables["tokens"], colleague])
    shop = Shop(sim, redact=["/output"], **UNIQUE)
    await sim.start()
    await shop.ask()
    theirs, own = await shop.ask(client=sim.client_of("colleague")), await shop.ask()
    assert theirs.result.is_success and "receipt" not in repr(theirs)
    assert own.result.output == "receipt 1"


@on_an_exclusive_store
async def test_a_colleagues_success_settles_a_call_without_showing_its_output(sim):
    colleague = {"name": "colleague", "token": "colleague", "scope": "acme", "roles": ["execute"]}
    sim.configure(tokens=[*sim._tables["tokens"], colleague])
    shop = Shop(sim, "hang", idempotent=True, redact=["/output"], **UNIQUE)
    await sim.start()
    first = await shop.ask()
    assert (await shop.ask(client=sim.client_of("colleague"))).result.output == "receipt 2"

    replay, later = await shop.client.submit(first.call), await shop.ask()
    assert replay.call.resolution.effect is Effect.APPLIED and later.result.is_success
    assert "receipt" not in repr((replay, later))


@on_both_stores
@pytest.mark.parametrize(("ending", "keys"), [("slow", 1), ("slowly decline", 2)])
async def test_a_resolution_does_not_free_the_values_under_a_repeat_that_runs(sim, ending, keys):
    shop = Shop(sim, "hang", ending, idempotent=True, **UNIQUE)
    await sim.start()
    first = await shop.ask()
    await shop.client.submit(shop.call(), wait=False)
    await shop.resolve(first, Effect.NONE)
    assert (await shop.ask()).result.output == f"receipt {keys + 1}"
    assert len(set(shop.starts)) == keys


@on_an_exclusive_store
async def test_a_cancelled_call_that_keeps_the_values_is_listed_for_a_person(sim):
    sim.configure(server={"retention": 20})
    shop = Shop(sim, "hang", **UNIQUE)
    await sim.start()
    first = await shop.client.submit(shop.call(), wait=False)
    await asyncio.sleep(1)
    await shop.client.cancel(first.call.id, session_id="chat")
    await asyncio.sleep(60)

    assert await shop.unresolved() == [first.call.id]
    assert "toolkernel resolve" in (await shop.ask({"order_id": "A1"})).result.content
    await shop.resolve(first, Effect.NONE)
    assert (await shop.ask()).result.is_success
