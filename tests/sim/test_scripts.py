"""Each control of the scripted API does what it says, shown on an order of events that matters."""

import asyncio

import pytest

from tests.sim import Home, on_a_shared_store, on_an_exclusive_store, on_both_stores, simulate
from tests.sim.loop import StuckError
from toolkernel import Effect, ErrorKind


def send(tenant, call, client=None):
    return asyncio.create_task(tenant.result_of(call, client))


@on_both_stores
async def test_a_switch_stops_a_call_that_waits_for_its_policy(sim):
    a, acme = await sim.start("a"), sim.tenant()
    a.policy.hold()
    answer = send(acme, acme.call("charge"))
    await a.policy.reached()
    await acme.disable(a.client, "charge")
    a.policy.release()

    assert (await answer).error.kind is ErrorKind.DENIED
    await sim.check()


@on_a_shared_store
async def test_a_sessions_cancel_reaches_a_call_that_waits_for_another_replicas_policy(sim):
    a, b, acme = await sim.start("a", skew=5), await sim.start("b", skew=-5), sim.tenant()
    a.policy.hold()
    answer = send(acme, acme.call("charge"), a.client)
    await a.policy.reached()
    await acme.cancel_session(b.client, "main")
    a.policy.release()

    assert (await answer).is_cancelled
    assert (await acme.result_of(acme.call("charge"), a.client)).is_success
    await sim.check()


@on_both_stores
@pytest.mark.parametrize("gate", ["commits", "acknowledgements"])
async def test_a_crash_keeps_a_commit_that_was_made_and_drops_one_that_was_not(sim, gate):
    a, acme = await sim.start("a"), sim.tenant()
    await asyncio.sleep(1)  # The server's first pruning is over.
    getattr(a, gate).hold()
    answer = send(acme, acme.call("charge"))
    await getattr(a, gate).reached()
    a.crash()
    getattr(a, gate).release()
    await a.start()

    assert (await answer).outcome == {"commits": "success", "acknowledgements": "unknown"}[gate]
    await sim.check()


@on_a_shared_store
async def test_a_replica_that_is_frozen_with_its_workers_charges_once_when_it_wakes(sim):
    a, b, acme = await sim.start("a"), await sim.start("b"), sim.tenant()
    a.at_the_next("dispatch", lambda: a.freeze(with_workers=True))
    call = acme.call("pay")
    first = send(acme, call, a.client)
    await asyncio.sleep(0.1)

    assert (await acme.result_of(call, b.client)).is_unknown
    assert not sim.history.charges
    a.thaw()
    await first
    await sim.check()
    assert sim.history.charges == {"acme:0": 1}


@on_a_shared_store
async def test_a_thread_of_a_replica_that_is_cut_off_may_still_charge(sim):
    sim.configure(tools={"pay_on_a_thread": {"timeout": 60}})
    a, b, acme = await sim.start("a"), await sim.start("b"), sim.tenant()
    await acme.start(a.client, call := acme.call("pay_on_a_thread", seconds=18, timeout=60))
    a.cut_off()

    assert (await acme.result_of(call, b.client)).effect is Effect.POSSIBLE
    assert not sim.history.charges
    a.reconnect()
    await sim.check()
    assert sim.history.charges == {"acme:0": 1}


@on_an_exclusive_store
async def test_a_request_that_is_on_its_way_at_a_crash_is_found_after_the_deadline(sim):
    a, acme = await sim.start("a"), sim.tenant()
    answer = send(acme, acme.call("pay", seconds=0.9))
    await asyncio.sleep(0.5)
    a.crash()
    await a.start()

    assert (await answer).is_success
    assert [report.step for report in sim.history.reports][1::2] == ["not_found", "found"]
    await sim.check()


@on_both_stores
async def test_a_reload_does_not_make_a_running_attempt_idempotent(sim):
    a, acme = await sim.start("a"), sim.tenant()
    await acme.start(a.client, call := acme.call("upload", seconds=10))
    await a.reload(upload={"idempotent": True})
    assert (await a.client.get_tool("upload")).spec.idempotent
    a.crash()
    await a.start()

    assert (await acme.result_of(call)).is_unknown
    await sim.check()


@on_both_stores
async def test_a_drain_leaves_a_call_without_its_secrets_until_their_timeout(sim):
    sim.configure(limits={"secrets_timeout": 30})
    a, acme = await sim.start("a"), sim.tenant()
    calls = [acme.call("log_in", seconds=0.2) for _ in range(2)]
    await acme.start_batch(a.client, calls, acme.batch(calls, 1, fail_fast=False))
    await a.drain()
    await a.start()
    began = sim.now()

    assert (await acme.await_result(calls[0])).is_success
    assert (await acme.await_result(calls[1])).effect is Effect.NONE
    assert 30 <= sim.now() - began < 32
    await sim.check()


@on_an_exclusive_store
@pytest.mark.parametrize(("home", "ticks"), [(Home.LOOP, 0), (Home.WORKER, 3), (Home.REMOTE, 9)])
async def test_a_tool_outlives_a_freeze_and_a_crash_as_its_home_says(sim, home, ticks):
    seen = []

    async def tick(run):
        while True:
            await asyncio.sleep(1)
            seen.append(sim.now())

    sim.add_tool("tick", tick, home)
    a = await sim.start("a")
    answer = asyncio.create_task(a.client.execute("tick"))
    await asyncio.sleep(0.5)
    a.freeze()
    await asyncio.sleep(3)
    a.crash()
    await asyncio.sleep(6)

    assert len(seen) == ticks
    assert not answer.done()


def test_a_script_that_never_ends_fails_with_its_trace():
    async def script(sim):
        await sim.start("a")
        await asyncio.Event().wait()

    with pytest.raises(StuckError) as caught:
        simulate(script, is_shared=False)
    assert "starts, with epoch 1" in caught.value.__notes__[0]
