"""A lost attempt is settled by its tool's reconciler, where that can tell what happened."""

import asyncio
import logging
from datetime import timedelta

import pytest

from tests.sim import Home, on_both_stores
from tests.sim.scripts.stage import Stage, die, does, rule
from toolkernel import RetryPolicy, ToolError

SECRETS = {"key": "hush"}


def order(*script, finds=("look",)):
    """Each start of the payment, and of its reconciler, takes its next step, or its last."""
    return {"script": script, "finds": finds}


class Payments(Stage):
    def __init__(self, sim):
        super().__init__(sim)
        self.attempts, self.questions, self.charges = [], [], 0
        self.may_answer = asyncio.Event()
        sim.add_tool("send_payment", self._send, Home.WORKER, reconcile="find_payment")
        sim.add_tool("find_payment", self._find, Home.WORKER)

    async def await_question(self, number=1):
        while len(self.questions) < number:
            await asyncio.sleep(0.1)

    async def ending(self):
        result = await self.result()
        return result.outcome, result.effect

    async def _send(self, run):
        step = self._next_step(run, self.attempts, "script")
        self.charges += "pay" in step
        run.context.progress("paying")
        await asyncio.sleep(0.01)
        if "hang" in step:
            await asyncio.Event().wait()
        if "die" in step:
            await die()
        if step == "decline":
            raise ToolError("declined")
        return "paid"

    async def _find(self, run):
        step = self._next_step(run, self.questions, "finds")
        if step == "wait":
            await self.may_answer.wait()
        if step == "die":
            await die()
        if step in ("fail", "busy"):
            raise ToolError("no", retryable=step == "busy")
        if step == "waffle":
            return {"applied": "maybe"}
        if self.charges:
            return {"applied": True, "output": "found"}
        return {"applied": False, "final": step != "glance"}

    def _next_step(self, run, earlier, name):
        earlier.append(run)
        return run.input[name][min(len(earlier), len(run.input[name])) - 1]


@on_both_stores
@pytest.mark.parametrize("fault", ["worker", "crash", "drain"])
@pytest.mark.parametrize(
    ("first", "steps"),
    [
        ("pay, hang", ["started", "reconciling", "completed"]),
        ("hang", ["started", "reconciling", "retrying", "started", "completed"]),
    ],
)
async def test_a_charge_happens_exactly_once(sim, fault, first, steps):
    stage = await Payments.open(sim)
    await stage.start("send_payment", order(first, "pay"))
    stage.replica.kill_workers() if fault == "worker" else await stage.restart(fault)

    assert (await stage.ending(), stage.charges) == (("success", "applied"), 1)
    assert await stage.steps() == steps


@on_both_stores
async def test_it_needs_no_approval_or_right_of_its_own(sim):
    narrow = {"name": "narrow", "token": "narrow", "scope": "acme"}
    tokens = [
        narrow | {"allowed_tools": ["send_payment"]},
        narrow | {"name": "acme", "token": "acme", "roles": ["watch", "approve"]},
    ]
    rules = [rule('tool == "find_payment"', "deny"), rule('tool == "send_payment"', "approve")]
    stage = await Payments.open(sim, tokens=tokens, rules=rules)
    call = stage.call("send_payment", order("die", "pay"))
    await sim.client_of("narrow").submit(call, wait=False)
    await stage.decide("c", "approve")

    assert (await stage.result()).is_success
    assert (await stage.steps()).count("approval_requested") == 1


@on_both_stores
@pytest.mark.parametrize(("finds", "questions"), [("waffle", 1), ("fail", 1), ("die", 4)])
async def test_any_other_answer_leaves_it_unknown_and_is_logged(sim, caplog, finds, questions):
    stage = await Payments.open(sim)
    logging.getLogger("toolkernel").addHandler(caplog.handler)
    await stage.submit("send_payment", order("die", finds=[finds]))

    assert await stage.ending() == ("unknown", "possible")
    assert (len(stage.attempts), len(stage.questions)) == (1, questions)
    key = (await stage.get()).idempotency_key
    assert any(each.levelname == "WARNING" and key in each.message for each in caplog.records)


@on_both_stores
async def test_a_reconciler_that_is_lost_or_busy_is_asked_again(sim):
    stage = await Payments.open(sim)
    await stage.submit("send_payment", order("pay, die", finds=["die", "busy", "look"]))

    assert (await stage.result()).output == "found"
    assert await stage.steps() == ["started", *["reconciling"] * 3, "completed"]


@on_both_stores
async def test_it_starts_again_at_most_three_times(sim):
    stage = await Payments.open(sim)
    await stage.submit("send_payment", order("die"), retry=RetryPolicy(attempts=9))

    assert (await stage.ending(), len(stage.attempts)) == (("failure", "none"), 4)


@on_both_stores
@pytest.mark.parametrize(
    ("first", "finds", "ending", "charges"),
    [
        ("pay, hang", "glance", ("success", "applied"), 1),
        ("hang", "look", ("success", "applied"), 1),
        ("hang", "glance", ("timeout", "possible"), 0),
    ],
)
async def test_after_a_timeout_only_true_and_final_count(sim, first, finds, ending, charges):
    stage = await Payments.open(sim)
    await stage.submit("send_payment", order(first, "pay", finds=[finds]), timeout=10)

    assert (await stage.ending(), stage.charges) == (ending, charges)
    assert "reconciling" in await stage.steps()


@on_both_stores
@pytest.mark.parametrize("fault", ["worker", "crash"])
async def test_a_plain_no_counts_only_for_a_dead_attempt_after_its_deadline(sim, fault):
    stage = await Payments.open(sim)
    await stage.start("send_payment", order("hang", "pay", finds=["glance"]), timeout=20)
    stage.replica.kill_workers() if fault == "worker" else await stage.restart()

    ending = await stage.ending()
    starts = [event.timestamp for event in await stage.events() if event.kind == "tool_started"]
    if fault == "crash" and sim.is_shared:  # A lease that has ended is no proof of death.
        assert (ending, len(starts)) == (("unknown", "possible"), 1)
    else:
        assert (ending, stage.charges) == (("success", "applied"), 1)
        assert starts[1] - starts[0] >= timedelta(seconds=20)


@on_both_stores
async def test_a_failure_is_not_reconciled(sim):
    stage = await Payments.open(sim)

    assert (await stage.execute("send_payment", order("decline"))).is_failure
    assert not stage.questions


@on_both_stores
@pytest.mark.parametrize(("first", "effect"), [("pay, die", "applied"), ("die", "none")])
async def test_a_cancelled_call_still_learns_its_effect(sim, first, effect):
    stage = await Payments.open(sim)
    await stage.submit("send_payment", order(first, "pay", finds=["wait"]))
    await stage.await_question()
    assert await stage.cancel() == 1
    await asyncio.sleep(10)
    stage.may_answer.set()

    assert (await stage.ending(), len(stage.attempts)) == (("cancelled", effect), 1)


@on_both_stores
@pytest.mark.parametrize("how", ["crash", "drain"])
async def test_it_survives_the_servers_end_while_it_asks(sim, how):
    stage = await Payments.open(sim)
    await stage.submit("send_payment", order("pay, die", finds=["wait", "look"]))
    await stage.await_question()
    await stage.restart(how)

    assert (await stage.result()).is_success
    assert (stage.charges, len(stage.questions)) == (1, 2)


@on_both_stores
async def test_a_reconciler_that_kills_the_server_cannot_do_so_for_ever(sim):
    stage = await Payments.open(sim)
    await stage.start("send_payment", order("pay, hang", finds=["wait"]))
    await stage.restart()
    for number in range(1, 5):
        await stage.await_question(number)
        await stage.restart()

    assert ((await stage.result()).outcome, len(stage.questions)) == ("unknown", 4)


@on_both_stores
async def test_a_graceful_stop_uses_up_none_of_the_reconcilers_tries(sim):
    stage = await Payments.open(sim)
    await stage.submit("send_payment", order("pay, die", finds=["wait"]))
    for number in range(1, 6):
        await stage.await_question(number)
        await stage.restart("drain")
    stage.may_answer.set()

    assert (await stage.result()).is_success


@on_both_stores
async def test_it_waits_for_lost_secrets(sim):
    stage = await Payments.open(sim, limits={"secrets_timeout": 900})
    await stage.start("send_payment", order("pay, hang"), secrets=SECRETS)
    await stage.restart()
    await stage.next("tool_reconciling")
    await stage.restart()
    await asyncio.sleep(30)
    assert (await stage.get()).call.state == "pending"

    assert (await stage.execute("send_payment", order("pay, hang"), secrets=SECRETS)).is_success
    assert [run.context.secrets for run in stage.questions] == [SECRETS]
    assert await stage.steps() == ["started", "reconciling", "reconciling", "completed"]


@on_both_stores
async def test_a_cancel_ends_its_wait_for_secrets(sim):
    stage = await Payments.open(sim, limits={"secrets_timeout": 900})
    await stage.start("send_payment", order("pay, hang"), secrets=SECRETS)
    await stage.restart()
    await stage.cancel()

    async with asyncio.timeout(10):
        assert (await stage.result()).is_unknown


@on_both_stores
async def test_it_goes_on_in_a_batch_that_has_failed(sim):
    stage = await Payments.open(sim)
    payment = stage.call("send_payment", order("pay, die", finds=["wait", "look"]))
    calls = [payment, stage.call("act", does("hang"), "other")]
    await stage.client.submit_batch(calls, fail_fast=True, wait=False)
    await stage.await_question()
    await stage.cancel("other")
    await stage.result("other")
    await stage.restart()

    assert await stage.ending() == ("cancelled", "applied")
