import grpc
import pytest
from google.protobuf.json_format import ParseDict

from toolkernel import Effect, ErrorKind
from toolkernel.v1.kernel_pb2 import ExecuteRequest


def test_numbers_keep_their_values_and_types(session):
    text = '{"id":9007199254740993,"n":1,"x":1.0,"vast":123456789012345678901234567890}'
    assert session.execute("echo", text).output_json == text


def test_whole_numbers_in_a_struct_arrive_as_integers(server):
    call = {"tool_name": "echo", "input": {"n": 2, "x": [0.5, None, True]}}
    reply = server.stub().Execute(ParseDict({"call": call}, ExecuteRequest()))
    assert reply.result.output_json == '{"n":2,"x":[0.5,null,true]}'


@pytest.mark.parametrize("number", [2**53 + 1, -(2**53), 12345678901234567.89, 1e300])
def test_a_number_that_a_struct_may_have_rounded_is_refused(server, number):
    call = {"tool_name": "echo", "input": {"fits": 2**53 - 1, "rows": [{"id": number}]}}
    with pytest.raises(grpc.RpcError, match="input_json") as refusal:
        server.stub().Execute(ParseDict({"call": call}, ExecuteRequest()))
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("text", ["", "  "])
def test_blank_input_is_an_empty_object(session, text):
    assert session.execute("echo", text).output == {}
    content = session.execute("add", text).content
    assert '"a" is a required' in content
    assert '"b" is a required' in content


@pytest.mark.parametrize(
    ("text", "output", "repaired"),
    [
        (r'"{\"qty\":3}"', {"qty": 3, "tag": None, "note": ""}, ["/"]),
        (r'{"qty":1,"filter":"{\"tag\":\"a\"}"}', {"qty": 1, "tag": "a", "note": ""}, ["/filter"]),
        (r'{"qty":"3","note":"[1]"}', {"qty": 3, "tag": None, "note": "[1]"}, ["/qty"]),
    ],
)
def test_a_string_is_decoded_only_where_the_schema_asks_for_it(session, text, output, repaired):
    reply = session.submit("order", text)
    assert reply.result.output == output
    assert [repair.partition(":")[0] for repair in reply.call.repairs] == repaired
    assert "note" not in reply.call.input or "note" in text  # A default is never filled in.


@pytest.mark.parametrize(
    ("tool_name", "text", "cause"),
    [
        ("strict_order", '{"qty":"3"}', "/qty"),
        ("order", '{"qty":"three"}', "/qty"),
        ("order", '{"qty":1,"colour":"red"}', "/colour"),
        ("echo", '{"a":', "not valid JSON"),
        ("echo", '{"a":NaN}', "not valid JSON"),
        ("echo", "[1]", "must be a JSON object"),
        ("echo", r'{"a":"\ud800"}', "lone surrogate"),
        ("echo", {"a": "\ud800"}, "lone surrogate"),
    ],
)
def test_bad_input_is_a_result_that_names_the_cause(session, tool_name, text, cause):
    result = session.execute(tool_name, text)
    assert (result.error.kind, result.effect) == (ErrorKind.VALIDATION_ERROR, Effect.NONE)
    assert cause in result.content


def test_the_first_twenty_faults_are_listed(session):
    content = session.execute("order", {"qty": 1} | {f"k{n}": n for n in range(50)}).content
    assert content.count("\n- /k") == 20
