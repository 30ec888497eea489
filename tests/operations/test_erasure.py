"""Erasing a session."""

import asyncio
import random
import sqlite3
from contextlib import closing

import pytest

from tests.support.calls import Session, eventually, refusal
from tests.support.plans import chain, run_in, task
from tests.support.servers import TOOLS, rule, run_cli
from toolkernel import EventKind, ExecutionContext, ToolCall
from toolkernel_server import embed

RULES = rule('tool == "order" && dyn(input).absent', "approve")
MARK = "private-words"
PLAN = chain(task("a", input={"v": MARK}), task("b", input_from={"v": "outputs.a.v"})) | {
    "id": MARK
}


def fill(server, session, oncall):
    """Put the mark in every place that a session's data can reach."""
    client, marked = session.client, {"k": MARK}
    context = ExecutionContext(caller_id=MARK, tags=marked, assistant_message=MARK, metadata=marked)
    session.execute("echo", {"v": MARK}, id="plain", metadata=marked, context=context)
    session.execute("echo", {"v": MARK * 200_000}, id="large")
    session.execute("echo", {"v": MARK * 100_000}, id="artifact")
    file = session.execute("save", {"data": MARK}, id="file").artifacts[0]
    session.execute("log_in", {"password": MARK}, id="progress")
    session.execute("fail", {"message": MARK}, id="failed")
    oncall.resolve("failed", "applied", session_id=session.id, output=MARK, reason=MARK)
    session.submit("order", {"qty": 1, "note": MARK}, id="denied", wait=False)
    server.client(token="boss").decide("denied", "deny", session_id=session.id, reason=MARK)
    session.submit("hang", id="cancelled", wait=False)
    session.cancel("cancelled", reason=MARK)
    session.cancel("never sent", reason=MARK)
    client.record_model_view(MARK.encode(), session_id=session.id, turn=1)
    run_in(session, PLAN, facts=marked)
    session.result("denied"), session.result("cancelled")
    return file


def everything_stored(server):
    if "://" not in server.store:
        return server.stored_bytes()
    tables = server.sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    return repr([server.sql(f"SELECT * FROM {name}") for (name,) in tables]).encode()


def all_events(session):
    options = {"session_id": session.id, "kinds": list(EventKind), "stop_at_end": True}
    return list(session.client.watch(after_sequence=0, **options))


def test_nothing_is_left_but_keys_outcomes_and_effects(server, session, oncall):
    rival = Session(server.client(token="rival"), session.id)
    others = [rival, Session(session.client, f"{session.id}-other")]
    kept = [other.execute("save", {"data": "stays"}, id="file") for other in others]
    file = fill(server, session, oncall)
    before, calls = all_events(session), session.client.list_calls(session_id=session.id).calls
    results = [session.get(call.id, turn=call.turn).result for call in calls]
    assert MARK.encode() in everything_stored(server)

    deleted = oncall.delete_session(session.id, actor="support")
    assert (deleted.call_count, deleted.run_count, deleted.view_count) == (10, 1, 1)
    assert deleted.needs_vacuum == ("://" in server.store)
    assert MARK.encode() not in everything_stored(server)
    after = all_events(session)
    assert [(e.sequence, e.kind) for e in after] == [(e.sequence, e.kind) for e in before]
    assert {event.call.erasure.erased_by for event in after} == {"support via oncall"}
    for call, result in zip(calls, results, strict=True):
        now = session.get(call.id, turn=call.turn).result
        assert (now.outcome, now.effect, now.output) == (result.outcome, result.effect, None)
    with refusal("NOT_FOUND"):
        session.client.read_artifact(file)
    assert session.client.list_model_views(session.id) == []
    for other, result in zip(others, kept, strict=True):
        assert other.get("file").result == result
        assert other.client.read_artifact(result.artifacts[0]) == b"stays"


def test_a_resend_replays_and_nothing_runs_again(session, oncall, ledger):
    plan = chain(task("a", "charge", ledger.noted))
    session.execute("charge", ledger.noted, id="c")
    run_in(session, plan)
    oncall.delete_session(session.id, actor="first")
    assert oncall.delete_session(session.id, actor="second").call_count == 2
    again = session.submit("charge", ledger.noted, id="c")
    assert again.replayed and again.call.erasure.erased_by == "first via oncall"
    assert again.result.is_success and "was erased" in again.result.content
    plans = session.client.plans
    for request in (plans.get, plans.resume, plans.checkpoints, lambda _: run_in(session, plan)):
        with refusal("FAILED_PRECONDITION", "was erased"):
            request(session.id)
    [run] = plans.list_runs(session_id=session.id).runs
    assert (run.state, run.erasure.erased_by) == ("succeeded", "first via oncall")
    assert len(ledger.lines) == 2
    assert session.execute("echo", {"v": "new"}).output == {"v": "new"}


def test_it_is_refused_for_an_empty_id_and_for_unfinished_work(session, oncall):
    with refusal("INVALID_ARGUMENT", "session_id is required"):
        oncall.delete_session("")
    session.execute("echo", {"v": 1}, id="c")
    session.submit("hang", id="open", wait=False)
    with refusal("FAILED_PRECONDITION", "unfinished"):
        oncall.delete_session(session.id)
    oncall.cancel(session_id=session.id)
    session.result("open")
    run_in(session, chain(task("a", "hang")), wait=False)
    with refusal("FAILED_PRECONDITION", "unfinished"):
        oncall.delete_session(session.id)
    assert session.get().result.output == {"v": 1}
    oncall.plans.cancel(session.id)


def test_an_erased_call_can_be_resolved_without_an_output(session, oncall):
    session.execute("die", id="c")
    oncall.delete_session(session.id)
    with refusal("FAILED_PRECONDITION", "was erased"):
        oncall.resolve("c", "applied", session_id=session.id, output=1)
    assert oncall.resolve("c", "applied", session_id=session.id).resolution


DIES_AT_A_STEP = """
import os, signal
from pathlib import Path
from toolkernel_server.store.sql import erasures
from toolkernel_server.store.sqlite.cleaning import FileCleaner

def or_die(step, name, steps):
    def step_or_die(*arguments, **options):
        steps.append(None)
        if Path("die_at").read_text() == f"{name} {len(steps)}":
            Path("die_at").write_text("")
            os.kill(os.getpid(), signal.SIGKILL)
        return step(*arguments, **options)
    return step_or_die

erasures._step = or_die(erasures._step, "step", [])
FileCleaner._zero_gaps = or_die(FileCleaner._zero_gaps, "slice", [])

async def hook(call, context, proceed):
    return await proceed()
"""


@pytest.mark.parametrize(
    "step",
    [
        "step 4",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("step 1", "step 6", "step 8", "slice 1")
        ),
    ],
)
def test_the_next_server_finishes_an_erasure_unasked(start_server, config, tmp_path, step):
    (tmp_path / "dying.py").write_text(DIES_AT_A_STEP)
    (tmp_path / "die_at").write_text(step)
    store = {"store": "toolkernel.db"} if "slice" in step else {}
    server = start_server(config + RULES, directory=tmp_path, hooks=["dying.py:hook"], **store)
    session = Session(server.client(token="agent"), "s")
    oncall = server.client(token="oncall", reconnect_timeout=0)
    fill(server, session, oncall)
    with pytest.raises(Exception, match="unavailable"):
        oncall.delete_session("s")
    server.crash_and_restart()
    assert session.submit("save", {"data": MARK}, id="file").replayed
    eventually(lambda: server.sql("SELECT count(*) FROM erasures") == [(0,)])
    assert MARK.encode() not in everything_stored(server)


@pytest.mark.slow
def test_no_piece_stays_among_other_sessions_rows(start_server):
    """Rows that grow as their calls end make SQLite move them between pages."""
    server, chance = start_server(), random.Random(1)
    client = server.client()
    for _ in range(3):
        sessions = [chance.choice(["gone", "a", "b"]) for _ in range(500)]
        client.execute_batch(
            ToolCall.of(
                "count_hidden",
                {"items": [], "text": (MARK if id == "gone" else "other") * chance.randint(1, 60)},
                session_id=id,
            )
            for id in sessions
        )
    assert client.delete_session("gone").call_count > 400
    assert MARK.encode() not in everything_stored(server)
    assert len(list(client.watch(after_sequence=0, stop_at_end=True))) == 4500


@pytest.mark.slow
def test_a_large_store_needs_no_vacuum_but_one_shrinks_it(start_server, tmp_path):
    server = start_server(directory=tmp_path, store="toolkernel.db")
    session = Session(server.client(), "s")
    session.execute("echo", {"v": MARK * 100_000})
    session.client.execute("text", {"size": 70_000_000})
    assert not session.client.delete_session("s").needs_vacuum
    assert MARK.encode() not in server.stored_bytes()
    store = tmp_path / "toolkernel.db"
    assert "in use" in run_cli("store", "vacuum", store).stderr
    server.kill()
    assert run_cli("store", "vacuum", store).returncode == 0
    with closing(sqlite3.connect(store)) as connection:
        assert connection.execute("PRAGMA freelist_count").fetchone() == (0,)


@pytest.mark.slow
async def test_an_erasure_that_waits_for_a_backup_does_not_stop_pruning(
    tmp_path, caplog, skip_ahead
):
    async with embed(TOOLS, store=(store := tmp_path / "store.db")) as kernel:
        await kernel.execute("add", {"a": 1, "b": 1}, session_id="s")
        with closing(sqlite3.connect(store)) as backup:
            backup.executescript("BEGIN; SELECT * FROM calls")
            erasing = asyncio.create_task(kernel.delete_session("s"))
            await asyncio.to_thread(eventually, lambda: "waits for a reader" in caplog.text)
            await kernel.execute("add", {"a": 1, "b": 1}, session_id="other")
            with closing(sqlite3.connect(store, isolation_level=None)) as ageing:
                ageing.execute("UPDATE calls SET kept_from = 0")
            while (await kernel.list_calls(session_id="other")).calls:
                skip_ahead(60)  # The server prunes once a minute.
                await asyncio.sleep(0.05)
        assert (await erasing).call_count == 1


def test_an_erased_call_takes_no_new_text(session, oncall):
    session.execute("vanish", id="c")
    oncall.delete_session(session.id)
    with refusal("FAILED_PRECONDITION", "erased"):
        oncall.resolve("c", "none", session_id=session.id, reason="Her card was not charged.")
    assert oncall.resolve("c", "none", session_id=session.id).resolution
