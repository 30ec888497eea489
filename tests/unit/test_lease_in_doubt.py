import asyncio
from contextlib import aclosing

from toolkernel import ToolCall, ToolResult
from toolkernel_server import ToolDefinition, embed
from toolkernel_server.kernel.kernel import Kernel


class StoppedOnce:
    def __init__(self):
        self.finished = []

    async def list_tools(self):
        return [ToolDefinition(name="fetch", settings={"idempotent": True})]

    async def execute(self, call, context):
        if call.attempt == 1:
            context.progress("waiting")
            await context.canceller.wait_async()
        else:
            self.finished.append(call.id)
        return ToolResult.success("done")

    async def close(self):
        pass


async def test_calls_wait_out_a_doubt_even_if_the_store_commits_and_keep_their_order(
    tmp_path, monkeypatch
):
    kernels, start = [], Kernel.start
    monkeypatch.setattr(Kernel, "start", lambda self, *a: kernels.append(self) or start(self, *a))
    calls = [ToolCall.of("fetch", id=id) for id in "abc"]
    embedded = embed(store=tmp_path / "store.db", executors=[executor := StoppedOnce()])
    async with embedded as client, asyncio.timeout(20):

        async def each_call_has(kind):
            async with aclosing(client.watch(after_sequence=0, kinds=[kind])) as events:
                for _ in calls:
                    await anext(events)

        for call in calls:
            await client.submit(call, wait=False)
        await each_call_has("tool_progress")
        kernels[0].replica.lease_in_doubt(0.1)
        await each_call_has("tool_retrying")
        for number in range(20):  # These are commits enough to use up every recovery.
            await client.cancel(f"other{number}")
        kernels[0].replica.lease_renewed()
        replies = [await client.submit(call) for call in calls]
    assert [(each.result.content, each.call.attempt) for each in replies] == [("done", 2)] * 3
    assert executor.finished == ["a", "b", "c"]
