"""A model's own retry, under a new id and with no key, has no second effect."""

import pytest

from tests.support.calls import Session, eventually
from tests.support.mcp_clients import (
    FORMS,
    LEGACY,
    MODERN,
    TASKS,
    RawHttp,
    RawStdio,
    call_params,
    claudes_id,
    facts,
    unkeyed,
)
from tests.support.servers import Server, rule

YES = {"action": "accept", "content": {"repeat": True}}


def timing_out(ledger):
    """With these, `act_in_time` acts and then times out. A second run would succeed."""
    return ledger.noted | {"script": ["hang", "act"]}


def text_of(answer):
    return answer["result"]["content"][0]["text"]


def is_held(answer):
    return facts(answer["result"]).get("errorKind") == "denied" and "repeats" in text_of(answer)


def is_the_first_result(answer):
    text = text_of(answer)
    return not answer["result"]["isError"] and "never reached" in text and text.endswith("done")


def wait_until_lost(server, session_id=""):
    """No event says that the kernel has noticed the loss of a caller."""
    lost = f"SELECT 1 FROM calls WHERE caller_lost > 0 AND session_id = '{session_id}'"
    eventually(lambda: server.sql(lost))


def embedding(directory, config=""):
    """Return a server that is never started, and the arguments that embed its kernel."""
    server = Server(directory, config, store="toolkernel.db")
    return server, ["--config", directory / "toolkernel.toml"]


def test_over_http_after_a_timeout(mcp_server, ledger, era):
    first = RawHttp(mcp_server, era, "agent").call("act_in_time", timing_out(ledger))
    assert facts(first["result"])["outcome"] == "timeout"
    # A kernel with a port does not ask, since an operator can resolve the call.
    again = RawHttp(mcp_server, era, "agent", FORMS).call("act_in_time", timing_out(ledger))
    assert is_held(again) and len(ledger.lines) == 1


@pytest.mark.slow
def test_over_http_after_the_agent_is_killed_and_then_the_kernel(
    start_server, tmp_path, ledger, era
):
    server = start_server(http=True)
    with RawHttp(server, era).begin("charge", ledger.held, {}):
        pass
    if era == MODERN:  # A closed connection is a cancel, which leaves the call in doubt.
        assert Session(server.client(), "").result("").is_cancelled
        assert is_held(RawHttp(server, era).call("charge", ledger.held))
    else:
        wait_until_lost(server)
        ledger.release()
        assert is_the_first_result(RawHttp(server, era).call("charge", ledger.held))
    assert len(ledger.lines) == 1

    endless = ledger.noted | {"until": str(tmp_path / "never")}
    with RawHttp(server, era).begin("charge", endless, {}):
        server.crash_and_restart()
    assert is_held(RawHttp(server, era).call("charge", endless)) and len(ledger.lines) == 2


@pytest.mark.slow
def test_after_the_agent_is_killed_while_it_polls_a_task(mcp_server, boss, ledger):
    client = RawHttp(mcp_server, MODERN, "agent", TASKS)
    task = client.call("charge", ledger.held, unkeyed(boss))["result"]
    assert client.ask("tasks/get", {"taskId": task["taskId"]})["result"]["status"] == "working"
    wait_until_lost(mcp_server, boss.id)
    ledger.release()
    again = RawHttp(mcp_server, MODERN, "agent").call("charge", ledger.held, unkeyed(boss))
    assert is_the_first_result(again) and len(ledger.lines) == 1


@pytest.mark.slow
def test_a_task_whose_result_was_fetched_may_be_ordered_again(mcp_server, boss, ledger):
    client = RawHttp(mcp_server, MODERN, "agent", TASKS)
    task = client.call("charge", ledger.held, unkeyed(boss))["result"]
    wait_until_lost(mcp_server, boss.id)
    ledger.release()
    boss.result("")
    assert client.ask("tasks/get", {"taskId": task["taskId"]})["result"]["status"] == "completed"
    again = RawHttp(mcp_server, MODERN, "agent").call("charge", ledger.held, unkeyed(boss))
    assert text_of(again) == "done" and len(ledger.lines) == 2


@pytest.mark.slow
@pytest.mark.parametrize("is_embedded", [True, False], ids=["embedded", "target"])
def test_over_stdio(start_server, tmp_path, ledger, era, is_embedded):
    if is_embedded:
        server, arguments = embedding(tmp_path)
    else:
        server = start_server()
        arguments = ["--target", server.address]

    with RawStdio(era, *arguments) as agent:
        agent.shake_hands()
        agent.start("charge", ledger.held, {})
        agent.process.stdin.close()  # Its server outlives an agent that is killed.
        agent.process.stdout.close()
        wait_until_lost(server)
        ledger.release()
        assert agent.process.wait() == 0

    with RawStdio(era, *arguments) as agent:
        agent.shake_hands()
        assert is_the_first_result(agent.call("charge", ledger.held))
        assert len(ledger.lines) == 1

        hanging = ledger.noted | {"script": ["hang"]}
        assert facts(agent.call("act_in_time", hanging)["result"])["outcome"] == "timeout"
        assert is_held(agent.call("act_in_time", hanging))
        assert len(ledger.lines) == 2

        endless = ledger.noted | {"until": str(tmp_path / "never")}
        agent.start("charge", endless, {})
        if not is_embedded:
            server.crash_and_restart()
            assert facts(agent.answer()["result"])["outcome"] == "unknown"
            assert is_held(agent.call("charge", endless))

    if is_embedded:  # Leaving the block has killed the kernel.
        with RawStdio(era, *arguments) as agent:
            agent.shake_hands()
            assert is_held(agent.call("charge", endless))
    assert len(ledger.lines) == 3


def call_and_answer(agent, arguments, meta, *replies):
    """Give these replies to the questions about one call. Return the questions and its answer."""
    params, questions = call_params("act_in_time", arguments, meta), []
    agent.notify("tools/call", params)
    for reply in replies:
        message = agent.read()
        if agent.era == LEGACY:
            questions.append(message["params"]["message"])
            agent.send({"jsonrpc": "2.0", "id": message["id"], "result": reply})
        else:
            [(name, request)] = message["result"]["inputRequests"].items()
            questions.append(request["params"]["message"])
            state = {"requestState": message["result"]["requestState"]}
            agent.notify("tools/call", params | state | {"inputResponses": {name: reply}})
    return questions, agent.read()


@pytest.mark.slow
def test_a_kernel_with_no_port_asks_the_user(tmp_path, ledger, era):
    _, arguments = embedding(tmp_path)
    input, first, confirmed = timing_out(ledger), claudes_id(), claudes_id()
    with RawStdio(era, *arguments, capabilities=FORMS) as agent:
        agent.shake_hands()
        for _ in range(2):  # A resend is no repeat.
            _, answer = call_and_answer(agent, input, first)
            assert facts(answer["result"])["outcome"] == "timeout"
        for reply in (
            {"action": "cancel"},
            {"action": "decline"},
            {"action": "accept", "content": {}},
            {"action": "accept", "content": {"repeat": False}},
        ):
            assert is_held(call_and_answer(agent, input, {}, reply)[1])
        assert len(ledger.lines) == 1

        [question], answer = call_and_answer(agent, input, confirmed, YES)
        assert "Run act_in_time again?" in question and '["hang", "act"]' in question
        assert text_of(answer) == text_of(call_and_answer(agent, input, confirmed)[1]) == "acted"
    key, same_key = ledger.lines
    assert key == same_key


@pytest.mark.slow
def test_a_confirmed_repeat_still_needs_its_approval(tmp_path, ledger, era):
    _, arguments = embedding(tmp_path, rule('tool == "act_in_time"', "approve"))
    approval = {"action": "accept", "content": {"approve": True}}
    with RawStdio(era, *arguments, "--elicitation", capabilities=FORMS) as agent:
        agent.shake_hands()
        call_and_answer(agent, timing_out(ledger), {}, approval)
        questions, answer = call_and_answer(agent, timing_out(ledger), {}, YES, approval)
    assert [question.splitlines()[0] for question in questions] == [
        "Run act_in_time again?",
        "Run act_in_time?",
    ]
    assert text_of(answer) == "acted"
