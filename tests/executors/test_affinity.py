"""A process for each session."""

import os
import signal
import sys
import uuid

import pytest

from tests.support import mcp_odd_server, mcp_sdk_server, stateful_tools
from tests.support.calls import Session, eventually, is_running
from tests.support.servers import Server, executor, token
from toolkernel import ExecutionContext

LOST = "[This call ran in a new process."


def config(**keys):
    tokens = token("a", roles=["execute", "watch", "operate"]) + token("b") + token("c", "rival")
    return tokens + executor("python", module=stateful_tools.__file__, affinity="session", **keys)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("affinity"), config(), test_tools=False)
    (server.directory / "workspace/sub").mkdir(parents=True)
    yield server.start()
    server.close()


@pytest.fixture
def session(server):
    return Session(server.client(token="a"), uuid.uuid4().hex)


def remember(session, note="", **options):
    return session.execute("remember", {"note": note}, **options)


def test_state_belongs_to_one_scope_credential_workspace_and_session(server, session):
    assert remember(session, "own").content == '["own"]'
    others = [Session(server.client(token=name), session.id) for name in "bc"]
    others += [Session(session.client, id) for id in ("other", "", "")]
    assert [remember(other).content for other in others] == ['[""]'] * 5
    assert remember(session, context=ExecutionContext(workspace="sub")).content == '[""]'
    assert remember(session, "again").content == '["own","again"]'


def test_a_sessions_calls_run_one_at_a_time_and_in_order(session, ledger):
    session.start("hold", {"until": ledger.held["until"]})
    for note in "12":
        session.submit("remember", {"note": note}, id=note, wait=False)
    assert Session(session.client, "free").execute("hold").is_success
    assert session.get("1").call.state == "pending"
    ledger.release()
    assert session.result("2").output == ["1", "2"]


def test_the_next_result_says_that_a_kill_has_lost_the_state(session, ledger):
    remember(session, "old")
    os.kill(pid := session.execute("hold").output, signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))  # noqa: PTH110
    told = remember(session, "new", id="told")
    assert told.content.startswith(LOST) and told.output == ["new"]
    assert remember(session, "new", id="told") == told
    assert remember(session).content == '["new",""]'
    session.start("hold", {"until": ledger.held["until"]})
    session.cancel("c")
    assert remember(session).content.startswith(LOST)


def test_erasing_a_session_ends_its_worker(session):
    pid = session.execute("hold").output
    session.client.delete_session(session.id)
    assert not is_running(pid)
    assert remember(session).content == '[""]'


@pytest.mark.slow
def test_workers_are_bounded_and_a_restart_is_told(start_server):
    server = start_server(config(max_workers=3), test_tools=False)
    rival = Session(server.client(token="c"), "s")
    remember(rival, "kept")
    sessions = [Session(server.client(token="a"), id) for id in "xyz"]
    pids = [each.execute("hold").output for each in sessions]
    eventually(lambda: list(map(is_running, pids)) == [False, True, True])
    assert remember(rival).content == '["kept",""]'
    server.configure(config(idle_timeout=0.05), test_tools=False)
    server.crash_and_restart()
    told = rival.execute("hold")
    assert told.content.startswith(LOST)
    eventually(lambda: not is_running(told.output))


@pytest.mark.slow
def test_each_session_has_its_own_mcp_server(start_server):
    command = [sys.executable, mcp_sdk_server.__file__, "stdio"]
    server = start_server(executor("mcp", command=command, affinity="session"), test_tools=False)
    first, second = (Session(server.client(), id) for id in "12")
    pids = [each.execute("about").output["pid"] for each in (first, second, first)]
    assert pids[0] == pids[2] != pids[1]
    assert first.execute("exit_with_a_child", {"ledger": "ledger"}).is_unknown
    assert first.execute("about").content.startswith(LOST)
    server.signal(signal.SIGTERM)
    assert server.wait() == 0 and not is_running(pids[1])


@pytest.mark.slow
def test_a_reload_that_adds_a_tenant_gives_each_its_own_mcp_server(start_server):
    def config(tokens):
        command = [sys.executable, mcp_odd_server.__file__]
        own, shared = {"prefix": "own."}, {"prefix": "all.", "shared": True}
        return tokens + "".join(executor("mcp", command=command, **each) for each in (own, shared))

    def pids(tool):
        return [server.client(token=each).execute(tool, {"pid": True}).output for each in "abc"]

    colleagues = token("a") + token("b") + token("root", roles=["operate"], all_scopes=True)
    server = start_server(config(colleagues), test_tools=False)
    server.configure(config(colleagues + token("c", "rival")), test_tools=False)
    server.client(token="root").reload()
    a, b, rival = pids("own.fs_read")
    assert a == b != rival
    assert len(set(pids("all.fs_read"))) == 1
