"""A store that is restored from a backup knows that it is behind the world."""

import shutil
import subprocess
from datetime import UTC, datetime

import pytest

from tests.support.calls import Session, eventually, refusal
from tests.support.plans import chain, states, task
from tests.support.servers import rule, run_cli
from toolkernel import ExecutionContext

ASK = rule('tool == "charge" && context.caller_id == "asks"', "approve")


class Backup:
    """It is taken and restored as the docs say for the server's kind of store."""

    def __init__(self, server):
        self._server, self._file = server, server.directory / "backup"
        if server.cluster:
            self._run("pg_dump", "--format=custom", "--file", self._file, server.store)
        else:
            run_cli(
                "store", "backup", server.directory / server.store, self._file
            ).check_returncode()

    def restore(self):
        server = self._server
        server.kill()
        if server.cluster:
            self._run("pg_restore", "--clean", "--dbname", server.store, self._file)
            run_cli("store", "restored", server.store).check_returncode()
        else:
            for file in server.directory.glob(f"{server.store}*"):
                file.unlink()
            shutil.copy(self._file, server.directory / server.store)
        server.start()

    def _run(self, *command):
        subprocess.run(command, check=True)


def test_what_was_unfinished_ends_as_unknown_and_never_runs(start_server, ledger):
    server = start_server(ASK)
    session, asks = Session(server.client(), "s"), {"context": ExecutionContext(caller_id="asks")}
    session.execute("charge", ledger.noted, id="ended")
    session.start("one_by_one", ledger.held, id="running")
    for id in ("later_runs", "later_cancelled"):
        session.submit("one_by_one", ledger.noted, id=id, wait=False)
    session.submit("charge", ledger.noted, id="paused", wait=False, **asks)
    backup = Backup(server)
    session.cancel("later_cancelled")
    session.decide("paused", "deny")
    ledger.release()
    session.result("later_runs")
    acted = ledger.lines

    backup.restore()
    unfinished = {"running", "later_runs", "later_cancelled", "paused"}
    for id in unfinished:
        result = session.result(id)
        assert (result.outcome, result.effect) == ("unknown", "possible")
        assert "restored from a backup" in result.content
        assert "had started" not in result.content
    assert {call.id for call in session.client.list_calls(unresolved=True).calls} == unfinished
    assert session.submit("charge", ledger.noted, id="ended").replayed
    assert ledger.lines == acted

    # A second start is an ordinary one.
    session = Session(server.client(), "another")
    session.submit("charge", ledger.noted, id="new", wait=False, **asks)
    server.crash_and_restart()
    session.decide("new", "approve")
    assert session.result("new").is_success


@pytest.mark.slow
def test_every_old_cursor_is_refused_however_far_the_new_log_has_grown(start_server):
    server = start_server()
    session = Session(server.client(), "s")
    session.execute("echo", id="old")
    backup, cursors = Backup(server), []
    for _ in range(2):  # The same backup can be restored twice.
        cursors.append(session.client.list_calls().sequence)
        session.execute("echo", id="lost")
        cursors.append(session.client.list_calls().sequence)
        backup.restore()
        began = datetime.now(UTC)
        for number in range(3):
            session.execute("echo", id=f"new{number}")
        for cursor in cursors:
            with refusal("OUT_OF_RANGE", "restored"):
                next(session.client.watch(after_sequence=cursor))
    ids = [event.call.id for event in session.events() if event.kind == "tool_completed"]
    assert ids == ["old", "new0", "new1", "new2"]
    # These walk the log, or the calls, across the gap that the restore has left.
    assert len(session.client.list_calls(created_after=began).calls) == 3
    assert [call.id for call in session.client.list_calls(created_before=began).calls] == ["old"]
    assert session.client.delete_session("s").call_count == 4
    server.configure(retention=0.1)
    server.crash_and_restart()
    eventually(lambda: server.sql("SELECT count(*) FROM events") == [(0,)])


@pytest.mark.parametrize("is_call_recorded", [True, False])
def test_a_run_stops_for_a_person_and_undoes_nothing(start_server, ledger, is_call_recorded):
    server = start_server()
    session = Session(server.client(), "s")
    undo = {"tool_name": "charge", "input": ledger.noted}
    plan = chain(
        task("a", "charge", ledger.noted, compensation=undo),
        task("b", "charge", ledger.held),
        task("c", "charge", ledger.noted),
    )
    plans = session.client.plans
    plans.run(plan, run_id="r", context=ExecutionContext(session_id="s"), wait=False)
    session.next("tool_progress", "r/b")
    if not is_call_recorded:  # The backup falls between the ledger's entry and the call.
        server.kill()
        server.sql("DELETE FROM calls WHERE id = 'r/b'")
    backup, acted = Backup(server), ledger.lines
    ledger.release()

    backup.restore()
    run = eventually(lambda: (run := plans.get("r")).state == "failed" and run)
    assert states(run) == {"a": "succeeded", "b": "lost", "c": "pending"}
    assert "restored from a backup" in run.error
    if is_call_recorded:
        session.client.resolve("r/b", "applied", session_id="s", turn=-1)
    with refusal("FAILED_PRECONDITION", "restored from a backup"):
        plans.resume("r")
    assert ledger.lines == acted
    assert plans.resume("r", retry_lost=True).state == "succeeded"
    assert plans.verify_ledger("r")


def test_a_store_that_was_copied_by_other_means_can_be_told(start_server, ledger):
    server = start_server(ASK)
    session = Session(server.client(), "s")
    session.submit("charge", id="c", context=ExecutionContext(caller_id="asks"), wait=False)
    server.kill()
    store = server.store if server.cluster else server.directory / server.store
    run_cli("store", "restored", store).check_returncode()
    server.start()
    assert session.result().is_unknown
