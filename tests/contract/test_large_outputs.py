"""Outputs that are too large to stay in the server's memory."""

import asyncio
import hashlib
import json
import os
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import output_tools
from tests.support.forks import FRESH_PROCESS
from tests.support.output_tools import text_of
from tests.support.servers import Server, executor, rule
from toolkernel import Effect, ErrorKind, Outcome
from toolkernel_server import embed
from toolkernel_server.kernel.attempts import attempt

LINES = 50_000
SECRET = 'hü"sh-hush'
TEXT = text_of(LINES, "[redacted]")
PRELUDE = f"import os, sys, json; line = {output_tools.LINE!r}; "
PRELUDE += f"text = '<' + (line + os.environ['TOOLKERNEL_SECRET_KEY']) * {LINES} + '>'; "
CONFIG = executor("python", module=output_tools.__file__) + "".join(
    executor("command", name=output, argv=[sys.executable, "-Xutf8", "-c", "{code}"], output=output)
    for output in ("text", "json")
)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@pytest.fixture(
    scope="module", params=["spooled", pytest.param("read whole", marks=pytest.mark.slow)]
)
def server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    (directory / "tmp").mkdir()
    rules = rule("output == 'never'", "deny", phase="post") if request.param != "spooled" else ""
    env = {"TMPDIR": str(directory / "tmp")}
    server = Server(directory, CONFIG + rules, env=env, test_tools=False)
    yield server.start()
    server.close()


def large(client, isolation, shape):
    arguments = {"arguments": {"shape": shape, "lines": LINES}}
    options = {"session_id": uuid.uuid4().hex, "secrets": {"key": SECRET}}  # It is no repeat.
    return client.execute(f"large_{isolation}", arguments, **options)


def command(client, name, code, **options):
    return client.execute(name, {"code": PRELUDE + code}, secrets={"key": SECRET}, **options)


def assert_kept(client, result, output, text=None):
    """The artifact holds the output, and the content holds the two ends of the text."""
    artifact, data = result.output_artifact, compact(output).encode()
    assert client.read_artifact(artifact) == data
    assert (artifact.size, artifact.sha256) == (len(data), hashlib.sha256(data).hexdigest())
    text = text or (output if isinstance(output, str) else compact(output))
    marker = (
        f"\n[... cut from {len(text.encode()):,} bytes; artifact {artifact.id} has it all ...]\n"
    )
    head, tail = result.content.rpartition("Its output:\n")[2].split(marker)
    assert text.startswith(head) and text.endswith(tail)
    assert 32 * 1024 - 8 <= len(result.content.encode()) <= 32 * 1024


def open_spools(server):
    pid = server.process.pid
    children = [
        p for f in Path(f"/proc/{pid}/task").glob("*/children") for p in f.read_text().split()
    ]
    found = []
    for process in [pid, *children]:
        with suppress(FileNotFoundError):
            found += map(os.readlink, Path(f"/proc/{process}/fd").iterdir())
    return [path for path in found if path.startswith(str(server.directory / "tmp"))]


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_a_python_tools_output_is_scrubbed_and_kept_whole(server, isolation):
    client = server.client()
    for shape in ("text", "failure", "only content"):
        assert_kept(client, large(client, isolation, shape), TEXT)
    assert_kept(client, large(client, isolation, "rows"), TEXT.splitlines())
    result = large(client, isolation, "content")
    assert_kept(client, result, 1, TEXT)
    assert result.output == 1
    result = large(client, isolation, "short content")
    assert (result.content, result.output_json) == ("short", "")
    assert client.read_artifact(result.output_artifact) == compact(TEXT).encode()


@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_files_and_media_are_kept(server, isolation):
    client = server.client()
    for shape, outcome in (("file", Outcome.SUCCESS), ("raise", Outcome.FAILURE)):
        result = large(client, isolation, shape)
        assert (result.outcome, result.output_artifact) == (outcome, None)
        assert [client.read_artifact(file) for file in result.artifacts] == [b"", TEXT.encode()]
    small, big = large(client, isolation, "media").media
    assert (small.data, big.data) == (b"small", b"")
    assert client.read_artifact(big.artifact) == text_of(LINES).encode()


@pytest.mark.slow
def test_a_commands_output_is_scrubbed_and_kept_whole(server):
    client = server.client()
    result = command(client, "text", "print(text, end=''); sys.stderr.write(text); sys.exit(3)")
    assert_kept(client, result, {"exit_code": 3, "stdout": TEXT, "stderr": TEXT})
    assert_kept(client, command(client, "json", "print(json.dumps([text], indent=2))"), [TEXT])
    result = command(client, "json", "print(text, end='')")
    assert (result.error.kind, result.effect) == (ErrorKind.OUTPUT_ERROR, Effect.APPLIED)
    assert_kept(client, result, {"exit_code": 0, "stdout": TEXT, "stderr": ""})


def test_a_cancel_keeps_the_output_so_far(server):
    client = server.client()
    # The command cancels its own call, once it has written everything.
    code = (
        "import signal, time, toolkernel; signal.signal(15, signal.SIG_IGN); "
        "print(text, end='', flush=True); "
        f"toolkernel.Client({server.address!r}).cancel('c', session_id='s'); time.sleep(60)"
    )
    result = command(client, "text", code, id="c", session_id="s")
    assert (result.outcome, result.effect) == (Outcome.CANCELLED, Effect.POSSIBLE)
    assert_kept(client, result, {"exit_code": -9, "stdout": TEXT, "stderr": ""})


@pytest.mark.slow
@linux_only
def test_no_spool_outlives_its_call(server):
    client = server.client()
    for isolation in ("process", "thread"):
        for shape in ("text", "raise"):
            assert large(client, isolation, shape).effect is not Effect.NONE
    assert command(client, "text", "print(text)").is_success
    assert client.execute("die_in_mid_transfer", session_id="spools").effect is not Effect.NONE
    deadline = time.monotonic() + 30
    while spools := open_spools(server):  # They are closed just after the answer.
        assert time.monotonic() < deadline, spools
        time.sleep(0.01)
    assert not any((server.directory / "tmp").iterdir())


@pytest.mark.slow
def test_a_worker_that_cannot_deliver_fails_its_own_call(start_server):
    client = start_server(CONFIG, test_tools=False).client()
    result = client.execute("die_in_mid_transfer")
    assert (result.outcome, result.effect) == (Outcome.UNKNOWN, Effect.POSSIBLE)
    result = client.execute("fill_the_disk")
    assert (result.error.kind, result.effect) == (ErrorKind.OUTPUT_ERROR, Effect.APPLIED)
    assert "temporary file: File too large" in result.error.message


@pytest.mark.slow
@linux_only
def test_a_command_keeps_its_effect_if_its_output_is_lost(start_server):
    client = start_server(CONFIG, test_tools=False).client()
    # The first write returns only once the worker that takes the output is there.
    code = """print(text * 2, flush=True)
import psutil
for child in psutil.Process().parent().children():
    if child.pid != os.getpid() and "command_output" in " ".join(child.cmdline()):
        child.kill()
print(text)"""
    result = command(client, "text", code)
    assert (result.error.kind, result.effect) == (ErrorKind.OUTPUT_ERROR, Effect.APPLIED)
    assert "killed by signal 9" in result.error.message


async def test_no_timeout_cuts_short_the_work_on_an_output(tmp_path, monkeypatch, skip_ahead):
    async def after_the_timeout(scope, job):
        skip_ahead(60)
        await asyncio.sleep(0.01)  # Every timer that is overdue fires first.
        return job()

    monkeypatch.setattr(attempt, "run_on_thread", after_the_timeout)
    async with embed(output_tools.__file__, store=tmp_path / "db") as kernel:
        result = await kernel.execute("inline_text", {"size": 2**21}, timeout=50)
    assert (result.outcome, result.output_artifact.size) == (Outcome.SUCCESS, 2**21 + 2)


@linux_only
@pytest.mark.slow
def test_the_servers_memory_does_not_grow_with_an_output(start_server):
    server = start_server(CONFIG, env=FRESH_PROCESS, test_tools=False)

    def peak_after(size):
        client = server.client()
        assert client.execute("plain_text", {"size": size}).output_artifact.size > size
        assert command(client, "text", f"print('x' * {size})").output_artifact.size > size
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    before = peak_after(4 * 2**20)
    assert peak_after(40 * 2**20) - before < 30 * 2**20


def test_a_flood_of_progress_ends_with_the_last_report(start_server):
    client = start_server(CONFIG, test_tools=False).client()
    assert client.execute("flood", {"count": 100_000}).is_success
    events = client.watch(after_sequence=0, stop_at_end=True)
    assert [event.message for event in events if hasattr(event, "message")][-1] == "99999"
