"""What every client must do for an operator. Each scenario runs once for each driver."""

import pytest

from tests.interop.clients.harness import fails
from tests.support.calls import Session
from tests.support.servers import executor, token
from toolkernel import ExecutionContext

SCOPE = "café & co"
TOKENS = token("agent", SCOPE) + token("root", "spare", roles=["operate"], all_scopes=True)


@pytest.fixture
def server(start_server):
    return start_server(TOKENS, http=True)


@pytest.fixture
def session(server):
    return Session(server.client(token="agent"), "s")


@pytest.fixture
def oncall(program, server):
    program.connect(program.address_of(server), token="root", scope=SCOPE)
    return program


def test_finding_resolving_and_erasing_a_call(oncall, session):
    def ids(**filters):
        return oncall.do("list_calls", session_id="s", page_size=1, **filters)

    session.execute("die", id="lost", turn=2)
    session.execute("echo", id="fine", context=ExecutionContext(caller_id="bot"))
    session.execute("nope", id="unknown")
    assert ids(unresolved=True) == ids(outcomes=["unknown"]) == ["lost"]
    assert (ids(effects=["none"]), ids(caller_id="bot")) == (["unknown"], ["fine"])
    assert ids(text="BOT echo") == ["fine"]
    assert oncall.do("get_overview") == {"die": [1, 1, 1], "echo": [1, 0, 0]}

    key = {"id": "lost", "session_id": "s", "turn": 2}
    finding = {"effect": "applied", "output_json": f"[{2**70}]", "reason": "seen"}
    oncall.do("resolve", call=key, actor="ann", **finding)
    stored, expected = oncall.do("get_call", call=key), session.get("lost", turn=2)
    assert stored["resolution"] == finding | {"resolved_by": expected.call.resolution.resolved_by}
    assert "ann" in stored["resolution"]["resolved_by"] and ids(unresolved=True) == []
    assert (stored["sent_by"], stored["idempotency_key"]) == ("agent", expected.idempotency_key)
    with fails("refused", "FAILED_PRECONDITION"):
        oncall.do("resolve", call=key, actor="", **finding | {"output_json": "1"})

    context = ExecutionContext(session_id="s")
    for id, tool_name in (("a", "echo"), ("b", "die"), ("c", "echo")):
        task = {"id": "t", "tool_name": tool_name}
        session.client.plans.run({"tasks": [task]}, run_id=id, context=context)
    assert oncall.do("list_runs", session_id="s", page_size=1, states=["succeeded"]) == ["c", "a"]
    assert oncall.do("delete_session", session_id="s", actor="bob") == [6, 3, 0]
    assert "bob" in oncall.do("get_call", call=key)["erased_by"]


def test_switches_scopes_and_reloading(oncall, server, session):
    switch = {"tool_name": "echo", "actor": "ann", "all_scopes": False}
    assert oncall.do("enable", **switch) is None
    assert "ann" in oncall.do("disable", reason="here", **switch)
    assert "here" in session.execute("echo").content
    oncall.do("disable", reason="everywhere", **switch | {"all_scopes": True})
    status = {"disabled": True, "executor_kind": "python", "reasons": ["everywhere", "here"]}
    assert oncall.do("get_tool", tool_name="echo") == status
    for all_scopes in (True, False):
        assert "ann" in oncall.do("enable", **switch | {"all_scopes": all_scopes})
    assert session.execute("echo").is_success

    assert SCOPE in oncall.do("list_scopes")
    server.configure(TOKENS + executor("command", name="now", argv=["date"]))
    assert oncall.do("reload") == ["now"]
    oncall.connect(oncall.address_of(server), token="agent", scope="spare")
    with fails("refused", "PERMISSION_DENIED"):
        oncall.do("list_tools")
