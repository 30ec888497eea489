"""Listing tools and calling them, with the official client in both eras."""

import asyncio
import base64
import sys

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS

from tests.support.calls import Session
from tests.support.mcp_clients import (
    LEGACY,
    MODERN,
    RawHttp,
    RawStdio,
    call_params,
    events_in,
    facts,
    keyed,
    over_http,
    over_stdio,
)
from tests.support.servers import ROOT, executor


async def test_a_credential_sees_its_own_tools_by_alias(mcp_server, era):
    async with over_http(mcp_server, era, "narrow") as client:
        assert client.server_capabilities.tools.list_changed
        add, dotted = (await client.list_tools()).tools
        assert (add.name, add.description) == ("add", "Add two numbers.")
        assert add.input_schema["required"] == ["a", "b"]
        assert add.output_schema is None
        assert add.meta["toolkernel/outputSchema"] == {"type": "integer"}
        assert dotted.title == "fs.read" and "." not in dotted.name
        assert (await client.call_tool(dotted.name)).content[0].text == "dotted"
        assert facts(await client.call_tool("echo"))["errorKind"] == "denied"
    async with over_http(mcp_server, era, "agent") as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["fetch"].annotations.idempotent_hint is True
        assert tools["charge"].annotations.idempotent_hint is False
        assert tools["nested"].annotations.read_only_hint is True
        assert tools["fetch"].annotations.read_only_hint is False
        assert tools["loose"].input_schema == {"type": "object", "properties": {"a": {}}}


async def test_only_a_whole_success_has_structured_content(mcp_server, era):
    async with over_http(mcp_server, era, "agent") as client:
        arguments = {"big": 2**200 + 1, "none": None, "text": "é\0", "list": [{"none": None}]}
        whole = await client.call_tool("echo", arguments)
        assert whole.structured_content == arguments and not whole.is_error
        assert str(2**200 + 1) in whole.content[0].text

        cut = await client.call_tool("echo", {"text": "x" * 40_000})
        assert cut.structured_content is None and not cut.is_error
        assert f"artifact {facts(cut)['outputArtifact']} has it all" in cut.content[0].text

        deep = await client.call_tool("nested", {"depth": 90})
        assert deep.structured_content is None and deep.content[0].text.count("{") == 91

        failed = await client.call_tool("sh", {"script": "echo half; exit 3"})
        assert failed.is_error and failed.structured_content is None
        assert "may have taken effect" in failed.content[0].text
        assert "half" in failed.content[0].text


async def test_what_a_model_caused_is_a_result_with_the_kernels_content(mcp_server, boss, era):
    async with over_http(mcp_server, era, "agent") as client:
        for name, outcome, effect in [
            ("ad", "failure", "none"),
            ("add", "failure", "none"),
            ("fail", "failure", "possible"),
            ("die", "unknown", "possible"),
        ]:
            result = await client.call_tool(name, meta=keyed(boss, name))
            assert result.is_error and result.content[0].text == boss.get(name).result.content
            assert (facts(result)["outcome"], facts(result)["effect"]) == (outcome, effect)


async def test_a_refusal_is_an_error_that_names_its_code(mcp_server, era):
    async with over_http(mcp_server, era, "reader") as client:
        with pytest.raises(MCPError, match="PERMISSION_DENIED: this needs the role execute"):
            await client.call_tool("echo")


async def test_media_are_passed_whether_or_not_they_are_inline(mcp_server, era):
    async with over_http(mcp_server, era, "blind") as client:
        for size in (10, 1_200_000):
            result = await client.call_tool("picture", {"size": size})
            text, image = result.content
            assert "a chart" in text.text and result.structured_content is None
            assert (image.type, image.mime_type) == ("image", "image/png")
            assert base64.b64decode(image.data) == b"\x89" * size
        audio = (await client.call_tool("sound", {"size": 3})).content[-1]
        assert (audio.type, audio.data) == ("audio", "AQEB")


def test_media_past_the_limit_are_named(mcp_server):
    result = RawHttp(mcp_server, MODERN, "agent").call("sound", {"size": 2**24 + 1})["result"]
    assert "16,777,217 bytes is too large to send; artifact" in result["content"][-1]["text"]


@pytest.mark.parametrize("token", ["agent", "blind"])
def test_progress_rises_and_comes_before_the_result(mcp_server, era, token):
    client = RawHttp(mcp_server, era, token)
    assert not client.call("waver", meta={"progressToken": "p"})["result"]["isError"]
    text = client.response.text
    reports = [each["params"] for each in events_in(client.response) if "params" in each]
    if token == "blind":
        assert reports == [] and "notifications/progress" not in text
        return
    assert [report["message"] for report in reports] == list("abcde")
    assert [report["progress"] for report in reports] == [0, 50, 50.001, 100, 100.001]
    assert [report.get("total") for report in reports] == [None, 100, 100, 100, 100.001]


async def test_a_header_must_match_the_argument_that_it_repeats(mcp_server):
    async with over_http(mcp_server, MODERN, "agent") as client:
        await client.list_tools()
        assert not (await client.call_tool("routed", {"region": "eu"})).is_error
    raw = RawHttp(mcp_server, MODERN, "agent")
    assert "is missing" in raw.call("routed", {"region": "eu"})["error"]["message"]
    raw.headers["mcp-param-region"] = "us"
    assert "does not match" in raw.call("routed", {"region": "eu"})["error"]["message"]
    assert raw.response.status_code == 400


def test_a_request_needs_a_credential_and_json(mcp_server):
    assert mcp_server.http().post("/mcp", json={}).status_code == 401
    assert mcp_server.http("agent").post("/mcp", content="{}").status_code == 415


@pytest.mark.slow
async def test_a_change_of_tools_is_announced(start_server):
    growing = [sys.executable, str(ROOT / "tests/support/mcp_sdk_server.py"), "stdio"]
    server = start_server(executor("mcp", command=growing), http=True, test_tools=False)
    heard = {"http": asyncio.Queue(), "stdio": asyncio.Queue()}
    async with (
        over_http(server, LEGACY, message_handler=heard["http"].put) as legacy,
        over_stdio(LEGACY, "--target", server.address, message_handler=heard["stdio"].put),
        over_http(server, MODERN) as modern,
        modern.listen(tools_list_changed=True) as changes,
    ):
        assert "grown" not in [tool.name for tool in (await modern.list_tools()).tools]
        Session(server.client(), "s").execute("grow")
        await anext(changes)
        for messages in heard.values():
            assert (await messages.get()).method == "notifications/tools/list_changed"
        for client in (legacy, modern):
            assert "grown" in [tool.name for tool in (await client.list_tools()).tools]


@pytest.mark.parametrize(
    ("params", "headers", "status"),
    [
        ({}, {}, 200),
        ({"name": "fail"}, {}, 200),
        ({"arguments": {"other": 1}}, {}, 200),
        ({"arguments": [1]}, {}, 200),
        ({}, {"accept": "*/*"}, 200),
        ({}, {"mcp-name": "other"}, 400),
        ({}, {"mcp-protocol-version": "2099-01-01"}, 400),
        ({}, {"accept": "text/html"}, 406),
    ],
)
def test_a_progress_token_changes_no_answer(mcp_server, boss, params, headers, status):
    boss.submit(params.get("name", "echo"), id="c")
    client, answers = RawHttp(mcp_server, MODERN, "blind"), []
    for meta in (keyed(boss), keyed(boss, progressToken=1)):
        request = client.request("tools/call", call_params("echo", {}, meta) | params, id=1)
        request.headers.update(headers)
        response = client.http.send(request)
        assert response.status_code == status
        answers.append(response.content and response.json())
    assert answers[0] == answers[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{"arguments": [1]}, {"name": None}, {"_meta": {"toolkernel": 1}}]
)
def test_a_call_that_is_not_valid_is_refused_on_every_transport(mcp_server, era, change):
    params = call_params("echo") | change
    over_a_port = RawHttp(mcp_server, era, "agent").ask("tools/call", params, id=9)
    with RawStdio(era, "--target", mcp_server.address, "--token", "agent") as relay:
        relay.shake_hands()
        assert relay.ask("tools/call", params, id=9) == over_a_port
    assert over_a_port["error"]["code"] == INVALID_PARAMS


@pytest.mark.slow
def test_a_2025_call_needs_the_handshake_and_gets_no_field_of_2026(mcp_server):
    with RawStdio(LEGACY, "--target", mcp_server.address, "--token", "agent") as relay:
        assert relay.call("echo")["error"]["code"] == INVALID_PARAMS
        relay.shake_hands()
        result = relay.call("echo")["result"]
    assert "resultType" not in result and list(result["_meta"]) == ["toolkernel/result"]


def test_an_input_past_the_limit_is_a_result_unless_it_is_costly_to_decode(mcp_server):
    client = RawHttp(mcp_server, MODERN, "agent")
    long = client.call("echo", {"text": "x" * 3_000_000})["result"]
    assert facts(long)["errorKind"] == "validation_error"
    assert "JSON values" in client.call("echo", {"many": [0] * 250_000})["message"]
    assert client.response.status_code == 413
