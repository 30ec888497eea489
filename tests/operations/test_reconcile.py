"""Reconcilers, with real workers and signals. The simulation's scripts have the other cases."""

import signal
import sqlite3
from contextlib import closing

import pytest

from tests.operations.bank import Bank
from tests.support.calls import Session, eventually, is_running
from tests.support.plans import chain, run_in, states, task
from tests.support.servers import ROOT, executor, rule
from toolkernel import ExecutionContext

RULES = rule('tool == "send_payment" && context.caller_id == "nosy"', "deny", phase="post")


@pytest.fixture
def bank(tmp_path):
    return Bank(tmp_path)


@pytest.mark.parametrize(
    ("fault", "first", "steps"),
    [
        ("worker", "die", ["started", "reconciling", "retrying", "started", "completed"]),
        ("SIGKILL", "pay, hang", ["started", "reconciling", "completed"]),
        ("SIGTERM", "hang", ["started", "reconciling", "retrying", "started", "completed"]),
    ],
)
def test_a_charge_happens_exactly_once(server, session, bank, fault, first, steps):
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


def test_a_reconciler_gets_the_key_of_the_lost_attempt(session, bank):
    assert session.execute("send_payment", bank.order("die", "die", "pay"), id="c").is_success
    key = session.get().idempotency_key
    assert (bank.directory / "keys").read_text().split() == [f"{key}-{n}" for n in "11223"]


@pytest.mark.parametrize(("verify", "state"), [("== ''", "succeeded"), ("!= ''", "failed")])
def test_a_task_verifies_the_output(session, bank, verify, state):
    order = bank.order("pay, die", finds=["small"])
    plan = chain(task("pay", "send_payment", order, verify=[f"output.pad {verify}"]))
    assert states(run_in(session, plan)) == {"pay": state}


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
