"""A run goes by what its tools did, and repeats none that may have acted unless it is told to."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.calls import Session, eventually, refusal
from tests.support.plans import chain, run_in, states, task
from tests.support.servers import TOOLS, rule
from toolkernel import RunState, TaskState
from toolkernel_server import embed
from toolkernel_server.plans import repeats


def acting(ledger, *script):
    return {**ledger.noted, "script": script}


def refund_after_a_failure(tmp_path, tool_name, input):
    """`charge` succeeds, and `ship` fails the first time alone."""
    return chain(
        task(
            "charge",
            "charge",
            {"ledger": str(tmp_path / "charges")},
            compensation={"tool_name": tool_name, "input": input},
        ),
        task("ship", "fail", {"times": 1, "ledger": str(tmp_path / "shipments")}),
    )


def charges(tmp_path):
    return len((tmp_path / "charges").read_text().split())


def test_a_compensation_that_returns_after_its_timeout_counts(session, ledger, tmp_path):
    plan = refund_after_a_failure(tmp_path, "act_in_time", acting(ledger, "late"))
    run = run_in(session, plan)
    assert states(run)["charge"] == "compensated"
    assert "may not have been undone" not in run.error
    assert session.client.plans.resume(session.id).state is RunState.SUCCEEDED
    assert (charges(tmp_path), len(ledger.lines)) == (2, 1)


def test_a_compensation_that_returns_as_a_drain_stops_it_counts(start_server, ledger, tmp_path):
    server = start_server(drain_timeout=0, kill_grace=30)
    session = Session(server.client(), "s")
    plan = refund_after_a_failure(tmp_path, "act", acting(ledger, "late"))
    run_in(session, plan, wait=False)
    eventually(lambda: ledger.lines)
    server.process.terminate()
    server.wait()
    server.start()
    assert states(run_in(session, plan))["charge"] == "compensated"


def test_a_compensation_that_never_reports_is_lost_and_keeps_its_key(session, ledger, tmp_path):
    plan = refund_after_a_failure(tmp_path, "act_in_time", acting(ledger, "hang", "ok"))
    assert states(run_in(session, plan))["charge"] == "lost"
    with refusal("FAILED_PRECONDITION", "retry_lost"):
        session.client.plans.resume(session.id)
    run = session.client.plans.resume(session.id, retry_lost=True)
    assert states(run)["charge"] == "compensated"
    assert ledger.lines == [ledger.lines[0]] * 2


def test_a_lost_compensation_stays_lost_if_its_repeat_never_runs(start_server, ledger, tmp_path):
    server = start_server(rule('tool == "act" && context.turn == -2', "deny"))
    session = Session(server.client(), "s")
    run_in(session, refund_after_a_failure(tmp_path, "act", acting(ledger, "die", "ok")))
    assert states(session.client.plans.resume("s", retry_lost=True))["charge"] == "lost"
    assert states(session.client.plans.resume("s", retry_lost=True))["charge"] == "compensated"
    assert ledger.lines == [ledger.lines[0]] * 2


def test_a_compensation_that_reports_a_failure_has_failed(session, ledger, tmp_path):
    plan = refund_after_a_failure(tmp_path, "act", acting(ledger, "fail"))
    assert states(run_in(session, plan))["charge"] == "compensation_failed"
    assert session.client.plans.resume(session.id).state is RunState.SUCCEEDED
    assert charges(tmp_path) == 1


@pytest.mark.parametrize("ending", ["timeout", "lost", "cancel"])
def test_a_task_that_never_reported_needs_retry_lost_and_keeps_its_key(session, ledger, ending):
    tool_name = "act_in_time" if ending == "timeout" else "act"
    plan = chain(task("a", tool_name, acting(ledger, "die" if ending == "lost" else "hang", "ok")))
    if ending == "cancel":
        run_in(session, plan, wait=False)
        session.next("tool_progress")
        session.client.plans.cancel(session.id)
    run_in(session, plan)
    with refusal("FAILED_PRECONDITION", "'a' may have taken effect.*retry_lost"):
        session.client.plans.resume(session.id)
    assert session.client.plans.resume(session.id, retry_lost=True).state is RunState.SUCCEEDED
    assert ledger.lines == [ledger.lines[0]] * 2


def test_a_key_is_kept_until_the_tool_reports(session, ledger):
    script = acting(ledger, "hang", "hang", "fail", "ok")
    run_in(session, chain(task("a", "act_idempotently", script)))
    ends = [session.client.plans.resume(session.id).state for _ in range(3)]
    assert ends == ["failed", "failed", "succeeded"]
    assert [key == ledger.lines[0] for key in ledger.lines] == [True, True, True, False]


def test_a_task_whose_input_has_changed_gets_a_new_key(session, ledger):
    script = "['hang', outputs.a.key]"
    plan = chain(
        task("a", "whereabouts", compensation={"tool_name": "echo"}),
        task("b", "act_idempotently", ledger.noted, input_from={"script": script}),
    )
    run_in(session, plan)
    assert session.client.plans.resume(session.id).state is RunState.SUCCEEDED
    assert len(set(ledger.lines)) == 2


@pytest.mark.parametrize(("step", "refunds"), [("late", 1), ("hang", 2)])
async def test_a_resume_corrects_what_format_1_called_a_failed_compensation(
    monkeypatch, ledger, tmp_path, step, refunds
):
    async def by_outcome(*_):
        return TaskState.COMPENSATION_FAILED

    plan = refund_after_a_failure(tmp_path, "act_in_time", acting(ledger, step, "ok"))
    async with embed(TOOLS, store=tmp_path / "store.db") as kernel:
        with monkeypatch.context() as patch:
            patch.setattr(repeats, "compensation_state", by_outcome)
            run = await kernel.plans.run(plan, run_id="r")
        assert states(run)["charge"] == "compensation_failed"
    with closing(sqlite3.connect(tmp_path / "store.db")) as store, store:
        store.execute("UPDATE runs SET state = NULL, plan_id = NULL")
    async with embed(TOOLS, store=tmp_path / "store.db") as kernel:
        corrected = "lost" if step == "hang" else "compensated"
        assert states(await kernel.plans.get("r"))["charge"] == corrected
        if step == "hang":
            with refusal("FAILED_PRECONDITION", "retry_lost"):
                await kernel.plans.resume("r")
            await kernel.plans.resume("r", retry_lost=True)
        assert (await kernel.plans.resume("r")).state is RunState.SUCCEEDED
    assert (charges(tmp_path), ledger.lines) == (2, [ledger.lines[0]] * refunds)
