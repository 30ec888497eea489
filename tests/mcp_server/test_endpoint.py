"""The endpoint in this process, where a test can lower its limits and shut it down on cue."""

import asyncio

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
from toolkernel_server.transports.mcp import http_calls, progress, sessions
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


async def test_a_waiting_call_is_reported_again(mcp_server, port, boss, monkeypatch):
    monkeypatch.setattr(progress, "_REMINDER_INTERVAL", 0.01)
    params = call_params("charge", {"name": "rent"}, unkeyed(boss, progressToken=1))
    *_, outgoing = await port.send(
        RawHttp(mcp_server, MODERN, "blind").request("tools/call", params)
    )
    for value in (b"0.0", b"0.001", b"0.002"):
        event = (await outgoing.get())["body"]
        assert b'"progress":' + value + b"," in event and b"awaits approval" in event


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
