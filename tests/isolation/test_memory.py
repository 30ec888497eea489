"""Waiting costs the server little memory, however large the call or however often it is sent."""

import asyncio
import gc
from pathlib import Path

import pytest

from tests.support.calls import Session, eventually, refusal
from tests.support.forks import FRESH_PROCESS
from tests.support.servers import TOOLS, rule
from toolkernel import ExecutionContext, RefusedError, ToolCall
from toolkernel.v1 import call_pb2
from toolkernel.v1.kernel_pb2 import ExecuteRequest
from toolkernel_server import embed
from toolkernel_server.kernel import secrets_budget
from toolkernel_server.kernel.runner import CallRunner
from toolkernel_server.kernel.scheduling import slots

CALLS, MEGABYTES_EACH = 120, 2


def peak_mebibytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@pytest.mark.slow
def test_waiting_inputs_stay_in_the_store(start_server, ledger):
    server = start_server(rule('tool == "echo"', "approve"), env=FRESH_PROCESS)
    session, idle = Session(server.client(), "s"), peak_mebibytes(server)
    session.start("one_by_one", ledger.held)
    input_json = '{"name":"' + "x" * MEGABYTES_EACH * 10**6 + '"}'
    stub, call = server.stub(), call_pb2.ToolCall(tool_name="one_by_one", input_json=input_json)
    waiting = [stub.Execute.future(ExecuteRequest(call=call)) for _ in range(CALLS)]
    eventually(lambda: len(session.client.list_calls(page_size=1000).calls) == CALLS + 1, 100)
    assert peak_mebibytes(server) - idle < CALLS * MEGABYTES_EACH * 0.75
    session.client.cancel(session.client.list_calls().calls[0].id)
    assert eventually(lambda: [each for each in waiting if each.done()])[0].result().call.input_json
    ledger.release()
    server.kill()
    server.configure("[tools.one_by_one]\nrate_limit = { calls = 1, per = 600 }")
    server.start()
    assert peak_mebibytes(server) - idle < CALLS * MEGABYTES_EACH * 0.25


@pytest.mark.slow
def test_a_large_call_is_whole_at_every_step(start_server):
    server = start_server(rule('tool == "echo"', "approve"))
    session, input = Session(server.client(), "s"), {"text": "é" * 50_000}
    context = ExecutionContext(assistant_message="m" * 20_000, tags={"t": "1"})
    calls = [session.call("echo", input, id=id, metadata={"k": id}) for id in ("yes", "no")]
    for restart in (False, True):
        if restart:
            server.crash_and_restart()
        replies = session.client.submit_batch(calls, context=context, through_approvals=False)
        assert [(r.call.input, r.call.metadata) for r in replies] == [
            (input, call.metadata) for call in calls
        ]
        with refusal("ALREADY_EXISTS", "different input"):
            session.submit("echo", {"text": ""}, id="yes")
    assert session.decide("yes", "approve").input == input
    session.cancel("no")
    assert session.client.submit(calls[0]).result.output == input
    assert session.client.submit(calls[1]).result.is_cancelled
    for event in session.events():
        assert (event.call.input, event.call.metadata) == (input, {"k": event.call.id})
        assert event.context.assistant_message == context.assistant_message


@pytest.mark.parametrize("in_a_batch", [False, True])
async def test_a_caller_that_stops_waiting_leaves_nothing(tmp_path, in_a_batch):
    async with embed(TOOLS, store=tmp_path / "store.db") as kernel:
        call = ToolCall.of("hang", id="resent")
        await kernel.submit(call, wait=False)
        [runner] = [
            o
            for o in gc.get_objects()
            if type(o) is CallRunner and o._runtime.loop is asyncio.get_running_loop()
        ]
        request = ExecuteRequest(call=call_pb2.ToolCall(id="resent", tool_name="hang"))
        for _ in range(5):
            if in_a_batch:
                new = ToolCall.of("add", {"a": 1, "b": 1})
                await kernel.submit_batch([call, new], max_concurrency=2, wait=False)
            else:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(kernel._transport.unary("Execute", request), 0.01)
        await kernel.execute("add", {"a": 1, "b": 1})
        assert not runner.journal.followers
        await kernel.cancel("resent")


async def test_a_scope_holds_only_so_many_bytes_of_secrets(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets_budget, "MAX_BYTES_PER_SCOPE", 100_000)
    secrets = {"key": "k" * 60_000}
    async with embed(TOOLS, store=tmp_path / "store.db") as kernel:
        calls = [ToolCall.of("hang", id=id) for id in ("a", "b")]
        for _ in range(2):  # The calls of one request share its secrets, and a replay adds none.
            await kernel.submit_batch(calls, secrets=secrets, wait=False)
        request = ExecuteRequest(call=call_pb2.ToolCall(tool_name="hang"), secrets=secrets)
        with refusal("RESOURCE_EXHAUSTED", "secrets"):  # The client itself would wait for room.
            await kernel._transport.unary("Execute", request)
        for call in calls:
            await kernel.cancel(call.id)
            await kernel.submit(call, secrets=secrets)
        assert (await kernel.execute("add", {"a": 1, "b": 1}, secrets=secrets)).output == 2


async def test_concurrent_requests_cannot_pass_the_limit_on_secrets_together(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets_budget, "MAX_BYTES_PER_SCOPE", 100_000)
    call = call_pb2.ToolCall(tool_name="add", input_json='{"a":1,"b":1}')
    request = ExecuteRequest(call=call, secrets={"key": "k" * 30_000})
    async with embed(TOOLS, store=tmp_path / "store.db") as kernel:
        sent = [kernel._transport.unary("Execute", request) for _ in range(10)]
        replies = await asyncio.gather(*sent, return_exceptions=True)
    assert sum(isinstance(reply, RefusedError) for reply in replies) == 7


async def test_large_calls_wait_for_memory_without_blocking_limited_tools(tmp_path, monkeypatch):
    monkeypatch.setattr(slots, "_RUNNING_BYTES_PER_SCOPE", 1)
    async with embed(TOOLS, store=tmp_path / "store.db") as kernel:
        large = ExecutionContext(assistant_message="m" * 20_000)
        tools = ["hang", "hang", "rationed", "one_by_one"]
        calls = [ToolCall.of(tool, session_id="s") for tool in tools]
        replies = [await kernel.submit(call, context=large, wait=False) for call in calls]
        assert [each.call.state == "pending" for each in replies] == [False, True, False, False]
        await kernel.cancel(session_id="s")
