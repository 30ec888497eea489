"""What cancels a call, and what does not."""

import asyncio
import json
import signal
import socket
from contextlib import contextmanager

import pytest

from tests.support.calls import Session
from tests.support.mcp_clients import (
    FORMS,
    LEGACY,
    MODERN,
    RawHttp,
    call_params,
    claudes_id,
    codexs_id,
    facts,
    keyed,
    over_http,
    unkeyed,
)
from tests.support.servers import rule


def outlast_a_cancel(server, session, ledger):
    """Drop a connection that does cancel, so that any cancel before it has been recorded too."""
    other = Session(session.client, f"{session.id}-other")
    with RawHttp(server, MODERN, "agent").begin("succeed_when_stopped", {}, unkeyed(other)):
        pass
    assert other.result("").is_cancelled
    ledger.release()


@contextmanager
def sent(request):
    """Send a request without waiting for its response to begin. Then drop the connection."""
    lines = [f"{name}: {value}" for name, value in request.headers.items()]
    with socket.create_connection((request.url.host, request.url.port), 20) as connection:
        head = "\r\n".join(["POST /mcp HTTP/1.1", *lines, "", ""])
        connection.sendall(head.encode() + request.content)
        yield


def as_claude(session):
    return unkeyed(session, **claudes_id())


def as_codex(session):
    return codexs_id() | {"threadId": session.id}


@pytest.mark.parametrize(
    ("era", "meta"), [(LEGACY, keyed), (LEGACY, unkeyed), (MODERN, unkeyed), (MODERN, as_claude)]
)
async def test_the_official_client_cancels(mcp_server, boss, era, meta):
    async with over_http(mcp_server, era, "agent") as client:

        async def on_progress(*report):
            calling.cancel()

        calling = asyncio.create_task(
            client.call_tool("succeed_when_stopped", meta=meta(boss), progress_callback=on_progress)
        )
        await asyncio.wait([calling])
        assert (await asyncio.to_thread(boss.result, "")).is_cancelled


@pytest.mark.parametrize("meta", [as_claude, as_codex])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("succeed_when_stopped", {}), ("charge", {"name": "rent"})],
    ids=["running", "paused"],
)
def test_a_2026_client_cancels_by_closing_its_connection(mcp_server, boss, meta, name, arguments):
    with RawHttp(mcp_server, MODERN, "agent").begin(name, arguments, meta(boss)):
        pass
    assert boss.result("").is_cancelled


def test_it_cancels_a_queued_call(mcp_server, boss, ledger):
    boss.start("one_by_one", ledger.held, id="first")
    client, after = RawHttp(mcp_server, MODERN, "agent"), boss.events()[-1].sequence
    body = client.request("tools/call", call_params("one_by_one", {}, as_claude(boss)))
    with sent(body):
        id = boss.next("tool_queued", after=after).call.id
    assert boss.result(id).effect == "none"
    ledger.release()


def test_it_cancels_a_call_whose_question_it_has_dismissed(mcp_server, boss):
    client, meta = RawHttp(mcp_server, MODERN, "boss", FORMS), as_claude(boss)
    asked = client.call("charge", {"name": "rent"}, meta)["result"]
    answer = {"requestState": asked["requestState"]}
    answer["inputResponses"] = {"approval": {"action": "cancel"}}
    with client.begin("charge", {"name": "rent"}, meta, **answer):
        pass
    assert boss.result("").is_cancelled


@pytest.mark.parametrize(
    ("era", "meta"), [(LEGACY, unkeyed), (LEGACY, as_claude), (LEGACY, keyed), (MODERN, keyed)]
)
def test_a_dropped_connection_or_a_closed_session_does_not(mcp_server, boss, ledger, era, meta):
    client = RawHttp(mcp_server, era, "agent")
    with client.begin("charge", ledger.held, meta(boss)):
        pass
    if era == LEGACY:
        assert client.http.delete("/mcp", headers=client.headers).status_code == 200
    outlast_a_cancel(mcp_server, boss, ledger)
    assert boss.result("").is_success


def test_a_cancel_follows_a_dropped_connection_and_reaches_all_who_wait(mcp_server, boss, ledger):
    client, arguments = RawHttp(mcp_server, LEGACY, "agent"), ledger.noted | {"name": "asks"}
    with client.begin("charge", arguments, keyed(boss), id=7):
        pass
    with RawHttp(mcp_server, MODERN, "agent").begin("charge", arguments, keyed(boss)) as (_, later):
        client.notify("notifications/cancelled", {"requestId": 7})
        result = list(later)[-1]["result"]
    assert result["isError"] and facts(result)["outcome"] == "cancelled" and not ledger.lines


def test_a_cancel_that_is_accepted_as_its_session_ends_is_recorded(mcp_server, boss):
    def raw(client, method, body=""):
        headers = client.headers | {"host": "localhost", "content-length": len(body)}
        headers |= {"content-type": "application/json", "authorization": "Bearer agent"}
        lines = [f"{name}: {value}" for name, value in headers.items()]
        return "\r\n".join([f"{method} /mcp HTTP/1.1", *lines, "", body]).encode()

    host, port = mcp_server.http_address.split(":")
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
    client = RawHttp(mcp_server, LEGACY, "agent")
    with (
        client.begin("succeed_when_stopped", {}, keyed(boss, "c"), id=7),
        socket.create_connection((host, port), 20) as connection,
    ):
        boss.next("tool_progress")
        # The server reads the second request as soon as it has answered the first.
        connection.sendall(raw(client, "POST", json.dumps(cancel)) + raw(client, "DELETE"))
        assert connection.recv(12) == b"HTTP/1.1 202"
        assert boss.result("c").is_cancelled


def test_a_cancel_that_overtakes_its_call_stops_it_from_running(mcp_server, ledger):
    client = RawHttp(mcp_server, LEGACY, "agent")
    client.notify("notifications/cancelled", {"requestId": 7})
    assert facts(client.call("charge", ledger.noted, id=7)["result"])["outcome"] == "cancelled"
    assert not ledger.lines
    assert not client.call("charge", ledger.noted, id=8)["result"]["isError"]


def test_without_a_session_a_cancel_names_its_call_by_key(mcp_server, boss, ledger):
    client, meta = RawHttp(mcp_server, MODERN, "agent"), unkeyed(boss, **claudes_id())
    with client.begin("charge", ledger.held, meta, id=7) as (_, later):
        client.notify("notifications/cancelled", {"requestId": 7, "_meta": meta})
        assert facts(list(later)[-1]["result"])["outcome"] == "cancelled"

    meta, no_repeat = as_claude(boss), {"until": ledger.held["until"]}
    with client.begin("charge", no_repeat, meta, id=7) as (_, later):
        client.notify("notifications/cancelled", {"requestId": 7})
        for token in ("blind", "rival"):
            other = RawHttp(mcp_server, MODERN, token)
            other.notify("notifications/cancelled", {"requestId": 7, "_meta": meta})
        outlast_a_cancel(mcp_server, boss, ledger)
        assert facts(list(later)[-1]["result"])["outcome"] == "success"


@pytest.mark.slow
def test_a_shutdown_answers_running_calls_and_cancels_no_waiting_one(start_server, ledger):
    server = start_server(rule('tool == "fetch"', "approve"), http=True)
    session = Session(server.client(), "s")
    with (
        RawHttp(server, LEGACY).begin("charge", ledger.held, {}) as (_, running),
        RawHttp(server, MODERN).begin("fetch", {}, unkeyed(session)) as (_, modern),
        RawHttp(server, LEGACY).begin("fetch", {}, unkeyed(session)) as (_, legacy),
    ):
        server.signal(signal.SIGTERM)
        for waiting in (modern, legacy):
            error = list(waiting)[-1]["error"]
            assert error["data"]["code"] == "UNAVAILABLE" and "has no key" in error["message"]
        ledger.release()
        assert list(running)[-1]["result"]["content"][0]["text"] == "done"
        assert server.wait() == 0
    assert " ERROR " not in server.log
    server.http_address = None
    server.start()
    states = [call.state for call in session.client.list_calls(session_id="s").calls]
    assert states == ["awaiting_approval"] * 2
