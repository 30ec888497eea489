import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import Session, eventually, refusal
from tests.support.endpoint import Endpoint
from tests.support.plans import chain, run_in, states, task, undo
from tests.support.servers import executor, rule
from toolkernel import Effect, KernelError, LedgerEntryType, RunState
from toolkernel.v1.plan_pb2 import GetRunRequest
from toolkernel.v1.plan_pb2_grpc import PlanServiceStub


def test_every_fault_is_reported_before_anything_runs(session, ledger):
    tasks = [
        task("a", "charge", ledger.noted),
        task("b", "nope"),
        task("b"),
        task("c", verify=["1 +", "outputs.typo"]),
    ]
    edges = [
        {"from": "b", "to": "c"},
        {"from": "c", "to": "b", "guard": "oops"},
        {"from": "a", "to": "z"},
    ]
    with refusal("INVALID_ARGUMENT") as caught:
        run_in(session, {"tasks": tasks, "edges": edges})
    for named in (
        "no tool 'nope'",
        "'b' is used 2 times",
        "'1 +'",
        "'oops'",
        "the task 'typo'",
        "no task 'z'",
        "cycle: c -> b -> c",
    ):
        assert named in str(caught.value)
    assert session.events() == []


@pytest.mark.parametrize(
    "guard",
    [
        'context.region === "EU"',
        'outputs.t1.riskTier !== "HIGH"',
        "policy.t1.allow === true",
        "context.amount > 100 && outputs.t2.approved === true",
        '"a===b".size() === 5 && outputs.all(id, id.startsWith("t"))',
        'outputs["t3"].size() == 300000',
    ],
)
def test_branches_part_and_meet(session, guard):
    plan = chain(
        task("t1", input={"riskTier": "LOW"}),
        task("t2", input={"approved": True}),
        task("t3", "text", {"size": 300_000}),
    )
    plan["tasks"] += [
        task("yes"),
        task("no"),
        task("meet", input_from={"tier": "outputs.t1.riskTier"}),
    ]
    plan["edges"] += [
        {"from": "t3", "to": "yes", "guard": guard},
        {"from": "t3", "to": "no", "guard": f"!({guard})"},
    ]
    plan["edges"] += [{"from": side, "to": "meet"} for side in ("yes", "no")]
    run = run_in(session, plan, facts={"region": "EU", "amount": 100.5})
    assert [states(run)[id] for id in ("yes", "no", "meet")] == [
        "succeeded",
        "skipped",
        "succeeded",
    ]
    assert run.tasks[-1].output_json == '{"tier":"LOW"}'


def test_an_expression_that_cannot_be_evaluated_fails_the_run(session):
    plan = chain(task("a"), task("b"))
    plan["edges"][0]["guard"] = "outputs.a.missing"
    run = run_in(session, plan)
    assert (run.state, states(run)["b"]) == (RunState.FAILED, "pending")
    assert "`outputs.a.missing`" in run.error


def test_ready_tasks_run_side_by_side_up_to_the_limit(session, ledger):
    plan = {"tasks": [task(id, "charge", ledger.held) for id in "abc"]}
    run_in(session, plan, max_concurrency=2, wait=False)
    eventually(lambda: len(ledger.lines) == 2)
    assert list(states(session.client.plans.get(session.id)).values()) == [
        "running",
        "running",
        "pending",
    ]
    ledger.release()
    assert run_in(session, plan).state is RunState.SUCCEEDED
    assert len(ledger.lines) == 3
    with refusal("ALREADY_EXISTS"):
        run_in(session, plan, facts={"other": 1})
    with refusal("INVALID_ARGUMENT", "negative"):
        session.execute("echo", id=f"{session.id}/a", turn=-1)


def test_a_ledger_has_all_nine_types_and_is_followed_live(session, ledger):
    flaky = {"retryable": True, "times": 1, **ledger.noted}
    plan = chain(
        task("a", "chatter", {"count": 2}, compensation={"tool_name": "echo"}),
        task(
            "b",
            "fail",
            flaky,
            retry={"attempts": 2, "backoff": "exp", "baseMs": 1},
            verification='output == "worked"',
        ),
        task("c", "hang"),
    )
    plan["edges"][0]["guard"] = "true"
    run_in(session, plan, wait=False)
    seen = []
    for entry in session.client.plans.ledger(session.id, follow=True):
        seen.append(entry)
        if entry.type is LedgerEntryType.TASK_START and entry.details["task_id"] == "c":
            session.client.plans.cancel(session.id, reason="enough")
    assert {entry.type for entry in seen} == set(LedgerEntryType)
    assert seen[-1].digest == session.client.plans.verify_ledger(session.id)
    run = session.client.plans.get(session.id)
    assert (run.state, "enough" in run.error) == (RunState.CANCELLED, True)
    assert states(run) == {"a": "compensated", "b": "succeeded", "c": "cancelled"}
    assert run.tasks[0].narrative == ("1", "2")


def test_a_failed_verification_and_a_timeout_take_the_error_edge(session):
    tasks = [
        task("a", verify=["has(output.x)"]),
        task("b", "hang", timeout=0.05),
        task("fix", join="any"),
    ]
    edges = [{"from": id, "to": "fix", "on_error": True} for id in "ab"]
    run = run_in(session, {"tasks": tasks, "edges": edges})
    assert (run.state, states(run)) == (
        "succeeded",
        {"a": "failed", "b": "failed", "fix": "succeeded"},
    )


@pytest.mark.parametrize("verify", ["output.name == 'other'", "output.absent"])
@pytest.mark.parametrize("edge", [None, "false", "true"])
def test_a_task_that_fails_verify_is_undone_unless_an_edge_handles_it(
    session, ledger, verify, edge
):
    refund = undo(ledger, "") | {"input_from": {"name": "outputs.charge.name"}}
    plan = chain(
        task("reserve", compensation=undo(ledger, "released")),
        task("charge", "echo", {"name": "refunded"}, verify=[verify], compensation=refund),
    )
    if edge:
        plan["tasks"].append(task("mend", "fail"))
        plan["edges"].append({"from": "charge", "to": "mend", "on_error": True, "guard": edge})
    run = run_in(session, plan)
    is_handled = edge == "true" and "absent" not in verify  # That cannot be evaluated.
    assert ledger.lines == (["released"] if is_handled else ["refunded", "released"])
    assert verify in run.tasks[1].error


def test_a_task_in_doubt_stops_the_rollback_of_a_resume_that_never_reaches_it(session, ledger):
    # `broken` stops the run before `charge` can start, unless it has had to wait for `first`.
    plan = chain(
        task("reserve", compensation=undo(ledger, "released")),
        task("first"),
        task("broken", input_from={"x": "1 / 0"}),
    )
    plan["tasks"].append(task("charge", "hang", timeout=0.05))
    plan["edges"].append({"from": "reserve", "to": "charge"})
    call = run_in(session, plan).tasks[-1].call
    assert states(session.client.plans.resume(session.id, retry_lost=True))["charge"] == "pending"
    assert ledger.lines == []

    session.client.resolve(call.id, "none", session_id=session.id, turn=call.turn)
    session.client.plans.resume(session.id)
    assert ledger.lines == ["released"]


def test_a_task_that_got_a_5xx_is_lost_and_keeps_its_key(start_server):
    with Endpoint() as site:
        config = executor("http", name="charge", url=f"{site.url}/?status=500")
        session = Session(start_server(config, test_tools=False).client(), "s")
        assert states(run_in(session, chain(task("a", "charge")))) == {"a": "lost"}
        with refusal("FAILED_PRECONDITION", "retry_lost"):
            session.client.plans.resume("s")
        session.client.plans.resume("s", retry_lost=True)
    first, second = (headers["idempotency-key"] for _, _, headers, _ in site.requests)
    assert first == second


def test_a_tool_that_finishes_despite_a_cancel_is_undone(session, ledger):
    run_in(
        session,
        chain(task("a", "succeed_when_stopped", compensation=undo(ledger, "undone"))),
        wait=False,
    )
    session.next("tool_progress")
    session.client.plans.cancel(session.id)
    assert (
        list(session.client.plans.ledger(session.id, follow=True))[-1].details["effect"]
        == Effect.APPLIED
    )
    assert ledger.lines == ["undone"]


def test_a_task_whose_input_has_changed_gets_a_new_key(session, ledger):
    script = "['hang', outputs.a.key]"
    plan = chain(
        task("a", "whereabouts", compensation={"tool_name": "echo"}),
        task("b", "act_idempotently", ledger.noted, input_from={"script": script}),
    )
    plan["tasks"][1]["timeout"] = 60
    run_in(session, plan, wait=False)
    eventually(lambda: ledger.lines)
    session.client.plans.cancel(session.id)
    assert states(run_in(session, plan))["a"] == "compensated"
    assert session.client.plans.resume(session.id).state is RunState.SUCCEEDED
    assert len(set(ledger.lines)) == 2


def test_a_lost_task_stops_the_run_for_a_person(session, ledger):
    plan = chain(task("a", compensation=undo(ledger, "undone")), task("b", "die", ledger.noted))
    assert states(run_in(session, plan)) == {"a": "succeeded", "b": "lost"}
    with refusal("FAILED_PRECONDITION", "retry_lost"):
        session.client.plans.resume(session.id)
    assert session.client.plans.resume(session.id, retry_lost=True).tasks[1].call.turn == -2
    assert len(ledger.lines) == 2
    assert "undone" not in ledger.lines


def test_a_tool_that_succeeded_is_repeated_only_on_a_persons_word(session, ledger):
    run_in(session, chain(task("a", "charge", ledger.noted, verify="false")))
    with refusal("FAILED_PRECONDITION", "retry_lost"):
        session.client.plans.resume(session.id)
    assert len(ledger.lines) == 1


def test_a_cancel_stops_what_a_failure_let_run(session):
    plan = {"tasks": [task("a", "fail"), task("b", "hang")]}
    run_in(session, plan, wait=False)
    next(e for e in session.client.plans.ledger(session.id, follow=True) if e.type == "task_end")
    session.client.plans.cancel(session.id)
    assert states(run_in(session, plan)) == {"a": "failed", "b": "cancelled"}


@pytest.mark.slow
def test_a_resume_repeats_no_success_and_policy_reads_the_same(start_server, ledger, tmp_path):
    server = start_server(rule('tool == "crash"', "deny"))
    session, once = (
        Session(server.client(), "s"),
        {"times": 1, "ledger": str(tmp_path / "notified")},
    )
    plan = chain(
        task("t1", "charge", ledger.noted),
        task("notify", "fail", once),
        task("t2", "crash"),
        task("z"),
    )
    plan["edges"][1]["guard"] = "policy.t1.allow === true"
    plan["edges"][2] |= {"on_error": True, "guard": "!policy.t2.allow"}
    assert run_in(session, plan, checkpoint_interval=1).state is RunState.FAILED
    server.crash_and_restart()
    first = session.client.plans.checkpoints("s")[0]
    run = session.client.plans.resume("s", checkpoint_id=first.id)
    assert (run.state, states(run)["z"], len(ledger.lines)) == ("succeeded", "succeeded", 1)

    plans = session.client.plans
    assert states(plans.checkpoint("s", first.id)[1])["notify"] == "pending"
    assert plans.checkpoint("s") == (plans.checkpoints("s")[-1], run)
    assert plans.prune_checkpoints("s", 1) == 4
    with refusal("NOT_FOUND"):
        plans.resume("s", checkpoint_id=first.id)


def test_a_waiting_caller_rides_out_a_shutdown(start_server, ledger):
    server = start_server()
    session = Session(server.client(), "s")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(
            run_in, session, chain(task("a", "charge", ledger.held), task("b"))
        )
        session.next("tool_progress")
        server.process.terminate()
        ledger.release()
        server.wait()
        server.start()
        assert waiting.result().state is RunState.SUCCEEDED
    assert len(ledger.lines) == 1


def test_redacted_values_reach_the_tool_and_not_the_ledger(session):
    plan = chain(
        task("a", "log_in", {"password": "planted-qzjx"}),
        task("b", "add", input_from={"a": "outputs.a.token.size()", "b": "0"}),
        task("c", "strict_order", input_from={"qty": "outputs.a.token"}),
    )
    run = run_in(session, plan)
    assert run.tasks[1].output_json == "12"
    shown = repr([run, *session.client.plans.ledger(session.id)])
    assert ("qzjx" in shown, "xjzq" in shown) == (False, False)


@pytest.mark.parametrize(
    "tampering",
    [
        "UPDATE ledger SET details = hidden WHERE {run} AND position = 3",
        "DELETE FROM ledger WHERE {run} AND position = 3",
        "DELETE FROM ledger WHERE {run} AND position = 5",
        "UPDATE ledger SET position = 6 WHERE {run} AND position = 3",
        "UPDATE ledger SET at = at + 1 WHERE {run} AND position = 1",
    ],
)
def test_tampering_is_detected(server, session, tampering):
    run_in(session, chain(task("a")))
    assert "intact" in server.cli("plan", "ledger", session.id, "--verify").stdout
    server.sql(tampering.format(run=f"run_id = '{session.id}'"))
    with pytest.raises(KernelError, match="was changed"):
        session.client.plans.verify_ledger(session.id)
    assert server.cli("plan", "ledger", session.id, "--verify").returncode == 1
    with refusal("FAILED_PRECONDITION", "was changed"):
        session.client.plans.checkpoint(session.id)


@pytest.mark.slow
def test_a_large_run_is_paged(server, session):
    tasks = [task(f"t{n}", "echo", {"pad": "x" * 4000}) for n in range(1100)]
    assert len(run_in(session, {"tasks": tasks}).tasks) == 1100
    page = PlanServiceStub(server.channel()).GetRun(GetRunRequest(run_id=session.id)).run
    assert (json.loads(page.tasks[0].output_json)["pad"], page.next_page_token != "") == (
        "x" * 4000,
        True,
    )
