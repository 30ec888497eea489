"""No plan can take the server's memory, its store or another tenant's evaluators."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.calls import Session, eventually, refusal
from tests.support.evaluators import SLOW_TEST, SLOW_TEXT, busy_evaluator, evaluators_of
from tests.support.plans import chain, run_in, states, task
from tests.support.servers import TOOLS, rule, token
from toolkernel import Edge, Plan, RunState, Task
from toolkernel.v1.plan_pb2 import GetRunRequest
from toolkernel.v1.plan_pb2_grpc import PlanServiceStub
from toolkernel_server import embed
from toolkernel_server.plans import evaluation, supervisor
from toolkernel_server.policy import evaluators
from toolkernel_server.store.sql.runs import SqlRunStore

GIGABYTES = '"a"' + f'.replace("a", "{"a" * 40}")' * 7
SLOW = {"tasks": [task("a", input_from={"holds": SLOW_TEST})]}
PLAIN = chain(task("a", input_from={"n": "1"}), task("b", input_from={"n": "outputs.a.n + 1"}))


@pytest.fixture
def embedded(tmp_path):
    """For the tests that lower a limit, which they can only do in their own process."""
    return embed(TOOLS, store=tmp_path / "store.db")


def test_an_expression_that_needs_too_much_memory_fails_its_run_alone(session):
    run = run_in(session, {"tasks": [task("a", input_from={"a": "1", "b": GIGABYTES, "c": "2"})]})
    assert run.state is RunState.FAILED
    assert f"`{GIGABYTES}` cannot be evaluated: it needed more than 512 MiB" in run.error
    assert session.client.plans.run(PLAIN).tasks[1].output_json == '{"n":2}'


async def test_an_expression_that_takes_too_long_fails_its_run(embedded, monkeypatch):
    monkeypatch.setattr(evaluators, "_MAX_SECONDS", 0.3)
    async with embedded as kernel:
        run = await kernel.plans.run(SLOW, facts={"s": SLOW_TEXT})
    assert f"`{SLOW_TEST}` cannot be evaluated: it took more than 0.3 s" in run.error


async def test_compiling_has_the_same_limits(embedded, monkeypatch):
    monkeypatch.setattr(evaluators, "_MAX_MEMORY", 64 * 2**20)
    vast_type = "[1]" + ".map(x, {x: x})" * 28
    plan = {"tasks": [task("a", input_from={"a": "1", "b": vast_type})]}
    async with embedded as kernel:
        with refusal("INVALID_ARGUMENT", r"'\[1\].map.* does not compile: .* 64 MiB of memory"):
            await kernel.plans.run(plan)


@pytest.mark.slow
def test_slow_expressions_hold_up_no_other_tenant_no_rule_and_no_cancel(start_server):
    tenants = token("noisy", scope="noisy") + token("quiet", scope="quiet")
    server = start_server(tenants + rule('tool == "echo" && has(input.bad)', "deny"))
    noisy, quiet = (server.client(token=name) for name in ("noisy", "quiet"))
    guarded = {
        "tasks": [task("a", "charge", {"until": str(server.directory / "go")}), task("b")],
        "edges": [{"from": "a", "to": "b", "guard": SLOW_TEST}],
    }
    for number in range(8):
        noisy.plans.run(guarded, run_id=f"r{number}", facts={"s": SLOW_TEXT}, wait=False)
    (server.directory / "go").touch()
    # A stopped process keeps its slot and uses none of its time, so the share stays full.
    busy_evaluator(server).suspend()
    assert quiet.plans.run(PLAIN).state is RunState.SUCCEEDED
    for client in (noisy, quiet):
        assert client.execute("echo", {"pad": "x" * 100_000}).is_success
    for number in reversed(range(8)):
        noisy.plans.cancel(f"r{number}")
        list(noisy.plans.ledger(f"r{number}", follow=True))
        assert noisy.plans.get(f"r{number}").state is RunState.CANCELLED


@pytest.mark.slow
def test_an_evaluator_that_is_killed_at_work_is_not_the_expressions_fault(start_server):
    server = start_server()
    assert evaluators_of(server) == []
    client = server.client()
    client.plans.run(SLOW, run_id="r", facts={"s": SLOW_TEXT}, wait=False)
    (first := busy_evaluator(server)).kill()
    eventually(lambda: set(evaluators_of(server)) - {first})
    assert client.plans.get("r").state is RunState.RUNNING


async def test_an_idle_evaluator_ends(embedded, skip_ahead):
    async with embedded as kernel:
        before = set(psutil.Process().children())
        await kernel.plans.run({"tasks": [task("a", "add", input_from={"a": "1", "b": "2"})]})
        [evaluator] = set(psutil.Process().children()) - before
        skip_ahead(evaluators._IDLE_TIMEOUT)
        await asyncio.to_thread(eventually, lambda: not evaluator.is_running())


@pytest.mark.parametrize(
    ("copies", "error"),
    [(1, "is 3,000,009 bytes, and the limit is 2,097,152."), (68, "is over 3,000,008 bytes")],
)
def test_an_input_over_the_limit_fails_its_task_and_is_never_stored(session, server, copies, error):
    copied = {f"k{number}": "outputs.a" for number in range(copies)}
    plan = chain(task("a", "text", {"size": 3_000_000}), task("b", input_from=copied), task("c"))
    plan["edges"][1]["on_error"] = True
    run = run_in(session, plan)
    assert states(run) == {"a": "succeeded", "b": "failed", "c": "succeeded"}
    assert error in run.tasks[1].error
    [(largest,)] = server.sql(
        f"SELECT max(length(hidden)) FROM ledger WHERE run_id = '{session.id}'"
    )
    assert largest < 100


async def test_the_outputs_that_an_expression_reads_have_a_limit(embedded, monkeypatch):
    monkeypatch.setattr(evaluation, "_MAX_READ_BYTES", 4 * 2**20)
    plan = chain(
        task("a", "text", {"size": 3_000_000}),
        task("b", "text", input_from={"size": "size(outputs.a)"}),
        task("c", input_from={"count": "size(outputs)"}),
    )
    async with embedded as kernel:
        run = await kernel.plans.run(plan)
    assert run.tasks[1].state == "succeeded"
    assert "`size(outputs)` cannot be evaluated: the outputs that it reads are over 4" in run.error


@pytest.mark.slow
async def test_a_commit_to_the_ledger_has_a_limit_in_bytes(embedded, monkeypatch):
    sizes, append = [], SqlRunStore.append

    async def measured(self, key, entries, *rest):
        sizes.append(sum(len(each.public.details_json) + len(each.hidden) for each in entries))
        return await append(self, key, entries, *rest)

    monkeypatch.setattr(SqlRunStore, "append", measured)
    tasks = [task(f"t{n}", input_from={"s": "context.s"}) for n in range(10)]
    tasks.append(task("checked", verify=["true" + " " * 4000] * 600))
    async with embedded as kernel:
        run = await kernel.plans.run({"tasks": tasks}, facts={"s": "x" * 400_000})
    assert run.state is RunState.SUCCEEDED
    assert max(sizes) < 1_500_000 < sum(sizes) / 4


@pytest.mark.slow
def test_large_inputs_are_read_back_from_the_ledger(start_server):
    server = start_server(rule('tool == "echo"', "approve"))
    session, ids = Session(server.client(), "s"), "abc"
    plan = {"tasks": [task(id, input_from={"s": f"context.s + '{id}'"}) for id in ids]}
    run_in(session, plan, facts={"s": "x" * 700_000}, through_approvals=False)
    server.crash_and_restart()
    for id in ids:
        session.decide(f"s/{id}", "approve", turn=-1)
    assert run_in(session, plan, facts={"s": "x" * 700_000}).state is RunState.SUCCEEDED
    assert [session.get(f"s/{id}", turn=-1).call.input["s"][-2:] for id in ids] == [
        "xa",
        "xb",
        "xc",
    ]


def test_outputs_that_a_driver_does_not_hold_are_still_shown(session, ledger):
    plan = chain(
        task("flaky", "fail", {**ledger.noted, "times": 1}), task("a", "text", {"size": 4000})
    )
    assert run_in(session, plan).state is RunState.FAILED
    assert len(session.client.plans.resume(session.id).tasks[1].output_json) == 4002


async def test_a_scopes_unfinished_plans_have_a_limit_in_memory(embedded, monkeypatch):
    monkeypatch.setattr(supervisor, "_MAX_PLAN_BYTES_PER_SCOPE", 2**20)
    monkeypatch.setattr(supervisor, "_OVERLOAD_DELAY", None)  # The client must not retry.
    plan = {"tasks": [task("a", "hang", objective="x" * 2_000_000)]}
    async with embedded as kernel:
        await kernel.plans.run(plan, run_id="first", wait=False)
        with refusal("RESOURCE_EXHAUSTED", "1 MiB of memory"):
            await kernel.plans.run(PLAIN)
        assert (await kernel.plans.run(plan, run_id="first", wait=False)).run_id == "first"
        await kernel.plans.cancel("first")
        await kernel.plans.run(plan, run_id="first")
        assert (await kernel.plans.run(PLAIN)).state is RunState.SUCCEEDED


def test_a_plan_that_would_grow_many_times_over_is_refused(session):
    with refusal("INVALID_ARGUMENT", "10,000 entries in a task"):
        run_in(session, {"tasks": [task("a", success_criteria=["ab"] * 10_001)]})
    with refusal("INVALID_ARGUMENT", "as JSON the plan is about 72,00"):
        run_in(session, Plan(tasks=[Task(id="a", tool_name="echo", objective="\1" * 12_000_000)]))


def test_a_tasks_edges_go_on_in_the_next_page(session, server):
    ids = [letter * 100 for letter in "abc"]
    edges = [Edge(source=ids[0], target=ids[1])] * 21_000 + [Edge(source=ids[1], target=ids[2])]
    run_in(session, Plan(tasks=[Task(id=id, tool_name="echo") for id in ids], edges=edges))
    stub, request = PlanServiceStub(server.channel()), GetRunRequest(run_id=session.id)
    request.with_edges, counts = True, dict.fromkeys(ids, 0)
    while True:
        page = stub.GetRun(request).run
        for status in page.tasks:
            counts[status.task_id] += len(status.edges)
        if not page.next_page_token:
            break
        request.page_token = page.next_page_token
    merged = session.client.plans.get(session.id, with_edges=True)
    assert {status.task_id: len(status.edges) for status in merged.tasks} == counts
    assert list(counts.values()) == [0, 21_000, 1]


def test_guards_that_are_evaluated_together_keep_their_own_outcomes(session):
    def run(*guards):
        tasks = [task("a"), *(task(f"t{n}") for n in range(len(guards)))]
        edges = [{"from": "a", "to": f"t{n}", "guard": text} for n, text in enumerate(guards)]
        return session.client.plans.run({"tasks": tasks, "edges": edges})

    taken = [status.state == "succeeded" for status in run("true", "false", "1 < 2").tasks[1:]]
    assert taken == [True, False, True]
    failed = run("true", "outputs.a.missing", "true")
    assert failed.error.startswith("The guard from 'a' to 't1': `outputs.a.missing` cannot")


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("[[1]]" + ".map(x, [x, x])" * 28, "64 MiB of memory"),
        ('["a"]' + ".map(x, x + x)" * 22 + "[0]", "the limit is 2,097,152"),
        ('b"bytes"', "JSON cannot hold"),
    ],
    ids=["shared lists", "long string", "bytes"],
)
async def test_a_result_that_cannot_come_back_fails_with_its_cause(
    embedded, monkeypatch, expression, cause
):
    monkeypatch.setattr(evaluators, "_MAX_MEMORY", 64 * 2**20)
    async with embedded as kernel:
        run = await kernel.plans.run({"tasks": [task("a", input_from={"x": expression})]})
    assert cause in run.error


def test_a_large_plan_that_is_waited_for_holds_up_no_later_request(session):
    plan = {"tasks": [task("a", "hang", objective="x" * 17_000_000)]}
    with ThreadPoolExecutor() as threads:
        waited_for = threads.submit(run_in, session, plan)
        try:
            session.next("tool_started")
            later = threads.submit(session.execute, "echo", {"pad": "x" * 100_000})
            assert later.result(20).is_success
        finally:
            session.client.plans.cancel(session.id)
        assert waited_for.result().state is RunState.CANCELLED


@pytest.mark.slow
def test_a_scope_at_its_limit_refuses_new_runs_and_its_tasks_wait_for_room(start_server, ledger):
    server = start_server("[limits]\nmax_unfinished_calls = 1")
    session = Session(server.client(reconnect_timeout=0), "s")
    plans = session.client.plans
    wide = {"tasks": [task(f"t{n}", "charge", ledger.held) for n in range(300)]}
    plans.run(wide, run_id="wide", wait=False)
    eventually(lambda: ledger.lines)
    with refusal("RESOURCE_EXHAUSTED", "too many calls") as refused:
        plans.run(chain(task("a")))
    assert refused.value.retry_delay
    ledger.release()
    assert plans.run(wide, run_id="wide").state is RunState.SUCCEEDED
    assert len(ledger.lines) == 300
