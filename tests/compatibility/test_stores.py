"""A store of each released format opens, whole, and its unfinished work goes on."""

import hashlib
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.compatibility import stores
from tests.support.calls import refusal
from toolkernel import RunState, ToolCall
from toolkernel_server.store.sql.database import bundled_migrations
from toolkernel_server.store.transfer import TABLES

FIXTURES = sorted(Path(__file__).parent.glob("format_*"))
# Stores out there have been through these, so an edit would never reach them.
RELEASED_MIGRATIONS = {
    "sqlite": [
        "01fa3765c137e674",
        "7406a2ab62c3016e",
        "ec7c78cfc37712fa",
        "62f27120497364cd",
        "e04a1e9189ee47e8",
        "0ab641421ee3ee0f",
        "8cd564a55b4aa15c",
    ],
    "postgres": [
        "30a28c7103227de3",
        "d88d26bc0daf6cdc",
        "382f9df90ae661b7",
        "c08c340e8d83faa3",
        "cb84bc4e3525cea6",
        "68d4b83993eda476",
        "de1e4b2029def568",
    ],
}


def migrations(database):
    return bundled_migrations(f"toolkernel_server.store.{database}")


@pytest.fixture(params=FIXTURES, ids=lambda fixture: fixture.name)
def fixture(request):
    return request.param


def unstarted_server(fixture, directory):
    server = stores.server_on(fixture, directory)
    shutil.copy(fixture / "store.sqlite", directory / "toolkernel.db")
    if server.cluster:
        put_into_postgres(directory / "toolkernel.db", server.store)
    return server


@pytest.fixture
def old_server(fixture, tmp_path):
    with closing(unstarted_server(fixture, tmp_path)) as server:
        yield server.start()


def put_into_postgres(file, url):
    """In the file's own format. `store copy` would migrate it first."""
    with closing(sqlite3.connect(file)) as source, psycopg.connect(url) as target:
        [[version]] = source.execute("PRAGMA user_version")
        target.execute("".join(migrations("postgres")[:version]))
        target.execute(
            f"CREATE TABLE toolkernel_format AS SELECT generate_series(1, {version}) AS version"
        )
        source.executescript("UPDATE calls SET owner = 0; UPDATE runs SET owner = 0")
        for table in {name for (name,) in source.execute(TABLES)} - {"owners"}:
            rows = source.execute(f"SELECT * FROM {table}")
            columns = ", ".join(column[0] for column in rows.description)
            with target.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)


def known_part(now, then):
    """A later release may add fields to an answer."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: known_part(now[key], then[key]) for key in now if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known_part, now, then))
    return now


def check_answers(server, fixture):
    for scope, then in json.loads((fixture / "answers.json").read_text()).items():
        assert known_part(stores.answers(server, scope), then) == then


def test_every_answer_is_as_it_was(old_server, fixture):
    check_answers(old_server, fixture)


# This server converts ten events at a time, and dies once it has inserted its third batch.
DIES_WHILE_MIGRATING = """
import os, runpy, signal
from toolkernel_server.store.sql import conversions, format_3

insert, batches = format_3.for_rows, []

def insert_and_die(*arguments):
    batches.append(insert(*arguments))
    if len(batches) == 3:
        os.kill(os.getpid(), signal.SIGKILL)

conversions._BATCH_ROWS, format_3.for_rows = 10, insert_and_die
runpy.run_module("toolkernel_server", run_name="__main__")
"""


@pytest.mark.slow
def test_a_migration_reports_progress_and_goes_on_after_a_kill(tmp_path):
    with closing(unstarted_server(FIXTURES[0], tmp_path)) as server:
        [(total,)] = server.sql("SELECT count(*) FROM events")
        command = [sys.executable, "-c", DIES_WHILE_MIGRATING, "serve", "--listen", server.address]
        killed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        assert f"20 of {total} events are done" in killed.stderr
        assert server.sql("SELECT count(*) FROM events") == [(20,)]

        check_answers(server.start(), FIXTURES[0])
        assert f"{total - 20} events are left to convert" in server.log


def test_calls_replay_and_unfinished_work_goes_on(old_server):
    kernel = old_server.client(token="acme")
    assert all(
        reply.replayed for reply in kernel.submit_batch(stores.ENDED, context=stores.CONTEXT)
    )
    assert kernel.execute("hang", id="hang").is_unknown
    assert kernel.submit(ToolCall.of("hang")).call.repeat_of.id == "hang"
    again = kernel.submit(ToolCall.of("hang_harmlessly", id="hang_harmlessly"))
    assert (again.result.output, again.call.attempt) == ("woke", 2)
    assert "too late" in kernel.execute("produce", id="overtaken").content
    behind = ToolCall.of("hang_in_line", id="hang_behind")
    resent = old_server.client(token="narrow").submit(behind, secrets={"key": "abc"})
    assert (resent.replayed, resent.result.output) == (True, ["narrow", "[redacted]"])
    with refusal("OUT_OF_RANGE", "pruned"):
        list(old_server.client(token="other").watch(after_sequence=1, stop_at_end=True))
    kernel.decide("paused", "approve")
    assert kernel.execute("guarded", id="paused").output == "approved"
    kernel.decide("paused/b", "approve", turn=-1)
    assert stores.run_plan(kernel, "paused", through_approvals=True).state is RunState.SUCCEEDED
    assert kernel.plans.verify_ledger("paused")


def test_its_runs_are_listed(old_server):
    kernel = old_server.client(token="acme")
    runs = kernel.plans.list_runs().runs
    assert [(run.run_id, run.state) for run in runs] == [
        ("paused", "awaiting_approval"),
        ("ended", "succeeded"),
    ]
    assert kernel.plans.list_runs(states=["succeeded"]).runs == runs[1:]
    assert len(kernel.list_calls(caller_id="me").calls) == len(stores.ENDED)


def test_its_calls_are_searched_and_its_stopped_repeats_listed(tmp_path):
    with closing(unstarted_server(FIXTURES[5], tmp_path).start()) as server:
        kernel = server.client(token="acme")
        assert [call.id for call in kernel.list_calls(text=f"ü {2**70}").calls] == ["big"]
        assert not kernel.list_calls(text="hunter2").calls
        assert [call.id for call in kernel.list_calls(stopped_repeats=True).calls] == ["held"]


def test_its_calls_in_doubt_are_unresolved_after_the_migration(tmp_path):
    """The stores of the earlier formats have no such call, so one is made of a failed call."""
    server = unstarted_server(FIXTURES[2], tmp_path)
    server.sql("UPDATE calls SET state = 'lost' WHERE id IN ('retried', 'invalid')")
    with closing(server.start()):
        unresolved = server.client(token="acme").list_calls(unresolved=True).calls
        assert [call.id for call in unresolved if "hang" not in call.id] == ["retried"]


def test_what_an_operator_did_is_kept(tmp_path):
    with closing(unstarted_server(FIXTURES[3], tmp_path).start()) as server:
        kernel = server.client(token="acme")
        assert kernel.get_call("resolved").call.resolution.output == {"n": 2**70}
        assert kernel.get_call("erased", session_id="gone").call.erasure.erased_by == "acme"
        assert "it is broken" in kernel.execute("fail").content


def test_a_call_keeps_the_idempotency_key_that_its_tool_had(old_server, fixture):
    stored = old_server.client(token="other").get_call("big")
    assert stored.idempotency_key == stored.result.output["key"]


def test_a_new_call_gets_the_idempotency_key_that_it_got(tmp_path):
    """After a restore, a call that the backup lacks may be sent again to a later release."""
    with closing(unstarted_server(FIXTURES[5], tmp_path).start()) as server:
        kernel = server.client(token="acme")
        plain, masked = (kernel.get_call(id) for id in ("recited", "large"))
        for table in ("calls", "large_requests"):
            server.sql(f"DELETE FROM {table} WHERE id IN ('recited', 'large')")
        for then in (plain, masked):
            assert not kernel.submit(then.call).replayed
        now = [kernel.get_call(id).idempotency_key for id in ("recited", "large")]
    assert now == [recorded_key(id) for id in ("recited", "large")]


def recorded_key(id):
    answers = json.loads((FIXTURES[5] / "answers.json").read_text())
    return answers["acme"][f"call {id}"][0]["idempotency_key"]


@pytest.mark.parametrize("database", RELEASED_MIGRATIONS)
def test_each_migration_is_as_released_and_has_a_store(database):
    digests = [hashlib.sha256(script.encode()).hexdigest()[:16] for script in migrations(database)]
    assert digests == RELEASED_MIGRATIONS[database]
    assert len(FIXTURES) == len(digests)
