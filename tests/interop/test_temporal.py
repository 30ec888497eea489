"""The `temporal` executor, against the real dev server."""

import asyncio
import os
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from tests.support import values
from tests.support.calls import Session, eventually
from tests.support.certificates import Certificates
from tests.support.servers import TOOLS, Program, closed_port, executor, run_cli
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
                yield [{"name": name, **shared} for name in ("double", "echo", "refuse", "block")]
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


def test_an_unexpected_exception_is_shown_only_if_asked_for(start_server, tables):
    config = "".join(executor("temporal", **table) for table in tables)
    config += executor("temporal", **tables[1] | {"name": "open", "activity": "refuse"})
    server = start_server(config + "[tools.open]\nexpose_errors = true", test_tools=False)
    hidden, shown = (
        server.client().execute(name, {"unexpectedly": 1}) for name in ("refuse", "open")
    )
    assert (hidden.error.kind, hidden.error.message) == (
        "unhandled_error",
        "The tool raised ValueError.",
    )
    assert "hunter2" in shown.content and "hunter2" in server.log


@pytest.mark.parametrize(
    ("size", "kind", "effect"),
    [
        (1_500_000, "output_error", "applied"),
        (3_000_000, "validation_error", "none"),
        (6_000_000, "validation_error", "none"),
    ],
)
def test_a_payload_past_temporals_limit(start_server, tables, size, kind, effect):
    config = "[limits]\nmax_input_bytes = 10_000_000\n" + executor("temporal", **tables[0])
    result = (
        start_server(config, test_tools=False)
        .client()
        .execute("double", {"n": "x" * size}, timeout=20)
    )
    assert (result.error.kind, result.effect) == (kind, effect), result.content
    assert "Temporal's limit" in result.content


def test_check_reports_a_namespace_that_does_not_exist(tables, tmp_path):
    (tmp_path / "toolkernel.toml").write_text(executor("temporal", namespace="nope", **tables[0]))
    checked = run_cli("check", cwd=tmp_path)
    assert checked.returncode == 1 and "has no namespace 'nope'" in checked.stdout


async def test_tls_takes_a_ca(tables, tmp_path):
    """The dev server has no TLS, so a proxy in front of it has."""
    certificates, context = (
        Certificates(tmp_path),
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
    )
    context.load_cert_chain(*certificates.issue("temporal.test").values())
    context.set_alpn_protocols(["h2"])

    async def copy(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def forward(reader, writer):
        back, onward = await asyncio.open_connection(*tables[0]["target"].split(":"))
        await asyncio.gather(copy(reader, onward), copy(back, writer))

    with closing(await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)) as proxy:
        table = tables[0] | {"target": f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"}
        own_ca = {"ca_file": certificates.ca_file, "server_name": "temporal.test"}
        for tls, code in ((own_ca, 0), (True, 1)):
            (tmp_path / "toolkernel.toml").write_text(executor("temporal", tls=tls, **table))
            checked = await asyncio.to_thread(run_cli, "check", cwd=tmp_path)
            assert checked.returncode == code, checked.stdout


def test_a_fleet_that_is_down_never_got_the_call(start_server):
    with closed_port() as port:
        config = executor("temporal", name="t", task_queue="q", target=f"127.0.0.1:{port}")
        result = Session(start_server(config).client(), "s").execute("t")
    assert (result.error.kind, result.effect) == (ErrorKind.UNAVAILABLE, Effect.NONE)


def test_values_keep_their_meaning(server):
    client = server.client()
    for text in values.documents():
        assert values.meaning(client.execute("echo", text).output_json) == values.meaning(text)
