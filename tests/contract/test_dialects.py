"""Tool definitions and messages, held against the vendors' own SDK types."""

import base64
import re
from collections.abc import Iterator

import pytest
from anthropic import types as anthropic
from openai.types import chat, responses
from pydantic import TypeAdapter

from toolkernel import AsyncClient

CALLS = [
    ("a", "add", '{"a": 1, "b": 2}'),
    ("b", "picture", '{"size": 600000}'),
    ("c", "nope", "{}"),
]
IMAGE = base64.b64encode(b"\x89" * 600_000).decode()  # Too large to come inline.


def assert_fits(vendor_type, values):
    """pydantic drops a key that a type does not know, and checks an Iterable as it is read."""

    def read_out(value):
        if isinstance(value, dict):
            return {key: read_out(each) for key, each in value.items()}
        return [read_out(each) for each in value] if isinstance(value, list | Iterator) else value

    adapter = TypeAdapter(vendor_type)
    assert values
    assert [read_out(adapter.validate_python(value)) for value in values] == values


@pytest.mark.parametrize(
    ("dialect", "vendor_type"),
    [
        ("anthropic", anthropic.ToolParam),
        ("openai", chat.ChatCompletionFunctionToolParam),
        ("openai-responses", responses.FunctionToolParam),
    ],
)
def test_tool_definitions(session, dialect, vendor_type):
    definitions = session.client.tool_definitions(dialect)
    assert_fits(vendor_type, definitions)
    assert all(re.fullmatch(r"[\w-]{1,64}", d.get("function", d)["name"]) for d in definitions)


def test_anthropic(session):
    blocks = [anthropic.TextBlock(type="text", text="Let me see.")] + [
        anthropic.ToolUseBlock(
            type="tool_use", id=id, name=name, input=TypeAdapter(dict).validate_json(text)
        )
        for id, name, text in CALLS
    ]
    usage = anthropic.Usage(input_tokens=1, output_tokens=1)
    reply = anthropic.Message(
        id="m", type="message", role="assistant", model="m", content=blocks, usage=usage
    )
    messages = session.client.answer("anthropic", reply, session_id=session.id, turn=1)
    [added, pictured, unknown] = results = messages[0]["content"]
    assert_fits(anthropic.MessageParam, messages)
    assert_fits(anthropic.ToolResultBlockParam, results)
    assert (added["tool_use_id"], added["content"][0]["text"]) == ("a", "3")
    assert pictured["content"][1]["source"]["data"] == IMAGE
    assert (added["is_error"], unknown["is_error"]) == (False, True)
    assert session.client.answer("anthropic", blocks[:1]) == []


def test_openai_chat(session):
    calls = [
        {"id": id, "type": "function", "function": {"name": n, "arguments": a}}
        for id, n, a in CALLS
    ]
    choice = {
        "index": 0,
        "finish_reason": "tool_calls",
        "message": {"role": "assistant", "tool_calls": calls},
    }
    reply = chat.ChatCompletion(
        id="m", object="chat.completion", created=1, model="m", choices=[choice]
    )
    messages = session.client.answer("openai", reply, session_id=session.id)
    assert_fits(chat.ChatCompletionMessageParam, messages)
    assert [message.get("tool_call_id") for message in messages] == ["a", "b", "c", None]
    assert messages[3]["content"][1]["image_url"]["url"] == f"data:image/png;base64,{IMAGE}"
    assert session.client.answer("openai", choice["message"], session_id=session.id) == messages


async def test_openai_responses(server, session):
    output = [
        responses.ResponseFunctionToolCall(
            type="function_call", call_id=id, name=name, arguments=text
        )
        for id, name, text in CALLS
    ]
    async with AsyncClient(server.address) as client:
        items = await client.answer("openai-responses", {"output": output}, session_id=session.id)
    assert_fits(responses.response_input_param.FunctionCallOutput, items)
    assert (items[0]["call_id"], items[0]["output"]) == ("a", "3")
    assert items[1]["output"][1]["image_url"].endswith(IMAGE)


def test_a_reply_in_another_dialect_is_an_error(session):
    with pytest.raises(ValueError, match="not a model's reply"):
        session.client.answer("openai", {"output": []})
    with pytest.raises(ValueError, match="not a model's reply"):
        session.client.answer("openai", {"role": "assistant", "content": [{"type": "tool_use"}]})


def test_a_call_that_was_cut_short_is_not_run(session):
    blocks = [{"type": "tool_use", "id": id, "name": "echo", "input": {"a": "hal"}} for id in "ab"]
    reply = {"content": blocks, "stop_reason": "max_tokens"}
    [message] = session.client.answer("anthropic", reply, session_id=session.id)
    assert [result["is_error"] for result in message["content"]] == [False, True]
