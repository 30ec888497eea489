"""The promises through a SIGKILL."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import Session, eventually, is_running
from toolkernel import Effect, ErrorKind, Outcome, RetryPolicy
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


def test_an_idempotent_call_runs_again_and_its_caller_sees_no_error(server, session, ledger):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(session.execute, "fetch", ledger.held, id="c")
        session.next("tool_progress")
        server.kill()
        ledger.release()
        server.start()
        assert waiting.result().is_success
    assert session.steps() == ["started", "retrying", "started", "completed"]


def test_a_call_is_recovered_three_times_at_most(server, session, ledger):
    session.start("fetch", ledger.held)
    for starts in range(1, 5):
        eventually(lambda starts=starts: len(ledger.lines) == starts)
        server.crash_and_restart()
    assert session.result().is_unknown
    assert len(ledger.lines) == 4


def test_a_cancel_that_was_requested_forbids_another_run(start_server, ledger):
    server = start_server(kill_grace=60)
    session = Session(server.client(), "s")
    session.submit("overrun", ledger.noted, id="c", wait=False)
    eventually(lambda: ledger.lines)
    session.cancel("c")
    session.cancel("later")
    server.crash_and_restart()
    assert session.result().is_unknown
    assert len(ledger.lines) == 1
    assert session.execute("echo", id="later").is_cancelled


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


@pytest.mark.parametrize("fail_fast", [False, True])
def test_a_batch_keeps_its_order_and_options(server, session, ledger, fail_fast):
    calls = [session.call("charge", {**ledger.held, "name": "z"})]
    calls += [session.call("charge", {**ledger.noted, "name": name}) for name in "yxw"]
    with ThreadPoolExecutor() as threads:
        batch = threads.submit(
            session.client.execute_batch, calls, max_concurrency=1, fail_fast=fail_fast
        )
        session.next("tool_progress")
        server.crash_and_restart()
        outcomes = [result.outcome for result in batch.result()]
    assert outcomes == ["unknown", *["cancelled" if fail_fast else "success"] * 3]
    assert ledger.lines == list("z" if fail_fast else "zyxw")


def test_a_waiting_call_is_checked_again(server, session, ledger):
    session.submit(
        "fail", {"retryable": True}, id="c", retry=RetryPolicy(attempts=2, base=2), wait=False
    )
    session.next("tool_retrying")
    server.kill()
    server.configure(test_tools=False)
    server.start()
    assert (session.result().error.kind, session.result().effect) == (
        ErrorKind.UNKNOWN_TOOL,
        Effect.POSSIBLE,
    )


def test_a_lost_attempt_is_judged_by_the_settings_that_it_began_with(start_server, ledger):
    server = start_server()
    session = Session(server.client(), "s")
    session.start("charge", ledger.held)
    server.configure("[tools.charge]\nidempotent = true")
    session.client.reload()
    server.crash_and_restart()
    assert (session.result().outcome, len(ledger.lines)) == ("unknown", 1)


def test_a_call_whose_secrets_are_not_sent_again_ends(start_server, ledger):
    server = start_server("[tools.one_by_one]\nidempotent = true")
    session, secrets = Session(server.client(), "s"), {"key": "hush"}
    session.start("one_by_one", ledger.held, id="started", secrets=secrets)
    session.submit("one_by_one", ledger.noted, id="waiting", secrets=secrets, wait=False)
    server.configure("[tools.one_by_one]\nidempotent = true\n[limits]\nsecrets_timeout = 0.1")
    server.crash_and_restart()
    results = [session.result(id) for id in ("started", "waiting")]
    assert [(r.outcome, r.effect) for r in results] == [
        ("unknown", "possible"),
        ("failure", "none"),
    ]
    assert all("secrets were lost" in result.content for result in results)
    assert len(ledger.lines) == 1
