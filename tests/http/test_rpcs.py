"""The RPCs over HTTP, byte by byte. The contract tests also run over it."""

import json
import signal
import struct
from base64 import b64decode, b64encode
from collections.abc import MutableMapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from urllib.parse import unquote

import pytest
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.rpc.error_details_pb2 import BadRequest, ErrorInfo, RetryInfo
from google.rpc.status_pb2 import Status

from tests.support.calls import Session, eventually
from tests.support.over_http import RPCS, details, path, server_sent_events
from tests.support.servers import rule, table
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel.v1.call_pb2 import ToolCall
from toolkernel_server.transports.http.codecs import JSON_CODEC

JSON = {"content-type": "application/json"}
SUM = ToolCall(tool_name="add", input_json='{"a": 2, "b": 3}')


@pytest.fixture
def http(server):
    with server.http() as http:
        yield http


def enveloped(data, flags=0):
    return struct.pack(">BI", flags, len(data)) + data


def envelopes(body):
    while body:
        flags, length = struct.unpack_from(">BI", body)
        yield flags, body[5 : 5 + length]
        body = body[5 + length :]


def post(http, name, body, content_type, **headers):
    return http.post(path(name), content=body, headers={"content-type": content_type, **headers})


@pytest.mark.parametrize("fields", [("toolName", "inputJson"), ("tool_name", "input_json")])
def test_either_spelling_works(http, fields):
    call = dict(zip(fields, ["add", '{"a": 2, "b": 3}'], strict=True))
    body = json.dumps({"call": call, "context": None})
    reply = post(http, "Execute", body, "Application/JSON; charset=utf-8")
    assert reply.json()["result"]["content"] == "5"


def test_a_typed_input_keeps_its_digits_and_its_own_keys(http):
    input = {"tool_name": 2**70 + 1, "input": {"é": [None]}}
    reply = http.post(path("Execute"), json={"call": {"tool_name": "echo", "input": input}})
    assert json.loads(reply.json()["result"]["outputJson"]) == input


def test_a_large_request_and_its_reply_are_whole(http):
    input = {"text": "é" * 300_000}
    body = json.dumps({"call": {"tool_name": "echo", "input": input}}, ensure_ascii=False).encode()
    for content in (body, iter([body[:100_000], body[100_000:]])):  # With a length, and chunked.
        reply = http.post(path("Execute"), content=content, headers=JSON)
        assert json.loads(reply.json()["call"]["inputJson"]) == input


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"call": {"toolname": "add"}}', "no field 'toolname'; did you mean 'tool_name'?"),
        ('{"call": {"tool_name": "add"}, "retry": {"atempts": 2}}', "did you mean 'attempts'?"),
        ('{"call": {"tool_name": "a", "toolName": "b"}}', "tool_name twice"),
        ('{"call": {"input": {}, "inputJson": "{}"}}', "arguments twice"),
        ('{"call": "add"}', "call: Expected `object`"),
        ('{"call": {"tool_name": "add", "turn": "first"}}', "turn"),
        ('{"call": {"tool_name": "add", "input": [1]}}', "input"),
        ('{"call": {"tool_name": "add"}, "wait": "NEVER"}', "NEVER"),
        ('{"call": {"tool_name": "add"}, "timeout": 5}', "timeout"),
        ('{"call": {"tool_name": "\\ud800"}}', "not a valid ExecuteRequest"),
        (b'{"call": {"input": {"a": "\xff"}}}', "not a valid ExecuteRequest"),
        ('{"call": ', "truncated"),
        pytest.param('{"secrets": ' + "[" * 100_000, "not a valid ExecuteRequest", id="deep"),
        pytest.param(json.dumps({"\\": '",' * 600_000}), "no field", id="many in a string"),
        ("", "call is required"),
    ],
)
def test_bad_json_is_refused_with_its_cause(http, body, cause):
    reply = http.post(path("Execute"), content=body, headers=JSON)
    assert (reply.status_code, reply.json()["code"]) == (400, "invalid_argument")
    assert cause in reply.json()["message"]


def test_connect_in_binary(http):
    request = pb.ExecuteRequest(call=SUM).SerializeToString()
    reply = post(http, "Execute", request, "application/proto")
    assert pb.ExecuteResponse.FromString(reply.content).result.content == "5"
    assert post(http, "Execute", b"\xff", "application/proto").json()["code"] == "invalid_argument"

    request = enveloped(pb.ExecuteBatchRequest(calls=[SUM]).SerializeToString())
    reply = post(http, "ExecuteBatch", request, "application/connect+proto")
    [(_, message), end] = envelopes(reply.content)
    assert pb.ExecuteBatchResponse.FromString(message).items[0].result.content == "5"
    assert end == (2, b"{}")


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (enveloped(b'{"id": "absent"}'), "not_found"),
        (enveloped(b"{}", flags=1), "unimplemented"),
        (enveloped(b'{"id": "a"}') * 2, "invalid_argument"),
        (b"{}", "invalid_argument"),
    ],
)
def test_a_connect_stream_ends_with_its_error(http, body, code):
    reply = post(http, "ReadArtifact", body, "application/connect+json")
    [(flags, end)] = envelopes(reply.content)
    assert (reply.status_code, flags, json.loads(end)["error"]["code"]) == (200, 2, code)


@pytest.mark.parametrize("as_text", [False, True])
def test_grpc_web(http, as_text):
    def call(name, request):
        body = enveloped(request.SerializeToString())
        if not as_text:
            return list(envelopes(post(http, name, body, "application/grpc-web+proto").content))
        text = post(http, name, b64encode(body), "application/grpc-web-text").content
        return list(envelopes(b"".join(b64decode(text[n : n + 4]) for n in range(0, len(text), 4))))

    [(_, message), trailers] = call("Execute", pb.ExecuteRequest(call=SUM))
    assert pb.ExecuteResponse.FromString(message).result.content == "5"
    assert trailers == (0x80, b"grpc-status: 0\r\n")

    [(_, text)] = call("GetCall", pb.GetCallRequest(call={"id": "é\r\ngrpc-status: 0"}))
    trailers = dict(line.split(": ") for line in text.decode().splitlines())
    status = Status.FromString(b64decode(trailers["grpc-status-details-bin"] + "=="))
    assert (trailers["grpc-status"], status.code) == ("5", 5)
    assert "é" in unquote(trailers["grpc-message"]) == status.message


def test_refusals_keep_their_code_and_details(start_server):
    server = start_server(table("[limits]", max_unfinished_calls=1), http=True)
    http, hang = server.http(), {"call": {"toolName": "hang"}, "wait": "WAIT_NONE"}
    plan = {"tasks": [{"id": "a", "toolName": "echo"}], "edges": [{"source": "a", "target": "b"}]}
    faulty = http.post(path("RunPlan"), json={"plan": plan})
    assert faulty.status_code == 400
    assert "'b'" in details(faulty.json(), BadRequest)[0].field_violations[0].description

    assert http.post(path("Execute"), json=hang).is_success
    full = http.post(path("Execute"), json=hang)
    assert (full.status_code, int(full.headers["retry-after"]) > 0) == (429, True)
    assert details(full.json(), RetryInfo)
    assert details(full.json(), ErrorInfo)[0].reason == "RESOURCE_EXHAUSTED"


def filled(message):
    """Give every field, at every depth, a value that is not its default."""
    for field in message.DESCRIPTOR.fields:
        held = getattr(message, field.name)
        value = {field.TYPE_STRING: "é", field.TYPE_BYTES: b"\xff"}.get(field.type, 1)
        if field.name == "input":
            continue
        if isinstance(held, MutableMapping):
            held["k"] = "v"
        elif field.message_type:
            inner = held if isinstance(held, Message) else held.add()
            inner.FromSeconds(1) if hasattr(inner, "FromSeconds") else filled(inner)
        elif field.is_repeated:
            held.append(value)
        else:
            setattr(message, field.name, value)
    return message


@pytest.mark.parametrize("as_in_the_proto", [False, True])
async def test_every_field_of_every_request_is_read_as_protobuf_writes_it(as_in_the_proto):
    for method in RPCS.values():
        request = filled(GetMessageClass(method.input_type)())
        text = MessageToJson(request, preserving_proto_field_name=as_in_the_proto)
        assert await JSON_CODEC.decode("scope", text.encode(), type(request)) == request


def test_last_event_id_resumes_a_watch(http, session):
    def watch(**headers):
        request = {"sessionId": session.id, "afterSequence": 0}
        with http.stream("POST", path("WatchEvents"), json=request, headers=headers) as response:
            assert response.headers["content-type"] == "text/event-stream"
            [_, event] = islice(server_sent_events(response), 2)
        message = json.loads(event["data"])
        assert event["id"] == message["sequence"]
        return event["id"], [each["call"]["id"] for each in message["events"]]

    session.execute("nope", id="first")
    last, seen = watch()
    session.execute("nope", id="second")
    assert (seen, watch(**{"last-event-id": last})[1]) == (["first"], ["second"])
    refused = http.post(path("WatchEvents"), json={}, headers={"last-event-id": "x"})
    assert (refused.status_code, "last-event-id" in refused.text) == (400, True)


def test_a_wrong_path_or_method_says_what_would_work(http):
    absent = http.post("/toolkernel.v1.KernelService/execute", json={})
    assert (absent.status_code, path("Execute") in absent.text) == (404, True)
    got = http.get(path("Execute"))
    assert (got.status_code, got.headers["allow"]) == (405, "POST")


@pytest.mark.slow
def test_a_drain_answers_what_runs_and_tells_the_rest_to_come_back(start_server, ledger):
    server = start_server(rule('tool == "echo"', "approve"), http=True)
    http, session = server.http(), Session(server.client(), "s")

    def execute(id, tool_name, input):
        call = {"id": id, "sessionId": "s", "toolName": tool_name, "input": input}
        return http.post(path("Execute"), json={"call": call, "wait": "WAIT_RESULT"})

    with (
        ThreadPoolExecutor() as threads,
        http.stream("POST", path("WatchEvents"), json={}) as watch,
    ):
        running = threads.submit(execute, "a", "charge", ledger.held)
        paused = threads.submit(execute, "b", "echo", {})
        session.next("tool_progress"), session.next("approval_requested")
        server.signal(signal.SIGTERM)
        eventually(lambda: http.get("/readyz").status_code == 503)
        assert http.get("/healthz").status_code == 200
        refused = execute("c", "add", {"a": 1, "b": 1})
        assert (refused.status_code, refused.headers["connection"]) == (503, "close")
        ledger.release()
        assert running.result().json()["result"]["content"] == "done"
        assert paused.result().status_code == 503
        *_, last = server_sent_events(watch)
    assert (last["event"], json.loads(last["data"])["code"]) == ("error", "unavailable")
    assert (server.wait(), "ERROR" in server.log) == (0, False)
    server.start()
    assert session.get("b").call.state == "awaiting_approval"
