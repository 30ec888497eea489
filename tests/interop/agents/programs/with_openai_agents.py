"""The SDK's own model classes, on a scripted API: Responses, streamed, or Chat Completions."""

import json
import sys
import uuid

import httpx2
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunState,
    ToolGuardrailFunctionOutput,
    function_tool,
    set_tracing_disabled,
    tool_input_guardrail,
)
from common import serve, shout
from openai import AsyncOpenAI

from toolkernel import EventSink, ExecutionContext, ToolProgress
from toolkernel.openai_agents import load_tools
from toolkernel.openai_agents import run as run_and_save

set_tracing_disabled(True)
IS_CHAT = sys.argv[1:] != ["responses"]


@tool_input_guardrail
def block(_):
    return ToolGuardrailFunctionOutput.reject_content("blocked")


def last_prompt(items):
    return max(n for n, item in enumerate(items) if item.get("role") == "user")


def seen(id, output):
    parts = [{"text": output}] if isinstance(output, str) else output
    images = [part["image_url"][5:].split(";")[0] for part in parts if "image_url" in part]
    return {"id": id, "text": parts[0]["text"], "images": images}


def responses_api(run, items):
    prompt, *rest = items[last_prompt(items) :]
    saw = [seen(item["call_id"], item["output"]) for item in rest if "output" in item]
    if not (calls := run.scripted_calls(prompt["content"], saw)):
        text = {"type": "output_text", "text": json.dumps(saw), "annotations": []}
        output = [{"type": "message", "role": "assistant", "content": [text]}]
    else:
        output = [
            {"type": "function_call", "call_id": id, "name": name, "arguments": input}
            for id, name, input in calls
        ]
    output = [item | {"id": uuid.uuid4().hex, "status": "completed"} for item in output]
    response = {"id": uuid.uuid4().hex, "status": "completed", "output": output}
    event = {"type": "response.completed", "sequence_number": 0, "response": response}
    return httpx2.Response(200, text=f"data: {json.dumps(event)}\n\n")


def chat_api(run, messages):
    prompt, *rest = messages[last_prompt(messages) :]
    saw = [seen(each["tool_call_id"], each["content"]) for each in rest if each["role"] == "tool"]
    if not (calls := run.scripted_calls(prompt["content"], saw)):
        message = {"content": json.dumps(saw)}
    else:
        calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": input}}
            for id, name, input in calls
        ]
        message = {"tool_calls": calls}
    ending = "length" if run.cut and calls else "stop"
    choice = {"index": 0, "finish_reason": ending, "message": {"role": "assistant", **message}}
    return httpx2.Response(200, json={"id": uuid.uuid4().hex, "choices": [choice]})


def scripted_model(run):
    def answer(request):
        body = json.loads(request.content)
        return chat_api(run, body["messages"]) if IS_CHAT else responses_api(run, body["input"])

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    client = AsyncOpenAI(api_key="none", base_url="http://model.invalid", http_client=http)
    return (OpenAIChatCompletionsModel if IS_CHAT else OpenAIResponsesModel)("scripted", client)


async def run_agent(run):
    kernel, approver = run.clients()
    sink = EventSink()
    sink.on(ToolProgress, lambda event: run.emit(progress=event.message))
    context = ExecutionContext(session_id=run.session)
    tools = await load_tools(
        kernel, approver=approver, context=context, secrets=lambda _: run.secrets, sink=sink
    )
    for tool in tools if run.guard else ():
        tool.tool_input_guardrails = [block]
    agent = Agent("agent", model=scripted_model(run), tools=[*tools, function_tool(shout)])

    stored = json.loads(run.load() or "[]")  # It is a run's state, or a finished run's history.
    if run.calls:
        input = [*stored, {"role": "user", "content": json.dumps(run.calls)}]
        input = input[last_prompt(stored) :] if run.trim else input
    else:
        if run.trim:
            del stored["original_input"][: last_prompt(stored["original_input"])]
        input = await RunState.from_json(agent, stored)
        for item in input.get_interruptions() if run.answer is not None else ():
            input.approve(item) if run.answer else input.reject(item)

    result = await run_and_save(
        agent,
        input,
        save=lambda state: run.save(state.to_string()),
        on_event=None if IS_CHAT else lambda event: None,
    )
    if result.interruptions:
        return {"paused": len(result.interruptions)}
    run.save(json.dumps(result.to_input_list()))
    return {"saw": json.loads(result.final_output)}


if __name__ == "__main__":
    serve(run_agent)
