"""Webhooks get each event at least once and in order, and hold nothing up."""

import json
import signal

import pytest

from tests.operations.inbox import SECRET, Inbox
from tests.support.calls import Session, eventually, refusal
from tests.support.servers import executor, run_cli, table


@pytest.fixture
def inbox():
    with Inbox() as inbox:
        yield inbox
        inbox.is_awake.set()


def test_it_posts_its_scopes_events_masked_and_signed(start_server, config, inbox):
    kinds = ["completed", "tool_lost", "call_resolved"]
    server = start_server(config + inbox.config(scope="acme", kinds=kinds))
    session = Session(server.client(token="agent"), "s")
    server.client(token="rival").execute("echo")
    session.execute("log_in", {"password": "hunter2"})
    session.execute("die", id="c")
    server.client(token="oncall").resolve("c", "none", session_id="s")
    done, lost, resolved = payloads = inbox.take(3)
    assert [each["type"] for each in payloads] == ["tool.completed", "tool.lost", "call.resolved"]
    assert "hunter2" not in json.dumps(done) and done["scope"] == "acme"
    assert lost["data"]["result"]["outcome"] == "OUTCOME_UNKNOWN"
    assert resolved["data"]["call"]["resolution"]["resolved_by"] == "oncall"
    assert len({each["id"] for each in payloads}) == 3


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_it_goes_on_in_order_after_a_failure_and_a_restart(start_server, inbox, number):
    server = start_server(inbox.config(kinds=["completed"]))
    session = Session(server.client(), "s")
    session.execute("echo", id="first")
    assert inbox.ids(1) == ["first"]
    inbox.status = 503
    for id in "abc":
        session.execute("echo", id=id)
    eventually(lambda: len(inbox.requests) >= 3)
    server.kill() if number == signal.SIGKILL else (server.signal(number), server.wait())
    inbox.status = 200
    server.start()
    session.execute("echo", id="last")
    payloads = inbox.take(4)
    assert [each["data"]["call"]["id"] for each in payloads] == ["a", "b", "c", "last"]
    assert {headers["webhook-id"] for _, _, headers, _ in inbox.requests[1:3]} == {
        payloads[0]["id"]
    }
    assert server.log.count("it answered 503") == 1 and "hush" not in server.log


@pytest.mark.slow
def test_an_endpoint_that_never_answers_holds_up_nothing(start_server, inbox):
    inbox.is_awake.clear()
    with Inbox() as other:
        server = start_server(inbox.config() + other.config(kinds=["completed"]))
        session = Session(server.client(), "s")
        calls = [session.call("add", {"a": 1, "b": n}, id=str(n)) for n in range(50)]
        session.client.execute_batch(calls, max_concurrency=1)
        assert other.ids(50) == [call.id for call in calls]
    assert len(inbox.requests) == 1
    server.signal(signal.SIGTERM)
    assert server.wait() == 0


@pytest.mark.slow
def test_a_reload_adds_a_webhook_from_now_and_removes_one(start_server, inbox):
    server = start_server()
    session = Session(server.client(), "s")
    session.execute("echo", id="before")
    for id, config in (
        ("a", inbox.config(kinds=["completed"])),
        ("b", ""),
        ("c", inbox.config(kinds=["started"])),
    ):
        server.configure(config)
        session.client.reload()
        session.execute("echo", id=id)
        if id == "a":
            assert inbox.ids(1) == ["a"]
    assert inbox.ids(2) == ["b", "c"]  # One that comes back goes on from where it was.


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"secret": "short"}, "24 or more bytes in base64"),
        ({"url": "example.com"}, "must start with http"),
        ({"kinds": ["unknown"]}, "use queued, started"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, options, cause):
    config = table("[[webhooks]]", **{"url": "http://127.0.0.1:1", "secret": SECRET} | options)
    (tmp_path / "toolkernel.toml").write_text(config)
    assert cause in run_cli("check", cwd=tmp_path).stderr


def test_a_webhook_of_a_reload_that_failed_is_not_stored(start_server, inbox):
    session = Session((server := start_server()).client(), "s")
    server.configure(inbox.config() + executor("python", module="missing.py"))
    with refusal("FAILED_PRECONDITION"):
        session.client.reload()
    assert server.sql("SELECT * FROM webhooks") == []
