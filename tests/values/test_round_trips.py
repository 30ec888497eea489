"""Seeded numbers and strings go through each executor and transport, and keep their meaning."""

import json
import uuid
from decimal import Decimal

import httpx2
import pytest

from tests.support.agui import Thread, results
from tests.support.browser import Browser, addresses
from tests.support.mcp_clients import ERAS, MODERN, RawHttp, RawStdio, call_params
from tests.support.over_http import path
from tests.support.plans import chain, task
from tests.support.values import LONG, documents, meaning, numbers, strings, value_of
from toolkernel import CallState, ErrorKind, Refusal, RefusedError, RunState, ToolCall

pytestmark = pytest.mark.slow  # The server that these share has every kind of executor.

PLACE = {"the": "input"}


def with_text(message, text):
    return json.dumps(message).replace(json.dumps(PLACE), text)


def events_in(response):
    """`iter_lines` would also split at U+2028, which our strings hold."""
    return [json.loads(line[5:]) for line in response.content.splitlines() if line[:5] == b"data:"]


def assert_echoes(send, **options):
    for text in documents(**options):
        assert meaning(send(text)) == meaning(text)


@pytest.mark.parametrize(
    "tool", ["echo", "cat", "post", "reply", "stdio.echo", "json.echo", "events.echo"]
)
def test_an_executor(client, tool):
    assert_echoes(lambda text: client.execute(tool, text).output_json)


def test_an_openapi_body(client):
    assert_echoes(lambda text: client.execute("api", f'{{"body": {text}}}').output_json)


def test_a_query_string(client):
    text = f'{{"n": [{",".join(numbers())}], "s": {json.dumps(strings())}}}'
    seen = client.execute("query", text).output
    assert [*map(Decimal, seen["n"])] == [*map(value_of, numbers())]
    assert seen["s"] == strings()


def test_a_commands_arguments(client):
    stdout = client.execute("printf", f'{{"text": {LONG}, "skip": 2.0}}').output["stdout"]
    assert stdout == f"--skip|2|{LONG}|"
    text = "".join(strings())
    assert client.execute("printf", {"text": text}).output["stdout"] == f"{text}|"


@pytest.mark.parametrize("tool", ["in_process", "in_thread", "in_line"])
def test_python_parameters(client, tool):
    some, whole = ",".join(numbers()), ["9007199254740993.0", "1.234567890123457e18", "2.0"]
    text = f"""{{"amounts": [{some}], "line": {{"price": {LONG}}}, "nearest": [{some}],
        "whole": [{",".join(whole)}]}}"""
    output = client.execute(tool, text).output
    assert [*map(Decimal, output["amounts"])] == [*map(value_of, numbers())]
    assert output["price"] == LONG
    assert output["nearest"] == [*map(float, numbers())]
    assert output["whole"] == [*map(Decimal, whole)]


def test_a_repair_keeps_the_digits(client):
    line = json.dumps({"price": "PRICE"}).replace('"PRICE"', LONG)
    input = {"amounts": [], "line": line, "nearest": [], "whole": []}
    reply = client.submit(ToolCall.of("in_line", input))
    assert (len(reply.call.repairs), reply.result.output["price"]) == (1, LONG)


def test_the_python_client_passes_an_output_on(client):
    assert_echoes(lambda text: client.execute("echo", client.execute("echo", text).output).content)


def test_connect_json(values_server):
    http = values_server.http("agent")

    def send(text):
        body = with_text({"call": {"toolName": "echo", "input": PLACE}}, text)
        headers = {"content-type": "application/json"}
        reply = http.post(path("Execute"), content=body, headers=headers)
        return reply.json()["result"]["outputJson"]

    assert_echoes(send)


@pytest.mark.parametrize("era", ERAS)
def test_mcp_over_http(values_server, era):
    mcp = RawHttp(values_server, era, "agent")

    def call(text):
        usual = mcp.request("tools/call", call_params("echo", PLACE))
        body = with_text(json.loads(usual.content), text).encode()
        headers = {**usual.headers, "content-length": str(len(body))}
        reply = mcp.http.send(httpx2.Request("POST", usual.url, headers=headers, content=body))
        is_json = reply.headers["content-type"] == "application/json"
        return (reply.json() if is_json else events_in(reply)[-1])["result"]

    assert_echoes(lambda text: call(text)["content"][0]["text"])
    assert "structuredContent" not in call(f'{{"n": {LONG}}}')
    assert call('{"n": 0.1}')["structuredContent"] == {"n": 0.1}
    assert "given twice" in call('{"n": 1, "n": 2}')["content"][0]["text"]


def test_mcp_on_stdio(values_server):
    with RawStdio(MODERN, "--target", values_server.address, "--token", "agent") as mcp:

        def send(text):
            line = with_text(mcp.message("tools/call", call_params("echo", PLACE)), text)
            mcp.process.stdin.buffer.write(line.encode(errors="surrogateescape") + b"\n")
            mcp.process.stdin.flush()
            return mcp.answer()["result"]["content"][0]["text"]

        assert_echoes(send)
        assert "not a character" in send('{"name": "M\udcfcller"}')


def test_ag_ui(values_server):
    http = values_server.http("agent")

    def send(text):
        thread = Thread(("echo", {}))
        thread.messages[0]["toolCalls"][0]["function"]["arguments"] = text
        return results(events_in(http.post("/ag-ui", json=thread.input())))["c0"]

    assert_echoes(send)


def test_the_command(values_server):
    text = next(documents())
    printed = values_server.cli("call", "echo", "-", "--json", "--token", "agent", input=text)
    assert meaning(printed.stdout)["result"]["output"] == meaning(text)


def test_the_consoles_form_and_the_approver(values_server, client):
    boss, text = Browser(values_server, "boss"), next(documents())
    [form] = addresses(boss.page("tool", name="asked"), "try")
    assert LONG in boss.post(form, input=text).text
    approver = values_server.client(token="boss")
    [call] = approver.list_calls(tool_name="asked", states=[CallState.AWAITING_APPROVAL]).calls
    stored = approver.get_call(call.id, session_id=call.session_id, turn=call.turn)
    assert meaning(stored.call.input_json) == meaning(text)


def test_masking_keeps_the_other_numbers_and_hides_a_long_one(values_server, client):
    pin, id = "98765432109876543.21", uuid.uuid4().hex
    client.execute("masked", f'{{"pin": {pin}, "copy": {pin}, "amount": {LONG}}}', id=id)
    seen = values_server.client(token="reader").get_call(id)
    shown = {"pin": "[redacted]", "copy": "[redacted]", "amount": Decimal(LONG)}
    assert meaning(seen.call.input_json) == meaning(seen.result.output_json) == shown


def test_inputs_that_differ_past_a_doubles_digits_are_different_calls(client):
    id, other = uuid.uuid4().hex, "12345678901234567.88"
    assert client.execute("pay", f'{{"id": {LONG}}}', id=id).output == LONG
    assert client.submit(ToolCall.of("pay", '{"id": 1234567890123456789.0e-2}', id=id)).replayed
    with pytest.raises(RefusedError) as refusal:
        client.execute("pay", f'{{"id": {other}}}', id=id)
    assert refusal.value.code is Refusal.ALREADY_EXISTS
    assert client.execute("pay", f'{{"id": {other}}}').output == other
    assert client.submit(ToolCall.of("pay", f'{{"id": {LONG}0}}')).call.repeat_of.id == id


def test_a_plan(client):
    # CEL itself refuses an integer past 64 bits.
    fitting = [n for n in numbers() if not n.lstrip("-").isdigit() or abs(int(n)) < 2**63]
    text = f'{{"numbers": [{",".join(fitting)}], "s": {json.dumps(strings())}}}'
    value = client.execute("echo", text).output
    sources = {"fact": "context", "output": "outputs.a", "item": "outputs.a.numbers[0]"}
    plan = chain(task("a", input=value), task("b", input={"fixed": value}, input_from=sources))
    run = client.plans.run(plan, facts=value)
    assert run.state is RunState.SUCCEEDED
    call = run.tasks[1].call
    stored = client.get_call(call.id, session_id=call.session_id, turn=call.turn)
    expected = dict.fromkeys(["fixed", "fact", "output"], meaning(text)) | {"item": Decimal(LONG)}
    assert meaning(stored.result.output_json) == expected
    ledger = [meaning(entry.details_json) for entry in client.plans.ledger(run.run_id)]
    assert meaning(text) in [details.get("input") for details in ledger]


def test_a_number_that_an_sdk_has_rounded_is_not_acted_on(client):
    def answer(id):
        use = {"type": "tool_use", "id": uuid.uuid4().hex, "name": "pay", "input": {"id": id}}
        reply = {"content": [use], "stop_reason": "tool_use"}
        return client.answer("anthropic", reply)[0]["content"][0]["content"][0]["text"]

    assert "write all of its digits in a string" in answer(json.loads("22345678901234567.89"))
    assert answer("22345678901234567.89") == "22345678901234567.89"
    assert [answer(each) for each in (6.02e23, 1 / 3)] == ["6.02E+23", "0.3333333333333333"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"n": 1e400}', "out of range"),
        ('{"n": 1e-400}', "out of range"),
        ('{"n": 1e-99999999999999999999999}', "out of range"),
        ('{"n": 0.%s}' % ("3" * 1000), "longer than 1,000"),
        ('{"to": "a", "to": "b"}', "'to' is given twice"),
        ('{"n": 1.5, "n": "1.5"}', "'n' is given twice"),
        ('{"rows": [{"n": 1, "\\u006e": true}], "time": "1\\u003a30"}', "'n' is given twice"),
    ],
    ids=lambda text: text[:30],
)
def test_what_cannot_arrive_is_refused(client, text, cause):
    result = client.execute("echo", text)
    assert result.error.kind is ErrorKind.VALIDATION_ERROR
    assert cause in result.content


def test_a_repeated_key_that_loses_nothing_is_accepted(client):
    assert client.execute("echo", '{"n": 1, "n": 1}').output_json == '{"n":1}'
