"""An attempt always gets an honest outcome, and tells its runner when its deadline moves."""

import asyncio
import threading

import psutil
import pytest

from tests.support.calls import Session, eventually, is_running
from tests.support.servers import TOOLS
from toolkernel import Effect, ErrorKind, ToolResult, tool
from toolkernel_server import ToolDefinition, embed
from toolkernel_server.kernel.attempts import attempt, invocation
from toolkernel_server.redaction.scrubbing import Scrubber

SECRETS = {"key": "hunter2-hunter2"}
released = threading.Event()


@tool(isolation="thread")
def stubborn() -> None:
    released.wait()


class PlugIn:
    def __init__(self, execute):
        self.execute = execute

    async def list_tools(self):
        return [ToolDefinition(name="own")]

    async def close(self):
        pass


def out_of_memory(*arguments, **options):
    raise MemoryError(SECRETS["key"])


@pytest.fixture
def embedded(tmp_path):
    return lambda config=None, **options: embed(config, store=tmp_path / "store.db", **options)


@pytest.mark.parametrize(
    ("name", "kind", "effect"),
    [
        ("CurrentCall", ErrorKind.UNHANDLED_ERROR, Effect.NONE),
        ("checked_files", ErrorKind.OUTPUT_ERROR, Effect.APPLIED),
    ],
)
async def test_a_fault_of_the_server_ends_the_call(
    embedded, ledger, monkeypatch, caplog, name, kind, effect
):
    monkeypatch.setattr(attempt, name, out_of_memory)
    async with embedded(TOOLS) as kernel:
        result = await kernel.execute("charge", ledger.noted, secrets=SECRETS)
    assert (result.error.kind, result.effect) == (kind, effect)
    assert len(ledger.lines) == (effect is Effect.APPLIED)
    assert "MemoryError" in result.error.message
    assert "out_of_memory" in caplog.text
    assert SECRETS["key"] not in caplog.text


async def test_a_fault_in_taking_its_files_ends_a_call_that_has_acted(embedded, monkeypatch):
    monkeypatch.setattr(attempt, "take_files", out_of_memory)
    async with embedded(TOOLS) as kernel:
        result = await kernel.execute("save", {"data": "x"})
    assert (result.error.kind, result.effect) == (ErrorKind.OUTPUT_ERROR, Effect.APPLIED)
    assert "MemoryError" in result.error.message


async def test_a_fault_in_reporting_a_failure_leaves_the_effect_possible(embedded, monkeypatch):
    async def execute(call, context):
        raise ValueError

    monkeypatch.setattr(invocation, "format_exception", out_of_memory)
    async with embedded(executors=[PlugIn(execute)]) as kernel:
        result = await kernel.execute("own")
    assert (result.error.kind, result.effect) == (ErrorKind.UNHANDLED_ERROR, Effect.POSSIBLE)


@pytest.mark.parametrize("size", [1, 2**21])
async def test_an_error_that_cannot_be_scrubbed_keeps_only_its_kind(embedded, monkeypatch, size):
    async def execute(call, context):
        monkeypatch.setattr(Scrubber, "output", out_of_memory)
        monkeypatch.setattr(Scrubber, "text", out_of_memory)
        return ToolResult.failure(SECRETS["key"], kind=ErrorKind.WORKER_LOST, output="x" * size)

    async with embedded(executors=[PlugIn(execute)]) as kernel:
        result = await kernel.execute("own", secrets=SECRETS)
    assert (result.error.kind, result.effect) == (ErrorKind.WORKER_LOST, Effect.POSSIBLE)
    assert result.error.message == "The server could not take the tool's output: MemoryError."


async def cancel_twice(call, context, proceed):
    running = asyncio.ensure_future(proceed())
    while not running.done():
        await asyncio.sleep(0)
        running.cancel()
    return ToolResult.failure("too slow")


async def answer_first(call, context, proceed):
    await asyncio.wait([asyncio.ensure_future(proceed())], timeout=0)
    return ToolResult.failure("too slow")


@pytest.mark.slow
@pytest.mark.parametrize("hook", [cancel_twice, answer_first])
async def test_a_thread_that_a_hook_leaves_running_is_abandoned(embedded, tmp_path, hook):
    attempts = []

    async def watch(call, context, proceed):
        attempts.append(context.attempt)
        return await proceed()

    (config := tmp_path / "toolkernel.toml").write_text(
        f'server.kill_grace = 0.01\n[[executors]]\nkind = "python"\nmodule = "{__name__}"'
    )
    released.clear()
    async with embedded(config, hooks=[watch, hook]) as kernel:
        try:
            await kernel.execute("stubborn", timeout=0.1)
        finally:
            released.set()
    assert attempts[0].outcome.is_abandoned


def test_a_busy_worker_exits_when_its_server_and_the_guardian_are_dead(start_server, ledger):
    server = start_server()
    [worker] = Session(server.client(), "s").start("charge", ledger.held)
    process = psutil.Process(server.process.pid)
    [guardian] = [each for each in process.children() if each.cmdline()[-1].endswith("guardian.py")]
    guardian.kill()
    process.kill()
    eventually(lambda: not is_running(worker))
