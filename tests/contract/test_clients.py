"""What the Python clients add to the RPCs."""

import asyncio
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import create_autospec

import anyio
import pytest

from tests.support.calls import Session
from tests.support.servers import rule
from toolkernel import (
    AsyncClient,
    Client,
    Event,
    EventSink,
    KernelError,
    ToolFinished,
    ToolProgress,
    UnavailableError,
)
from toolkernel._client import exchange


def recording_sink():
    sink, events = EventSink(), []
    sink.on(Event, events.append)
    return sink, events


def test_a_sink_hears_its_own_calls_and_all_of_their_events(session):
    sink, heard = recording_sink()
    session.submit("chatter", {"count": 3}, id="other", wait=False)
    calls = [session.call("chatter", {"count": 3}, id=id) for id in "ab"]
    assert all(result.is_success for result in session.client.execute_batch(calls, sink=sink))
    assert heard == [event for event in session.events() if event.call.id != "other"]
    assert session.execute("chatter", {"count": 3}, id="a", sink=sink).is_success  # A replay.


LOG_IN = {"password": "hunter2"}


@pytest.fixture(params=["blocking", "async"])
def invoke(request):
    """Call a method of a new client, of each kind in turn."""

    def blocking(server, method, *arguments, **options):
        return getattr(server.client(), method)(*arguments, **options)

    async def on_a_loop(server, method, *arguments, **options):
        async with AsyncClient(server.address) as client, asyncio.timeout(60):
            return await getattr(client, method)(*arguments, **options)

    if request.param == "blocking":
        return blocking
    return lambda *arguments, **options: asyncio.run(on_a_loop(*arguments, **options))


def test_a_sink_never_changes_what_a_method_returns(invoke, server, session):
    sink, heard = recording_sink()
    calls = [
        session.call("log_in", LOG_IN | {"how": id}, id=id) for id in ("well", "large", "crash")
    ]
    use = {"type": "tool_use", "id": "use", "name": "log_in", "input": LOG_IN}
    for method, arguments, key in [
        ("execute", ["log_in", LOG_IN], {"id": "c", "session_id": session.id}),
        ("execute_batch", [[*calls, session.call("no_such_tool", id="none")]], {}),
        ("answer", ["anthropic", [use]], {"session_id": session.id, "stop_reason": "tool_use"}),
    ]:
        with_sink = invoke(server, method, *arguments, **key, sink=sink)
        assert with_sink == invoke(server, method, *arguments, **key)  # This is a replay.
        assert "2retnuh" in repr(with_sink)
    reply = invoke(server, "submit", session.call("log_in", LOG_IN, id="s"), sink=sink)
    stored = session.get("s")
    assert (reply.call, reply.result, reply.replayed) == (stored.call, stored.result, False)
    assert sum(isinstance(event, ToolFinished) for event in heard) == 7
    assert "hunter2" not in repr(heard)


def test_the_command_line_prints_its_callers_result_unmasked(server):
    assert "2retnuh" in server.cli("call", "log_in", '{"password": "hunter2"}').stdout


@pytest.mark.parametrize("has_sink", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_waiting_call_gets_its_secrets_again_after_a_restart(invoke, start_server, has_sink):
    server = start_server(rule('tool == "leak"', "approve"))
    session, (sink, heard) = Session(server.client(), "s"), recording_sink()
    calls = [session.call("echo", {"n": 1}, id="quick"), session.call("leak", id="c")]
    options = {"secrets": {"key": "hush"}, "sink": sink if has_sink else None}
    threads = ThreadPoolExecutor()
    results = threads.submit(invoke, server, "execute_batch", calls, **options)
    threads.shutdown(wait=False)
    session.result("quick")
    server.crash_and_restart()
    session.decide("c", "approve")
    quick, leak = results.result(30)
    assert (quick.output, leak.output["length"]) == ({"n": 1}, 4)
    assert heard == (session.events() if has_sink else [])


def test_an_interrupt_cancels_the_call(session, ledger):
    def interrupt(event):
        raise KeyboardInterrupt

    sink = EventSink()
    sink.on(ToolProgress, interrupt)
    with pytest.raises(KeyboardInterrupt):
        session.execute("charge", ledger.held, id="c", sink=sink)
    assert session.result().is_cancelled


INTERRUPTED_AS_A_STREAM_STARTS = """
import sys, threading, toolkernel

def interrupt(frame, event, _):
    # gRPC has sent the request by now, and this thread would have read the answer.
    if frame.f_code is threading.Thread.start.__code__:
        raise KeyboardInterrupt

with toolkernel.Client(sys.argv[1]) as client:
    sys.setprofile(interrupt)
    list(client.watch(stop_at_end=True))
"""


def test_a_program_exits_though_an_interrupt_lands_inside_grpc(server):
    command = [sys.executable, "-c", INTERRUPTED_AS_A_STREAM_STARTS, server.address]
    assert subprocess.run(command, timeout=30, check=False).returncode == -signal.SIGINT


def test_an_absent_server_gives_back_the_calls_with_their_ids():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{reserved.getsockname()[1]}"
        with (
            Client(target, reconnect_timeout=0.2) as client,
            pytest.raises(UnavailableError) as caught,
        ):
            client.execute("echo")
    assert target in str(caught.value)
    assert caught.value.calls[0].id.startswith("tc_")


async def test_the_async_client_gives_the_same_answers(server, session):
    sink, heard = recording_sink()
    async with AsyncClient(server.address) as client:
        saved = await client.execute(
            "save", {"data": "x"}, id="c", session_id=session.id, sink=sink
        )
        assert heard == session.events()
        assert await client.read_artifact(saved.artifacts[0]) == b"x"
        calls = [session.call("add", {"a": n, "b": 0}) for n in range(3)]
        assert [result.output for result in await client.execute_batch(calls)] == [0, 1, 2]
        assert await client.get_call("c", session_id=session.id) == session.get()
        assert len((await client.list_calls(session_id=session.id)).calls) == 4
        assert await client.list_tools() == session.client.list_tools()
        events = client.watch(after_sequence=0, session_id=session.id, stop_at_end=True)
        assert [event async for event in events] == session.events()


async def test_cancelling_the_waiting_task_cancels_the_batch(server, session, ledger):
    calls = [session.call("charge", ledger.held, id=id) for id in "ab"]
    async with AsyncClient(server.address) as client:
        batch = asyncio.create_task(client.execute_batch(calls, max_concurrency=1))
        await asyncio.to_thread(session.next, "tool_progress")
        batch.cancel()
        with pytest.raises(asyncio.CancelledError):
            await batch
    assert [session.result(id).effect for id in "ab"] == ["possible", "none"]


async def test_cancelling_an_anyio_scope_cancels_the_call(server, session, ledger):
    async with AsyncClient(server.address) as client, anyio.create_task_group() as tasks:
        tasks.start_soon(client.submit, session.call("charge", ledger.held, id="c"))
        await asyncio.to_thread(session.next, "tool_progress")
        tasks.cancel_scope.cancel()
    assert session.result().is_cancelled


@pytest.mark.slow
async def test_the_async_client_resends_across_a_restart(start_server, ledger):
    server = start_server()
    server.kill()
    async with AsyncClient(server.address) as client:
        waiting = asyncio.create_task(client.execute("charge", ledger.noted))
        await asyncio.to_thread(server.start)
        assert (await waiting).is_success
    assert len(ledger.lines) == 1


async def test_closing_the_async_client_leaves_its_call_running(server, session):
    async with AsyncClient(server.address) as client:
        waiting = asyncio.create_task(client.execute("hang", id="c", session_id=session.id))
        await asyncio.to_thread(session.next, "tool_started")
    with pytest.raises(KernelError, match="closed"):
        await waiting
    assert session.cancel() == 1


def test_a_blocking_watch_outlives_an_event_loop_on_its_thread(session):
    events = session.client.watch(session_id=session.id, kinds=["tool_completed"])

    async def execute_and_read(id):
        session.execute("echo", {}, id=id)
        return next(events).call.id

    with closing(events):
        assert [asyncio.run(execute_and_read(id)) for id in "ab"] == ["a", "b"]


def test_the_blocking_client_can_be_mocked_by_its_signatures():
    mock = create_autospec(Client, instance=True)
    mock.execute.return_value = "result"
    assert mock.execute("echo", {}, session_id="s") == "result"
    with pytest.raises(TypeError, match="session"):
        mock.execute("echo", session="s")


@pytest.mark.parametrize("is_batch", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_try_with_secrets_that_expires_is_sent_again(invoke, start_server, monkeypatch, is_batch):
    monkeypatch.setattr(exchange, "_RESEND_SECRETS_EVERY", 0.5)
    expired, note_failure = threading.Event(), exchange.Exchange.note_failure

    def note_expiry(self):
        if self.try_timeout and time.monotonic() - self._sent_at > self.try_timeout / 2:
            expired.set()
        note_failure(self)

    monkeypatch.setattr(exchange.Exchange, "note_failure", note_expiry)
    server = start_server(rule('tool == "leak"', "approve"))
    session = Session(server.client(), "s")
    call = session.call("leak", id="c")
    method, sent = ("submit_batch", [call]) if is_batch else ("submit", call)
    threads = ThreadPoolExecutor()
    answered = threads.submit(invoke, server, method, sent, secrets={"key": "hush"})
    threads.shutdown(wait=False)
    session.next("approval_requested")
    server.crash_and_restart()
    assert expired.wait(30)
    session.decide("c", "approve")
    [reply] = answered.result(30) if is_batch else [answered.result(30)]
    assert reply.result.output["length"] == 4
