import hashlib
import json

import pytest

from tests.support.calls import refusal
from toolkernel import Effect, ErrorKind, ToolResult
from toolkernel._shared.results import SURROGATE_NOTICE
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb


@pytest.mark.parametrize(("what", "place"), [("nan", "/avg"), ("object", "/items/1")])
def test_what_json_cannot_hold_is_named(session, what, place):
    result = session.execute("produce", {"what": what})
    assert (result.error.kind, result.effect) == (ErrorKind.OUTPUT_ERROR, Effect.APPLIED)
    assert place in result.content
    assert "did run" in result.content


def test_common_types_are_converted(session):
    assert session.execute("produce", {"what": "rich"}).output == [
        {"x": 1},
        {"tag": "a"},
        "2026-01-02",
        "1.10",
        "00000000-0000-0000-0000-000000000001",
        "a/b",
    ]


def test_lone_surrogates_are_replaced_and_the_model_is_told(session):
    result = session.execute("produce", {"what": "surrogate"})
    assert (result.output, result.content) == ("a\ufffdb", f"{SURROGATE_NOTICE}\na\ufffdb")
    nested = ToolResult.success({"a": ["\udcfc"]})
    assert nested.content == f'{SURROGATE_NOTICE}\n{{"a":["\ufffd"]}}'
    assert not ToolResult.success(["\ufffd"]).content and not ToolResult.success("\ufffd").content
    assert "ValueError: lone \ufffd surrogate" in session.execute("crash_openly").content


def test_a_nul_survives_a_replay(session):
    results = [session.execute("produce", {"what": "nul"}, id="c") for _ in range(2)]
    assert [result.content for result in results] == ["a\0b", "a\0b"]


def test_ten_mebibytes_reach_a_stock_client_as_a_preview_and_an_artifact(server):
    stub, size = server.stub(), 10 * 2**20
    call = call_pb2.ToolCall(tool_name="text", input_json=json.dumps({"size": size}))
    result = stub.Execute(pb.ExecuteRequest(call=call)).result
    assert result.output_json == ""
    assert len(result.content.encode()) <= 32 * 1024
    assert (result.content[0], result.content[-1]) == ("<", ">")
    request = pb.ReadArtifactRequest(id=result.output_artifact.id)
    data = b"".join(chunk.data for chunk in stub.ReadArtifact(request))
    assert json.loads(data) == "<" + "x" * (size - 2) + ">"
    assert hashlib.sha256(data).hexdigest() == result.output_artifact.sha256
    request.offset = 3_000_001
    assert b"".join(chunk.data for chunk in stub.ReadArtifact(request)) == data[3_000_001:]


def test_content_is_cut_between_characters_while_the_output_stays_inline(session):
    result = session.execute("text", {"size": 20_000, "character": "€"})
    assert len(result.output) == 20_000
    assert len(result.content.encode()) <= 32 * 1024
    assert "\ufffd" not in result.content
    assert result.output_artifact.id in result.content


@pytest.mark.parametrize(("size", "inline"), [(100, True), (2**20, False)])
def test_an_image_is_media_and_never_text(session, size, inline):
    result = session.execute("picture", {"size": size})
    [media] = result.media
    assert media.data == (b"\x89" * size if inline else b"")
    assert session.client.read_artifact(media.artifact) == b"\x89" * size
    assert len(result.content) < 100


@pytest.mark.parametrize("data", ["héllo", ""])
def test_a_saved_file_reads_back(session, data):
    result = session.execute("save", {"data": data})
    assert [(file.id, file.name) for file in result.artifacts] == [(result.output, "report.txt")]
    assert session.client.read_artifact(result.output) == data.encode()


def test_an_unknown_artifact_is_not_found(session):
    with refusal("NOT_FOUND"):
        session.client.read_artifact("art_0")
