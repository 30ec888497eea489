"""One tenant's writes, and the pruning of them, cannot hold up or fail another's."""

import asyncio
from contextlib import aclosing

import pytest

from tests.support.calls import Session, eventually, refusal
from tests.support.changes import WORLD, started
from tests.support.plans import task
from tests.support.servers import TOOLS
from toolkernel import Effect, ErrorKind, ToolCall
from toolkernel_server import embed
from toolkernel_server.store.protocol import Retention
from toolkernel_server.store.sql import changes, pruning
from toolkernel_server.store.sql.store import SqlStore
from toolkernel_server.store.sqlite.database import SqliteDatabase

NUMBERS = {"a": 1, "b": 2}


@pytest.mark.parametrize("step", ["tool_started", "tool_completed"])
async def test_a_write_that_can_never_succeed_fails_its_own_call_alone(monkeypatch, tmp_path, step):
    columns = changes._changing_columns

    def with_a_number_that_no_database_holds(change, now):
        return columns(
            change, 2**63 if (change.status.key.id, change.kind) == ("bad", step) else now
        )

    monkeypatch.setattr(changes, "_changing_columns", with_a_number_that_no_database_holds)
    async with embed(TOOLS, store=tmp_path / "store.db") as kernel:
        ids = [*"abcd", "bad", *"efgh"]
        calls = (kernel.execute("add", NUMBERS, id=id) for id in ids)
        results = dict(zip(ids, await asyncio.gather(*calls, return_exceptions=True), strict=True))
    bad = results.pop("bad")
    assert [result.output for result in results.values()] == [3] * 8
    if step == "tool_started":
        assert (bad.code, "cannot hold this request" in str(bad)) == ("INVALID_ARGUMENT", True)
    else:
        assert (bad.error.kind, bad.effect) == (ErrorKind.OUTPUT_ERROR, Effect.APPLIED)


@pytest.mark.slow
async def test_a_write_does_not_wait_for_another_scopes_backlog(tmp_path):
    def starts(scope, count):
        return [started(ToolCall.of("t"), scope=scope) for _ in range(count)]

    async with aclosing(SqlStore(SqliteDatabase(tmp_path / "store.db", WORLD))) as store:
        backlog = [store.write(starts("noisy", 1000)) for _ in range(5)]
        await store.write(starts("quiet", 1))
        assert sum(write.done() for write in backlog) == 1


@pytest.mark.slow
async def test_pruning_runs_takes_work_in_proportion_to_their_number(tmp_path):
    async def steps_to_prune(count):
        """SQLite counts the steps of its own machine, so this does not depend on the clock."""
        path, plan = tmp_path / f"{count}.db", {"tasks": [task(id, "add", NUMBERS) for id in "abc"]}
        async with embed(TOOLS, store=path) as kernel:
            await asyncio.gather(*(kernel.plans.run(plan) for _ in range(count)))
        steps = []
        async with aclosing(SqlStore(database := SqliteDatabase(path, WORLD))) as store:
            database._writer.set_progress_handler(lambda: steps.append(None), 100)
            await store.prune(Retention(0, 0))
            for table in ("calls", "events", "runs", "ledger", "checkpoints", "run_requests"):
                assert database._writer.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)
        return len(steps)

    assert await steps_to_prune(160) < 6 * await steps_to_prune(40)


async def test_a_run_that_is_half_pruned_is_gone_for_its_callers(monkeypatch, tmp_path):
    path, plan = tmp_path / "store.db", {"tasks": [task(id, "fail") for id in "abcde"]}
    async with embed(TOOLS, store=path) as kernel:
        await kernel.plans.run(plan, run_id="r")
    monkeypatch.setattr(pruning, "_ROWS_PER_STEP", 2)
    database, later = SqliteDatabase(path, WORLD), pruning.Ages(2**61, 2**62, Retention(0, 0))
    while database.read(lambda sql: sql.execute("SELECT count(*) FROM calls").fetchone()) == (5,):
        database.write((), lambda sql: pruning.prune(sql, "default", later, 0), notify_owner=False)
    assert database.read(lambda sql: sql.execute("SELECT count(*) FROM calls").fetchone()) == (3,)
    database.close()
    async with embed(TOOLS, store=path) as kernel:
        with refusal("NOT_FOUND"):
            await kernel.plans.resume("r")


@pytest.mark.slow
def test_pruning_leaves_nothing_of_large_calls_artifacts_batches_views_and_runs(start_server):
    server = start_server(retention=0.3)
    session = Session(server.client(), "s")
    calls = [session.call("echo", {"pad": "x" * 2_000_000}) for _ in range(10)]
    session.client.execute_batch(calls, max_concurrency=2)
    session.client.plans.run({"tasks": [task("a", "text", {"size": 20_000_000})]})
    session.client.record_model_view("text", session_id="s", turn=1)
    tables = ("calls", "events", "artifact_chunks", "batch_members", "large_requests", "runs")
    tables += ("model_views",)
    eventually(lambda: not any(server.sql(f"SELECT 1 FROM {name} LIMIT 1") for name in tables))
