"""Short pieces of work, after each commit of which a server is crashed or drained."""

import asyncio

from soak.tools import SHORT_TIMEOUT
from soak.tools import Behaviour as Does
from toolkernel import Decision


async def a_call_with_a_secret(tenant, client):
    await tenant.send(client, [tenant.call("log_in")])


async def an_idempotent_call_that_is_retried(tenant, client):
    await tenant.send(client, [tenant.call("fetch", Does.BUSY, attempts=2)])


async def a_payment_with_a_reconciler(tenant, client):
    await tenant.send(client, [tenant.call("pay")])


async def a_call_that_needs_approval(tenant, client):
    call = tenant.call("transfer")
    await tenant.start(client, call)
    await tenant.decide(client, call.id, call.session_id, call.turn, Decision.APPROVE)
    await tenant.send(client, [call])


async def calls_that_share_an_rpc(tenant, client):
    await asyncio.gather(
        *(tenant.send(client, [tenant.call(name)]) for name in ("fetch", "charge"))
    )


async def a_batch_in_order(tenant, client):
    calls = [tenant.call("fetch"), tenant.call("charge"), tenant.call("charge")]
    await tenant.send(client, calls, tenant.batch(calls, 1, fail_fast=False))


async def a_batch_whose_first_call_fails(tenant, client):
    calls = [tenant.call("charge", Does.DECLINE, seconds=0.01), tenant.call("charge")]
    await tenant.send(client, calls, tenant.batch(calls, 1, fail_fast=True))


async def a_batch_that_attaches_to_a_call_that_fails(tenant, client):
    calls = [tenant.call("transfer", Does.DECLINE), tenant.call("charge")]
    batch, first = tenant.batch(calls, 1, fail_fast=True, attached=calls[:1]), calls[0]
    await tenant.start(client, first)
    await client.submit_batch(calls, max_concurrency=1, fail_fast=True, wait=False)
    await tenant.decide(client, first.id, first.session_id, first.turn, Decision.APPROVE)
    await tenant.send(client, calls, batch)


async def a_plan_whose_refund_returns_late(tenant, client):
    await carry_out_an_order(tenant, client, refund=[Does.LATE])


async def a_plan_whose_refund_never_returns(tenant, client):
    await carry_out_an_order(tenant, client, refund=[Does.HANG, Does.SUCCEED], resumes=1)


async def a_plan_whose_charge_times_out(tenant, client):
    run_id, script = tenant.new_run(), [Does.HANG, Does.DECLINE, Does.SUCCEED]
    plan = {"tasks": [tenant.task(run_id, "charge", "charge", script, timeout=SHORT_TIMEOUT)]}
    await tenant.finish_run(client, run_id, plan, resumes=5)


async def carry_out_an_order(tenant, client, refund, resumes=5):
    run_id = tenant.new_run()
    tasks = [
        tenant.task(run_id, "charge", "charge", [Does.SUCCEED], refund=refund),
        tenant.task(run_id, "ship", "charge", [Does.DECLINE, Does.SUCCEED]),
    ]
    plan = {"tasks": tasks, "edges": [{"source": "charge", "target": "ship"}]}
    await tenant.finish_run(client, run_id, plan, resumes)


# Each scenario needs at least this many commits, so a switch that counts none fails the test.
FEWEST_COMMITS = {
    a_call_with_a_secret: 2,
    an_idempotent_call_that_is_retried: 4,
    a_payment_with_a_reconciler: 2,
    a_call_that_needs_approval: 4,
    calls_that_share_an_rpc: 2,
    a_batch_in_order: 4,
    a_batch_whose_first_call_fails: 2,
    a_batch_that_attaches_to_a_call_that_fails: 5,
    a_plan_whose_refund_returns_late: 15,
    a_plan_whose_refund_never_returns: 12,
    a_plan_whose_charge_times_out: 8,
}
# Their runs succeed in the end, whatever happens to the server.
SURE_TO_SUCCEED = (a_plan_whose_refund_returns_late, a_plan_whose_charge_times_out)
