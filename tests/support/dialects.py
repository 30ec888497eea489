"""Writes a model's replies in each dialect, and reads the client's answers back."""

import json
from pathlib import Path
from typing import NamedTuple

from tests.support.servers import executor

DIALECTS = ["anthropic", "openai", "openai-responses", "gemini", "bedrock"]
NORMAL_END = {
    "anthropic": "tool_use",
    "openai": "tool_calls",
    "openai-responses": "completed",
    "gemini": "STOP",
    "bedrock": "tool_use",
}

ID_OR_EMAIL = {
    "anyOf": [
        {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
        {"type": "object", "properties": {"email": {"type": "string"}}, "required": ["email"]},
    ]
}
CONFIG = executor("python", module=Path(__file__).with_name("dialect_tools.py")) + executor(
    "command", name="look_up", argv=["true"], input_schema=json.dumps(ID_OR_EMAIL)
)


class Answer(NamedTuple):
    id: str
    text: str


def message(dialect, calls):
    """Each call is an id, a name and an input. OpenAI's input may also be a text."""

    def function(name, input):
        return {"name": name, "arguments": input if isinstance(input, str) else json.dumps(input)}

    match dialect:
        case "anthropic":
            uses = [{"type": "tool_use", "id": id, "name": n, "input": i} for id, n, i in calls]
            return {"role": "assistant", "content": uses}
        case "openai":
            uses = [{"id": id, "type": "function", "function": function(*f)} for id, *f in calls]
            return {"role": "assistant", "tool_calls": uses}
        case "openai-responses":
            return [{"type": "function_call", "call_id": id, **function(*f)} for id, *f in calls]
        case "gemini":
            uses = [{"name": n, "args": i} | ({"id": id} if id else {}) for id, n, i in calls]
            return {"role": "model", "parts": [{"functionCall": use} for use in uses]}
        case "bedrock":
            uses = [{"toolUseId": id, "name": n, "input": i} for id, n, i in calls]
            return {"role": "assistant", "content": [{"toolUse": use} for use in uses]}


def reply(dialect, calls, *, id=None, stop=None):
    """This is the whole response around `message`, with its id and its reason to stop."""
    said = message(dialect, calls)
    match dialect:
        case "anthropic":
            return said | {"id": id, "stop_reason": stop or "tool_use"}
        case "openai":
            return {"id": id, "choices": [{"message": said, "finish_reason": stop or "tool_calls"}]}
        case "openai-responses":
            end = {"status": "incomplete", "incomplete_details": {"reason": stop}}
            return {"id": id, "output": said} | (end if stop else {"status": "completed"})
        case "gemini":
            candidate = {"content": said, "finishReason": stop or "STOP"}
            return {"responseId": id, "candidates": [candidate]}
        case "bedrock":
            end = {"stopReason": stop or "tool_use", "ResponseMetadata": {"RequestId": id}}
            return {"output": {"message": said}} | end


def answers(dialect, messages):
    match dialect:
        case "anthropic":
            results = [each for each in messages[0]["content"] if each["type"] == "tool_result"]
            return [Answer(each["tool_use_id"], each["content"][0]["text"]) for each in results]
        case "openai":
            return [
                Answer(m["tool_call_id"], m["content"]) for m in messages if m["role"] == "tool"
            ]
        case "openai-responses":
            return [Answer(item["call_id"], item["output"]) for item in messages]
        case "gemini":
            results = [part["function_response"] for part in messages[0]["parts"]]
            return [Answer(each.get("id", ""), *each["response"].values()) for each in results]
        case "bedrock":
            results = [
                each["toolResult"] for each in messages[0]["content"] if "toolResult" in each
            ]
            return [Answer(each["toolUseId"], each["content"][0]["text"]) for each in results]


def schemas(dialect, definitions):
    """Return each tool's schema by its name."""
    match dialect:
        case "anthropic":
            return {each["name"]: each["input_schema"] for each in definitions}
        case "openai" | "openai-responses":
            functions = [each.get("function", each) for each in definitions]
            return {each["name"]: each["parameters"] for each in functions}
        case "gemini":
            [tool] = definitions
            return {f["name"]: f["parameters_json_schema"] for f in tool["function_declarations"]}
        case "bedrock":
            specs = [each["toolSpec"] for each in definitions]
            return {each["name"]: each["inputSchema"]["json"] for each in specs}


def request_body(dialect, definitions, turns):
    """Each turn is a reply's calls and the messages that answer them."""
    history = []
    for calls, messages in turns:
        said = message(dialect, calls)
        history += [*(said if isinstance(said, list) else [said]), *messages]
    if dialect == "bedrock":
        return {"toolConfig": {"tools": definitions}, "messages": history}
    key = {"openai-responses": "input", "gemini": "contents"}.get(dialect, "messages")
    return {"tools": definitions, key: history}
