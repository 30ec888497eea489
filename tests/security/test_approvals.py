import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import refusal
from tests.support.servers import Server, rule, token
from toolkernel import CallState, Decision

CONFIG = token("boss", roles=["execute", "watch", "approve"])
CONFIG += rule('tool == "one_by_one" && has(input.name)', "approve", reason="Risky")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("approvals"), CONFIG)
    yield server.start()
    server.close()


@pytest.fixture(autouse=True)
def signed_in(monkeypatch):
    monkeypatch.setenv("TOOLKERNEL_TOKEN", "boss")


def risky(session, ledger, id):
    return session.call("one_by_one", {**ledger.noted, "name": id}, id=id)


def test_a_paused_call_holds_no_slot_and_runs_once_approved(session, ledger):
    live = session.client.watch(session_id=session.id, call_id="c")
    paused = session.client.submit(risky(session, ledger, "c"), through_approvals=False)
    assert (paused.call.state, paused.result) == (CallState.AWAITING_APPROVAL, None)
    assert paused.call.approval.reason == "Risky"
    assert session.execute("one_by_one").is_success
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(session.client.submit, risky(session, ledger, "c"))
        assert (
            session.decide("c", Decision.APPROVE, actor="ops").approval.decided_by == "ops via boss"
        )
        assert waiting.result().result.output == "c"
    assert session.steps() == ["approval_requested", "approval_decided", "started", "completed"]
    assert [next(live) for _ in range(5)] == session.events("c")


def test_a_cancel_ends_an_approval_and_an_ended_call_takes_no_decision(session, ledger):
    session.client.submit(risky(session, ledger, "gone"), wait=False)
    assert session.cancel("gone") == 1
    assert session.result("gone").is_cancelled
    session.execute("echo", id="plain")
    for id in ("gone", "plain"):
        with refusal("FAILED_PRECONDITION"):
            session.decide(id, "approve")
    assert not ledger.lines


def test_a_siblings_failure_leaves_an_approval_standing(session, ledger):
    calls = [risky(session, ledger, "c"), session.call("fail")]
    paused, failed = session.client.submit_batch(calls, through_approvals=False)
    assert (paused.result, failed.result.is_failure) == (None, True)
    assert session.get().call.state is CallState.AWAITING_APPROVAL


def test_an_ordered_batch_pauses_at_an_approval_and_is_picked_up_again(session, ledger):
    before, after = (session.call("charge", {**ledger.noted, "name": id}, id=id) for id in "az")
    calls = [before, risky(session, ledger, "m"), after]

    def states():
        replies = session.client.submit_batch(calls, max_concurrency=1, through_approvals=False)
        return [reply.call.state for reply in replies]

    assert states() == states() == ["completed", "awaiting_approval", "pending"]
    session.decide("m", "approve")
    assert states() == ["completed"] * 3
    assert ledger.lines == ["a", "m", "z"]


@pytest.mark.slow
def test_the_commands_show_the_exact_input(server, session):
    for id in "ab":
        session.submit("one_by_one", {"name": f"{id}\u202e\u200b"}, id=id, turn=3, wait=False)
    shown = server.cli("approve", "--session", session.id).stdout
    assert r'{"name":"a\u202e\u200b"}' in shown
    assert r'{"name":"b\u202e\u200b"}' in shown
    assert server.cli("approve", "a", "--session", session.id, input="").stdout.endswith(
        "approved\n"
    )
    denied = server.cli("deny", "b", "--session", session.id, "--actor", "ops", "--json")
    assert json.loads(denied.stdout)["approval"]["decided_by"] == "ops via boss"
    assert [session.result(id).is_success for id in "ab"] == [True, False]
