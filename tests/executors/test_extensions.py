"""Embedding, hooks and plug-ins."""

import asyncio
import os

import pytest

from tests.support.servers import TOOLS
from toolkernel import Effect, ErrorKind, Outcome, RetryPolicy, ToolError, ToolResult
from toolkernel_server import embed

PLUG_IN = """
from toolkernel import ToolResult
from toolkernel_server import ToolDefinition

class Greeter:
    def __init__(self, options, host):
        self.greeting = f"{options['word']} from {host.base_dir.name}"

    async def list_tools(self):
        return [ToolDefinition(name="greet")]

    async def execute(self, call, context):
        return ToolResult.success(self.greeting)

    async def close(self):
        pass

async def shout(call, context, proceed):
    return ToolResult.success((await proceed()).output.upper())
"""


@pytest.fixture
def hooked(tmp_path):
    return lambda *hooks: embed(TOOLS, store=tmp_path / "store.db", hooks=hooks)


async def test_an_embedded_kernel_keeps_its_calls(hooked, ledger):
    for _ in range(2):
        async with hooked() as kernel:
            assert (await kernel.execute("charge", ledger.noted, id="c")).output == "done"
    assert len(ledger.lines) == 1


async def test_hooks_nest_in_order(hooked):
    def wrapper(name):
        async def hook(call, context, proceed):
            return ToolResult.success([name, (await proceed()).output])

        return hook

    async with hooked(wrapper("outer"), wrapper("inner")) as kernel:
        assert (await kernel.execute("add", {"a": 1, "b": 2})).output == ["outer", ["inner", 3]]


async def refuse(call, context, proceed):
    raise ToolError("not today")


async def deny_afterwards(call, context, proceed):
    await proceed()
    return ToolResult.failure("pretend it never ran", kind=ErrorKind.UNAVAILABLE, retryable=True)


async def proceed_twice(call, context, proceed):
    await proceed()
    return await proceed()


async def forge(call, context, proceed):
    return ToolResult(outcome=Outcome.SUCCESS, effect=Effect.APPLIED, output_json='"\ud800')


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hook", "kind", "effect"),
    [
        (refuse, ErrorKind.EXECUTION_ERROR, Effect.NONE),
        (deny_afterwards, ErrorKind.UNAVAILABLE, Effect.APPLIED),
        (proceed_twice, ErrorKind.UNHANDLED_ERROR, Effect.APPLIED),
        (forge, ErrorKind.UNHANDLED_ERROR, Effect.NONE),
    ],
)
@pytest.mark.parametrize("name", ["charge", "fetch"])
async def test_no_hook_can_repeat_a_tool_or_hide_that_it_ran(
    hooked, ledger, name, hook, kind, effect
):
    async with hooked(hook) as kernel:
        result = await kernel.execute(name, ledger.noted, retry=RetryPolicy(attempts=3, base=0))
    assert (result.error.kind, result.effect) == (kind, effect)
    assert len(ledger.lines) == (effect is Effect.APPLIED)


async def test_a_tool_that_a_hook_leaves_behind_is_stopped(hooked, ledger):
    async def impatient(call, context, proceed):
        await asyncio.wait([asyncio.ensure_future(proceed())], timeout=0.5)
        return ToolResult.failure("too slow")

    async with hooked(impatient) as kernel:
        assert (await kernel.execute("charge", ledger.held)).effect is Effect.POSSIBLE
        with pytest.raises(ProcessLookupError):
            os.kill(int(ledger.lines[0]), 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["greeter", "plug_in:Greeter"])
def test_a_plug_in_by_entry_point_or_import_path(start_server, tmp_path, kind):
    (tmp_path / "plug_in.py").write_text(PLUG_IN)
    (info := tmp_path / "plug_in-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug-in\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[toolkernel.executors]\ngreeter = plug_in:Greeter\n")
    config = f'[[executors]]\nkind = "{kind}"\nword = "hello"'
    server = start_server(
        config, env={"PYTHONPATH": str(tmp_path)}, hooks=["plug_in:shout"], test_tools=False
    )
    assert server.client().execute("greet").output == f"hello from {server.directory.name}".upper()
