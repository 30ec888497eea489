"""The endpoint in this process, where a test can lower its limits and shut it down on cue."""

import asyncio
from contextlib import aclosing

import httpx2
import pytest

from tests.support.mcp_clients import (
    HELLO,
    LEGACY,
    MODERN,
    RawHttp,
    call_params,
    events_in,
    keyed,
    unkeyed,
)
from toolkernel._shared.endpoint import Endpoint
from toolkernel._shared.rpc.transports import AsyncTransport
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.transports.mcp import http_calls, progress, sessions, waiting
from toolkernel_server.transports.mcp.endpoint import McpEndpoint


class Port:
    """It stands where the HTTP port does, in front of the shared server's kernel."""

    def __init__(self, server):
        self.endpoint = McpEndpoint(elicits=False, max_request_bytes=2**20)
        self._server = server
        self._requests = []

    async def send(self, request):
        """Return the response's status and headers, and its queues of messages in and out."""
        incoming, outgoing = asyncio.Queue(), asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": request.content})
        self._requests.append(asyncio.create_task(self._serve(request, incoming, outgoing)))
        self.last_request = self._requests[-1]
        start = await outgoing.get()
        response = httpx2.Response(start["status"], headers=start["headers"])
        return response, incoming, outgoing

    async def _serve(self, request, incoming, outgoing):
        headers = [(name.lower(), value) for name, value in request.headers.raw]
        scope = {"type": "http", "method": request.method, "path": "/mcp", "headers": headers}
        token = request.headers["authorization"].split()[1]
        kernel = AsyncTransport(Endpoint(self._server.address, token, False))
        try:
            caller = await kernel.unary("GetCaller", pb.GetCallerRequest())
            await self.endpoint.serve(kernel, caller, scope, incoming.get, outgoing.put)
        finally:
            await kernel.close()

    async def close(self):
        for request in self._requests:
            request.cancel()
        await asyncio.wait(self._requests)


@pytest.fixture
async def port(mcp_server):
    port = Port(mcp_server)
    async with port.endpoint.running():
        yield port
        await port.close()


@pytest.mark.parametrize("is_shutting_down", [False, True])
async def test_the_servers_own_disconnect_cancels_nothing(
    mcp_server, port, boss, ledger, is_shutting_down
):
    params = call_params("charge", ledger.held, unkeyed(boss, progressToken=1))
    _, incoming, _ = await port.send(
        RawHttp(mcp_server, MODERN, "agent").request("tools/call", params)
    )
    if is_shutting_down:
        port.endpoint.shut_down()
    incoming.put_nowait({"type": "http.disconnect"})
    await port.last_request
    ledger.release()
    assert boss.result("").is_success == is_shutting_down


async def reports_of(port, client, name, arguments, meta):
    """Yield the message of each progress report, and check that its value has risen."""
    params = call_params(name, arguments, meta | {"progressToken": 1})
    if client.era == LEGACY:
        del client.headers["mcp-session-id"]
        response, *_ = await port.send(client.request("initialize", HELLO))
        client.headers["mcp-session-id"] = response.headers["mcp-session-id"]
        await port.last_request
    *_, outgoing = await port.send(client.request("tools/call", params))
    value = -1
    while True:
        for event in events_in(httpx2.Response(200, content=(await outgoing.get())["body"])):
            assert value < (value := event["params"]["progress"])
            yield event["params"]["message"]


async def hear_thrice(reports, text):
    for _ in range(3):
        while text not in await anext(reports):
            pass


@pytest.fixture
def quick_reminders(monkeypatch):
    monkeypatch.setattr(progress, "_REMINDER_INTERVAL", 0.01)
    monkeypatch.setattr(waiting, "_POLL_INTERVAL", 0.01)


@pytest.mark.parametrize("token", ["agent", "blind"])
async def test_a_silent_tool_is_reported_at_intervals(
    mcp_server, port, boss, era, token, quick_reminders
):
    client = RawHttp(mcp_server, era, token)
    async with aclosing(reports_of(port, client, "hang", {}, keyed(boss))) as reports:
        await hear_thrice(reports, "has not ended")
    boss.cancel("c")


async def test_a_call_is_reported_while_it_is_paused_and_afterwards(
    mcp_server, port, boss, ledger, era, quick_reminders
):
    client, arguments = RawHttp(mcp_server, era, "blind"), ledger.held | {"name": "rent"}
    async with aclosing(reports_of(port, client, "charge", arguments, keyed(boss))) as reports:
        await hear_thrice(reports, "awaits approval")
        boss.decide("c", "approve")
        await hear_thrice(reports, "has not ended")
    ledger.release()


async def test_a_call_is_reported_while_it_is_queued_and_then_in_its_tools_last_words(
    mcp_server, port, boss, ledger, era, quick_reminders
):
    boss.start("one_by_one", ledger.held, id="first")
    client = RawHttp(mcp_server, era, "agent")
    async with aclosing(
        reports_of(port, client, "one_by_one", ledger.held, keyed(boss))
    ) as reports:
        await hear_thrice(reports, "has not ended")
        await asyncio.to_thread(boss.cancel, "first")
        report = await asyncio.to_thread(boss.next, "tool_progress", "c")
        await hear_thrice(reports, report.message)
    ledger.release()


async def test_a_tenant_gives_up_its_own_idle_sessions_and_takes_nobody_elses(
    mcp_server, port, monkeypatch
):
    monkeypatch.setattr(sessions, "MAX_SESSIONS_PER_SCOPE", 2)
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 4)
    clients = {name: RawHttp(mcp_server, LEGACY, name) for name in ("agent", "rival", "third")}

    async def status(name, id, method="POST"):
        client = clients[name]
        headers = client.headers | {"mcp-session-id": id}
        ping = client.message("ping", {})
        response, *_ = await port.send(
            client.http.build_request(method, "/mcp", headers=headers, json=ping)
        )
        if method != "GET":
            await port.last_request
        return response.status_code

    async def open(name):
        clients[name].headers.pop("mcp-session-id", None)
        response, *_ = await port.send(clients[name].request("initialize", HELLO))
        await port.last_request
        return response.headers.get("mcp-session-id") or response.status_code

    rivals = await open("rival")
    oldest, *kept = [await open("agent") for _ in range(3)]
    assert [await status("agent", id) for id in (oldest, *kept, rivals)] == [404, 200, 200, 404]

    thirds = [await open("third") for _ in range(2)]  # The table is full, and acme has the most.
    assert [await status("agent", id) for id in kept] == [404, 200]
    assert await status("rival", rivals) == 200

    assert [await status("third", id, "GET") for id in thirds] == [200, 200]
    assert await open("third") == 429


def test_a_session_belongs_to_its_credential(mcp_server):
    owner, colleague = (RawHttp(mcp_server, LEGACY, name) for name in ("agent", "boss"))
    assert colleague.http.delete("/mcp", headers=owner.headers).status_code == 404
    assert owner.ask("ping", {})["result"] == {}


@pytest.mark.parametrize("has_key", [False, True])
async def test_a_slow_call_is_pinged_and_cancelled_only_if_it_has_no_key(
    mcp_server, port, boss, ledger, monkeypatch, has_key
):
    monkeypatch.setattr(http_calls, "_WATCH_AFTER", 0)
    monkeypatch.setattr(http_calls, "_PING_INTERVAL", 0.01)
    params = call_params("charge", ledger.held, (keyed if has_key else unkeyed)(boss))
    request = RawHttp(mcp_server, MODERN, "agent").request("tools/call", params)
    response, incoming, outgoing = await port.send(request)
    assert response.headers["content-type"] == "text/event-stream"
    assert (await outgoing.get())["body"] == b": ping\n\n"
    await asyncio.to_thread(boss.next, "tool_progress")
    incoming.put_nowait({"type": "http.disconnect"})
    await port.last_request
    if not has_key:
        assert boss.result("").is_cancelled
        return
    *_, outgoing = await port.send(request)
    ledger.release()
    while (last := await outgoing.get()).get("more_body"):
        pass
    [answer] = events_in(httpx2.Response(200, content=last["body"]))
    assert answer["result"]["content"][0]["text"] == "done" and len(ledger.lines) == 1
