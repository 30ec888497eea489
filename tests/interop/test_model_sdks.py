"""The dialects `gemini` and `bedrock`, held against those SDKs' own types and serialisers.

The SDKs are imported in fixtures, because `make test` also collects this file.
"""

import base64
import json
import re

import pytest

from tests.support.dialect_tools import JPEG, LARGE_PNG, PNG, WAV
from tests.support.dialects import CONFIG, reply
from tests.support.servers import Server

CALLS = [
    ("a", "add", {"a": 1, "b": 2}),
    ("b", "show", {"files": ["large", "jpeg"]}),
    ("c", "show", {"files": ["png"], "fail": True}),
    ("d", "speak", {}),
    ("e", "nope", {}),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("sdks"), CONFIG)
    yield server.start()
    server.close()


@pytest.fixture(scope="module")
def genai():
    """Its types refuse a key that they do not know."""
    from google.genai import types

    return types


@pytest.fixture(scope="module")
def converse():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    description = Loader().load_service_model("bedrock-runtime", "service-2")
    return ServiceModel(description).operation_model("Converse")


def findings(session, body, part="request"):
    view = session.client.record_model_view(body, session_id=session.id, turn=2, part=part)
    return [finding.kind for finding in view.findings]


def gemini_response(genai, calls, stop):
    parts = [genai.Part(text="Let me see.", thought_signature=b"\xff\x00")]
    for id, name, args in calls:
        parts.append(genai.Part(function_call=genai.FunctionCall(id=id, name=name, args=args)))
    content = genai.Content(role="model", parts=parts)
    candidate = genai.Candidate(content=content, finish_reason=stop)
    return genai.GenerateContentResponse(response_id="r", candidates=[candidate])


@pytest.mark.parametrize("has_ids", [True, False])
def test_gemini(session, genai, has_ids):
    kernel, key = session.client, {"session_id": session.id, "turn": 1}
    config = genai.GenerateContentConfig(tools=kernel.tool_definitions("gemini"))
    declared = config.tools[0].function_declarations
    assert len(declared) == len(kernel.list_tools())
    assert all(each.parameters_json_schema["type"] == "object" for each in declared)

    calls = [(id if has_ids else None, name, args) for id, name, args in CALLS]
    response = gemini_response(genai, calls, genai.FinishReason.STOP)
    messages = kernel.answer("gemini", response, **key)
    results, attached = map(genai.Content.model_validate, messages)
    results = [part.function_response for part in results.parts]
    assert [(each.id, each.name) for each in results] == [call[:2] for call in calls]
    assert results[0].response == {"output": "3"}
    assert ["error" in each.response for each in results] == [False, False, True, False, True]
    blobs = [part.inline_data for part in attached.parts if part.inline_data]
    assert [(blob.mime_type, blob.data) for blob in blobs] == [
        ("image/png", LARGE_PNG),
        ("image/jpeg", JPEG),
        ("image/png", PNG),
        ("audio/wav", WAV),
    ]

    said = response.candidates[0].content
    on_the_wire = response.model_dump(mode="json", by_alias=True, exclude_none=True)
    for form in (said, said.parts, response.to_json_dict(), on_the_wire):
        assert kernel.answer("gemini", form, **key, stop_reason=genai.FinishReason.STOP) == messages
    assert len(kernel.list_calls(session_id=session.id).calls) == len(calls)

    body = {"config": config, "contents": [said, *map(genai.Content.model_validate, messages)]}
    assert findings(session, body) == []
    body["contents"][1].parts[0].function_response.response = {"output": "4"}
    declared[0].parameters_json_schema["required"] = ["other"]
    assert findings(session, body, "changed") == ["result_differs", "schema_differs"]


def test_gemini_runs_a_last_call_only_after_a_normal_end(session, genai):
    ran = []
    unspecified, *reasons = genai.FinishReason
    with pytest.raises(ValueError, match="stop_reason"):
        session.client.answer("gemini", gemini_response(genai, [(None, "echo", None)], unspecified))
    for turn, stop in enumerate(reasons, 1):
        response = gemini_response(genai, [(None, "echo", None)], stop)
        [answered] = session.client.answer("gemini", response, session_id=session.id, turn=turn)
        if "output" in answered["parts"][0]["function_response"]["response"]:
            ran.append(stop.name)
    assert ran == ["STOP"]
    assert session.client.answer("gemini", genai.GenerateContentResponse()) == []


def bedrock_response(converse, calls, stop=None):
    """Return what boto3 makes of the service's bytes."""
    from botocore.parsers import create_parser

    body = json.dumps(reply("bedrock", calls, stop=stop)).encode()
    http = {"status_code": 200, "headers": {"x-amzn-requestid": "r"}, "body": body}
    return create_parser("rest-json").parse(http, converse.output_shape)


def assert_within_constraints(shape, value):
    """botocore leaves enums, patterns and greatest lengths for the service to check."""
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            assert_within_constraints(shape.members[name], member)
    elif shape.type_name == "list":
        for member in value:
            assert_within_constraints(shape.member, member)
    elif shape.type_name == "string":
        assert value in (shape.enum or [value])
        assert len(value) <= shape.metadata.get("max", len(value))
        assert re.fullmatch(shape.metadata.get("pattern", ".*"), value, re.DOTALL)


def test_bedrock(session, converse):
    from botocore.serialize import create_serializer

    response = bedrock_response(converse, CALLS)
    messages = session.client.answer("bedrock", response, session_id=session.id, turn=1)
    arguments = {
        "toolConfig": {"tools": session.client.tool_definitions("bedrock")},
        "messages": [response["output"]["message"], *messages],
    }
    assert_within_constraints(converse.input_shape, arguments)
    serializer = create_serializer("rest-json", include_validation=True)
    sent = serializer.serialize_to_request({"modelId": "m", **arguments}, converse)["body"]

    *results, caption, attached = json.loads(sent)["messages"][1]["content"]
    results = [each["toolResult"] for each in results]
    assert results[0] == {"toolUseId": "a", "content": [{"text": "3"}]}
    assert [each.get("status") for each in results] == [None, None, "error", None, "error"]
    assert caption == {"text": "From the tool call c:"}
    images = [each["image"] for each in (*results[1]["content"][1:], attached)]
    assert [(each["format"], base64.b64decode(each["source"]["bytes"])) for each in images] == [
        ("png", LARGE_PNG),
        ("jpeg", JPEG),
        ("png", PNG),
    ]

    assert findings(session, sent) == findings(session, arguments, "arguments") == []
    messages[0]["content"][0]["toolResult"]["content"][0]["text"] = "4"
    assert findings(session, arguments, "changed") == ["result_differs"]


def test_bedrock_runs_a_last_call_only_after_a_normal_end(session, converse):
    ran = set()
    for turn, stop in enumerate(converse.output_shape.members["stopReason"].enum, 1):
        response = bedrock_response(converse, [("a", "echo", {})], stop)
        [answered] = session.client.answer("bedrock", response, session_id=session.id, turn=turn)
        if "status" not in answered["content"][0]["toolResult"]:
            ran.add(stop)
    assert ran == {"tool_use", "end_turn", "stop_sequence"}
