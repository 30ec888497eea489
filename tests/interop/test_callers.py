"""The Go, TypeScript and Java examples, against a kernel whose tools the Go provider runs."""

import select
import subprocess

import pytest

from tests.support.servers import ROOT, Program, run_cli

EXAMPLES = ROOT / "examples"
EXPECTED = """\
tool: go.add
tool: go.sleep
result: 9007199254740993, replayed: false
result: 9007199254740993, replayed: true
event: EVENT_KIND_TOOL_STARTED
event: EVENT_KIND_TOOL_PROGRESS
event: EVENT_KIND_TOOL_CANCELLED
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


def test_pings_every_ten_seconds_on_a_quiet_watch(server):
    command = [EXAMPLES / "go/bin/follow", server.address]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as go:
        try:
            assert go.stdout.readline() == "watching\n"
            # A server that minds hangs up at the fourth ping, which the program would report.
            assert select.select([go.stdout], [], [], 45)[0] == []
            server.client().execute("nope", id="c")
            assert go.stdout.readline() == "c EVENT_KIND_TOOL_FAILED\n"
        finally:
            go.kill()
