"""Once: a call that is sent again attaches or replays."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf.json_format import ParseDict

from tests.support.calls import Session, refusal
from tests.support.over_mcp import over_mcp_too
from toolkernel import ExecutionContext, RetryPolicy, UnavailableError
from toolkernel.v1.call_pb2 import ToolCall
from toolkernel.v1.kernel_pb2 import ExecuteRequest

pytestmark = pytest.mark.usefixtures("each_transport")


def test_a_resend_after_a_deadline_attaches(server, session, ledger):
    call = session.call("charge", ledger.held, id="c")
    wire = ToolCall(id="c", session_id=session.id, tool_name="charge", input_json=call.input_json)
    while not session.events():  # A request can also expire before the server has recorded it.
        with pytest.raises(UnavailableError, match=r"Deadline Exceeded|timeout has passed"):
            server.transport().unary("Execute", ExecuteRequest(call=wire), timeout=0.2)
    session.next("tool_progress")
    attached = session.client.submit(call, wait=False)
    assert (attached.replayed, attached.result) == (True, None)
    ledger.release()
    assert session.client.submit(call).result.output == "done"
    assert len(ledger.lines) == 1


@over_mcp_too
def test_fifty_concurrent_calls_with_one_key_run_once(session, ledger):
    with ThreadPoolExecutor(50) as threads:
        replies = list(
            threads.map(lambda _: session.submit("charge", ledger.noted, id="c"), range(50))
        )
    assert len(ledger.lines) == 1
    assert len({reply.result for reply in replies}) == 1
    assert [reply.replayed for reply in replies].count(False) == 1


@over_mcp_too
def test_an_id_can_be_used_again_in_another_turn(session, ledger):
    replies = [session.submit("charge", ledger.noted, id="call_0", turn=n) for n in (1, 2, 3)]
    assert not any(reply.replayed for reply in replies)
    assert len(ledger.lines) == 3


@over_mcp_too
def test_spelling_makes_no_difference_to_identity(server, session):
    session.submit("echo", '{"a": 1, "b": [2.0]}', id="c")
    assert session.submit("echo", '{"b":[2],\n"a":1}', id="c").replayed
    typed = {"id": "c", "session_id": session.id, "tool_name": "echo", "input": {"b": [2], "a": 1}}
    request = ParseDict({"call": typed}, ExecuteRequest())
    assert server.transport().unary("Execute", request).replayed


@over_mcp_too
def test_a_name_and_its_alias_are_one_tool(session):
    [alias] = [spec.alias for spec in session.client.list_tools() if spec.name == "fs.read"]
    assert session.submit(alias, id="c").call.tool_name == "fs.read"
    assert session.submit("fs.read", id="c").replayed


@pytest.mark.parametrize(
    ("differs", "tool_name", "input", "context"),
    [
        ("tool", "echo", {"qty": "1"}, None),
        ("input", "order", {"qty": "2"}, None),
        (
            "input",
            "order",
            {"qty": 1},
            None,
        ),  # What the first was repaired to is not what was sent.
        ("caller_id", "order", {"qty": "1"}, ExecutionContext(caller_id="other")),
        ("workspace", "order", {"qty": "1"}, ExecutionContext(workspace="elsewhere")),
    ],
)
def test_anything_else_under_the_key_is_refused(session, differs, tool_name, input, context):
    first = session.submit("order", {"qty": "1"}, id="c")
    with refusal("ALREADY_EXISTS", f"different {differs}"):
        session.submit(tool_name, input, id="c", context=context)
    assert session.submit("order", {"qty": "1"}, id="c").result == first.result


@over_mcp_too
def test_a_result_is_replayed_after_a_crash_and_a_lost_call_is_not_run_again(start_server, ledger):
    server = start_server()
    own = Session(server.client(), "s")
    first = own.submit("charge", ledger.noted, id="ended")
    own.start("charge", ledger.held, id="lost")
    server.crash_and_restart()
    again = own.submit("charge", ledger.noted, id="ended")
    assert (again.replayed, again.result) == (True, first.result)
    assert own.execute("charge", ledger.held, id="lost").is_unknown
    with refusal("ALREADY_EXISTS", "different input"):
        own.submit("charge", ledger.held, id="ended")
    assert len(ledger.lines) == 2


def test_a_failure_is_replayed_too(session, ledger):
    first = session.submit("fail", {"retryable": True, **ledger.noted}, id="c")
    again = session.submit(
        "fail", {"retryable": True, **ledger.noted}, id="c", retry=RetryPolicy(attempts=5)
    )
    assert again.result == first.result
    assert len(ledger.lines) == 1


def test_the_server_names_a_call_that_has_no_id(server):
    reply = server.transport().unary("Execute", ExecuteRequest(call=ToolCall(tool_name="echo")))
    assert re.fullmatch("tc_[0-9a-f]{16}", reply.call.id)


@over_mcp_too
def test_the_idempotency_key_follows_the_calls_key(session):
    keys = [session.execute("whereabouts", id="c", turn=turn).output["key"] for turn in (1, 2)]
    assert all(keys)
    assert keys[0] != keys[1]
