"""A rule over a tenant's values is limited in time and memory, and overload denies nobody."""

import json
from functools import partial

import pytest

from tests.support.calls import Session, eventually, is_running
from tests.support.evaluators import SLOW_TEST, SLOW_TEXT, busy_evaluator, evaluators_of
from tests.support.servers import rule, token
from toolkernel import ErrorKind
from toolkernel.v1.call_pb2 import ToolCall
from toolkernel.v1.kernel_pb2 import ExecuteRequest

CONFIG = [
    token("noisy", scope="noisy"),
    token("quiet", scope="quiet"),
    rule(f'tool == "echo" && has(input.s) && !({SLOW_TEST.replace("context", "input")})', "deny"),
    rule('tool == "order" && input.note.replace("a", input.note).size() == 1', "deny"),
    rule('tool == "text" && output.endsWith("é!>")', "deny", phase="post"),
    rule('tool == "add" && input.a > 100', "deny"),
]


@pytest.fixture
def server(start_server):
    return start_server("".join(CONFIG))


def test_a_rule_that_takes_too_much_memory_denies_its_call_alone(server):
    client = server.client(token="noisy")
    denied = client.execute("order", {"qty": 1, "note": "a" * 40_000})
    assert denied.error.kind is ErrorKind.DENIED
    assert "512 MiB of memory" in server.log
    assert client.execute("order", {"qty": 1, "note": "a" * 10}).is_success


def test_one_tenants_slow_rules_leave_room_for_another(server):
    noisy, quiet = (server.client(token=name) for name in ("noisy", "quiet"))
    call = ToolCall(tool_name="echo", input_json=json.dumps({"s": SLOW_TEXT}))
    send = partial(server.stub().Execute.future, metadata=[("authorization", "Bearer noisy")])
    slow = [send(ExecuteRequest(call=call)) for _ in range(8)]
    # A stopped process keeps its slot and uses none of its time, so the share stays full.
    busy_evaluator(server).suspend()
    assert quiet.execute("echo", {"pad": "x" * 100_000}).is_success
    assert noisy.execute("add", {"a": 1, "b": 1}).is_success
    assert not any(future.done() for future in slow)


def test_simple_rules_over_small_values_need_no_process(server):
    session = Session(server.client(token="quiet"), "s")
    assert session.execute("add", {"a": 101, "b": 1}).error.kind is ErrorKind.DENIED
    assert session.execute("charge", {"name": "x" * 100_000}).is_success  # No rule concerns it.
    assert evaluators_of(server) == []


def test_a_large_output_reaches_a_rule_whole(server):
    client = server.client(token="quiet")
    assert client.execute("text", {"size": 400_000, "character": "é!"}).error.kind == "denied"
    assert client.execute("text", {"size": 400_000, "character": "!é"}).is_success


def test_a_lost_evaluator_denies_nothing_and_none_outlives_the_server(server):
    client, large = server.client(token="quiet"), {"pad": "x" * 100_000}
    assert client.execute("echo", large).is_success
    [first] = evaluators_of(server)
    first.kill()
    assert client.execute("echo", large).is_success
    [second] = evaluators_of(server)
    second.suspend()  # So that it cannot notice the end of its socket.
    server.kill()
    eventually(lambda: not is_running(second.pid))
