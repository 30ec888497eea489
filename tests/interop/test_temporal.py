"""The `temporal` executor, against the real dev server."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.calls import Session, eventually
from tests.support.servers import TOOLS, Program, closed_port, executor
from toolkernel import Effect, ErrorKind, RetryPolicy
from toolkernel_server.testing import ExecutorContract, Sample


@pytest.fixture(scope="module")
def tables():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={port}"]
    command += ["--dynamic-config-value=activity.enableStandalone=true", "--log-level=never"]
    quiet = {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | quiet) as temporal:
        try:
            with Program(
                sys.executable, TOOLS.with_name("temporal_worker.py"), f"127.0.0.1:{port}"
            ) as worker:
                shared = {"target": worker.address, "task_queue": "tools", "heartbeat_timeout": 2}
                yield [{"name": name, **shared} for name in ("double", "refuse", "block")]
        finally:
            temporal.kill()


@pytest.fixture
def server(start_server, tables):
    return start_server(
        "".join(executor("temporal", **t) for t in tables), test_tools=False, drain_timeout=0
    )


class TestContract(ExecutorContract):
    succeeds = (Sample("double", {"n": 1}, 2), Sample("double", {"n": 2**60 + 1}, 2**61 + 2))
    fails = Sample("refuse")
    blocks = Sample("block")

    @pytest.fixture(autouse=True)
    def fleet(self, tables):
        self.tables = tables

    def executors(self):
        return [{"kind": "temporal", **table} for table in self.tables]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_next_kernel_attaches_to_a_running_activity(server, session, ledger, number):
    session.submit("block", ledger.held, id="c", wait=False)
    eventually(lambda: ledger.lines)
    server.signal(number)
    server.wait()
    server.start()
    ledger.release()
    assert session.result().output == "done"
    assert (ledger.lines, session.steps()) == (["started"], ["started", "completed"])


@pytest.mark.parametrize("timeout", [2, 60])
def test_a_timeout_and_a_cancel_reach_the_worker(session, ledger, timeout):
    session.submit("block", ledger.held, id="c", timeout=timeout, wait=False)
    eventually(lambda: ledger.lines)
    if timeout == 60:
        session.cancel("c")
    assert session.result().outcome == ("cancelled" if timeout == 60 else "timeout")
    eventually(lambda: ledger.lines == ["started", "told"])


def test_nobody_retries_a_failure(session, ledger):
    result = session.execute("refuse", ledger.noted, retry=RetryPolicy(attempts=3, base=0))
    assert (result.error.message, ledger.lines) == ("not today", ["refused"])


def test_a_fleet_that_is_down_never_got_the_call(start_server):
    with closed_port() as port:
        config = executor("temporal", name="t", task_queue="q", target=f"127.0.0.1:{port}")
        result = Session(start_server(config).client(), "s").execute("t")
    assert (result.error.kind, result.effect) == (ErrorKind.UNAVAILABLE, Effect.NONE)
