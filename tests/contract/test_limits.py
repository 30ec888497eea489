"""What is past a limit is refused with its cause, and the server goes on serving."""

import grpc
import pytest
from grpc_status import rpc_status

from tests.support.calls import Session, refusal
from toolkernel import ErrorKind, ExecutionContext, RefusedError, RetryPolicy, ToolCall
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb


@pytest.fixture(autouse=True)
def still_serving(session):
    yield
    assert session.execute("add", {"a": 1, "b": 2}).output == 3


def test_an_oversized_input_is_not_stored_and_still_has_an_identity(session):
    input = {"a": "x" * 2**21}
    reply = session.submit("echo", input, id="c")
    assert reply.result.error.kind is ErrorKind.VALIDATION_ERROR
    assert "2,097,152" in reply.result.content
    assert session.get().call.input_json == ""
    assert session.submit("echo", input, id="c").replayed
    with refusal("ALREADY_EXISTS"):
        session.submit("echo", {}, id="c")


@pytest.mark.parametrize(("depth", "accepted"), [(100, True), (101, False), (500_000, False)])
def test_nesting(session, depth, accepted):
    result = session.execute("echo", '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}")
    assert result.is_success == accepted
    assert accepted or "nested more than 100" in result.content


def test_an_oversized_request(session):
    with refusal("RESOURCE_EXHAUSTED"):
        session.execute("echo", "x" * (32 * 2**20 + 1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"id": "x" * 257}, "call.id is 257 bytes"),
        ({"id": "a\0"}, "NUL"),
        ({"turn": -1}, "negative"),
        ({"metadata": {"k": "x" * 16384}}, "call.metadata"),
        ({"timeout": 0}, "positive"),
        ({"retry": RetryPolicy(attempts=101)}, "attempts"),
        ({"retry": RetryPolicy(base=-1)}, "retry.base"),
        ({"context": ExecutionContext(session_id="another")}, "different session_ids"),
        ({"context": ExecutionContext(turn=1), "turn": 2}, "different turns"),
        ({"context": ExecutionContext(tags={"k": "x" * 16384})}, "context.tags"),
        ({"context": ExecutionContext(caller_id="é" * 129)}, "context.caller_id is 258 bytes"),
        ({"context": ExecutionContext(workspace="x" * 4097)}, "context.workspace is 4,097"),
        ({"context": ExecutionContext(capabilities=[""] * 8193)}, "context.capabilities is 16,386"),
        ({"context": ExecutionContext(allowed_tools=["x" * 65537])}, "context.allowed_tools is"),
        ({"context": ExecutionContext(assistant_message="x" * 262145)}, "the limit is 262,144"),
        ({"context": ExecutionContext(metadata={"k": "x" * 16384})}, "context.metadata is 16,385"),
        ({"secrets": {"k": "x" * 65536}}, "secrets is 65,537 bytes, and the limit is 65,536"),
        ({"context": ExecutionContext(workspace="absent")}, "not a directory"),
    ],
)
def test_a_bad_request_records_nothing(session, options, cause):
    with refusal("INVALID_ARGUMENT", cause):
        session.execute("echo", **options)
    assert session.events() == []


def test_a_field_that_states_no_limit_has_the_default(server):
    assert server.transport().unary("ListTools", pb.ListToolsRequest(page_token="a" * 16384), 20)
    with refusal("INVALID_ARGUMENT", "page_token is 16,385 bytes, and the limit is 16,384"):
        server.transport().unary("ListTools", pb.ListToolsRequest(page_token="a" * 16385), 20)


def test_a_request_that_shares_an_rpc_is_held_to_its_limits_alone(server, session):
    calls = [{"id": id, "session_id": session.id, "tool_name": "echo"} for id in ("x" * 257, "c")]
    request = pb.ExecuteEachRequest(requests=[{"request": {"call": call}} for call in calls])
    answers = {a.index: a for part in server.stub().ExecuteEach(request) for a in part.answers}
    assert answers[0].error.message == "call.id is 257 bytes, and the limit is 256"
    assert answers[1].response.result.outcome == call_pb2.OUTCOME_SUCCESS


def test_what_the_server_sets_is_ignored_in_a_request_whatever_its_size(server, session):
    large = "x" * 20_000
    set_by_the_server = {"repairs": [large], "resolution": {"output_json": large}}
    call = call_pb2.ToolCall(tool_name="echo", session_id=session.id, **set_by_the_server)
    assert not server.stub().Execute(pb.ExecuteRequest(call=call)).call.repairs


def test_a_workspace_cannot_leave_the_root(server, session):
    (server.directory / session.id).symlink_to("/")
    for workspace in ("..", "/etc", session.id):
        with refusal("PERMISSION_DENIED"):
            session.execute("echo", context=ExecutionContext(workspace=workspace))


def test_a_batch_holds_a_thousand_calls(session):
    call = session.call("add", {"a": 1, "b": 1})
    with refusal("INVALID_ARGUMENT", "1,001 calls"):
        session.client.execute_batch([call] * 1001)
    assert [result.output for result in session.client.execute_batch([call] * 1000)] == [2] * 1000


def test_a_refusal_carries_details_that_any_client_can_read(server):
    execute = server.channel().unary_unary("/toolkernel.v1.KernelService/Execute")
    with pytest.raises(grpc.RpcError) as caught:
        execute(b"\x0a\x03\x0a\x01\xff")  # An id that is not UTF-8.
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert rpc_status.from_call(caught.value).details[0].TypeName() == "google.rpc.ErrorInfo"


@pytest.mark.slow
def test_no_message_passes_four_mebibytes(server, session):
    input_json = '{"a":"' + "x" * (2**21 - 8) + '"}'
    calls = [call_pb2.ToolCall(tool_name="echo", input_json=input_json) for _ in range(4)]
    context = call_pb2.ExecutionContext(session_id=session.id, assistant_message="y" * 2**18)
    stub = server.stub()
    batch = stub.ExecuteBatch(pb.ExecuteBatchRequest(calls=calls, context=context))
    assert sum(len(response.items) for response in batch) == 4
    watch = pb.WatchEventsRequest(after_sequence=0, session_id=session.id, stop_at_end=True)
    assert sum(len(response.events) for response in stub.WatchEvents(watch)) == 8


def test_too_many_unfinished_calls(start_server):
    server = start_server("[limits]\nmax_unfinished_calls = 2")
    own = Session(server.client(reconnect_timeout=0), "s")
    own.execute("echo", id="done")
    for id in "ab":
        own.submit("hang", id=id, wait=False)
    with pytest.raises(RefusedError) as caught:
        own.execute("echo")
    assert (caught.value.code, caught.value.retry_delay) == ("RESOURCE_EXHAUSTED", 1)
    assert own.submit("echo", id="done").replayed
    own.cancel("a")
    assert server.client().submit(ToolCall.of("echo")).result.is_success


def test_an_output_past_the_limit(start_server):
    client = start_server("[limits]\nmax_output_bytes = 100_000").client()
    for tool_name, input in (("text", {"size": 100_001}), ("sh", {"script": "yes"})):
        result = client.execute(tool_name, input)
        assert result.error.kind is ErrorKind.OUTPUT_ERROR
        assert "100,000" in result.content


@pytest.mark.parametrize(
    ("depth", "leaf", "content"),
    [
        (12, {"tag": "a"}, "Either"),
        (2, {"tag": 1}, "/where/args/0/args/0/tag"),
        (14, {"tag": 1}, "too large to say where"),
        (45, {"tag": "a"}, "nested too deeply"),
    ],
)
def test_a_schema_whose_cost_doubles_with_each_level(session, depth, leaf, content):
    for _ in range(depth):
        leaf = {"op": "or", "args": [leaf]}
    assert content in session.execute("find", {"where": leaf}).content
