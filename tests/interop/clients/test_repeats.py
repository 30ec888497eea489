"""What every client must offer for repeats. Each scenario runs once for each driver."""

import json
import uuid

import pytest

from tests.interop.clients.harness import ClientError
from tests.support.calls import Session, eventually
from tests.support.servers import Server, table
from toolkernel.v1 import call_pb2, kernel_pb2


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """One keeps its calls, and the other prunes them at once."""
    config = table("[tools.add]", read_only=True)
    keeping = Server(tmp_path_factory.mktemp("keeping"), config, http=True)
    pruning = Server(tmp_path_factory.mktemp("pruning"), http=True, retention=0.5)
    yield keeping.start(), pruning.start()
    keeping.close()
    pruning.close()


def connect(program, server):
    program.connect(program.address_of(server))
    return Session(server.client(), uuid.uuid4().hex)


def call_of(session, tool_name, input, **more):
    return {
        "tool_name": tool_name,
        "input_json": json.dumps(input),
        "session_id": session.id,
    } | more


def test_a_held_repeat_is_previewed_denied_and_confirmed(program, servers, ledger):
    session = connect(program, servers[0])
    call, first = (
        call_of(session, "crash", ledger.noted),
        {"id": "a", "session_id": session.id, "turn": 2},
    )
    assert not program.do("preview", call=call)["can_be_confirmed"]
    assert not program.do("execute", call=call | first).get("repeat_of")

    preview, held = program.do("preview", call=call), program.do("execute", call=call)
    assert (preview["verdict"], preview["can_be_confirmed"]) == ("deny", True)
    assert preview["repeat_of"] == held["repeat_of"] == first
    assert held["result"]["error_kind"] == "denied" and len(ledger.lines) == 1

    ran = program.do("execute", call=call | {"confirmed_repeat_of": first})
    assert ran["repeat_of"] == first and len(ledger.lines) == 2
    assert program.do("list_tools", read_only=True) == ["add"]


def test_a_peek_leaves_a_result_undelivered(program, servers, ledger):
    session = connect(program, servers[0])
    call, key = call_of(session, "charge", ledger.held), {"id": "c", "session_id": session.id}
    request = kernel_pb2.ExecuteRequest(call=call_pb2.ToolCall(**call | key))
    waiting = servers[0].stub().Execute.future(request)
    session.next("tool_progress")
    waiting.cancel()
    eventually(lambda: program.do("preview", call=call).get("repeat_of"))
    ledger.release()
    session.result()
    for peek in (True, False):
        program.do("get_call", call=key, peek=peek)
        assert bool(program.do("preview", call=call).get("repeat_of")) == peek


def test_a_pruned_output_does_not_pass_for_null(program, servers):
    session = connect(program, servers[0])
    call = call_of(session, "echo", {"a": 1}, id="c")
    assert program.do("read_output", call=call) == {"a": 1}
    assert not program.do("execute", call=call)["result"]["is_pruned"]

    session = connect(program, servers[1])
    call |= {"session_id": session.id}
    program.do("execute", call=call)
    eventually(lambda: not session.client.list_calls(session_id=session.id).calls)
    for reply in (program.do("execute", call=call), *program.do("batch", calls=[call])):
        assert (reply["result"]["outcome"], reply["result"]["is_pruned"]) == ("success", True)
    with pytest.raises(ClientError, match="its output is gone"):
        program.do("read_output", call=call)
