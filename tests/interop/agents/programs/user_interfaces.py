"""Approvals through Pydantic AI's AGUIAdapter and VercelAIAdapter. Calls of `echo` need one.

The page holds the history, and what it sends back has lost each response's timestamp. The scripted
model gives every reply's calls the same ids.
"""

import asyncio
import json
import sys
import uuid

from common import Run
from pydantic_ai import Agent, DeferredToolRequests, ModelRequest
from pydantic_ai.ui.ag_ui import AGUIAdapter
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from with_pydantic_ai import scripted_model

from toolkernel import AsyncClient
from toolkernel.pydantic_ai import KernelTools

ECHO, ADD = ["echo", {"n": 1}], ["add", {"a": 1, "b": 1}]


class Page:
    def __init__(self, kernel):
        self.id, self.history, self._kernel = uuid.uuid4().hex, [], kernel
        self.agent = Agent(
            scripted_model(Run(id=0)),
            capabilities=[KernelTools(kernel, approver=kernel)],
            output_type=[str, DeferredToolRequests],
        )

    async def ask(self, *calls):
        self.history.append(ModelRequest.user_text_prompt(json.dumps(calls)))
        return await self.send(self.adapter(None))

    async def send(self, adapter):
        """Return "paused", or the texts of the results that the model got."""
        *_, end = [event async for event in adapter.run_stream_native()]
        self.history, output = end.result.all_messages(), end.result.output
        if isinstance(output, DeferredToolRequests):
            return "paused"
        return sorted(result["text"] for result in json.loads(output))

    async def states(self):
        page = await self._kernel.list_calls(session_id=self.id, tool_name="echo")
        return [call.state for call in reversed(page.calls)]


class AguiPage(Page):
    def adapter(self, approved, **payload):
        messages = [m.model_dump(by_alias=True) for m in AGUIAdapter.dump_messages(self.history)]
        body = {"threadId": self.id, "runId": uuid.uuid4().hex, "messages": messages}
        body |= {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
        if approved is not None:
            answer = {"status": "resolved", "payload": {"approved": approved, **payload}}
            body["resume"] = [{"interruptId": "int-call_0", **answer}]
        return AGUIAdapter(self.agent, AGUIAdapter.build_run_input(json.dumps(body).encode()))


class VercelPage(Page):
    def adapter(self, approved):
        messages = [
            each.model_dump(by_alias=True, exclude={"metadata"}, exclude_none=True)
            for each in VercelAIAdapter.dump_messages(self.history, sdk_version=6)
        ]
        for part in messages[-1]["parts"]:
            if part.get("state") == "approval-requested":
                part["state"], part["approval"]["approved"] = "approval-responded", approved
        body = json.dumps({"trigger": "submit-message", "id": self.id, "messages": messages})
        input = VercelAIAdapter.build_run_input(body.encode())
        return VercelAIAdapter(self.agent, input, sdk_version=6)


async def an_approval_that_is_sent_three_times_runs_one_call(page):
    assert await page.ask(ECHO, ADD) == "paused"
    for adapter in [page.adapter(True) for _ in range(3)]:
        assert await page.send(adapter) == ["2", '{"n":1}']
    assert await page.states() == ["completed"]


async def each_turn_gets_its_own_answer(page):
    for approved in (True, False, True):
        assert await page.ask(ECHO) == "paused"
        assert (await page.send(page.adapter(approved)) == ['{"n":1}']) is approved
    assert await page.states() == ["completed", "failed", "completed"]


async def an_approval_that_is_sent_again_does_not_pass_to_a_later_call(page):
    assert await page.ask(ECHO) == "paused"
    first, stale = page.adapter(True), page.adapter(True)
    await page.send(first)
    assert await page.ask(ECHO) == "paused"
    await page.send(stale)
    assert await page.states() == ["completed", "awaiting_approval"]


async def edited_arguments_replace_the_call(page):
    assert await page.ask(ECHO) == "paused"
    assert await page.send(page.adapter(True, editedArgs={"n": 2})) == "paused"
    assert await page.send(page.adapter(True, editedArgs={"n": 2})) == ['{"n":2}']
    assert await page.states() == ["cancelled", "completed"]


async def main():
    async with AsyncClient(sys.argv[1]) as kernel:
        for page_type in (AguiPage, VercelPage):
            await an_approval_that_is_sent_three_times_runs_one_call(page_type(kernel))
            await each_turn_gets_its_own_answer(page_type(kernel))
            await an_approval_that_is_sent_again_does_not_pass_to_a_later_call(page_type(kernel))
        await edited_arguments_replace_the_call(AguiPage(kernel))


asyncio.run(main())
