"""What every adapter must do, with its real framework and a scripted model; see harness.py."""

import json
import uuid
from pathlib import Path

import pytest

from tests.interop.agents.harness import FRAMEWORKS, AgentProcess, Conversation, texts_in
from tests.interop.clients.harness import ClientError
from tests.support.calls import Session
from tests.support.servers import ROOT, Server, executor, rule, token

CONFIG = (
    token("agent", roles=["execute", "watch"])
    + token("boss", roles=["execute", "watch", "approve"])
    + rule('tool == "charge" && input.name.startsWith("rent")', "approve", reason="it is large")
    + rule('tool == "fetch"', "approve")
    + executor("python", module=ROOT / "tests/support/dialect_tools.py")
)


def only(*prefixes, but=()):
    """Choose the frameworks that a scenario applies to."""
    chosen = [each for each in FRAMEWORKS if each.name.startswith(prefixes or "")]
    chosen = [each for each in chosen if each.name not in but]
    return pytest.mark.parametrize("process", chosen, ids=lambda each: each.name, indirect=True)


# The OpenAI Agents SDK requires a model to give each call of one run an id of its own.
REUSES_IDS_WITHIN_A_RUN = only("langgraph", "pydantic", "ai")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"), CONFIG)
    yield server.start()
    server.close()


@pytest.fixture(scope="module")
def processes():
    started = {}
    yield started
    for process in started.values():
        process.kill()


@pytest.fixture(params=FRAMEWORKS, ids=lambda framework: framework.name)
def process(request, build, processes):
    driver = request.param
    return processes.setdefault(driver.name, AgentProcess(driver, *build(driver.build)))


@pytest.fixture
def session(server):
    with server.client(token="boss") as client:
        yield Session(client, uuid.uuid4().hex)


@pytest.fixture
def agent(process, server, session, tmp_path):
    store = str(tmp_path / "store")
    return Conversation(process, target=server.address, session=session.id, store=store)


def charge(ledger, name="tea"):
    return ["charge", ledger.held | {"name": name}]


def unfinished(session):
    """Return the name in the input of each call that could still act."""
    states = ["pending", "awaiting_approval", "running"]
    page = session.client.list_calls(session_id=session.id, states=states)
    return [session.get(call.id).call.input["name"] for call in page.calls]


def edit(agent, ledger, name):
    """Change the paused call's input, and resume. Pydantic AI takes an edit with an approval."""
    answer = None if agent.process.name.startswith("langgraph") else True
    return agent.run(edit=charge(ledger, name)[1], answer=answer, approver="boss")


def kill_once_the_tool_has_acted(agent, session, ledger, after=0):
    """The tool goes on to succeed, but the agent dies before it can save the result."""
    id = session.next("tool_progress", after=after).call.id
    agent.process.kill()
    ledger.release()
    assert session.result(id).is_success


def test_the_kernels_tools_work_beside_local_ones(agent, session):
    [alias] = [tool.alias for tool in session.client.list_tools() if tool.name == "fs.read"]
    calls = [["add", {"a": 2, "b": 3}], ["shout", {"text": "hi"}], [alias, {}]]
    calls += [["fail", {"message": "no stock"}], ["add", {"a": "two"}]]
    saw = agent.run(*calls)["saw"]
    assert sorted(result["id"] for result in saw) == [f"call_{n}" for n in range(5)]
    *successes, failure, bad_input = texts_in({"saw": saw})
    assert successes == ["5", "HI", "dotted"]
    assert "no stock" in failure and "is a required property" in bad_input
    assert len(session.client.list_calls(session_id=session.id).calls) == 4


def test_the_agent_is_killed_after_its_tool_has_acted(agent, session, ledger):
    agent.start(charge(ledger))
    kill_once_the_tool_has_acted(agent, session, ledger)
    resumed = agent.start()
    assert texts_in(resumed.value()) == ledger.lines == ["tea"]
    assert {"asked": True} not in resumed.items


def test_the_kernel_is_killed_while_the_tool_runs(agent, server, session, ledger):
    run = agent.start(charge(ledger))
    id = session.next("tool_progress").call.id
    server.crash_and_restart()
    ledger.release()
    [text] = texts_in(run.value())
    result = session.result(id)
    assert result.outcome == "unknown" and result.content.splitlines()[-1] in text
    assert ledger.lines == ["tea"]


def test_both_are_killed_across_an_approval(agent, server, session, ledger):
    assert agent.run(charge(ledger, "rent"), ["add", {"a": 1, "b": 1}]) == {"paused": 1}
    server.crash_and_restart()
    assert ledger.lines == []
    agent.start(answer=True, approver="boss")
    kill_once_the_tool_has_acted(agent, session, ledger)
    server.crash_and_restart()
    assert agent.texts() == ["rent", "2"]
    assert ledger.lines == ["rent"]
    assert session.next("approval_decided").call.approval.decided_by == "boss"


def test_a_reused_id_is_a_new_call_and_trimming_changes_no_key(agent, session, ledger):
    ledger.release()
    assert agent.texts(charge(ledger)) == ["tea"]
    first_turn = session.next("tool_completed")
    Path(ledger.held["until"]).unlink()
    agent.start(charge(ledger))
    kill_once_the_tool_has_acted(agent, session, ledger, after=first_turn.sequence)
    assert agent.texts(trim=True) == ["tea"]
    assert ledger.lines == ["tea"] * 2
    assert agent.texts(charge(ledger), trim=True) == ["tea"]
    assert ledger.lines == ["tea"] * 3


@REUSES_IDS_WITHIN_A_RUN
def test_an_id_that_is_reused_within_a_run_is_a_new_call(agent, ledger):
    ledger.release()
    assert agent.texts(charge(ledger), rounds=2) == ledger.lines == ["tea"] * 2


@REUSES_IDS_WITHIN_A_RUN
def test_an_approval_does_not_pass_to_a_later_call_with_its_id(agent, ledger):
    ledger.release()
    assert agent.run(charge(ledger, "rent"), rounds=2) == {"paused": 1}
    assert agent.run(answer=True, approver="boss", rounds=2) == {"paused": 1}
    assert ledger.lines == ["rent"]
    assert agent.texts(answer=True, approver="boss", rounds=2) == ledger.lines == ["rent"] * 2


def test_each_of_two_paused_calls_gets_its_approval(agent, ledger):
    ledger.release()
    assert agent.run(charge(ledger, "rent-a"), charge(ledger, "rent-b")) == {"paused": 2}
    assert agent.texts(answer=True, approver="boss") == ["rent-a", "rent-b"]
    assert sorted(ledger.lines) == ["rent-a", "rent-b"]


@pytest.mark.parametrize("approver", ["boss", None])
def test_a_denied_call_can_never_run(agent, session, ledger, approver):
    assert agent.run(charge(ledger, "rent")) == {"paused": 1}
    assert agent.texts(answer=False, approver=approver) != ["rent"]
    assert unfinished(session) == []
    assert ledger.lines == []


@only("langgraph", "pydantic", "openai")  # In the AI SDK, a request takes only one answer.
def test_a_denial_ends_a_call_that_an_earlier_resume_could_not_approve(agent, session, ledger):
    assert agent.run(charge(ledger, "rent")) == {"paused": 1}
    run = agent.start(answer=True)
    id = session.next("approval_requested").call.id
    if agent.process.name.startswith(("langgraph", "pydantic")):
        assert run.value() == {"paused": 1}
    agent.process.kill()
    ledger.release()
    assert agent.texts(answer=False, approver="boss") != ["rent"]
    assert session.get(id).result.effect == "none"


def test_without_an_approver_a_call_is_decided_elsewhere(agent, session, ledger):
    ledger.release()
    assert agent.run(charge(ledger, "rent")) == {"paused": 1}
    run = agent.start(answer=True)
    # The other frameworks cannot pause a call that they have approved, so it waits.
    pauses_again = agent.process.name.startswith(("langgraph", "pydantic"))
    assert not pauses_again or run.value() == {"paused": 1}
    id = session.next("approval_requested").call.id
    assert ledger.lines == []
    session.decide(id, "approve", actor="elsewhere")
    assert (agent.texts(answer=True) if pauses_again else texts_in(run.value())) == ["rent"]
    assert ledger.lines == ["rent"]


@only("langgraph", "pydantic", "ai")
def test_the_model_learns_of_a_call_that_ran_before_its_denial(agent, session, ledger):
    ledger.release()
    assert agent.run(charge(ledger, "rent")) == {"paused": 1}
    session.decide(session.next("approval_requested").call.id, "approve")
    assert agent.texts(answer=False, approver="boss") == ledger.lines == ["rent"]


@only("langgraph", "pydantic")
def test_an_edit_withdraws_a_paused_call_and_is_judged_anew(agent, session, ledger):
    ledger.release()
    assert agent.run(charge(ledger, "rent"), ["add", {"a": 1, "b": 1}]) == {"paused": 1}
    for name in ("rent-b", "rent-c", "rent"):
        assert edit(agent, ledger, name) == {"paused": 1}
        assert unfinished(session) == [name]
    assert texts_in(edit(agent, ledger, "tea")) == ["tea", "2"]
    assert (ledger.lines, unfinished(session)) == (["tea"], [])


@only("langgraph", "pydantic")
@pytest.mark.parametrize("answer", [True, False])
def test_an_answer_decides_the_edited_call(agent, session, ledger, answer):
    ledger.release()
    assert agent.run(charge(ledger, "rent")) == {"paused": 1}
    assert edit(agent, ledger, "rent-b") == {"paused": 1}
    # Pydantic AI does not keep an edit in its history.
    again = charge(ledger, "rent-b")[1] if agent.process.name == "pydantic-ai" else None
    [text] = agent.texts(answer=answer, approver="boss", edit=again)
    assert (text == "rent-b") is answer
    assert (ledger.lines, unfinished(session)) == (["rent-b"] if answer else [], [])


@only("ai")
def test_an_approval_with_an_edit_withdraws_the_call(agent, session, ledger):
    ledger.release()
    assert agent.run(charge(ledger, "rent")) == {"paused": 1}
    [text] = texts_in(edit(agent, ledger, "rent-b"))
    assert "was changed" in text and "Call it again" in text
    assert (ledger.lines, unfinished(session)) == ([], [])


@only("langgraph", "pydantic", "ai")
@pytest.mark.parametrize("has_ended", [True, False])
def test_an_edit_that_comes_too_late_does_not_run(agent, session, ledger, has_ended):
    assert agent.run(charge(ledger, "rent")) == {"paused": 1}
    id = session.decide(session.next("approval_requested").call.id, "approve").id
    session.next("tool_progress")
    if has_ended:
        ledger.release()
        session.result(id)
    [text] = texts_in(edit(agent, ledger, "tea"))
    assert "had already started" in text and ("result: rent" in text) is has_ended
    ledger.release()
    assert session.result(id).is_success
    assert ledger.lines == ["rent"]


@only("langgraph", "pydantic", "openai-chat")  # The SDK refuses a cut reply of the Responses API.
def test_a_call_that_was_cut_short_is_not_run(agent, session, ledger):
    ledger.release()
    whole, cut = agent.texts(charge(ledger), ["one_by_one", {}], cut=True)
    assert whole == "tea" and "not valid JSON" in cut
    assert [event.kind for event in session.events()].count("tool_started") == 1


@only("ai")
@pytest.mark.parametrize("tool", ["echo", "fetch"])
def test_a_cut_reply_ends_the_run_with_nothing_to_approve(agent, session, tool):
    assert agent.run([tool, {}], cut=True) == {"paused": 0}
    assert session.events() == []


@only("openai")
@pytest.mark.parametrize("name", ["tea", "rent"])
def test_a_call_that_a_guardrail_blocks_is_never_sent(agent, session, ledger, name):
    if name == "rent":
        assert agent.run(charge(ledger, name), guard=True) == {"paused": 1}
        assert agent.texts(answer=True, approver="boss", guard=True) == ["blocked"]
    else:
        assert agent.texts(charge(ledger, name), guard=True) == ["blocked"]
    assert session.events() == []


def test_cancelling_the_run_stops_the_tool(agent, session, ledger):
    run = agent.start(charge(ledger), abortable=True)
    id = session.next("tool_progress").call.id
    agent.process.start("abort")
    with pytest.raises(ClientError, check=lambda error: error.kind == "aborted"):
        run.value()
    assert session.result(id).is_cancelled


@only(but=["ai-6-generate"])  # generateText has no stream to put it in.
def test_progress_comes_while_the_tool_runs(agent, session, ledger):
    run = agent.start(charge(ledger))
    assert run.next_item() == {"asked": True}
    assert run.next_item() == {"progress": session.next("tool_progress").message}
    ledger.release()
    assert texts_in(run.value()) == ["tea"]


@only(but=["openai-chat"])  # Chat Completions takes no image in a tool's result.
def test_the_model_gets_images_under_their_true_types(agent):
    [result] = agent.run(["show", {"files": ["large", "jpeg", "html"]}])["saw"]
    assert result["images"] == ["image/png", "image/jpeg"]


def test_a_secret_reaches_the_tool_and_is_not_saved(agent, tmp_path):
    [text] = agent.texts(["leak", {}], secrets={"key": "hush-hush"})
    assert json.loads(text)["length"] == 9
    assert not any(b"hush-hush" in file.read_bytes() for file in tmp_path.glob("store*"))


@only("langgraph", "pydantic", "openai")
def test_a_large_number_is_sent_as_the_model_wrote_it_or_is_refused(agent):
    """LangChain keeps none of the model's text."""
    [text] = agent.texts(["echo", {"n": 1.2345678901234568e16}])
    is_parsed = agent.process.name.startswith("langgraph")
    assert ("digits in a string" if is_parsed else '{"n":1.2345678901234568e+16}') in text
