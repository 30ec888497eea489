"""Switching a tool off, and reading its state."""

import sys

import pytest

from tests.support.calls import Session, refusal
from tests.support.servers import closed_port, executor, rule, token

RULES = rule('tool == "one_by_one" && has(input.name)', "approve")
RULES += token("narrow", roles=["operate"], allowed_tools=["add"])


@pytest.fixture
def root(server):
    return server.client(token="root")


def test_new_and_waiting_calls_are_denied_and_replays_answer(server, session, oncall, ledger):
    first = session.execute("one_by_one", id="done")
    session.start("one_by_one", ledger.held, id="running")
    session.submit("one_by_one", ledger.noted, id="queued", wait=False)
    session.submit("one_by_one", {"name": "n"}, id="paused", wait=False)
    switch = oncall.disable_tool("one_by_one", reason="it sends spam", actor="support")
    assert oncall.disable_tool("one_by_one", reason="it sends spam") == switch
    denied = [session.result("queued"), session.result("paused"), session.execute("one_by_one")]
    for result in denied:
        assert (result.error.kind, result.effect) == ("denied", "none")
        assert "is disabled: it sends spam" in result.content
    with refusal("FAILED_PRECONDITION", "has ended"):
        server.client(token="boss").decide("paused", "approve", session_id=session.id)
    assert session.client.preview(session.call("one_by_one")).verdict == "deny"
    assert session.execute("one_by_one", id="done") == first
    ledger.release()
    assert session.result("running").is_success and len(ledger.lines) == 1
    assert server.client(token="rival").execute("one_by_one").is_success

    server.crash_and_restart()
    assert session.execute("one_by_one").error.kind == "denied"
    status = oncall.get_tool("one_by_one")
    assert (status.disabled, status.switches) == (True, (switch,))
    assert switch.switched_by == "support via oncall"
    assert oncall.enable_tool("one_by_one").switched_by == "oncall"
    assert session.execute("one_by_one").is_success
    assert "'oncall' has enabled the tool 'one_by_one'" in server.log


def test_an_alias_names_the_same_switch(session, oncall):
    alias = oncall.get_tool("fs.read").spec.alias
    oncall.disable_tool(alias)
    assert [session.execute(name).is_success for name in ("fs.read", alias)] == [False, False]
    oncall.enable_tool("fs.read")
    assert session.execute(alias).is_success


def test_only_all_scopes_switches_for_everyone(server, session, oncall, root):
    rival = Session(server.client(token="rival"), "s")
    with refusal("PERMISSION_DENIED", "all_scopes"):
        oncall.disable_tool("echo", all_scopes=True)
    root.disable_tool("echo", all_scopes=True)
    server.client(token="root", scope="rival").disable_tool("echo")
    assert [each.execute("echo").is_success for each in (session, rival)] == [False, False]
    with refusal("FAILED_PRECONDITION", "every scope"):
        oncall.enable_tool("echo")
    with refusal("PERMISSION_DENIED", "all_scopes"):
        oncall.enable_tool("echo", all_scopes=True)
    root.enable_tool("echo", all_scopes=True)
    assert [each.execute("echo").is_success for each in (session, rival)] == [True, False]


def test_a_tool_must_exist_for_the_credential(server, oncall):
    for client, name in ((oncall, "nope"), (server.client(token="narrow"), "echo")):
        for method in (client.disable_tool, client.enable_tool, client.get_tool):
            with refusal("NOT_FOUND"):
                method(name)
    assert oncall.enable_tool("add") is None


def test_a_tools_settings_and_health_and_no_secret(start_server, config):
    with closed_port() as port:
        url, header = f"http://127.0.0.1:{port}/", {"authorization": "hush-hush"}
        config += executor("http", name="remote", url=url, headers=header)
        config += executor("command", name="local", argv=[sys.executable], env={"K": "hush-hush"})
        server = start_server(config + "[tools.remote]\nmax_concurrency = 3\n")
        tenant, root = (server.client(token=name).get_tool("remote") for name in ("oncall", "root"))
    local = server.client(token="oncall").get_tool("local")
    assert (local.executor_kind, local.executor_fault) == ("command", "")
    assert (tenant.settings["max_concurrency"], tenant.settings["timeout"]) == (3, 60)
    assert str(port) in root.executor_fault and "cannot be reached" in tenant.executor_fault
    assert "hush" not in repr([tenant, root, local])


def test_a_new_reason_replaces_the_old(session, oncall):
    for reason in ("first", "second", ""):
        oncall.disable_tool("text", reason=reason)
    assert "second" in session.execute("text", {"size": 1}).content
    oncall.enable_tool("text")
