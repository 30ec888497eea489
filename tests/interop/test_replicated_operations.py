"""An operator's actions hold on both replicas of one PostgreSQL store."""

import signal

import pytest

from tests.operations.bank import Bank
from tests.operations.conftest import TOOLS
from tests.operations.inbox import Inbox
from tests.support.calls import Session, eventually, refusal
from tests.support.servers import executor, rule

CONFIG = TOOLS + rule('tool == "order"', "approve")


@pytest.fixture
def pair(start_server, cluster):
    def start(more=""):
        store = cluster.new_database()
        servers = [start_server(CONFIG + more, store=store, lease=3) for _ in "ab"]
        return *servers, *(Session(server.client(), "s") for server in servers)

    return start


def test_a_switch_holds_at_once_on_the_other_replica(pair):
    _, _, here, there = pair()
    for _ in range(20):
        here.client.disable_tool("echo", reason="it leaks")
        assert "it leaks" in there.execute("echo").content
        here.client.enable_tool("echo")
        assert there.execute("echo").is_success
    there.submit("order", {"qty": 1}, id="c", wait=False)
    here.client.disable_tool("order")
    assert there.result().error.kind == "denied"


def test_the_replica_that_takes_over_asks_the_reconciler(pair, tmp_path):
    first, _, here, there = pair()
    here.start("send_payment", (bank := Bank(tmp_path)).order("pay, hang"))
    first.kill()
    assert there.result().is_success and bank.count("charges") == 1
    assert there.steps() == ["started", "reconciling", "completed"]


def test_a_resolution_and_an_erasure_hold_on_the_other_replica(pair, ledger):
    first, _, here, there = pair()
    here.execute("vanish", {"note": "private"}, id="c")
    resolutions = here.client.watch(kinds=["call_resolved"])
    there.client.resolve("c", "none", session_id="s")
    assert next(resolutions).call.id == "c"
    with refusal("FAILED_PRECONDITION", "already resolved"):
        here.client.resolve("c", "applied", session_id="s")

    here.start("charge", ledger.held, id="busy")
    with refusal("FAILED_PRECONDITION", "unfinished"):
        there.client.delete_session("s")
    ledger.release()
    here.result("busy")
    assert there.client.delete_session("s").call_count == 2
    assert here.submit("charge", ledger.held, id="busy").call.erasure and len(ledger.lines) == 1
    assert b"private" not in first.stored_bytes()


def test_a_reload_is_for_one_replica(pair):
    first, _, here, there = pair()
    first.configure(CONFIG + executor("command", name="now", argv=["date"]), lease=3)
    assert here.client.reload().replica.endswith(str(first.process.pid))
    assert (here.execute("now").is_success, there.execute("now").is_success) == (True, False)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_one_replica_posts_and_the_other_takes_over(pair, number):
    with Inbox() as inbox:
        first, _, here, there = pair(inbox.config(kinds=["completed"]))
        for id in range(10):
            (here, there)[id % 2].execute("echo", id=str(id))
        assert inbox.ids(10) == list("0123456789")
        [(last,)] = first.sql("SELECT max(sequence) FROM events")
        eventually(lambda: first.sql("SELECT delivered FROM webhooks") == [(last,)])
        assert len(inbox.peers) == 1

        first.signal(number)  # It started first, so it is the one that posts.
        first.wait()
        there.execute("echo", id="later")
        assert inbox.ids(1) == ["later"] and len(inbox.peers) == 2
