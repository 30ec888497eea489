"""Once, over MCP: which requests are the same call."""

import random
import string
import uuid

import pytest
from mcp.shared.exceptions import MCPError

from tests.support.mcp_clients import (
    ERAS,
    LEGACY,
    MODERN,
    TASKS,
    RawHttp,
    claudes_id,
    codexs_id,
    facts,
    keyed,
    over_http,
)
from tests.support.servers import rule
from toolkernel_server.transports.mcp.keys import is_long_and_random


async def test_the_key_is_the_kernels_own(mcp_server, boss, ledger, era):
    meta = keyed(boss, "call_0", **{"toolkernel/turn": 3}) | claudes_id()
    async with over_http(mcp_server, era, "agent") as client:
        first = await client.call_tool("charge", ledger.noted, meta=meta)
    async with over_http(mcp_server, era, "agent") as client:
        again = await client.call_tool("charge", ledger.noted, meta=meta | claudes_id())
        with pytest.raises(MCPError, match=r"ALREADY_EXISTS: .* different input") as refusal:
            await client.call_tool("charge", meta=meta)
    assert refusal.value.error.data == {"code": "ALREADY_EXISTS"}
    assert (facts(first)["replayed"], facts(again)["replayed"]) == (False, True)
    assert again.content == first.content
    assert boss.submit("charge", ledger.noted, id="call_0", turn=3).replayed
    assert len(ledger.lines) == 1
    RawHttp(mcp_server, era, "rival").call("charge", ledger.noted, meta)
    assert len(ledger.lines) == 2


@pytest.mark.parametrize(
    "make", [claudes_id, codexs_id, lambda: {"claudecode/toolUseId": uuid.uuid4().hex * 20}]
)
def test_a_clients_own_id_is_a_key_for_that_credential_alone(mcp_server, ledger, make):
    meta = make()
    for runs, token in enumerate(["agent", "blind", "rival"], start=1):
        for era in ERAS:
            answer = RawHttp(mcp_server, era, token).call("charge", ledger.noted, meta)
            assert facts(answer["result"])["sessionId"] == meta.get("threadId", "")
        assert len(ledger.lines) == runs


@pytest.mark.parametrize(
    "meta",
    [
        {},
        {"claudecode/toolUseId": "call_0"},
        {"claudecode/toolUseId": 7},
        {"callId": "call_0", "threadId": "0199a213-81c0-7800-8aa1-bbab2a035a53"},
        {"callId": "call_x7Gq2LmZp94KdT1vBn8RsW3c"},
    ],
)
def test_nothing_else_is_a_key(mcp_server, ledger, era, meta):
    client = RawHttp(mcp_server, era, "agent")
    client.headers["idempotency-key"] = str(uuid.uuid4())
    for _ in range(2):
        client.call("charge", ledger.noted, meta, id="5f0c7b1e-93d4-4a86-b2c9-7e1d3a6f8b40")
    assert len(ledger.lines) == 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("idempotencyKey", 1), ("idempotencyKey", ""), ("idempotency_key", "order-17")],
        *[("turn", -1), ("turn", "1"), ("sessionId", 1)],
    ],
)
def test_a_malformed_key_is_refused_by_name(mcp_server, ledger, name, value):
    client = RawHttp(mcp_server, MODERN, "agent")
    answer = client.call("charge", ledger.noted, {f"toolkernel/{name}": value})
    assert f"toolkernel/{name}" in answer["error"]["message"] and not ledger.lines


@pytest.mark.parametrize(
    "id",
    [
        "call_0",
        "call_k3j9x0qa",
        "call_00000000000000000001",
        "call_1798288000123456789_0",
        "toolu_aaaaaaaaaaaaaaaaaaaaA1",
        "00000000-0000-0000-0000-000000000001",
        "functions.mcp__toolkernel__getS3ObjectV2ByETag:0",
        "createCustomerInvoiceDraft12",
        "mcp__k8sprod__ec2describe_0",
        "call_20261226T211842Z_0",
    ],
)
def test_an_id_that_a_provider_could_repeat_is_not_random(id):
    assert not is_long_and_random(id, "getS3ObjectV2ByETag")


def test_the_ids_of_real_providers_are_random():
    chance, base62 = random.Random(0), string.ascii_letters + string.digits
    for _ in range(1000):
        for id in (
            "toolu_01" + "".join(chance.choices(base62, k=22)),
            "toolu_bdrk_01" + "".join(chance.choices(base62, k=22)),
            "call_" + "".join(chance.choices(base62, k=24)),
            "call_" + chance.randbytes(16).hex(),
            "tooluse_" + "".join(chance.choices(base62 + "-_", k=22)),
            str(uuid.UUID(bytes=chance.randbytes(16), version=4)),
        ):
            assert is_long_and_random(id, "charge"), id


@pytest.mark.slow
async def test_a_key_and_a_task_outlive_a_sigkill(start_server, ledger):
    server = start_server(rule('tool == "fetch"', "approve"), http=True)
    ended, running, waiting = claudes_id(), codexs_id(), keyed("s")
    old = RawHttp(server, LEGACY)
    first = old.call("charge", ledger.noted | {"name": "ended"}, ended)["result"]
    held, paused = ledger.held | {"name": "running"}, ledger.noted | {"name": "waiting"}
    task = RawHttp(server, MODERN, capabilities=TASKS).call("fetch", paused, waiting)["result"]
    with RawHttp(server, MODERN).begin("charge", held, running):
        server.crash_and_restart()

    old.call("echo")
    assert old.response.status_code == 404
    for era in ERAS:
        async with over_http(server, era) as client:
            again = await client.call_tool("charge", ledger.noted | {"name": "ended"}, meta=ended)
            assert again.content[0].text == first["content"][0]["text"] == "ended"
            lost = await client.call_tool("charge", held, meta=running)
            assert lost.is_error and facts(lost)["outcome"] == "unknown"
    with RawHttp(server, LEGACY).begin("fetch", paused, waiting) as (report, later):
        assert "awaits approval" in report["message"]
        server.client().decide("c", "approve", session_id="s")
        assert facts(list(later)[-1]["result"])["replayed"]
    done = RawHttp(server, MODERN, capabilities=TASKS).ask("tasks/get", {"taskId": task["taskId"]})
    assert done["result"]["result"]["content"][0]["text"] == "waiting"
    assert ledger.lines == ["ended", "running", "waiting"]
