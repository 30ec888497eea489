"""A scope's open requests and unread replies are bounded, and no other scope notices."""

import asyncio
import socket
from contextlib import ExitStack, asynccontextmanager
from types import SimpleNamespace

import grpc
import pytest

from benchmarks import dense
from tests.support.calls import Session, eventually, refusal
from tests.support.mcp_clients import MODERN, RawHttp, call_params
from tests.support.over_http import path
from tests.support.servers import TOOLS, Server, executor, table, token
from toolkernel import Effect, RefusedError, ToolCall
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel.v1.kernel_pb2_grpc import KernelServiceStub
from toolkernel_server import embed
from toolkernel_server.concurrency import pacing
from toolkernel_server.events import feed
from toolkernel_server.kernel.attempts import attempt
from toolkernel_server.transports.grpc import intake

OUTPUT_BYTES, MAX_UNREAD = 200_000, 2_000_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = table("[limits]", max_unread_bytes=MAX_UNREAD, max_open_streams=30)
    scopes = ("other", "watching", "reading", "over-http", "streams", "over-mcp")
    config = limits + "".join(token(name, name, roles=["execute", "watch"]) for name in scopes)
    server = Server(tmp_path_factory.mktemp("quotas"), config, http=True)
    yield server.start()
    server.close()


def bearer(name):
    return [("authorization", f"Bearer {name}")]


def large_result(server, scope):
    session = Session(server.client(token=scope), "s")
    assert session.execute("text", {"size": OUTPUT_BYTES}, id="c").is_success
    return session


def is_refused(server, scope):
    try:
        server.transport(scope).unary("ListTools", pb.ListToolsRequest(page_size=1), 20)
    except RefusedError as error:
        assert (error.code, error.retry_delay) == ("RESOURCE_EXHAUSTED", 1)
        return "unread" in str(error)
    return False


@asynccontextmanager
async def kernel_with(tmp_path, **limits):
    config = tmp_path / "toolkernel.toml"
    config.write_text(table("[limits]", **limits) + executor("python", module=TOOLS))
    async with embed(config, store=tmp_path / "store.db") as kernel:
        yield kernel


def test_watches_that_stop_reading_hold_only_so_much(server):
    with grpc.insecure_channel(server.address, dense.NO_READ_AHEAD) as channel:
        request = pb.WatchEventsRequest(kinds=["EVENT_KIND_TOOL_COMPLETED"])
        watch = KernelServiceStub(channel).WatchEvents
        stuck = [watch(request, metadata=bearer("watching")) for _ in range(20)]
        assert not any(next(each).events for each in stuck)
        # A watch that read its first page after the call began would send a cursor, and a client
        # sees no status behind an unread message. This read queues behind those pages.
        server.client(token="watching").list_calls()
        session = large_result(server, "watching")
        # Five messages fill the streams' half, or four while the call's own reply is on its way.
        eventually(lambda: sum(each.done() for each in stuck) >= 15)
        assert sum(each.done() for each in stuck) <= 16
        for ended in (each for each in stuck if each.done()):
            assert ended.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert session.get().result.is_success
        assert session.execute("add", {"a": 1, "b": 2}).output == 3
        assert large_result(server, "other").result().is_success
        with refusal("RESOURCE_EXHAUSTED", "unread"):
            Session(server.client(token="watching", reconnect_timeout=0), "s").result()
    assert session.result().is_success


def test_unread_replies_stop_all_but_cancels(server):
    session = large_result(server, "reading")
    request = pb.GetCallRequest(call={"id": "c", "session_id": "s"}).SerializeToString()
    with grpc.insecure_channel(server.address, dense.NO_READ_AHEAD) as channel:
        get = channel.stream_stream(path("GetCall"))  # So its reply is not read until we ask.
        unread = [get(iter([request]), metadata=bearer("reading")) for _ in range(12)]
        eventually(lambda: is_refused(server, "reading"))
        with refusal("RESOURCE_EXHAUSTED", "unread"):
            server.client(token="reading", reconnect_timeout=0).execute("echo")
        assert session.cancel("c") == 0
        assert not is_refused(server, "other")
        del unread
    eventually(lambda: not is_refused(server, "reading"))
    assert "ExecuteBatchError raised" not in server.log


def test_a_response_that_an_http_client_does_not_read_counts_too(server):
    client = RawHttp(server, MODERN, "over-http")
    request = client.request("tools/call", call_params("picture", {"size": 6_000_000}))
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    host, port = server.http_address.split(":")
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect((host, int(port)))
        connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + request.content)
        eventually(lambda: is_refused(server, "over-http"))
        refused = client.http.post(path("ListTools"), json={})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    eventually(lambda: not is_refused(server, "over-http"))
    assert "ASGI" not in server.log


def test_a_scope_has_only_so_many_streams(server):
    def watch(scope):
        stream = stub.WatchTools(pb.WatchToolsRequest(), metadata=bearer(scope))
        stack.callback(stream.cancel)
        return stream

    stub = server.stub()
    with ExitStack() as stack:
        assert all(next(watch("streams")).digest for _ in range(30))
        with pytest.raises(grpc.RpcError, match=r"too many watches and other streams.*is 30"):
            next(watch("streams"))
        assert next(watch("other")).digest
        session = large_result(server, "streams")
    assert session.result().is_success


async def test_each_kind_of_request_has_its_own_count(tmp_path):
    async with kernel_with(tmp_path, max_open_requests=3) as kernel:
        send = kernel._transport.unary
        hang = pb.ExecuteRequest(call={"id": "c", "tool_name": "hang"})
        waiting = [asyncio.create_task(send("Execute", hang)) for _ in range(3)]
        await asyncio.sleep(0)
        with refusal("RESOURCE_EXHAUSTED", "wait for calls or runs are open; the limit is 3"):
            await send("Execute", hang)
        reads = [send("ListCalls", pb.ListCallsRequest()) for _ in range(5)]
        replies = await asyncio.gather(*reads, return_exceptions=True)
        assert [isinstance(each, RefusedError) for each in replies] == [False] * 3 + [True] * 2
        await kernel.cancel("c")
        await asyncio.gather(*waiting)
        assert (await send("Execute", hang)).replayed


async def test_a_batch_counts_by_its_calls_and_by_its_unread_results(tmp_path):
    async with kernel_with(tmp_path, max_open_requests=3, max_unread_bytes=50_000) as kernel:
        transport = kernel._transport
        for input, count, cause in (("", 16, "are open"), ("x" * 20_000, 3, "unread")):
            call = {"tool_name": "hang", "input_json": ToolCall.of("hang", {"a": input}).input_json}
            batch = pb.ExecuteBatchRequest(calls=[call] * count, wait=pb.WAIT_NONE)
            await anext(replies := transport.stream("ExecuteBatch", batch))
            with refusal("RESOURCE_EXHAUSTED", cause):
                await transport.unary("Execute", pb.ExecuteRequest(call=call))
            await replies.aclose()
        assert (await kernel.execute("add", {"a": 1, "b": 2})).output == 3


async def test_a_watch_is_not_ended_by_its_own_page(tmp_path):
    async with kernel_with(tmp_path, max_unread_bytes=100_000) as kernel:
        result = await kernel.execute("text", {"size": 60_000})
        request = pb.WatchEventsRequest(after_sequence=0, stop_at_end=True)
        responses = [each async for each in kernel._transport.stream("WatchEvents", request)]
    assert responses[-1].events[-1].result.output_json == result.output_json


@pytest.mark.parametrize("bound", ["_MAX_OFFERS", "_SWEEP_EVERY_BYTES"])
async def test_a_watcher_whose_buffer_is_dropped_misses_nothing(tmp_path, monkeypatch, bound):
    monkeypatch.setattr(feed, bound, 0)
    overflow, dropped = feed._WatcherBuffer.overflow, []
    monkeypatch.setattr(feed._WatcherBuffer, "overflow", lambda it: dropped.append(overflow(it)))
    async with kernel_with(tmp_path) as kernel:
        watch = kernel._transport.stream("WatchEvents", pb.WatchEventsRequest())
        await anext(watch)
        await asyncio.gather(anext(watch), kernel.execute("add", {"a": 1, "b": 2}))
        await kernel.execute_batch([ToolCall.of("add", {"a": 1, "b": 2})] * 5)
        sequences, head = [], (await kernel.list_calls()).sequence
        while head not in sequences:
            sequences += [event.sequence for event in (await anext(watch)).events]
        await watch.aclose()
    assert dropped
    assert sequences == list(range(sequences[0], head + 1))
    assert len(sequences) >= 10


async def test_a_call_that_is_cancelled_while_it_waits_to_be_decoded_never_runs(
    tmp_path, monkeypatch
):
    is_waiting, may_go_on, stop = asyncio.Event(), asyncio.Event(), attempt.Attempt.stop

    async def wait_if_crowded(pacer, scope):
        is_waiting.set()
        await may_go_on.wait()

    async with kernel_with(tmp_path) as kernel:
        monkeypatch.setattr(pacing.Pacer, "wait_if_crowded", wait_if_crowded)
        monkeypatch.setattr(attempt.Attempt, "stop", lambda *args: (stop(*args), may_go_on.set()))
        running = asyncio.create_task(kernel.execute("echo", {"text": "x" * 5000}, id="c"))
        await is_waiting.wait()
        await kernel.cancel("c")
        assert ((await running).is_cancelled, (await running).effect) == (True, Effect.NONE)


async def test_a_crowd_is_spread_over_turns_of_the_event_loop():
    world, turns, loop = SimpleNamespace(now=0), [0], asyncio.get_running_loop()
    pacer = pacing.Pacer(SimpleNamespace(monotonic=lambda: world.now))

    def count_turns():
        turns.append(0)
        if sum(turns) < 40:
            loop.call_soon(count_turns)

    async def work():
        await pacer.wait_if_crowded("s")
        world.now += pacing._SLICE / 3.5
        turns[-1] += 1

    loop.call_soon(count_turns)
    await asyncio.gather(*(work() for _ in range(40)))
    assert 4 <= max(turns) <= 5


async def test_requests_that_arrive_unasked_are_bounded_by_their_bytes(monkeypatch):
    monkeypatch.setattr(intake, "_UNASKED_BYTES_PER_SCOPE", 100_000)
    reader = intake.Intake(1000)

    def read(scope, size):
        return reader.read(scope, SimpleNamespace(read=lambda: asyncio.sleep(0, bytes(size))))

    (_, release), _ = await read("s", 50_000), await read("s", 50_000)
    with refusal("RESOURCE_EXHAUSTED", "waiting to be recorded"):
        await read("s", 50_000)
    await asyncio.gather(read("s", 100), read("other", 50_000))
    release()
    release()
    await read("s", 50_000)
    assert reader._unasked["s"] == 100_000

    _, release = await read("s", intake._BYTES_PER_SCOPE)
    behind = asyncio.create_task(read("s", 100_000))
    while not (reader._readers and reader._readers["s"].large):
        await asyncio.sleep(0)
    with refusal("RESOURCE_EXHAUSTED", "waiting to be read"):
        await read("s", 100)
    release()
    await behind


async def test_requests_that_are_never_sent_are_bounded_by_their_number():
    reader, never = intake.Intake(20), SimpleNamespace(read=asyncio.Event().wait)
    stalled = [asyncio.create_task(reader.read("s", never)) for _ in range(20)]
    await asyncio.sleep(0)
    with refusal("RESOURCE_EXHAUSTED", "20 requests"):
        await reader.read("s", never)
    for task in stalled:
        task.cancel()
    await asyncio.wait(stalled)
    assert not reader._readers


@pytest.mark.slow
def test_waiting_mcp_calls_hold_only_so_many_parsed_values(server):
    client = RawHttp(server, MODERN, "over-mcp")
    params = call_params("hang", meta={"padding": [0] * 249_000})
    request = client.request("tools/call", params)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    host, port = server.http_address.split(":")
    kernel = server.client(token="over-mcp")
    with ExitStack() as stack:
        for _ in range(11):
            connection = stack.enter_context(socket.create_connection((host, int(port))))
            connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + request.content)
        eventually(lambda: len(kernel.list_calls().calls) == 11, 60)
        assert client.http.send(request).status_code == 429
        assert "result" in client.call("echo")
    eventually(lambda: "result" in client.call("echo", {"text": "x" * 10_000}))
