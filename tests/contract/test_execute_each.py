"""ExecuteEach, and the Python clients' use of it. tests/interop/clients has the other clients."""

import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from types import SimpleNamespace

import grpc
import pytest

from tests.support.calls import Session, eventually, refusal
from tests.support.proxy import Proxy
from tests.support.servers import token
from toolkernel import AsyncClient, Client, RefusedError, UnavailableError
from toolkernel._shared.rpc import sharing
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server import embed

Code = grpc.StatusCode
ADD = (
    "from toolkernel import tool\n@tool\nasync def add(a: int, b: int) -> int:\n    return a + b\n"
)


def each(session, tool_name, id="", input_json="", **terms):
    call = {"tool_name": tool_name, "id": id, "session_id": session.id, "input_json": input_json}
    return {"request": {"call": call, **terms}}


def answers(server, requests, who=None):
    request = pb.ExecuteEachRequest(requests=requests)
    responses = server.transport(who).stream("ExecuteEach", request, 30)
    return (answer for response in responses for answer in response.answers)


def test_each_request_is_answered_as_execute_would(server, session, ledger, each_transport):
    requests = [
        each(session, "charge", "slow", json.dumps(ledger.held)),
        each(session, "echo", "twice", context={"caller_id": "ann"}),
        each(session, "echo", "twice", context={"caller_id": "ann"}),
        each(session, "echo", "twice", context={"caller_id": "bob"}),
        each(session, "nope"),
        each(session, "echo", context={"workspace": "/"}),
        {},
    ]
    stream = answers(server, requests)
    got = {answer.index: answer for answer in (next(stream) for _ in requests[1:])}
    assert [got[n].response.replayed for n in (1, 2)] == [False, True]
    assert got[1].response.result == got[2].response.result
    assert "no tool named" in got[4].response.result.content
    codes = (Code.ALREADY_EXISTS, Code.PERMISSION_DENIED, Code.INVALID_ARGUMENT)
    assert [got[n].error.code for n in (3, 5, 6)] == [code.value[0] for code in codes]
    assert "different caller_id" in got[3].error.message
    ledger.release()
    assert [(answer.index, answer.response.result.content) for answer in stream] == [(0, "done")]


def test_its_limits(server, session):
    assert list(answers(server, [])) == []
    assert len(list(answers(server, [each(session, "nope")] * 256))) == 256
    for requests in ([each(session, "echo")] * 257, [each(session, "echo", "", " " * 2**19)] * 2):
        with refusal("INVALID_ARGUMENT", "at most 256 requests"):
            list(answers(server, requests))
    assert not session.client.list_calls(session_id=session.id, tool_name="echo").calls


def test_a_trace_header_cannot_hold_another(server, session):
    parent = f"00-{1:032x}-{1:016x}-01"
    script = '{"script": "echo $TRACEPARENT,$TRACESTATE"}'
    requests = [
        each(session, "sh", "", script) | {"traceparent": parent, "tracestate": state}
        for state in ("a=1", "a=1\r\nx: y")
    ]
    got = {answer.index: answer.response.result.content for answer in answers(server, requests)}
    assert [json.loads(got[n])["stdout"] for n in (0, 1)] == [f"{parent},a=1\n", f"{parent},\n"]


async def test_tasks_share_only_with_those_of_the_same_credential(start_server):
    server, user = start_server(token("ann", "a") + token("bob", "b")), ContextVar("user")

    async def call_as(name, id):
        user.set(name)
        await client.execute("echo", id=f"{name} {id}")

    with Proxy(server) as proxy:
        async with AsyncClient(proxy.address, token=user.get) as client:
            await asyncio.gather(*(call_as(name, id) for id in "12" for name in ("ann", "bob")))
            assert proxy.rpcs == ["ExecuteEach"] * 2
            await call_as("ann", "3")
            assert proxy.rpcs[2:] == ["Execute"]
            errors = await asyncio.gather(
                call_as("eve", 1), call_as("eve", 2), return_exceptions=True
            )
    assert [error.code for error in errors] == ["UNAUTHENTICATED"] * 2
    assert {c.id for c in server.client(token="bob").list_calls().calls} == {"bob 1", "bob 2"}


async def test_a_full_scope_refuses_only_the_calls_that_do_not_fit(start_server):
    server = start_server("[limits]\nmax_unfinished_calls = 2")
    async with AsyncClient(server.address, reconnect_timeout=0) as client:
        calls = (client.execute("echo") for _ in range(3))
        *fitting, refused = await asyncio.gather(*calls, return_exceptions=True)
    assert [result.output for result in fitting] == [{}, {}]
    assert isinstance(refused, RefusedError)
    assert (refused.code, refused.retry_delay) == ("RESOURCE_EXHAUSTED", 1)


async def test_shared_calls_outlive_their_credential_and_a_drain(start_server, ledger):
    server = start_server(token("ann") + token("root", roles=["watch"]), drain_timeout=600)
    session = Session(server.client(token="root"), "s")
    async with AsyncClient(server.address, token="ann", reconnect_timeout=0) as client:
        running, waiting = (
            asyncio.create_task(client.execute("one_by_one", ledger.held, id=id, session_id="s"))
            for id in "ab"
        )
        await asyncio.to_thread(session.next, "tool_progress")
        server.configure(token("root", roles=["watch"]), drain_timeout=600)
        watch = server.client(token="ann", reconnect_timeout=0).watch()
        server.signal(signal.SIGHUP)
        with refusal("UNAUTHENTICATED"):
            await asyncio.to_thread(list, watch)
        server.signal(signal.SIGTERM)
        with refusal("UNAUTHENTICATED"):  # The drain has left it, and it was sent again.
            await waiting
        ledger.release()
        assert (await running).is_success


async def test_an_outage_names_each_call_to_its_own_caller(tmp_path):
    async with AsyncClient(f"unix:{tmp_path}/none", reconnect_timeout=0) as client:
        calls = (client.execute("echo", id=id) for id in "ab")
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(error, UnavailableError) for error in errors)
    assert [[call.id for call in error.calls] for error in errors] == [["a"], ["b"]]


async def test_the_first_of_a_group_can_be_cancelled_before_it_is_sent(server, session):
    async with AsyncClient(server.address) as client:
        first, *others = (
            asyncio.create_task(client.execute("echo", id=id, session_id=session.id))
            for id in "abc"
        )
        await asyncio.sleep(0)
        first.cancel()
        assert [result.output for result in await asyncio.gather(*others)] == [{}, {}]
        with pytest.raises(asyncio.CancelledError):
            await first
    assert session.events("a") == []


def test_threads_share_too(server):
    with Proxy(server) as proxy, Client(proxy.address) as client, ThreadPoolExecutor(32) as threads:
        sums = threads.map(lambda n: client.execute("add", {"a": n, "b": 0}).output, range(300))
        assert list(sums) == list(range(300))
        assert "ExecuteEach" in proxy.rpcs


def test_threads_get_their_answers_when_no_more_can_be_started(server, monkeypatch):
    def refuse(**options):
        raise RuntimeError("can't start new thread")

    with Client(server.address) as client, ThreadPoolExecutor(32) as threads:
        monkeypatch.setattr(sharing, "threading", SimpleNamespace(Thread=refuse))
        sums = threads.map(lambda n: client.execute("add", {"a": n, "b": 0}).output, range(100))
        assert list(sums) == list(range(100))


def test_closing_the_client_ends_every_threads_call_alike(server, session):
    with ThreadPoolExecutor(24) as threads, Client(server.address) as client:
        calls = [threads.submit(client.execute, "hang", session_id=session.id) for _ in range(24)]
        eventually(lambda: len(session.events()) == 24)
    assert {repr(call.exception()) for call in calls} == {"KernelError('the client was closed')"}
    assert session.cancel() == 24


async def test_a_sessions_cancel_reaches_the_calls_that_are_still_held(tmp_path):
    (tools := tmp_path / "held_tools.py").write_text(ADD)
    async with embed(tools, store=tmp_path / "store.db") as kernel:
        calls = [
            asyncio.create_task(kernel.execute("add", {"a": 1, "b": 1}, session_id=session_id))
            for session_id in ["other"] * 100 + ["s", "other"] * 20
        ]
        await asyncio.sleep(0)
        await kernel.cancel(session_id="s", reason="the user left")
        results = (await asyncio.gather(*calls))[100:]
    assert {(each.outcome, each.effect) for each in results[::2]} == {("cancelled", "none")}
    assert "the user left" in results[0].content
    assert all(each.is_success for each in results[1::2])
