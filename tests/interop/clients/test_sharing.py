"""Every client has calls that are ready together share RPCs, and no call can tell."""

import json
from contextlib import closing

import grpc
import pytest

from tests.interop.clients.harness import RunningDriver, all_drivers, fails
from tests.support.calls import eventually
from tests.support.proxy import Proxy

OVER_GRPC = [driver for driver in all_drivers() if driver.over == "grpc"]
COUNT = 100


@pytest.fixture(scope="module", params=OVER_GRPC, ids=lambda driver: driver.name)
def program(request, build):
    with closing(RunningDriver(request.param, *build(request.param.build))) as program:
        yield program


def execute(session, tool_name, input=None, id="", **more):
    call = {"tool_name": tool_name, "input_json": json.dumps(input or {}), "id": id}
    return {"call": call | {"session_id": session.id}, **more}


def check_sums(program, session):
    calls = [execute(session, "add", {"a": n, "b": 1}) for n in range(COUNT)]
    replies = [request.value() for request in program.start_together("execute", calls)]
    assert [int(reply["result"]["content"]) for reply in replies] == list(range(1, COUNT + 1))
    assert not any(reply["replayed"] for reply in replies)


def test_a_lone_call_goes_alone_and_a_burst_shares(program, server, session):
    with Proxy(server) as proxy:
        program.connect(proxy.address)
        program.do("execute", **execute(session, "echo"))
        assert proxy.rpcs == ["Execute"]
        check_sums(program, session)
        assert len(proxy.rpcs) < COUNT / 2


def test_each_call_has_its_own_trace_secrets_wait_and_refusal(program, server, session):
    def traceparent(n):
        return f"00-{n + 1:032x}-{n + 1:016x}-01"

    session.execute("echo", id="taken")
    calls = [
        each
        for n in range(10)
        for each in (
            execute(session, "hang", id=f"slow {n}"),
            execute(session, "traced", traceparent=traceparent(n)),
            execute(session, "traced"),
            execute(session, "leak", secrets={"key": f"hush {n}"}),
            execute(session, "hang", wait="none"),
            execute(session, "hang", id="taken"),
        )
    ]
    with Proxy(server) as proxy:
        program.connect(proxy.address)
        requests = program.start_together("execute", calls)
        for n in range(10):
            _, traced, untraced, secret, unawaited, refused = requests[6 * n : 6 * n + 6]
            assert json.loads(traced.value()["result"]["output_json"])[0] == traceparent(n)
            assert json.loads(untraced.value()["result"]["output_json"])[0] == ""
            assert "[redacted]" in secret.value()["result"]["content"]
            assert not unawaited.value().get("result")
            with fails("refused", "ALREADY_EXISTS"):
                refused.value()
        assert "ExecuteEach" in proxy.rpcs

        slow = requests[::6]
        program.do("abort", request=slow[3].id)
        assert session.result("slow 3").is_cancelled
        assert session.get("slow 4").result is None
        for request in slow:
            program.do("abort", request=request.id)
            with fails("aborted"):
                request.value()
        eventually(lambda: not proxy.open)
    session.cancel()


@pytest.mark.parametrize("code", ["PERMISSION_DENIED", "UNIMPLEMENTED"])
def test_a_proxy_that_refuses_the_shared_rpc_loses_no_call(program, server, session, code):
    with Proxy(server, refusing=grpc.StatusCode[code]) as proxy:
        program.connect(proxy.address)
        check_sums(program, session)
        assert "ExecuteEach" in proxy.rpcs


def test_a_burst_is_spread_over_replicas(program, server, start_server, session):
    other = start_server()
    with Proxy(server, other) as proxy:
        program.connect(proxy.address)
        check_sums(program, session)
    assert 0 < len(other.client().list_calls().calls) < COUNT


def test_shared_calls_are_answered_once_through_a_crash(program, start_server, session, ledger):
    server = start_server()
    program.connect(server.address)
    calls = [execute(session, "one_by_one", ledger.held | {"name": str(n)}) for n in range(12)]
    requests = program.start_together("execute", calls)
    eventually(lambda: ledger.lines and len(server.client().list_calls().calls) == len(calls))
    server.crash_and_restart()
    ledger.release()
    outcomes = sorted(request.value()["result"]["outcome"] for request in requests)
    assert outcomes == ["success"] * 11 + ["unknown"]
    assert len(ledger.lines) == len(set(ledger.lines)) == 12
