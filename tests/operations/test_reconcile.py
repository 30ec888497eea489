"""A lost attempt is settled by its tool's reconciler, where that can tell what happened."""

import signal
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from tests.operations.bank import Bank
from tests.support.calls import Session, eventually, is_running
from tests.support.plans import chain, run_in, states, task
from tests.support.servers import ROOT, executor, rule, token
from toolkernel import ExecutionContext, RetryPolicy

RULES = (
    rule('tool == "find_payment"', "deny")
    + rule('tool == "send_payment" && context.caller_id == "big spender"', "approve")
    + rule('tool == "send_payment" && context.caller_id == "nosy"', "deny", phase="post")
    + token("narrow", allowed_tools=["send_payment"])
)


@pytest.fixture
def bank(tmp_path):
    return Bank(tmp_path)


@pytest.mark.parametrize("fault", ["worker", "SIGKILL", "SIGTERM"])
@pytest.mark.parametrize(
    ("first", "steps"),
    [
        ("pay, hang", ["started", "reconciling", "completed"]),
        ("hang", ["started", "reconciling", "retrying", "started", "completed"]),
    ],
)
def test_a_charge_happens_exactly_once(server, session, bank, fault, first, steps):
    first = first.replace("hang", "die") if fault == "worker" else first
    [pid] = session.start("send_payment", bank.order(first, "pay"))
    if fault == "SIGKILL":
        server.crash_and_restart()
    elif fault == "SIGTERM":
        server.signal(signal.SIGTERM)
        assert server.wait() == 0
        server.start()
    result = session.result()
    assert (result.outcome, result.effect, bank.count("charges")) == ("success", "applied", 1)
    assert not is_running(pid)
    assert session.steps() == steps


def test_the_output_is_the_reconcilers_and_is_masked_as_the_first_tools(session, bank):
    result = session.execute("send_payment", bank.order("pay, die"), id="c")
    assert result.output == {"id": 2**70, "card": "4242-4242", "pad": ""}
    assert "4242-4242" not in repr(session.events())
    assert "exited with code 9" in session.next("tool_reconciling").reason


def test_a_large_output_becomes_an_artifact(session, bank):
    result = session.execute("send_payment", bank.order("pay, die", finds=["at length"]))
    assert session.client.read_artifact(result.output_artifact).startswith(b'{"id":')


def test_a_post_rule_withholds_the_output(session, bank):
    context = ExecutionContext(caller_id="nosy")
    result = session.execute("send_payment", bank.order("pay, die"), context=context)
    assert (result.error.kind, result.effect, result.output) == ("denied", "applied", None)


def test_it_needs_no_approval_or_right_of_its_own(server, session, bank):
    narrow = Session(server.client(token="narrow"), session.id)
    context = ExecutionContext(caller_id="big spender")
    narrow.submit("send_payment", bank.order("die", "pay"), id="c", context=context, wait=False)
    server.client(token="boss").decide("c", "approve", session_id=session.id)
    assert narrow.result().is_success
    assert narrow.steps().count("approval_requested") == 1


@pytest.mark.parametrize(("finds", "questions"), [("waffle", 1), ("fail", 1), ("die", 4)])
def test_any_other_answer_leaves_it_unknown_and_is_logged(server, session, bank, finds, questions):
    result = session.execute("send_payment", bank.order("die", finds=[finds]), id="c")
    assert (result.outcome, result.effect) == ("unknown", "possible")
    assert (bank.count("attempts"), bank.count("questions")) == (1, questions)
    key = session.get().idempotency_key
    eventually(lambda: any("WARNING" in each and key in each for each in server.log.splitlines()))


def test_a_reconciler_that_is_lost_or_busy_is_asked_again(session, bank):
    order = bank.order("pay, die", finds=["die", "busy", "look"])
    assert session.execute("send_payment", order, id="c").is_success
    assert session.steps() == ["started", *["reconciling"] * 3, "completed"]


def test_it_starts_again_at_most_three_times(session, bank):
    result = session.execute("send_payment", bank.order("die"), retry=RetryPolicy(attempts=9))
    assert (result.outcome, result.effect, bank.count("attempts")) == ("failure", "none", 4)


@pytest.mark.parametrize(
    ("first", "finds", "ending", "charges"),
    [
        ("pay, hang", "glance", ("success", "applied"), 1),
        ("hang", "look", ("success", "applied"), 1),
        ("hang", "glance", ("timeout", "possible"), 0),
    ],
)
def test_after_a_timeout_only_true_and_final_count(session, bank, first, finds, ending, charges):
    order = bank.order(first, "pay", finds=[finds])
    result = session.execute("send_payment", order, id="c", timeout=1)
    assert (result.outcome, result.effect, bank.count("charges")) == (*ending, charges)
    assert "reconciling" in session.steps()


@pytest.mark.parametrize("fault", ["worker", "SIGKILL"])
def test_a_plain_no_counts_only_for_a_dead_attempt_after_its_deadline(server, session, bank, fault):
    order = bank.order("die" if fault == "worker" else "hang", "pay", finds=["glance"])
    session.start("send_payment", order, timeout=2)
    if fault == "SIGKILL":
        server.crash_and_restart()
    result = session.result()
    starts = [event.timestamp for event in session.events() if event.kind == "tool_started"]
    if fault == "SIGKILL" and server.cluster:  # A lease that has ended is no proof of death.
        assert (result.outcome, result.effect, len(starts)) == ("unknown", "possible", 1)
    else:
        assert (result.outcome, bank.count("charges")) == ("success", 1)
        assert starts[1] - starts[0] >= timedelta(seconds=2)


def test_a_reconciler_gets_the_key_of_the_lost_attempt(session, bank):
    assert session.execute("send_payment", bank.order("die", "die", "pay"), id="c").is_success
    key = session.get().idempotency_key
    assert (bank.directory / "keys").read_text().split() == [f"{key}-{n}" for n in "11223"]


def test_a_failure_is_not_reconciled(session, bank):
    assert session.execute("send_payment", bank.order("decline")).is_failure
    assert not (bank.directory / "questions").exists()


@pytest.mark.parametrize(("first", "effect"), [("pay, die", "applied"), ("die", "none")])
def test_a_cancelled_call_still_learns_its_effect(session, bank, first, effect):
    session.submit("send_payment", bank.order(first, "pay", finds=["wait"]), id="c", wait=False)
    bank.await_question()
    assert session.cancel("c") == 1
    (bank.directory / "go").touch()
    result = session.result()
    assert (result.outcome, result.effect, bank.count("attempts")) == ("cancelled", effect, 1)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_it_survives_the_servers_end_while_it_asks(server, session, bank, number):
    order = bank.order("pay, die", finds=["wait", "look"])
    session.submit("send_payment", order, id="c", wait=False)
    bank.await_question()
    server.kill() if number == signal.SIGKILL else (server.signal(number), server.wait())
    server.start()
    assert session.result().is_success
    assert (bank.count("charges"), bank.count("questions")) == (1, 2)


@pytest.mark.slow
def test_a_reconciler_that_kills_the_server_cannot_do_so_for_ever(server, session, bank):
    order = bank.order("pay, hang", finds=["kill the server"])
    session.start("send_payment", order)
    server.crash_and_restart()
    for number in range(1, 5):
        bank.await_question(number)
        server.wait()
        server.crash_and_restart()
    assert (session.result().outcome, bank.count("questions")) == ("unknown", 4)


def test_it_waits_for_lost_secrets(server, session, bank):
    order, secrets = bank.order("pay, hang"), {"key": "hush"}
    session.start("send_payment", order, secrets=secrets)
    server.crash_and_restart()
    session.next("tool_reconciling")
    server.crash_and_restart()
    assert session.get().call.state == "pending"
    assert session.execute("send_payment", order, id="c", secrets=secrets).is_success
    assert (bank.directory / "secret").read_text() == "hush"
    assert session.steps() == ["started", "reconciling", "reconciling", "completed"]


def test_a_cancel_ends_its_wait_for_secrets(server, session, bank):
    session.start("send_payment", bank.order("pay, hang"), secrets={"key": "hush"})
    server.crash_and_restart()
    session.cancel("c")
    assert session.result().is_unknown


def test_it_goes_on_in_a_batch_that_has_failed(server, session, bank):
    order = bank.order("pay, die", finds=["wait", "look"])
    calls = [session.call("send_payment", order, id="c"), session.call("hang", id="other")]
    session.client.submit_batch(calls, fail_fast=True, wait=False)
    bank.await_question()
    session.cancel("other")
    session.result("other")
    server.crash_and_restart()
    assert (session.result().outcome, session.result().effect) == ("cancelled", "applied")


@pytest.mark.parametrize(("verify", "state"), [("== ''", "succeeded"), ("!= ''", "failed")])
def test_a_task_verifies_the_output(session, bank, verify, state):
    order = bank.order("pay, die", finds=["small"])
    plan = chain(task("pay", "send_payment", order, verify=[f"output.pad {verify}"]))
    assert states(run_in(session, plan)) == {"pay": state}


@pytest.mark.slow
def test_a_graceful_stop_uses_up_none_of_the_reconcilers_tries(server, session, bank):
    session.submit("send_payment", bank.order("pay, die", finds=["wait"]), id="c", wait=False)
    for number in range(1, 6):
        bank.await_question(number)
        server.signal(signal.SIGTERM)
        server.wait()
        server.start()
    (bank.directory / "go").touch()
    assert session.result().is_success


@pytest.mark.interop
def test_the_example_charges_once_though_a_frozen_replica_wakes_up(start_server, cluster, tmp_path):
    def charges():
        with closing(sqlite3.connect(tmp_path / "bank.db")) as bank:
            return bank.execute("SELECT count(*) FROM charges").fetchone()[0]

    # The hook holds the first attempt back, as a freeze just after its dispatch would.
    (tmp_path / "held.py").write_text(HOLD_THE_FIRST_ATTEMPT)
    config = executor("python", module=ROOT / "examples/payments.py")
    settings = {"store": cluster.new_database(), "lease": 2, "workspace_root": str(tmp_path)}
    first = start_server(config, hooks=[f"{tmp_path}/held.py:hook"], test_tools=False, **settings)
    here = Session(first.client(), "s")
    there = Session(start_server(config, test_tools=False, **settings).client(), "s")
    here.start("charge", {"cents": 1})
    first.signal(signal.SIGSTOP)
    result = there.result()
    first.signal(signal.SIGCONT)
    eventually((tmp_path / "late").exists)
    assert (result.outcome, charges()) == ("success", 1)
    assert there.steps() == ["started", "reconciling", "retrying", "started", "completed"]
    assert "voided" in (tmp_path / "late").read_text()


HOLD_THE_FIRST_ATTEMPT = f"""
import asyncio, pathlib, runpy

async def hook(call, context, proceed):
    context.progress("0")
    try:
        await context.canceller.wait_async()
    finally:  # The replica has woken, and its attempt reaches the bank before the stop does.
        try:
            runpy.run_path("{ROOT}/examples/payments.py")["charge"](1, context)
        except Exception as error:
            pathlib.Path(context.workspace, "late").write_text(str(error))
    return await proceed()
"""
