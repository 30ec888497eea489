"""Preview says what Execute would do, and does nothing."""

import pytest

from tests.support.calls import Session, refusal
from tests.support.servers import Server, rule, token
from toolkernel import ErrorKind, ExecutionContext, Verdict


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = token("agent") + token("narrow", allowed_tools=["add"])
    config += rule('tool == "order" && input.qty > 100', "deny", reason="Too many")
    config += rule('tool == "order" && input.qty > 10', "approve", reason="A large order")
    server = Server(tmp_path_factory.mktemp("preview"), config)
    yield server.start()
    server.close()


@pytest.mark.parametrize(
    ("who", "tool_name", "qty", "verdict", "kind"),
    [
        ("agent", "order", 1, Verdict.RUN, None),
        ("agent", "order", "11", Verdict.ASK, None),  # The rule sees the repaired input.
        ("agent", "order", 101, Verdict.DENY, ErrorKind.DENIED),
        ("narrow", "order", 1, Verdict.DENY, ErrorKind.DENIED),
        ("agent", "order", "many", Verdict.FAIL, ErrorKind.VALIDATION_ERROR),
        ("agent", "ordre", 1, Verdict.FAIL, ErrorKind.UNKNOWN_TOOL),
    ],
)
def test_a_preview_agrees_with_execute(server, request, who, tool_name, qty, verdict, kind):
    session = Session(server.client(token=who), request.node.name)
    call = session.call(tool_name, {"qty": qty}, id="c")
    preview = session.client.preview(call)
    assert (preview.verdict, preview.error_kind) == (verdict, kind)
    assert not session.events()

    reply = session.client.submit(call, through_approvals=False)
    assert not reply.replayed
    if verdict is Verdict.ASK:
        assert preview.reason == reply.call.approval.reason == "A large order"
    else:
        assert preview.reason == (reply.result.error.message if kind else "")


def test_a_preview_runs_nothing_and_leaves_its_key_free(server, ledger):
    session = Session(server.client(token="agent"), "s")
    assert session.client.preview(session.call("charge", ledger.noted, id="c")).verdict == "run"
    assert session.execute("add", {"a": 1, "b": 2}, id="c").output == 3
    assert not ledger.lines


def test_a_preview_is_refused_where_execute_is(server):
    session = Session(server.client(token="agent"), "s")
    with refusal("PERMISSION_DENIED", "outside the workspace root"):
        session.client.preview(session.call("echo"), context=ExecutionContext(workspace=".."))
