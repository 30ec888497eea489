"""The promises through a real SIGKILL. The simulation's scripts have the other cases."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import eventually, is_running
from toolkernel import Effect, Outcome
from toolkernel.v1 import call_pb2
from toolkernel.v1.kernel_pb2 import ExecuteRequest


@pytest.fixture
def server(start_server):
    return start_server()


def test_a_running_call_is_lost_and_a_queued_one_runs(server, session, ledger):
    session.start("one_by_one", {**ledger.held, "name": "running"})
    session.submit("one_by_one", {**ledger.noted, "name": "queued"}, id="q", wait=False)
    server.crash_and_restart()
    reply = session.submit("one_by_one", {**ledger.held, "name": "running"}, id="c")
    assert reply.replayed
    assert (reply.result.outcome, reply.result.effect) == (Outcome.UNKNOWN, Effect.POSSIBLE)
    assert session.result("q").is_success
    assert ledger.lines == ["running", "queued"]


@pytest.mark.slow
def test_an_idempotent_call_runs_again_and_its_caller_sees_no_error(server, session, ledger):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(session.execute, "fetch", ledger.held, id="c")
        session.next("tool_progress")
        server.kill()
        ledger.release()
        server.start()
        assert waiting.result().is_success
    assert session.steps() == ["started", "retrying", "started", "completed"]


def test_no_process_outlives_the_server(server, session, tmp_path):
    pids = session.start("spin", {"how": "regex"})
    script = (
        f"trap '' TERM; sleep 60 & echo $$ $! > {tmp_path}/t; mv {tmp_path}/t {tmp_path}/p; wait"
    )
    session.submit("sh", {"script": script}, id="sh", wait=False)
    eventually((tmp_path / "p").exists)
    # The script can outrun the server, which answers only once it has told the guardian of it.
    assert session.get("sh").result is None
    pids += map(int, (tmp_path / "p").read_text().split())
    assert all(map(is_running, pids))
    server.kill()
    eventually(lambda: not any(map(is_running, pids)))


def test_a_replay_is_the_same_bytes(server):
    call = call_pb2.ToolCall(id="c", tool_name="picture", input_json='{"size":9}')
    first = server.stub().Execute(ExecuteRequest(call=call))
    server.crash_and_restart()
    again = server.stub().Execute(ExecuteRequest(call=call))
    assert again.result.SerializeToString() == first.result.SerializeToString()
    assert again.call == first.call


def test_all_that_a_caller_saw_was_in_the_store(server, session):
    client, answers, seen = server.client(reconnect_timeout=0), {}, []

    def call_until_killed(prefix):
        for number in range(10**6):
            id = f"{prefix}{number}"
            answers[id] = client.execute("add", {"a": number, "b": 0}, id=id, session_id=session.id)

    watch = client.watch()
    with ThreadPoolExecutor(5) as threads:
        threads.submit(lambda: [seen.append(event) for event in watch])
        for prefix in "abcd":
            threads.submit(call_until_killed, prefix)
        eventually(lambda: len(answers) > 200)
        server.kill()
    server.start()
    assert {id: session.get(id).result for id in answers} == answers
    assert seen == session.events()[: len(seen)] != []
