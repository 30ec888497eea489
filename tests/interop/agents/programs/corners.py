"""The programs of ../test_corners.py. Calls of `echo` need approval."""

import asyncio
import json
import sys
from dataclasses import replace

from common import Run

from toolkernel import AsyncClient, Client, EventSink, ToolProgress

_, NAME, TARGET, LATCH = sys.argv
RUN = Run(id=0, rounds=1)
ECHO = json.dumps([["echo", {}]])


def states():
    with Client(TARGET) as kernel:
        return [call.state for call in kernel.list_calls().calls]


async def one_node():
    """A resume asks the model again, and the new call must not take the old one's approval."""
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command
    from with_langgraph import scripted_model

    from toolkernel.langgraph import load_tools

    def step(state):
        reply = scripted_model(RUN).invoke(state["messages"])
        return tools.invoke({"messages": [reply]})

    with Client(TARGET) as kernel:
        tools = ToolNode(load_tools(kernel, approver=kernel))
        graph = StateGraph(MessagesState).add_node(step).add_edge(START, "step")
        graph, config = graph.compile(InMemorySaver()), {"configurable": {"thread_id": "s"}}
        for input in ({"messages": [ECHO]}, Command(resume=True)):
            assert graph.invoke(input, config, durability="sync")["__interrupt__"]
    assert states() == ["awaiting_approval"] * 2


async def history_from_a_page():
    """Pydantic AI's adapters for user interfaces drop each message's conversation id."""
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
    from with_pydantic_ai import scripted_model

    from toolkernel.pydantic_ai import KernelTools

    async with AsyncClient(TARGET) as kernel:
        tools, outputs = [KernelTools(kernel, approver=kernel)], [str, DeferredToolRequests]
        agent = Agent(scripted_model(RUN), capabilities=tools, output_type=outputs)
        paused = await agent.run(ECHO, conversation_id="s")
        await agent.run(
            message_history=[replace(m, conversation_id=None) for m in paused.all_messages()],
            deferred_tool_results=DeferredToolResults(approvals={"call_0": True}),
            conversation_id="s",
        )
    assert states() == ["completed"]


async def plain_runner():
    """The SDK does not wait for the tools that it cancels, and here the client closes at once."""
    from agents import Agent, Runner
    from with_openai_agents import scripted_model

    from toolkernel.openai_agents import load_tools

    sink = EventSink()
    sink.on(ToolProgress, lambda _: running.cancel())

    async def ask():
        async with AsyncClient(TARGET) as kernel:
            tools = await load_tools(kernel, sink=sink)
            agent = Agent("agent", model=scripted_model(RUN), tools=tools)
            await Runner.run(agent, json.dumps([["charge", {"until": LATCH}]]))

    await asyncio.wait([running := asyncio.create_task(ask())])
    with Client(TARGET) as kernel:
        events = kernel.watch(after_sequence=0)
        assert next(event.result for event in events if hasattr(event, "result")).is_cancelled


asyncio.run(globals()[NAME]())
