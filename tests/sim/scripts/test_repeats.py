"""A model calls again under a new id. These are the rows of docs/repeats.md on calls in doubt."""

import asyncio
from functools import partial

import pytest

from tests.sim import on_a_shared_store, on_an_exclusive_store, on_both_stores
from tests.sim.scripts.shop import HOUR, MINUTE, TIMEOUT, Shop, is_held, let_pass
from toolkernel import (
    CallRef,
    CallState,
    Decision,
    Effect,
    ExecutionContext,
    RetryPolicy,
    Verdict,
)
from toolkernel_server.kernel.scheduling.batch_tracker import BatchTracker


@on_both_stores
@pytest.mark.parametrize("ending", ["hang", "raise"])
async def test_a_repeat_of_a_call_in_doubt_is_refused(sim, ending):
    shop = Shop(sim, ending)
    await sim.start()
    first = await shop.ask()
    preview = await shop.client.preview(shop.call())
    second, third = await shop.ask(), await shop.ask('{ "amount": 5.0, "order_id": "A1" }')

    assert "Do not send it again" in first.result.content
    assert is_held(second, by=first) and is_held(third, by=first)
    for words in ("may have taken effect", "with other arguments", "a person"):
        assert words in second.result.content
    assert (preview.verdict, preview.reason) == (Verdict.DENY, second.result.error.message)
    assert preview.repeat_of == second.call.repeat_of and preview.can_be_confirmed
    assert len(shop.starts) == 1
    assert await shop.unresolved() == [first.call.id]


@on_an_exclusive_store
async def test_a_hold_is_for_one_input_in_one_conversation(sim):
    colleague = {"name": "colleague", "token": "colleague", "scope": "acme", "roles": ["execute"]}
    sim.configure(tokens=[*sim._tables["tokens"], colleague])
    shop = Shop(sim, "hang")
    await sim.start()
    await shop.ask()
    others = [
        await shop.ask({"order_id": "A1", "amount": 6}),
        await shop.ask(session_id="another"),
        await shop.ask(session_id=""),
        await shop.ask(context=ExecutionContext(caller_id="someone")),
        await shop.ask(context=ExecutionContext(workspace="toolkernel")),
        await shop.ask(client=sim.client_of("colleague")),
        await shop.ask(client=sim.client_of("rival")),
    ]
    assert all(each.result.is_success and not each.call.repeat_of for each in others)
    assert len(set(shop.starts)) == 8


@on_both_stores
@pytest.mark.parametrize("ending", ["succeed", "decline", "busy"])
async def test_a_repeat_of_a_call_that_was_answered_runs_under_its_own_key(sim, ending):
    shop = Shop(sim, ending)
    await sim.start()
    first, second = await shop.ask(), await shop.ask()
    assert "Do not send" not in first.result.content
    assert second.result.output == "receipt 2" and not second.call.repeat_of
    assert len(set(shop.starts)) == 2


@on_both_stores
@pytest.mark.parametrize(
    ("ending", "session_id", "hold"),
    [("hang", "chat", 24 * HOUR), ("hang", "", HOUR), ("raise", "chat", 10 * MINUTE)],
)
async def test_a_hold_ends_and_the_repeat_has_the_earlier_key(sim, ending, session_id, hold):
    shop = Shop(sim, ending)
    a = await sim.start()
    first = await shop.ask(session_id=session_id)
    let_pass(a, hold - 5)
    assert is_held(await shop.ask(session_id=session_id), by=first)
    let_pass(a, 10)
    repeat, order = await shop.ask(session_id=session_id), await shop.ask(session_id=session_id)

    assert repeat.result.is_success and repeat.call.repeat_of.id == first.call.id
    assert order.result.is_success and not order.call.repeat_of
    assert shop.starts[0] == shop.starts[1] != shop.starts[2]
    assert await shop.unresolved() == [first.call.id]


@on_both_stores
async def test_a_cancelled_call_holds_its_repeat_even_while_it_is_being_stopped(sim):
    shop = Shop(sim, "hang")
    a = await sim.start()
    first = await shop.client.submit(shop.call(), wait=False)
    await asyncio.sleep(1)
    await shop.client.cancel(first.call.id, session_id="chat")

    assert is_held(await shop.ask(), by=first)
    assert await shop.unresolved() == []
    let_pass(a, 10 * MINUTE)
    assert (await shop.ask()).result.is_success


@on_both_stores
async def test_an_idempotent_repeat_has_the_earlier_key_and_its_success_settles_them(sim):
    shop = Shop(sim, "hang", "busy", "raise", idempotent=True)
    await sim.start()
    first, _, third, fourth, fifth = [await shop.ask() for _ in range(5)]

    assert "Do not send" not in first.result.content
    assert len(set(shop.starts[:4])) == 1 and shop.starts[4] != shop.starts[0]
    assert fourth.call.repeat_of.id == third.call.id and not fifth.call.repeat_of
    assert await shop.unresolved() == []
    replay = await shop.client.submit(first.call)
    assert replay.result.is_timeout and replay.call.resolution.output == "receipt 4"
    assert "receipt 4" in replay.result.content


@on_an_exclusive_store
async def test_a_call_stays_in_doubt_if_its_own_retry_is_turned_away(sim):
    shop = Shop(sim, "hang", "busy", idempotent=True)
    await sim.start()
    first = await shop.client.submit(shop.call(), retry=RetryPolicy(attempts=2))
    assert await shop.unresolved() == [first.call.id]
    await shop.ask()
    assert len(shop.starts) == 3 and len(set(shop.starts)) == 1


@on_an_exclusive_store
async def test_a_reload_cannot_make_a_call_in_doubt_safe_to_repeat(sim):
    shop = Shop(sim, "hang")
    a = await sim.start()
    first = await shop.ask()
    await a.reload(order={"idempotent": True})
    assert is_held(await shop.ask(), by=first)


@on_both_stores
async def test_one_repeat_gets_the_output_of_a_call_that_was_found_to_have_acted(sim):
    shop = Shop(sim, "hang")
    await sim.start()
    first = await shop.ask()
    await shop.resolve(first, Effect.APPLIED, output="found")
    replies = await asyncio.gather(shop.ask(), shop.ask())

    taken, ran = sorted(replies, key=lambda reply: reply.call.attempt)
    assert (taken.result.output, taken.call.attempt) == ("found", 0)
    assert taken.call.repeat_of.id == first.call.id and "not run again" in taken.result.content
    assert ran.result.output == "receipt 2" and len(set(shop.starts)) == 2


@on_an_exclusive_store
@pytest.mark.parametrize("effect", [Effect.NONE, Effect.APPLIED])
@pytest.mark.parametrize(("pause", "keys"), [(0, 1), (25 * HOUR, 2)])
async def test_a_repeat_runs_after_a_resolution_that_leaves_it_nothing(sim, effect, pause, keys):
    shop = Shop(sim, "hang")
    a = await sim.start()
    first = await shop.ask()
    let_pass(a, 25 * HOUR if effect is Effect.APPLIED else 0)
    await shop.resolve(first, effect)
    let_pass(a, pause)

    assert (await shop.ask()).result.output == "receipt 2"
    assert len(set(shop.starts)) == keys
    said = (await shop.client.submit(first.call)).result.content
    assert ("had no effect" if effect is Effect.NONE else "have taken effect") in said


@on_both_stores
@pytest.mark.parametrize("has_acted", [True, False])
async def test_repeats_wait_for_a_reconciler(sim, has_acted):
    async def find(run):
        await asyncio.sleep(3)
        return {"applied": has_acted, "final": True, "output": "found"}

    shop = Shop(sim, "hang", reconcile="find")
    sim.add_tool("find", find)
    await sim.start()
    first = await shop.client.submit(shop.call(), wait=False)
    await asyncio.sleep(TIMEOUT + 1)

    for reply in await asyncio.gather(shop.ask(), shop.ask()):
        assert reply.result.output == ("found" if has_acted else "receipt 2")
        assert (reply.call.attempt, reply.call.repeat_of.id) == (0, first.call.id)
    assert len(shop.starts) == (1 if has_acted else 2)


@on_both_stores
@pytest.mark.parametrize("end", ["crash", "drain"])
async def test_a_repeat_is_held_after_the_kernel_has_stopped_under_the_first(sim, end):
    shop = Shop(sim, "hang")
    a = await sim.start()
    first = await shop.client.submit(shop.call(), wait=False)
    await asyncio.sleep(1)
    a.crash() if end == "crash" else await a.drain()
    await a.start()
    assert is_held(await shop.ask(), by=first) and len(shop.starts) == 1


@on_a_shared_store
@pytest.mark.parametrize("fault", ["crash", "freeze"])
async def test_a_repeat_on_another_replica_is_held_before_the_firsts_lease_has_ended(sim, fault):
    shop = Shop(sim, "hang")
    a, b = await sim.start("a"), await sim.start("b")
    first = await a.client.submit(shop.call(), wait=False)
    await asyncio.sleep(1)
    getattr(a, fault)()
    assert is_held(await shop.ask(client=b.client), by=first) and len(shop.starts) == 1


@on_both_stores
async def test_a_repeat_is_held_between_a_takeover_and_the_end_of_the_lost_call(sim, monkeypatch):
    """Nobody waited for the first call, so the takeover has no lost caller to record."""
    shop, inherit = Shop(sim, "hang"), BatchTracker.inherit
    a = await sim.start()
    first = await shop.client.submit(shop.call(), wait=False)
    await asyncio.sleep(1)
    later = partial(asyncio.get_running_loop().call_later, 10, inherit)
    monkeypatch.setattr(BatchTracker, "inherit", lambda *arguments: later(*arguments))
    a.crash()
    await a.start()
    assert is_held(await shop.ask(), by=first) and len(shop.starts) == 1


@on_a_shared_store
async def test_identical_calls_run_side_by_side_on_live_replicas(sim):
    shop = Shop(sim, "slow", "slow")
    a, b = await sim.start("a"), await sim.start("b")
    await a.client.submit(shop.call(), wait=False)
    await b.client.submit(shop.call(), wait=False)
    assert len((await a.client.list_calls(states=[CallState.RUNNING])).calls) == 2


@on_both_stores
async def test_a_queued_call_is_held_if_its_twin_has_ended_in_doubt_by_its_start(sim):
    shop = Shop(sim, "hang", max_concurrency=1)
    await sim.start()
    first, second = await shop.client.submit_batch([shop.call(), shop.call()])
    assert is_held(second, by=first) and len(shop.starts) == 1


@on_an_exclusive_store
@pytest.mark.parametrize("setting", [{"repeats": "run"}, {"read_only": True}])
async def test_a_tool_can_have_its_repeats_run(sim, setting):
    shop = Shop(sim, "hang", "slow", **setting)
    await sim.start()
    first = await shop.ask()
    await shop.abandon(shop.call())
    third = await shop.ask()

    assert "Do not send" not in first.result.content
    assert third.result.output == "receipt 3" and len(set(shop.starts)) == 3
    assert await shop.unresolved() == ([] if "read_only" in setting else [first.call.id])


@on_both_stores
@pytest.mark.parametrize("decision", [Decision.APPROVE, Decision.DENY])
async def test_a_tool_can_have_a_person_asked(sim, decision):
    shop = Shop(sim, "hang", repeats="ask")
    await sim.start()
    first = await shop.ask()
    call = shop.call(confirmed_repeat_of=CallRef(id=first.call.id, session_id="chat"))
    preview = await shop.client.preview(call)
    paused = (await shop.client.submit(call, through_approvals=False)).call
    await shop.client.decide(call.id, decision, session_id="chat")
    result = (await shop.client.submit(call)).result

    assert paused.repeat_of.id == first.call.id and first.call.id in paused.approval.reason
    assert (preview.verdict, preview.reason) == (Verdict.ASK, paused.approval.reason)
    assert result.is_success == (decision is Decision.APPROVE)
    assert shop.starts == [shop.starts[0]] * (2 if result.is_success else 1)


@on_an_exclusive_store
async def test_a_confirmed_repeat_runs_with_the_earlier_key(sim):
    shop = Shop(sim, "hang")
    await sim.start()
    first = await shop.ask()
    assert is_held(await shop.ask(confirmed_repeat_of=CallRef(id="another")), by=first)
    held = await shop.ask()
    assert (await shop.ask(confirmed_repeat_of=held.call.repeat_of)).result.is_success
    assert shop.starts[0] == shop.starts[1]


@on_both_stores
@pytest.mark.parametrize("how", ["one by one", "at once", "in a batch"])
async def test_an_approver_is_told_of_an_identical_call(sim, how):
    shop = Shop(sim, traits={"needs_approval": True})
    a = await sim.start()
    calls = [shop.call(), shop.call()]
    if how == "in a batch":
        replies = await shop.client.submit_batch(calls, wait=False)
    elif how == "at once":
        replies = await asyncio.gather(*(shop.client.submit(c, wait=False) for c in calls))
    else:
        replies = [await shop.client.submit(call, wait=False) for call in calls]
    plain, told = sorted((reply.call.approval.reason for reply in replies), key=len)
    assert plain == "it moves money" and "An identical call is waiting" in told

    await shop.client.decide(calls[0].id, Decision.APPROVE, session_id="chat")
    await shop.client.decide(calls[1].id, Decision.DENY, session_id="chat")
    await shop.client.execute_batch(calls)
    assert (
        f"has just run: the call {calls[0].id!r}" in (await shop.client.preview(shop.call())).reason
    )
    let_pass(a, 10 * MINUTE)
    assert (await shop.client.preview(shop.call())).reason == "it moves money"


@on_an_exclusive_store
async def test_a_held_repeat_does_not_trouble_an_approver(sim):
    shop = Shop(sim, "hang", traits={"needs_approval": True})
    await sim.start()
    first = await shop.client.submit(shop.call(), wait=False)
    await shop.client.decide(first.call.id, Decision.APPROVE, session_id="chat")
    await shop.client.submit(first.call)
    assert is_held(await shop.ask(), by=first)


@on_an_exclusive_store
async def test_a_plans_task_is_never_held(sim):
    shop = Shop(sim, "hang")
    await sim.start()
    first = await shop.ask()
    plan = {"tasks": [{"id": "order", "tool_name": "order", "input": first.call.input}]}
    run = await shop.client.plans.run(plan, context=ExecutionContext(session_id="chat"))
    assert run.state == "succeeded" and len(set(shop.starts)) == 2


@on_an_exclusive_store
async def test_an_erasure_ends_a_hold(sim):
    shop = Shop(sim, "hang")
    await sim.start()
    first = await shop.ask()
    await shop.client.delete_session("chat")
    assert sim.store.sql.execute("SELECT fingerprint FROM calls").fetchall() == [(0,)]
    assert await shop.unresolved() == [first.call.id]
    assert (await shop.ask()).result.is_success


@on_both_stores
async def test_repeats_get_the_result_of_a_call_that_returned_just_after_its_timeout(sim):
    shop = Shop(sim, "late")
    a = await sim.start()
    first, *repeats = [await shop.ask() for _ in range(3)]

    assert (first.result.outcome, first.result.effect) == ("timeout", "applied")
    assert "Do not send it again." in first.result.content
    for repeat in repeats:
        assert (repeat.call.attempt, repeat.result.output) == (0, "receipt 1")
    let_pass(a, 10 * MINUTE)
    assert (await shop.ask()).result.is_success and len(set(shop.starts)) == 2


@on_an_exclusive_store
async def test_an_idempotent_repeat_has_the_key_of_a_call_that_returned_too_late(sim):
    shop = Shop(sim, "late", idempotent=True)
    await sim.start()
    assert [(await shop.ask()).result.is_success for _ in range(3)] == [False, True, True]
    assert shop.starts[0] == shop.starts[1] != shop.starts[2]


@on_an_exclusive_store
@pytest.mark.parametrize("idempotent", [False, True])
async def test_an_answer_retires_the_key_of_a_call_whose_hold_is_over(sim, idempotent):
    shop = Shop(sim, "hang", "busy", "decline", idempotent=idempotent)
    a = await sim.start()
    await shop.ask()
    let_pass(a, 25 * HOUR)
    for _ in range(3):
        await shop.ask()
    assert len(set(shop.starts[:3])) == 1 and shop.starts[3] != shop.starts[0]


@on_an_exclusive_store
async def test_a_confirmed_repeat_that_raises_does_not_shorten_the_hold(sim):
    shop = Shop(sim, "hang", "raise")
    a = await sim.start()
    first = await shop.ask()
    await shop.ask(confirmed_repeat_of=CallRef(id=first.call.id, session_id="chat"))
    let_pass(a, 11 * MINUTE)
    assert is_held(await shop.ask(), by=first)
    let_pass(a, 24 * HOUR)
    await shop.ask(), await shop.ask()
    assert len(set(shop.starts[:3])) == 1 and shop.starts[3] != shop.starts[0]


@on_an_exclusive_store
@pytest.mark.parametrize("unique_by", [[], ["/input/pin"]])
async def test_an_idempotency_key_confirms_no_guess_at_a_redacted_input(sim, unique_by):
    shop = Shop(sim, redact=["/input/pin"], unique_by=unique_by)
    a = await sim.start()
    for salt in ("one", "another", "one"):
        await a.drain()
        sim.store.sql.executescript("DELETE FROM calls; DELETE FROM claims")
        sim.store.sql.execute("UPDATE salts SET salt = ?", [salt])
        await a.start()
        await shop.ask({"pin": 1234}, id="same")
    assert shop.starts[0] == shop.starts[2] != shop.starts[1]


@on_both_stores
@pytest.mark.parametrize("first_acted", [False, True])
async def test_settling_a_confirmed_repeat_does_not_settle_the_first_call(sim, first_acted):
    shop = Shop(sim, "hang", "hang")
    await sim.start()
    first = await shop.ask()
    second = await shop.ask(confirmed_repeat_of=CallRef(id=first.call.id, session_id="chat"))
    await shop.resolve(second, Effect.NONE)
    if first_acted:
        await shop.resolve(first, Effect.APPLIED, output="found")
    third = await shop.ask()
    assert third.result.output == "found" if first_acted else is_held(third, by=first)
    assert len(shop.starts) == 2
