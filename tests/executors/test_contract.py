"""The built-in executors under the public suite, and the suite under broken executors."""

import asyncio

import pytest

from toolkernel import ToolResult
from toolkernel_server import ToolDefinition
from toolkernel_server.testing import ExecutorContract, Sample

FUNCTIONS = """
import asyncio
from toolkernel import ExecutionContext, ToolError, tool

@tool(isolation=ISOLATION)
async def double(n: int) -> int:
    await asyncio.sleep(0)
    return 2 * n

@tool(isolation=ISOLATION)
def refuse() -> None:
    raise ToolError("no")

@tool(isolation=ISOLATION)
async def block(context: ExecutionContext) -> None:
    context.progress("started")
    await context.canceller.wait_async()
"""


class Samples(ExecutorContract):
    succeeds = (Sample("double", {"n": 1}, 2), Sample("double", {"n": 2}, 4))
    fails = Sample("refuse")
    blocks = Sample("block")


class TestPython(Samples):
    @pytest.fixture(autouse=True, params=["process", "thread", "inline"])
    def module(self, request, tmp_path):
        self.file = tmp_path / "functions.py"
        self.file.write_text(FUNCTIONS.replace("ISOLATION", repr(request.param)))

    def executors(self):
        return [{"kind": "python", "module": str(self.file)}]


class TestCommand(Samples):
    def executors(self):
        double = {"argv": ["expr", "2", "*", "{n}"], "input_schema": {}, "output": "json"}
        return [
            {"kind": "command", "name": "double", **double},
            {"kind": "command", "name": "refuse", "argv": ["false"]},
            {"kind": "command", "name": "block", "argv": ["sleep", "600"]},
        ]


class Handwritten:
    def __init__(self, flaw=None):
        self.flaw = flaw
        self.closed = asyncio.Event()

    async def list_tools(self):
        names = ["double", "refuse"] + ([] if self.flaw == "unlisted" else ["block"])
        return [ToolDefinition(name=name) for name in names]

    async def execute(self, call, context):
        if call.tool_name == "refuse":
            return ToolResult.success() if self.flaw == "hides" else ToolResult.failure("no")
        while call.tool_name == "block" and not self.closed.is_set():
            try:
                await self.closed.wait()
            except asyncio.CancelledError:
                if self.flaw != "deaf":
                    raise
        self.shared = own = call.input.get("n", 0)
        await asyncio.sleep(0.01)
        answer = 2 * (self.shared if self.flaw == "mixes" else own)
        return answer if self.flaw == "raw" else ToolResult.success(answer)

    async def close(self):
        self.closed.set()


class TestHandwritten(Samples):
    flaw = None

    def executors(self):
        return [Handwritten(self.flaw)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flaw", "check"),
    [
        ("unlisted", "test_lists_its_tools"),
        ("raw", "test_result_shape"),
        ("hides", "test_failure"),
        ("hides", "test_event_order"),
        ("deaf", "test_cancel_before_a_run"),
        ("deaf", "test_cancel_during_a_run"),
        ("deaf", "test_timeout"),
        ("mixes", "test_correlation"),
    ],
)
def test_the_suite_catches_a_planted_flaw(flaw, check):
    suite = TestHandwritten()
    suite.flaw = flaw
    with pytest.raises(AssertionError):
        getattr(suite, check)()
