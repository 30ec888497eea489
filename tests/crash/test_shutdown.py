"""SIGTERM, a full disk, and a second server."""

import resource
import signal

import pytest

from tests.support.calls import Session, eventually, is_running
from tests.support.servers import run_cli
from toolkernel import UnavailableError


@pytest.mark.slow
def test_sigterm_lets_running_calls_finish_and_leaves_waiting_ones(start_server, ledger):
    server = start_server()
    session, health = Session(server.client(reconnect_timeout=0), "s"), server.health()
    session.start("one_by_one", {**ledger.held, "name": "running"})
    session.submit("one_by_one", {**ledger.noted, "name": "queued"}, id="q", wait=False)
    assert next(health) == "SERVING"
    server.signal(signal.SIGTERM)
    assert next(health) == "NOT_SERVING"
    with pytest.raises(UnavailableError, match="shutting down"):
        session.execute("echo")
    ledger.release()
    assert server.wait() == 0
    assert ledger.lines == ["running"]
    session = Session(server.start().client(), "s")
    assert session.result("c").is_success
    assert session.result("q").is_success


@pytest.mark.slow
@pytest.mark.parametrize(("drain_timeout", "signals"), [(0.1, 1), (600, 2)])
def test_tools_that_outlast_the_drain_are_stopped(start_server, ledger, drain_timeout, signals):
    server = start_server(drain_timeout=drain_timeout)
    session, health = Session(server.client(), "s"), server.health()
    pids = session.start("spin", {"how": "loop"})
    session.start("fetch", ledger.held, id="idempotent")
    for _ in range(signals):
        next(health)
        server.signal(signal.SIGTERM)
    assert server.wait() == 0
    assert not any(map(is_running, pids))
    ledger.release()
    server.start()
    assert session.result().is_unknown
    assert session.result("idempotent").is_success


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_result_is_held_while_the_disk_is_full(start_server, ledger):
    server = start_server()
    session, health = Session(server.client(reconnect_timeout=0), "s"), server.health()
    session.start("charge", ledger.held)
    assert next(health) == "SERVING"
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    size = (server.directory / "toolkernel.db-wal").stat().st_size
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, limits[1]))
    ledger.release()
    assert next(health) == "NOT_SERVING"
    assert session.get().result is None
    with pytest.raises(UnavailableError, match="cannot commit"):
        session.execute("echo")
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
    assert next(health) == "SERVING"
    assert session.result().output == "done"
    assert len(ledger.lines) == 1


@pytest.mark.slow
@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:kernel.sock"])
def test_a_second_server_says_what_is_taken(start_server, listen):
    server = start_server(listen=listen)
    for arguments, cause in (
        (["--listen", server.address, "--store", "other.db"], "already in use"),
        (["--listen", "127.0.0.1:0"], "in use by another server"),
    ):
        second = run_cli("serve", *arguments, cwd=server.directory)
        assert (second.returncode, second.stdout) == (2, "")
        assert cause in second.stderr
    assert server.client().execute("echo").is_success
    server.crash_and_restart()  # What a killed server leaves behind is not in the way.
    assert server.client().execute("echo").is_success


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_what_an_inline_tool_leaves_behind_ends_with_the_server(start_server, number):
    server = start_server(drain_timeout=0)
    session = Session(server.client(), "s")
    pids = session.start("spin", {"how": "loop"})
    pids.append(session.execute("fork_and_leave_a_thread").output)
    server.signal(number)
    server.wait()
    eventually(lambda: not any(map(is_running, pids)))
    assert server.start().client().execute("echo").is_success
