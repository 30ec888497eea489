"""A graph with a ToolNode on the blocking client, or `create_agent` on the async one."""

import asyncio
import json
import sys
from typing import Any

from common import serve, shout
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    RemoveMessage,
    message_chunk_to_message,
)
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from toolkernel import Client
from toolkernel.langgraph import aload_tools, load_tools, tools_condition


class Scripted(BaseChatModel):
    run: Any
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        start = last_prompt(messages)
        saw = [seen(each) for each in messages[start:] if each.type == "tool"]
        if calls := self.run.scripted_calls(messages[start].content, saw):
            chunks = [{"id": id, "name": name, "args": input} for id, name, input in calls]
            ending = {"stop_reason": "max_tokens" if self.run.cut else "tool_use"}
            streamed = AIMessageChunk("", tool_call_chunks=chunks, response_metadata=ending)
            reply = message_chunk_to_message(streamed)
        else:
            reply = AIMessage(json.dumps(saw))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def scripted_model(run):
    return Scripted(run=run)


def seen(message):
    images = [block["mime_type"] for block in message.content_blocks if block["type"] == "image"]
    return {"id": message.tool_call_id, "text": message.text, "images": images}


def last_prompt(messages):
    return max(n for n, message in enumerate(messages) if isinstance(message, HumanMessage))


async def build(run, saver):
    model = scripted_model(run)
    if sys.argv[1] == "create_agent":
        kernel, approver = run.clients()
        tools = await aload_tools(kernel, approver=approver, secrets=lambda _: run.secrets)
        return create_agent(model, [*tools, shout], checkpointer=saver)
    kernel, approver = run.clients(Client)
    tools = load_tools(kernel, approver=approver, secrets=lambda _: run.secrets)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", ToolNode([*tools, shout]))
    graph.add_edge(START, "model").add_edge("tools", "model")
    graph.add_conditional_edges("model", tools_condition)
    return graph.compile(saver)


async def run_agent(run):
    async with AsyncSqliteSaver.from_conn_string(run.store) as saver:
        graph, config = await build(run, saver), {"configurable": {"thread_id": run.session}}
        state, input = await graph.aget_state(config), None
        if run.trim:
            old = state.values["messages"][: last_prompt(state.values["messages"])]
            removals = {"messages": [RemoveMessage(each.id) for each in old]}
            await graph.aupdate_state(config, removals, as_node="model")
        if run.edit:
            reply = next(each for each in state.values["messages"][::-1] if each.type == "ai")
            reply.tool_calls[0]["args"] = run.edit
            await graph.aupdate_state(config, {"messages": [reply]}, as_node="model")
        if run.calls:
            input = {"messages": [HumanMessage(json.dumps(run.calls))]}
        elif run.answer is not None:
            input = Command(resume={each.id: {"approved": run.answer} for each in state.interrupts})

        options = {"durability": "sync", "stream_mode": "custom"}
        if sys.argv[1] == "create_agent" or run.abortable:
            async for report in graph.astream(input, config, **options):
                run.emit(progress=report["message"])
        else:
            reports = graph.stream(input, config, **options)
            await asyncio.to_thread(lambda: [run.emit(progress=r["message"]) for r in reports])

        state = await graph.aget_state(config)
        if state.interrupts:
            return {"paused": len(state.interrupts)}
        return {"saw": json.loads(state.values["messages"][-1].content)}


if __name__ == "__main__":
    serve(run_agent)
