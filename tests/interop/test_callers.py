"""The Go, TypeScript and Java examples, against a kernel whose tools the Go provider runs."""

import shutil
import subprocess

import pytest

from tests.interop.clients.driver_go import depend_on_the_client, go
from tests.interop.clients.harness import PROGRAMS
from tests.support.servers import ROOT, Program, run_cli

EXAMPLES = ROOT / "examples"
EXPECTED = """\
tool: go.add
tool: go.sleep
result: 9007199254740993, replayed: false
result: 9007199254740993, replayed: true
event: tool_started
event: tool_progress
event: tool_cancelled
"""


@pytest.fixture
def provider():
    with Program(EXAMPLES / "go/bin/provider", "127.0.0.1:0") as provider:
        yield provider


@pytest.fixture
def server(start_server, provider):
    config = (EXAMPLES / "go/provider/toolkernel.toml").read_text()
    return start_server(config, env={"PROVIDER": provider.address}, test_tools=False)


@pytest.mark.parametrize(
    ("language", "command"),
    [
        ("go", "bin/caller {}"),
        ("typescript", "node dist/caller.js {}"),
        ("java", "mvn --quiet --batch-mode exec:java -Dexec.args={}"),
    ],
)
def test_a_caller(server, language, command):
    arguments = command.format(server.address).split()
    output = subprocess.check_output(arguments, cwd=EXAMPLES / language, text=True)
    assert output.replace("\x1b[0m", "") == EXPECTED  # Debian's Maven resets colours regardless.


def test_the_go_provider_passes_the_contract_suite(provider):
    samples = EXAMPLES / "go/provider/samples.json"
    done = run_cli("check", "--target", provider.address, "--samples", samples)
    assert (done.returncode, done.stdout.count("ok ")) == (0, 10), done.stdout


def test_a_provider_declares_its_tools_read_only(server):
    assert [spec.read_only for spec in server.client().list_tools()] == [True, True]


def test_pings_every_ten_seconds_on_a_quiet_watch(server, tmp_path):
    shutil.copy(PROGRAMS / "pinger.go", tmp_path)
    depend_on_the_client(tmp_path)
    go(tmp_path, "build", "-o", "pinger")
    command = [tmp_path / "pinger", server.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as pinger:
        try:
            assert pinger.stdout.readline() == "0 events\n"
            # A server that minds hangs up at the fourth ping, and the program then exits.
            with pytest.raises(subprocess.TimeoutExpired):
                pinger.wait(45)
            server.client().execute("nope")
            assert "1 events\n" in pinger.stdout
        finally:
            pinger.kill()
