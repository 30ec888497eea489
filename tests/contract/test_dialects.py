"""Tool definitions, models' replies and their answers, in each provider's dialect.

Anthropic's and OpenAI's are held against those SDKs' own types here. The SDKs of Gemini and Bedrock
are slow to import, so theirs are in tests/interop/test_model_sdks.py.
"""

import base64
import json
import re
from collections.abc import Iterator
from itertools import permutations

import jsonschema_rs
import pytest
from anthropic import types as anthropic
from openai.types import chat, responses
from pydantic import TypeAdapter

from tests.support.calls import Session, refusal
from tests.support.dialect_tools import JPEG, LARGE_PNG, PNG, WAV
from tests.support.dialects import (
    CONFIG,
    DIALECTS,
    answers,
    message,
    reply,
    request_body,
    schemas,
)
from tests.support.servers import Server
from toolkernel import AsyncClient, Effect, ErrorKind, ExecutionContext
from toolkernel.v1.kernel_pb2 import ListToolsRequest

CALLS = [
    ("a", "add", '{"a": 1, "b": 2}'),
    ("b", "show", '{"files": ["large"]}'),
    ("c", "nope", "{}"),
]
IMAGE = base64.b64encode(LARGE_PNG).decode()
LONG_ID = "call_1__signature__".ljust(900, "s")
ID_OF_FIRST_PLACE = "tk~fdda1f5aab12da1a3d863f71eedc102f"

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("dialects"), CONFIG)
    yield server.start()
    server.close()


def answer(session, dialect, calls, *, turn=1, **ending):
    whole = reply(dialect, calls, **ending)
    return session.client.answer(dialect, whole, session_id=session.id, turn=turn)


def recorded(session):
    return session.client.list_calls(session_id=session.id).calls[::-1]


def charge(id, ledger, name):
    return id, "charge", ledger.noted | {"name": name}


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


@each_dialect
def test_calls_are_recorded_under_the_models_ids_and_replay(session, ledger, dialect):
    calls = [charge("a", ledger, "one"), charge("b", ledger, "two")]
    messages = answer(session, dialect, calls, id="reply_1")
    assert answers(dialect, messages) == [("a", "one"), ("b", "two")]
    assert {(call.id, call.turn) for call in recorded(session)} == {("a", 1), ("b", 1)}
    said = message(dialect, calls)
    assert session.client.answer(dialect, said, session_id=session.id, turn=1) == messages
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


# Ids and names that the server would refuse


@each_dialect
def test_a_call_without_an_id_is_keyed_by_its_place(session, ledger, dialect):
    calls = [charge("", ledger, "same"), charge("", ledger, "same")]
    assert answers(dialect, answer(session, dialect, calls, id="r")) == [("", "same")] * 2
    context = ExecutionContext(session_id=session.id, turn=1)
    session.client.answer(dialect, message(dialect, calls), context=context)
    assert len(ledger.lines) == 2
    answer(session, dialect, calls, turn=2)
    assert len(ledger.lines) == 4


@each_dialect
def test_without_a_turn_only_the_replys_id_makes_such_a_key(session, ledger, dialect):
    runs = []
    for id in ("first", "first", "second", None, None):
        answer(session, dialect, [charge("", ledger, "x")], turn=0, id=id)
        runs.append(len(ledger.lines))
    assert runs == [1, 1, 2, 3, 4]


def test_a_turn_without_a_session_makes_no_such_key(session, ledger):
    for _ in range(2):
        session.client.answer("openai", message("openai", [charge("", ledger, "x")]), turn=1)
    assert len(ledger.lines) == 2


def test_derived_ids_never_change(session):
    """They are stored, so a change would run a call again after an upgrade."""
    answer(session, "openai", [(id, "echo", {}) for id in ("", "a", "a", LONG_ID)])
    assert [call.id for call in recorded(session)] == [
        ID_OF_FIRST_PLACE,
        "a",
        "tk~214f5469b7d2a39bc0bd941511703392",
        "tk~713036875ff1509ea779657a049def23",
    ]


@each_dialect
def test_an_id_that_cannot_be_a_key_runs_once_and_is_given_back(session, ledger, dialect):
    ids = [LONG_ID, LONG_ID + "2", "é" * 129, "x" * 5000, "nul\0", "lone\ud800"]
    calls = [charge(id, ledger, "x") for id in ids]
    for _ in range(2):
        assert answers(dialect, answer(session, dialect, calls)) == [(id, "x") for id in ids]
    assert len(ledger.lines) == len(ids)


def test_a_long_id_is_the_key_where_the_limit_allows_it(start_server, ledger):
    server, calls = start_server(), [charge(LONG_ID, ledger, "x")]
    answer(Session(server.client(), "before"), "openai", calls)
    server.configure("[limits]\nmax_id_bytes = 1000")
    server.crash_and_restart()
    answer(Session(server.client(), "before"), "openai", calls)
    assert len(ledger.lines) == 1

    session = Session(server.client(), "after")
    body = request_body("openai", [], [(calls, answer(session, "openai", calls))])
    assert session.get(LONG_ID, turn=1).result.is_success
    assert session.client.record_model_view(body, session_id="after", turn=2).findings == ()


@each_dialect
def test_a_call_without_a_name_does_not_stop_the_others(session, dialect):
    calls = [("a", "", {}), ("b", "add", {"a": 1, "b": 2})]
    [unnamed, added] = answers(dialect, answer(session, dialect, calls))
    assert (unnamed.id, added) == ("a", ("b", "3"))
    assert "There is no tool named" in unnamed.text
    assert session.get("a", turn=1).result.error.kind is ErrorKind.UNKNOWN_TOOL


@each_dialect
def test_calls_that_share_an_id_each_run_once(session, ledger, dialect):
    names = ["one", "two", "two"]
    calls = [charge("a", ledger, name) for name in names]
    for _ in range(2):
        assert answers(dialect, answer(session, dialect, calls)) == [("a", n) for n in names]
    assert sorted(ledger.lines) == names


def test_a_model_cannot_take_the_derived_id_of_another_call(session):
    calls = [(id, "echo", {"n": n}) for n, id in enumerate(["", ID_OF_FIRST_PLACE])]
    texts = [each.text for each in answers("openai", answer(session, "openai", calls))]
    assert list(map(json.loads, texts)) == [{"n": 0}, {"n": 1}]


def test_another_reply_in_the_same_turn_is_refused_and_runs_nothing(session, ledger):
    answer(session, "gemini", [charge("", ledger, "one")])
    with refusal("ALREADY_EXISTS", "use another id or turn"):
        answer(session, "gemini", [charge("", ledger, "two")])
    assert ledger.lines == ["one"]


# Replies that were cut short


@pytest.mark.parametrize(
    ("dialect", "stop", "input"),
    [
        ("anthropic", "max_tokens", {"a": {"b": "hal"}}),
        ("anthropic", "refusal", {}),
        ("anthropic", "model_context_window_exceeded", {}),
        ("openai", "length", ""),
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
        ("openai", "length", "{}"),
        ("openai-responses", None, ""),
        ("openai-responses", "max_output_tokens", "{}"),
    ],
)
def test_a_last_call_that_is_whole_runs(session, dialect, stop, input):
    messages = answer(session, dialect, [("a", "echo", input)], stop=stop)
    assert answers(dialect, messages) == [("a", "{}")]


def test_a_call_that_is_itself_marked_unfinished_is_not_run(session):
    [item] = message("openai-responses", [("a", "echo", {})])
    part = {"functionCall": {"id": "b", "name": "echo", "willContinue": True}}
    session.client.answer(
        "openai-responses", [item | {"status": "incomplete"}], session_id=session.id
    )
    session.client.answer("gemini", [part], session_id=session.id)
    assert [session.get(id).result.effect for id in "ab"] == [Effect.NONE] * 2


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


# Schemas


@each_dialect
def test_a_schema_gets_a_form_that_providers_accept(session, dialect):
    shown = schemas(dialect, session.client.tool_definitions(dialect))
    for schema in shown.values():
        jsonschema_rs.meta.validate(schema)
    assert shown["look_up"].keys() == {"type", "properties", "description"}
    assert shown["look_up"]["type"] == "object"
    assert shown["look_up"]["properties"] == {
        "id": {"type": "integer"},
        "email": {"type": "string"},
    }
    pair = shown["move"]["properties"]["to"]
    assert pair["items"] == {"anyOf": [{"type": "integer"}, {"type": "string"}]}
    assert pair["prefixItems"] == pair["items"]["anyOf"]


def test_the_kernel_validates_against_the_original_schema(session):
    inputs = [("look_up", {"id": 1}), ("look_up", {}), ("move", {"to": [1, "a"]})]
    inputs += [("move", {"to": ["a", 1]})]
    [answered] = answer(session, "anthropic", [("", *each) for each in inputs])
    assert [result["is_error"] for result in answered["content"]] == [False, True, False, True]
    assert "does not match the tool's schema" in answered["content"][1]["content"][0]["text"]


# Images and sounds


def test_anthropic_gets_the_image_of_a_failed_call_after_the_results(session):
    calls = [("a", "show", {"files": ["png"], "fail": True}), ("b", "add", {"a": 1, "b": 2})]
    [answered] = messages = answer(session, "anthropic", calls)
    assert_fits(anthropic.MessageParam, messages)
    [failed, added, caption, image] = answered["content"]
    assert (failed["is_error"], added["type"]) == (True, "tool_result")
    assert [block["type"] for block in failed["content"]] == ["text"]
    assert caption["text"] == "From the tool call a:"
    assert base64.b64decode(image["source"]["data"]) == PNG


@each_dialect
def test_an_images_type_is_read_from_its_bytes(session, dialect):
    messages = answer(session, dialect, [("a", "show", {"files": ["jpeg", "html", "huge"]})])
    encoded = base64.b64encode(JPEG).decode()
    url = f"data:image/jpeg;base64,{encoded}"
    match dialect:
        case "anthropic":
            [_, image] = messages[0]["content"][0]["content"]
            assert image["source"] == {
                "type": "base64",
                "media_type": "image/jpeg",
                "data": encoded,
            }
        case "openai":
            assert messages[1]["content"][1:] == [{"type": "image_url", "image_url": {"url": url}}]
        case "openai-responses":
            assert messages[0]["output"][1:] == [{"type": "input_image", "image_url": url}]
        case "gemini":
            [_, image] = messages[1]["parts"]
            assert image == {"inline_data": {"mime_type": "image/jpeg", "data": encoded}}
        case "bedrock":
            [_, image] = messages[0]["content"][0]["toolResult"]["content"]
            assert image == {"image": {"format": "jpeg", "source": {"bytes": JPEG}}}


def test_images_past_a_providers_limits_are_left_out(session):
    [answered] = answer(session, "anthropic", [("a", "show", {"files": ["tall"]})])
    assert [block["type"] for block in answered["content"][0]["content"]] == ["text"]
    calls = [("", "show", {"files": files}) for files in (["tall"], ["png"] * 15, ["png"] * 15)]
    [answered] = answer(session, "bedrock", calls)
    assert [len(each["toolResult"]["content"][1:]) for each in answered["content"]] == [0, 15, 5]


def test_a_sound_goes_to_the_providers_that_take_one(session):
    calls, encoded = [("a", "speak", {})], base64.b64encode(WAV).decode()
    [_, sound] = answer(session, "openai", calls)[1]["content"]
    assert sound["input_audio"] == {"data": encoded, "format": "wav"}
    [_, sound] = answer(session, "gemini", calls)[1]["parts"]
    assert sound["inline_data"] == {"mime_type": "audio/wav", "data": encoded}
    assert len(answer(session, "anthropic", calls)[0]["content"][0]["content"]) == 1


# Model views


@each_dialect
def test_a_view_of_what_the_client_gave_has_no_findings(session, dialect):
    def findings(part):
        body = request_body(dialect, definitions, turns)
        view = session.client.record_model_view(body, session_id=session.id, turn=3, part=part)
        return [(finding.kind, finding.call_id) for finding in view.findings]

    definitions, turns = session.client.tool_definitions(dialect), []
    for turn in (1, 2):
        ids = ["", "a", "a", LONG_ID, "", "nul\0", "lone\ud800"]
        calls = [(id, "add", {"a": turn * 10, "b": n}) for n, id in enumerate(ids)]
        calls += [("b", "", {}), ("c", "show", {"files": ["png"], "fail": True})]
        turns.append((calls, answer(session, dialect, calls, turn=turn, id=f"reply_{turn}")))
    assert findings("as given") == []

    # The first call now has the result of the call that took its place a turn later.
    turns[0][0][0] = ("", "add", {"a": 20, "b": 0})
    shown = schemas(dialect, definitions)
    del shown["look_up"]["properties"]["id"]
    shown["_2fa"]["required"] = ["code"]
    assert findings("changed") == [
        ("result_differs", ID_OF_FIRST_PLACE),
        *[("schema_differs", "")] * 2,
    ]


def test_a_view_may_also_hold_the_original_schemas(session):
    tools = [{"name": s.alias, "input_schema": s.input_schema} for s in session.client.list_tools()]
    assert session.client.record_model_view(tools, session_id=session.id, turn=1).findings == ()


def test_geminis_list_of_function_calls_is_not_taken_for_a_reply_without_calls(session):
    with pytest.raises(ValueError, match="not a model's reply"):
        session.client.answer("gemini", [{"name": "add", "args": {"a": 1, "b": 2}}])


def test_the_server_lists_the_schemas_that_the_dialects_give(server, session):
    def listed(**options):
        tools = server.stub().ListTools(ListToolsRequest(**options)).tools
        return {tool.alias: json.loads(tool.input_schema_json) for tool in tools}

    shown = {t["name"]: t["input_schema"] for t in session.client.tool_definitions("anthropic")}
    assert listed(portable_schemas=True) == shown != listed()
