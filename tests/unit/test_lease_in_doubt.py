import asyncio

from toolkernel import ToolCall, ToolResult
from toolkernel_server import ToolDefinition, embed
from toolkernel_server.kernel.kernel import Kernel


class StoppedOnce:
    async def list_tools(self):
        return [ToolDefinition(name="fetch", settings={"idempotent": True})]

    async def execute(self, call, context):
        if call.attempt == 1:
            context.progress("waiting")
            await context.canceller.wait_async()
        return ToolResult.success("done")

    async def close(self):
        pass


async def test_a_call_waits_out_a_doubt_even_if_the_store_commits(tmp_path, monkeypatch):
    kernels, start = [], Kernel.start
    monkeypatch.setattr(Kernel, "start", lambda self, *a: kernels.append(self) or start(self, *a))
    embedded = embed(store=tmp_path / "store.db", executors=[StoppedOnce()])
    async with embedded as client, asyncio.timeout(20):
        await client.submit(call := ToolCall.of("fetch", id="c"), wait=False)
        await anext(client.watch(after_sequence=0, kinds=["tool_progress"]))
        kernels[0].replica.lease_in_doubt(0.1)
        await anext(client.watch(after_sequence=0, kinds=["tool_retrying"]))
        for number in range(20):  # These are commits enough to use up every recovery.
            await client.cancel(f"other{number}")
        kernels[0].replica.lease_renewed()
        reply = await client.submit(call)
    assert (reply.result.content, reply.call.attempt) == ("done", 2)
