"""Calls that wait: for an approver, for the client's user, or as tasks."""

import asyncio

import pytest
from mcp_types import ElicitResult

from tests.support.mcp_clients import (
    FORMS,
    LEGACY,
    MODERN,
    TASKS,
    RawHttp,
    facts,
    keyed,
    over_http,
    unkeyed,
)

APPROVED = {"approval": {"action": "accept", "content": {"approve": True}}}


def answering(questions, **answer):
    async def elicit(context, params):
        questions.put_nowait(params.message)
        return ElicitResult(**answer)

    return {"elicitation_callback": elicit}


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ({"action": "accept", "content": {"approve": True}}, "rent"),
        ({"action": "accept", "content": {"approve": False, "reason": "too dear"}}, "too dear"),
        ({"action": "decline"}, "did not run"),
    ],
)
async def test_the_user_decides(mcp_server, boss, ledger, era, answer, text):
    questions, arguments = asyncio.Queue(), ledger.noted | {"name": "rent\u202e"}
    async with over_http(mcp_server, era, "boss", **answering(questions, **answer)) as client:
        result = await client.call_tool("charge", arguments, meta=unkeyed(boss))
    assert text in result.content[0].text
    assert result.is_error == (text != "rent") == (not ledger.lines)
    question = questions.get_nowait()
    assert '"rent\\u202e"' in question and "it costs money" in question and questions.empty()
    [call] = boss.client.list_calls(session_id=boss.id).calls
    assert call.approval.decided_by == "MCP elicitation via boss"


@pytest.mark.parametrize(
    ("token", "name", "answer", "is_asked"),
    [
        ("boss", "rent", {"action": "cancel"}, True),
        ("boss", "rent", {"action": "accept", "content": {}}, True),
        ("boss", "r" * 20_000, {"action": "decline"}, False),
        ("blind", "rent", {"action": "decline"}, False),
    ],
    ids=["dismissed", "accepted blindly", "too long to show", "may not approve"],
)
async def test_otherwise_the_call_waits_for_an_approver(
    mcp_server, boss, era, token, name, answer, is_asked
):
    questions, reports = asyncio.Queue(), asyncio.Queue()

    async def on_progress(progress, total, message):
        reports.put_nowait(message)

    async with over_http(mcp_server, era, token, **answering(questions, **answer)) as client:
        calling = asyncio.create_task(
            client.call_tool("charge", {"name": name}, None, on_progress, meta=keyed(boss))
        )
        assert await reports.get() == "The call c awaits approval: it costs money"
        if is_asked:
            await questions.get()
        await client.call_tool("echo")  # The answer has been sent before this is.
        boss.decide("c", "approve")
        assert (await calling).content[0].text == name
    assert questions.empty() and boss.get().call.approval.decided_by == "boss"


async def test_a_question_is_withdrawn_when_somebody_else_decides(mcp_server, boss):
    withdrawn = asyncio.Event()

    async def elicit(context, params):
        boss.decide("c", "deny")
        try:
            await asyncio.Event().wait()
        finally:
            withdrawn.set()

    async with over_http(mcp_server, LEGACY, "boss", elicitation_callback=elicit) as client:
        result = await client.call_tool("charge", {"name": "rent"}, meta=keyed(boss))
        assert facts(result)["errorKind"] == "denied"
        await withdrawn.wait()


def test_an_answer_decides_only_the_call_that_was_asked_about(mcp_server, boss, ledger):
    client, arguments = RawHttp(mcp_server, MODERN, "boss", FORMS), ledger.noted | {"name": "rent"}
    asked = client.call("charge", arguments, unkeyed(boss))["result"]
    answer = {"requestState": asked["requestState"], "inputResponses": APPROVED}
    rival = RawHttp(mcp_server, MODERN, "rival", FORMS)
    assert "requestState" in rival.call("charge", arguments, **answer)["error"]["message"]
    assert "ALREADY_EXISTS" in client.call("charge", {"name": "x"}, **answer)["error"]["message"]
    other = client.call("charge", arguments, keyed(boss), **answer)
    assert "requestState" in other["error"]["message"]
    assert not ledger.lines
    for _ in range(2):
        assert client.call("charge", arguments, **answer)["result"]["content"][0]["text"] == "rent"
    assert ledger.lines == ["rent"]


@pytest.mark.slow
def test_a_quick_call_is_answered_and_a_slow_one_becomes_a_task(mcp_server, boss, ledger):
    client = RawHttp(mcp_server, MODERN, "blind", TASKS)
    assert client.ask("server/discover", {})["result"]["capabilities"].items() >= TASKS.items()
    boss.submit("add", {"a": 1, "b": 2}, id="quick")
    quick = client.call("add", {"a": 1, "b": 2}, keyed(boss, "quick"))["result"]
    assert quick["resultType"] == "complete"

    task, again = (client.call("charge", ledger.held, keyed(boss))["result"] for _ in range(2))
    assert (task["resultType"], task["status"], task["ttlMs"]) == ("task", "working", None)
    named = {"taskId": task["taskId"]}
    assert again["taskId"] == task["taskId"]
    polled = client.ask("tasks/get", named)["result"]
    assert (polled["resultType"], polled["status"], polled["ttlMs"]) == (
        "complete",
        "working",
        None,
    )
    assert "result" in client.ask("tasks/update", named | {"inputResponses": {}})
    ledger.release()
    boss.result()
    done = client.ask("tasks/get", named)["result"]
    assert (done["status"], done["result"]["content"][0]["text"]) == ("completed", "done")
    assert len(ledger.lines) == 1


def test_only_its_owner_can_read_or_cancel_a_task(mcp_server, boss):
    client = RawHttp(mcp_server, MODERN, "agent", TASKS)
    task = client.call("charge", {"name": "rent"}, unkeyed(boss))["result"]
    assert "awaits approval" in task["statusMessage"]
    named = {"taskId": task["taskId"]}
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        for token in ("rival", "boss"):
            other = RawHttp(mcp_server, MODERN, token, TASKS)
            assert other.ask(method, named)["error"]["code"] == -32602
        assert client.ask(method, {"taskId": "made-up"})["error"]["code"] == -32602
        assert RawHttp(mcp_server, MODERN, "agent").ask(method, named)["error"]["code"] == -32021
    assert client.ask("tasks/get", named)["result"]["status"] == "working"
    assert "result" in client.ask("tasks/cancel", named)
    boss.result("")
    cancelled = client.ask("tasks/get", named)["result"]
    assert cancelled["status"] == "cancelled" and "did not run" in cancelled["statusMessage"]


def test_a_dismissed_question_leaves_a_task(mcp_server, boss):
    client = RawHttp(mcp_server, MODERN, "boss", TASKS | FORMS)
    asked = client.call("charge", {"name": "rent"}, unkeyed(boss))["result"]
    answer = {"requestState": asked["requestState"]}
    answer["inputResponses"] = {"approval": {"action": "cancel"}}
    task = client.call("charge", {"name": "rent"}, **answer)["result"]
    assert task["status"] == "working" and "awaits approval" in task["statusMessage"]
