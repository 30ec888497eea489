"""Tool definitions, models' replies and their answers, in each provider's dialect.

Anthropic's and OpenAI's are held against those SDKs' own types here. The SDKs of Gemini and Bedrock
are slow to import, so theirs are in tests/interop/test_model_sdks.py.
"""

import base64
import re
from itertools import permutations, product

import pytest
from anthropic import types as anthropic
from openai.types import chat, responses
from pydantic import TypeAdapter

from tests.support.answering import (
    answer,
    assert_fits,
    charge,
    each_dialect,
    recorded,
)
from tests.support.dialect_tools import LARGE_PNG
from tests.support.dialects import (
    DIALECTS,
    NORMAL_END,
    answers,
    message,
    reply,
    schemas,
)
from toolkernel import AsyncClient, Effect

CALLS = [
    ("a", "add", '{"a": 1, "b": 2}'),
    ("b", "show", '{"files": ["large"]}'),
    ("c", "nope", "{}"),
]
IMAGE = base64.b64encode(LARGE_PNG).decode()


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
        id="m",
        type="message",
        role="assistant",
        model="m",
        content=blocks,
        usage=usage,
        stop_reason="tool_use",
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


@each_dialect
def test_calls_are_recorded_under_the_models_ids_and_replay(session, ledger, dialect):
    calls = [charge("a", ledger, "one"), charge("b", ledger, "two")]
    messages = answer(session, dialect, calls, id="reply_1")
    assert answers(dialect, messages) == [("a", "one"), ("b", "two")]
    assert {(call.id, call.turn) for call in recorded(session)} == {("a", 1), ("b", 1)}
    said, key = message(dialect, calls), {"session_id": session.id, "turn": 1}
    assert session.client.answer(dialect, said, **key, stop_reason=NORMAL_END[dialect]) == messages
    assert sorted(ledger.lines) == ["one", "two"]
    assert answer(session, dialect, []) == []


@pytest.mark.parametrize(("dialect", "other"), list(permutations(DIALECTS, 2)))
def test_a_reply_in_another_dialect_is_an_error(session, dialect, other):
    calls = [("a", "add", {"a": 1, "b": 2})]
    forms = [reply(other, calls), said := message(other, calls)]
    if other in ("anthropic", "gemini", "bedrock"):
        forms.append(said.get("content") or said["parts"])
    for form in forms:
        with pytest.raises(ValueError, match="not a model's reply"):
            session.client.answer(dialect, form, session_id=session.id)


# Replies that were cut short


@pytest.mark.parametrize(
    ("dialect", "stop", "input"),
    [
        ("anthropic", "max_tokens", {"a": {"b": "hal"}}),
        ("anthropic", "refusal", {}),
        ("anthropic", "model_context_window_exceeded", {}),
        ("anthropic", "a_reason_of_the_future", {}),
        ("openai", "length", ""),
        ("openai", "error", ""),
        ("openai", "model_length", " "),
        ("openai", "length", '{"a": "hal'),
        ("openai", "content_filter", '{"a": 1}\n'),
        ("openai", "content_filter", '{"a": 1}}'),
        ("openai-responses", "max_output_tokens", ""),
        ("openai-responses", "max_output_tokens", " "),
        ("openai-responses", "content_filter", "{}"),
        ("gemini", "MAX_TOKENS", {}),
        ("gemini", "SAFETY", {"a": "hal"}),
        ("bedrock", "max_tokens", {}),
        ("bedrock", "guardrail_intervened", {"a": "hal"}),
    ],
)
def test_a_call_that_was_cut_short_is_not_run(session, dialect, stop, input):
    calls = [("a", "echo", {}), ("b", "echo", input)]
    messages = answer(session, dialect, calls, stop=stop)
    [whole, cut] = answers(dialect, messages)
    assert (whole, cut.id) == (("a", "{}"), "b")
    assert "not valid JSON" in cut.text
    assert session.get("b", turn=1).result.effect is Effect.NONE
    assert answer(session, dialect, calls, stop=stop) == messages


@pytest.mark.parametrize(
    ("dialect", "stop", "input"),
    [
        ("openai", None, ""),
        ("openai", "stop", ""),
        ("openai", "tool_callstool_calls", ""),
        ("openai", "length", "{}"),
        ("openai-responses", None, ""),
        ("openai-responses", "max_output_tokens", "{}"),
    ],
)
def test_a_last_call_that_is_whole_runs(session, dialect, stop, input):
    messages = answer(session, dialect, [("a", "echo", input)], stop=stop)
    assert answers(dialect, messages) == [("a", "{}")]


def without_stop_reason(dialect, input):
    """Return each form of a reply that does not say why it ended, such as a broken stream's."""
    calls = [("a", "echo", {}), ("b", "echo", input)]
    said = message(dialect, calls)
    match dialect:
        case "anthropic":
            return [said, said["content"], said | {"stop_reason": None}]
        case "openai":
            return [said, {"choices": [{"message": said, "finish_reason": None}]}]
        case "openai-responses":
            return [said, {"output": said}]
        case "gemini":
            return [said, said["parts"], {"candidates": [{"content": said}]}]
        case "bedrock":
            return [said, said["content"], {"output": {"message": said}}]


@pytest.mark.parametrize(
    ("dialect", "input", "normal", "cut"),
    [
        ("anthropic", {"a": "hal"}, "tool_use", "max_tokens"),
        ("openai", "", "tool_calls", "length"),
        ("openai-responses", "", "completed", "incomplete"),
        ("gemini", {}, "STOP", "MAX_TOKENS"),
        ("bedrock", {}, "tool_use", "max_tokens"),
    ],
)
def test_a_last_call_that_may_be_cut_needs_the_stop_reason(session, dialect, input, normal, cut):
    forms = without_stop_reason(dialect, input)
    for form in forms:
        with pytest.raises(ValueError, match="stop_reason"):
            session.client.answer(dialect, form, session_id=session.id)
    assert recorded(session) == ()
    for turn, (form, stop) in enumerate(product(forms, [normal, cut])):
        session.client.answer(dialect, form, session_id=session.id, turn=turn, stop_reason=stop)
        ran = [id for id in "ab" if session.get(id, turn=turn).result.is_success]
        assert ran == (["a", "b"] if stop == normal else ["a"])


def test_arguments_that_a_gateway_has_parsed_need_the_stop_reason(session):
    call = {"id": "a", "function": {"name": "echo", "arguments": {"a": "hal"}}}
    with pytest.raises(ValueError, match="stop_reason"):
        session.client.answer("openai", {"role": "assistant", "tool_calls": [call]})


def test_the_replys_own_stop_reason_counts_before_a_given_one(session):
    cut = reply("anthropic", [("a", "echo", {})], stop="max_tokens")
    session.client.answer("anthropic", cut, session_id=session.id, stop_reason="tool_use")
    assert session.get("a").result.effect is Effect.NONE


USE = {"toolUseId": "a", "name": "echo"}
ITEM = {"type": "function_call", "call_id": "a", "name": "echo", "arguments": ""}


@pytest.mark.parametrize(
    ("dialect", "form"),
    [
        ("openai", message("openai", [("a", "echo", "{}")])),
        ("openai-responses", [ITEM | {"arguments": "{}"}]),
        ("openai-responses", [ITEM | {"status": "completed"}]),
        ("bedrock", [{"toolUse": USE | {"input": "{}"}}]),  # A stream gives the input as text.
        ("bedrock", [{"toolUse": USE | {"input": {}}}, {"text": "Done."}]),
        ("gemini", [{"functionCall": {"id": "a", "name": "echo"}}, {"text": "Done."}]),
    ],
)
def test_a_call_that_is_plainly_whole_needs_no_stop_reason(session, dialect, form):
    messages = session.client.answer(dialect, form, session_id=session.id)
    assert answers(dialect, messages) == [("a", "{}")]


@pytest.mark.parametrize(
    ("dialect", "entry"),
    [
        ("openai-responses", ITEM | {"arguments": "{}", "status": "incomplete"}),
        ("openai-responses", ITEM | {"status": "in_progress"}),
        ("gemini", {"functionCall": {"id": "a", "name": "echo", "willContinue": True}}),
        ("gemini", {"functionCall": {"id": "a", "name": "echo", "partialArgs": [{}]}}),
    ],
)
def test_a_call_that_is_itself_marked_unfinished_is_not_run(session, dialect, entry):
    session.client.answer(dialect, [entry], session_id=session.id)
    assert session.get("a").result.effect is Effect.NONE


def test_no_call_runs_if_anthropic_could_not_enforce_a_schema(session):
    calls = [("a", "echo", {}), ("b", "echo", {})]
    answer(session, "anthropic", calls, stop="schema_enforcement_failed")
    assert [session.get(id, turn=1).result.effect for id in "ab"] == [Effect.NONE] * 2


# What is particular to one provider


def test_a_custom_tool_call_gets_an_answer_of_its_own_type(session):
    output = [
        responses.ResponseCustomToolCall(type="custom_tool_call", call_id=id, name=name, input=text)
        for id, name, text in [*CALLS, ("d", "add", "1 + 2")]
    ]
    items = session.client.answer("openai-responses", output, session_id=session.id)
    assert_fits(responses.ResponseCustomToolCallOutputParam, items)
    assert items[0] == {"type": "custom_tool_call_output", "call_id": "a", "output": "3"}
    assert items[1]["output"][1]["image_url"].endswith(IMAGE)
    assert "no tool named" in items[2]["output"]
    assert "not valid JSON" in items[3]["output"]
    view = session.client.record_model_view([*output, *items], session_id=session.id, turn=1)
    assert view.findings == ()


def test_a_name_that_gemini_refuses_gets_an_underscore(session):
    names = schemas("gemini", session.client.tool_definitions("gemini"))
    assert all(re.fullmatch(r"[A-Za-z_][\w-]*", name) for name in names)
    assert {"_2fa", "__2fa"} < set(names)
    [answered] = answer(session, "gemini", [("", "_2fa", {}), ("", "__2fa", {})])
    assert [part["function_response"] for part in answered["parts"]] == [
        {"name": "_2fa", "response": {"output": "digit"}},
        {"name": "__2fa", "response": {"output": "underscore"}},
    ]


def test_a_prompt_that_gemini_blocked_has_no_calls(session):
    assert session.client.answer("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}) == []


def test_a_tool_that_bedrock_runs_itself_is_left_alone(session):
    use = {"toolUseId": "a", "name": "nova_grounding", "input": {}, "type": "server_tool_use"}
    assert session.client.answer("bedrock", [{"toolUse": use}]) == []


def test_geminis_list_of_function_calls_is_not_taken_for_a_reply_without_calls(session):
    with pytest.raises(ValueError, match="not a model's reply"):
        session.client.answer("gemini", [{"name": "add", "args": {"a": 1, "b": 2}}])
