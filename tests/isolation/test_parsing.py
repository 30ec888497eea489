"""A request that is small on the wire and large in memory is counted before it is built."""

import asyncio
import json
import random
from urllib.parse import parse_qsl, urlencode

import grpc
import httpx2
import pytest
from google.protobuf.struct_pb2 import Struct

from benchmarks import dense
from tests.support.calls import refusal
from tests.support.over_http import path
from toolkernel import RefusedError
from toolkernel.v1 import call_pb2, plan_pb2
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.api.dispatch import Api
from toolkernel_server.api.parsing import RequestParser
from toolkernel_server.api.rpcs import OPERATIONS
from toolkernel_server.assembly import open_kernel
from toolkernel_server.concurrency.pacing import Pacer
from toolkernel_server.config.loading import default_config
from toolkernel_server.config.settings import Limits
from toolkernel_server.parsing import json_values, messages, structs
from toolkernel_server.parsing.messages import StepwiseParser, is_quick_to_parse
from toolkernel_server.transports.addresses import TcpAddress
from toolkernel_server.transports.http.console.visit import read_form
from toolkernel_server.transports.http.server import HttpServer
from toolkernel_server.world import World


def in_steps(data, message_type, max_fields=10**7, **limits):
    """Return the message, and the number of steps that it took."""
    message = message_type()
    steps = StepwiseParser(max_fields, Limits(**limits)).fill(message, memoryview(data))
    return message, sum(1 for _ in steps)


def with_struct(value):
    (struct := Struct()).update(value)
    return call_pb2.ToolCall(input=struct)


def random_value(chance, depth):
    if not depth or chance.random() < 0.3:
        return chance.choice(
            [None, True, 0, -2.5, 7, "", 'é"\n\0😀' * chance.randrange(20), [], {}]
        )
    values = [random_value(chance, depth - 1) for _ in range(chance.randrange(6))]
    if chance.random() < 0.5:
        return values
    return {chance.choice('aé"😀\n') * chance.randrange(40): each for each in values}


def test_parsing_in_steps_gives_what_protobuf_does(monkeypatch):
    monkeypatch.setattr(messages, "_FIELDS_PER_STEP", 3)
    task = {"id": "t" * 200, "metadata": {"a": "b", "": ""}, "verify": ["x", ""], "retry": {}}
    first = plan_pb2.RunPlanRequest(plan={"tasks": [task, {}] * 5}, max_concurrency=-1, goal={})
    second = plan_pb2.RunPlanRequest(plan={"tasks": [task], "id": "p"}, context={"turn": 2})
    unknown = dense.field(900, b"later") + b"\xf9\x01" + bytes(8) + b"\xfd\x01" + bytes(4)
    data = first.SerializeToString() + unknown + second.SerializeToString()
    message, steps = in_steps(data, plan_pb2.RunPlanRequest)
    assert message == plan_pb2.RunPlanRequest.FromString(data)
    assert steps > 20


def test_a_struct_gives_the_same_text_however_it_is_cut(monkeypatch):
    monkeypatch.setattr(structs, "_RUN_BYTES", 40)
    monkeypatch.setattr(structs, "PIECE", 7)
    for seed in range(60):
        value = {"a": random_value(random.Random(seed), 4), "": 1}
        call = with_struct(value)
        text = in_steps(call.SerializeToString(), call_pb2.ToolCall)[0].input_json
        assert text == structs.json_of(call.input)
        assert json.loads(text) == value


async def test_a_damaged_request_is_parsed_or_refused():
    rows = [{"id": n, "note": "é" * 30} for n in range(70)]
    request = pb.ExecuteRequest(call=with_struct({"rows": rows}), secrets={"key": "x" * 70_000})
    data, chance, refused = request.SerializeToString(), random.Random(0), 0
    parser = RequestParser(Limits(), Pacer(World()))
    for _ in range(100):
        damaged = bytearray(data[: chance.choice([len(data), chance.randrange(len(data))])])
        damaged[chance.randrange(min(len(damaged), chance.choice([30, 7000])))] ^= 0xFF
        try:
            await parser.parse("s", bytes(damaged), pb.ExecuteRequest)
        except RefusedError as error:
            refused += error.code == "INVALID_ARGUMENT"
    assert refused > 50


def repeated_fields(message, wrap=lambda data: data):
    """Yield each list and map that a message can hold, with a function that puts it in place."""
    for field in message.fields:
        if field.is_repeated:
            yield field, wrap
        inner = field.message_type
        if inner and inner.file.package == "toolkernel.v1" and not inner.GetOptions().map_entry:
            yield from repeated_fields(
                inner, lambda data, n=field.number: wrap(dense.field(n, data))
            )


@pytest.mark.parametrize("rpc", OPERATIONS)
def test_every_list_and_map_of_every_request_is_counted(rpc):
    request_type = OPERATIONS[rpc].request_type
    floods = [dense.field(900, b"") * 3000]
    for field, wrap in repeated_fields(request_type.DESCRIPTOR):
        floods.append(wrap(dense.field(field.number, b"") * 3000))
        if field.enum_type:
            floods.append(wrap(dense.field(field.number, b"\x01" * 70_000)))
    for data in floods:
        assert not is_quick_to_parse(data)
        with refusal("INVALID_ARGUMENT", "too many fields"):
            in_steps(data, request_type, max_fields=1000)


def test_what_clients_ordinarily_send_is_parsed_whole():
    call = {"id": "c" * 30, "session_id": "s", "turn": 1, "tool_name": "add", "input_json": "{}"}
    shared = pb.ExecuteEachRequest(requests=[{"request": {"call": call, "wait": 1}}] * 32)
    document = pb.ExecuteRequest(call=call | {"input_json": json.dumps(["word"] * 6000)})
    assert is_quick_to_parse(shared.SerializeToString())
    assert is_quick_to_parse(document.SerializeToString())


@pytest.mark.slow
async def test_the_largest_batch_and_plan_are_within_the_limit_on_fields():
    parser = RequestParser(Limits(), Pacer(World()))
    call = call_pb2.ToolCall(id="c", tool_name="t", metadata={str(n): "" for n in range(90)})
    data = dense.field(1, call.SerializeToString()) * 1000
    assert len((await parser.parse("s", data, pb.ExecuteBatchRequest)).calls) == 1000
    task = plan_pb2.Task(
        **dict.fromkeys(["id", "tool_name", "input_json", "title", "objective"], "x"),
        metadata={str(n): "" for n in range(50)},
        retry={"attempts": 2, "base": {"seconds": 1}, "max": {"seconds": 2}},
        timeout={"seconds": 1},
        compensation={"tool_name": "t", "input_json": "{}"},
    )
    edge = plan_pb2.Edge(source="a", target="b", guard="c", on_error=True)
    plan = plan_pb2.Plan(tasks=[task], edges=[edge] * 10).SerializeToString()
    request = await parser.parse("s", dense.field(4, plan * 10_000), plan_pb2.RunPlanRequest)
    assert (len(request.plan.tasks), len(request.plan.edges)) == (10_000, 100_000)


@pytest.mark.parametrize(
    ("value", "code", "cause"),
    [
        ({"a": "\0" * 20_000}, "RESOURCE_EXHAUSTED", "as JSON text"),
        ({"a": [0.1234567] * 12_000}, "RESOURCE_EXHAUSTED", "as JSON text"),
        (dict.fromkeys(map(str, range(2001))), "INVALID_ARGUMENT", "more keys than fit"),
        ({"a": [0] * 1000 + [2**53]}, "INVALID_ARGUMENT", "input_json"),
    ],
)
def test_a_struct_is_held_to_the_limits_while_it_is_converted(value, code, cause):
    data = with_struct(value).SerializeToString()
    with refusal(code, cause):
        in_steps(data, call_pb2.ToolCall, max_request_bytes=100_000, max_input_bytes=10_000)


async def test_the_event_loop_runs_while_a_struct_is_converted():
    data = dense.batch_of_empty_lists(1, 30_000)
    assert in_steps(data, pb.ExecuteBatchRequest)[1] >= 30
    parser = RequestParser(Limits(), Pacer(World()))
    parsing = asyncio.create_task(parser.parse("s", data, pb.ExecuteBatchRequest))
    await asyncio.sleep(0)
    assert not parsing.done()
    assert (await parsing).calls[0].input_json == '{"lists":[' + ",".join(["[]"] * 30_000) + "]}"


def test_a_large_struct_is_the_same_call_as_its_text(server, session):
    rows = {"rows": [{"id": n, "tags": ["é", None]} for n in range(500)]}
    call = with_struct(rows)
    call.id, call.session_id, call.tool_name = "c", session.id, "echo"
    reply = server.stub().Execute(pb.ExecuteRequest(call=call))
    assert json.loads(reply.result.output_json) == rows
    assert session.submit("echo", rows, id="c").replayed


def test_a_struct_past_the_limit_on_inputs_gets_a_result(server, session):
    call = with_struct({"text": "x" * 2**21})
    call.session_id, call.tool_name = session.id, "echo"
    result = server.stub().Execute(pb.ExecuteRequest(call=call)).result
    assert result.error.kind == call_pb2.ERROR_KIND_VALIDATION_ERROR


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_a_batch_of_tiny_calls_is_refused_over_grpc(server, compression):
    send = server.channel().unary_stream(path("ExecuteBatch"))
    with pytest.raises(grpc.RpcError, match=r"too many fields.*400,000 in calls") as caught:
        list(send(dense.batch_of_tiny_calls(100_000), compression=compression))
    assert caught.value.code() is grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("media_type", ["application/connect+proto", "application/grpc-web"])
def test_and_over_http(server, media_type):
    data = dense.batch_of_tiny_calls(100_000)
    body, headers = b"\0" + len(data).to_bytes(4) + data, {"content-type": media_type}
    reply = server.http().post(path("ExecuteBatch"), content=body, headers=headers)
    assert "too many fields" in reply.text.replace("%20", " ")


def test_a_form_may_hold_no_more_than_an_input(server):
    headers = {"origin": server.url, "content-type": "application/x-www-form-urlencoded"}
    body = b"input=" + b"%41" * 2_200_000
    assert server.http().post("/try?name=echo", content=body, headers=headers).status_code == 413


def test_a_form_is_read_as_the_standard_library_would():
    body = urlencode({"a b": "é\\x41 +%41&=\n😀", "blank": "", "\\": "\\"}).encode()
    body += "&raw=é\\n&bare".encode()
    assert read_form(body) == dict(parse_qsl(body.decode()))
    for bad in (b"a=%ff", b"a=%4", b"a=1&" * 1001):
        with refusal("INVALID_ARGUMENT", "the form"):
            read_form(bad)


def test_a_model_view_of_countless_values_is_refused(server, session):
    def record(payload):
        view = pb.RecordModelViewRequest(session_id=session.id, part="p", payload=payload)
        return server.transport().unary("RecordModelView", view, 20)

    with refusal("INVALID_ARGUMENT", "500,000 JSON values"):
        record(b"[" + b"[]," * 300_000 + b"0]")
    assert record(b"text, not JSON" + b"," * 600_000).artifact.size == 600_014


def test_values_are_counted_wherever_the_text_is_cut():
    text = json.dumps([{"a,[": '\\",{\\'}, ["\\\\", 1], '"']).encode()
    for cut in range(len(text)):
        counter = json_values.ValueCounter()
        counter.feed(text[:cut])
        counter.feed(text[cut:])
        assert counter.count == 6


@pytest.mark.slow
async def test_a_long_ag_ui_history_is_parsed_and_digested_in_its_scopes_turns(
    tmp_path, monkeypatch
):
    turns, wait_for_slice = [], Pacer.wait_for_slice
    monkeypatch.setattr(Pacer, "wait_if_crowded", lambda *_: asyncio.sleep(0))
    monkeypatch.setattr(
        Pacer, "wait_for_slice", lambda it, scope: turns.append(scope) or wait_for_slice(it, scope)
    )
    config = default_config().with_store(str(tmp_path / "store.db"))
    async with open_kernel(config) as running:
        await running.start()
        api = Api(running.kernel, running.runs, running.views, authenticator=None)
        web = HttpServer(TcpAddress("127.0.0.1", 0), api, config.settings, lambda: None)
        await web.bind()
        async with web.serving(), httpx2.AsyncClient(trust_env=False, timeout=60) as http:
            for count, expected in ((1, []), (2000, ["default"] * 2)):
                history = [{"id": "m", "role": "user", "content": ""}] * count
                run = {"threadId": "t", "runId": f"r{count}", "messages": history}
                url = f"{web.url}/ag-ui"
                assert "RUN_FINISHED" in (await http.post(url, json=run)).text
                assert turns == expected
