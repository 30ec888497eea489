"""The AG-UI adapter, held against the 1.0 specification."""

import asyncio
import json

import pytest
from ag_ui.core import RunAgentInput

from tests.support.agui import (
    CONFIG,
    Thread,
    abandon,
    answer,
    charge,
    ending,
    front_end,
    interrupts,
    results,
    states,
)
from tests.support.calls import Session
from tests.support.servers import Server
from toolkernel import AsyncClient, CallState, EventKind
from toolkernel.agui import Adapter, parse_input


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("agui"), CONFIG)
    yield server.start()
    server.close()


@pytest.fixture
def run(server):
    """Each run has a host of its own, whose event loop ends with it."""

    async def serve(input, approver):
        async with (
            AsyncClient(server.address, token="agent") as kernel,
            AsyncClient(server.address, token=approver) as approving,
        ):
            adapter = Adapter(kernel, approver=approving if approver else None)
            events = adapter.run(parse_input(json.dumps(input)))
            return [event.model_dump(mode="json", by_alias=True) async for event in events]

    return lambda input, approver="host": asyncio.run(serve(input, approver))


@pytest.mark.parametrize("role", [None, "assistant", "reasoning", "system", "developer"])
def test_every_unanswered_call_since_the_users_last_message_runs(run, ledger, role):
    thread = Thread(charge(ledger, "stale"))
    thread.say("user")
    for n, name in enumerate(["first", "answered", "last"], start=1):
        thread.ask(charge(ledger, name), first=n)
        if role:
            thread.say(role)
    thread.ask(("confirm", {}), first=4)
    thread.reply("c2")
    input = thread.input(tools=front_end("confirm"))
    events = run(input)
    assert list(results(events).items()) == [("c1", "first"), ("c3", "last")]
    assert events[-1]["outcome"] == {"type": "success", "pendingToolCallIds": ["c4"]}
    assert run(input) == events

    del thread.messages[:2]  # A call keeps its key when the history is trimmed, or grows.
    thread.say("assistant")
    assert results(run(thread.input("r2", tools=front_end("confirm")))) == results(events)
    assert sorted(ledger.lines) == ["first", "last"]


def test_one_resume_answers_the_interrupts_of_several_messages(run, ledger):
    thread = Thread(charge(ledger, "large"))
    thread.ask(charge(ledger, "large"), first=1)
    assert interrupts(run(thread.input())) == ["c0", "c1"]
    thread.say("assistant")
    events = run(thread.input("r2", answer("c0"), answer("c1", False)))
    assert (ending(events), results(events)["c0"]) == ("success", "large")
    assert "denied" in results(events)["c1"] and ledger.lines == ["large"]


def test_a_users_message_starts_no_earlier_call_and_strands_none(run, server, ledger):
    unsent = Thread(charge(ledger, "small"), ("confirm", {}))
    unsent.say("user")
    assert run(unsent.input(tools=front_end("confirm")))[-1]["outcome"] == {"type": "success"}
    assert states(server, unsent) == {}

    paused = Thread(charge(ledger, "large"))
    run(paused.input())
    paused.say("user")
    assert results(run(paused.input("r2", answer()))) == {"c0": "large"}


def test_two_new_calls_may_not_share_an_id(run, ledger):
    thread = Thread(charge(ledger, "first"))
    alone = thread.input()
    thread.ask(charge(ledger, "second"))
    assert ending(run(thread.input("r2"))) == "INVALID_ARGUMENT"
    assert ledger.lines == []
    assert results(run(alone)) == {"c0": "first"}
    assert results(run(thread.input("r2"))) == {"c0": "second"}
    assert ledger.lines == ["first", "second"]


def test_calls_to_the_front_ends_tools_are_left_to_it(run, server, ledger):
    thread = Thread(("confirm", {}), charge(ledger, "small"), ("echo", {}))
    events = run(thread.input(tools=front_end("echo", "confirm")))
    assert events[-1]["outcome"] == {"type": "success", "pendingToolCallIds": ["c0", "c2"]}
    assert results(events) == {"c1": "small"}
    assert states(server, thread) == {"c1": CallState.COMPLETED}
    assert run(thread.input(tools=front_end("echo", "confirm"))) == events


def test_a_run_may_leave_the_kernel_nothing_to_do(run):
    thread = Thread(("confirm", {}))
    events = run(thread.input(tools=front_end("confirm")))
    assert events[-1]["outcome"] == {"type": "success", "pendingToolCallIds": ["c0"]}
    thread.reply("c0")
    assert run(thread.input("r2", tools=front_end("confirm")))[-1]["outcome"] == {"type": "success"}


def test_the_front_end_cannot_take_over_a_paused_call(run, ledger):
    thread = Thread(charge(ledger, "large"))
    run(thread.input())
    assert interrupts(run(thread.input("r2", tools=front_end("charge")))) == ["c0"]


def test_interrupts_that_a_resume_leaves_out_stay_open(run, ledger):
    thread = Thread(charge(ledger, "large"), charge(ledger, "large"))
    assert interrupts(run(thread.input())) == ["c0", "c1"]
    assert interrupts(run(thread.input("r2"))) == ["c0", "c1"]
    partial = run(thread.input("r3", answer("c1")))
    assert (interrupts(partial), results(partial)) == (["c0"], {"c1": "large"})
    thread_before = thread.input("r3", answer("c1"))
    thread.reply("c1")
    assert ending(run(thread.input("r4", answer("c0", False)))) == "success"
    assert run(thread_before) == partial
    assert ledger.lines == ["large"]


def test_an_answer_to_an_unknown_interrupt_is_ignored_with_a_warning(run, ledger, caplog):
    thread = Thread(charge(ledger, "small"))
    assert ending(run(thread.input("r1", answer("unknown"), answer("")))) == "success"
    assert "'unknown'" in caplog.text
    assert ledger.lines == ["small"]


def test_an_old_answer_never_approves_a_new_call_of_the_same_id(run, ledger):
    thread = Thread(charge(ledger, "large"))
    run(thread.input())
    run(thread.input("r2", answer()))
    thread.reply("c0")
    thread.ask(charge(ledger, "large"))
    for _ in range(2):
        assert interrupts(run(thread.input("r3", answer()))) == ["c0"]
    assert ledger.lines == ["large"]


def test_an_answer_that_cannot_safely_be_ignored_is_refused(run, server, ledger):
    unasked = Thread(charge(ledger, "small"))
    assert ending(run(unasked.input("r1", answer(approved=False)))) == "BAD_RESUME"
    assert states(server, unasked) == {}

    moved_on = Thread(charge(ledger, "large"))
    run(moved_on.input())
    moved_on.say("user")
    moved_on.ask()
    assert ending(run(moved_on.input("r2", answer()))) == "BAD_RESUME"
    assert ledger.lines == []


@pytest.mark.parametrize("edited", [{"name": "small"}, {}])
def test_an_approval_with_edited_arguments_is_refused_and_nothing_runs(run, server, ledger, edited):
    thread = Thread(charge(ledger, "large"), charge(ledger, "large"))
    run(thread.input())
    for _ in range(2):
        events = run(thread.input("r2", answer("c0"), answer("c1", editedArgs=edited)))
        assert ending(events) == "BAD_RESUME"
        assert "editedArgs" in events[-1]["message"]
    beside = answer("c0") | {"editedArgs": edited}
    assert ending(run(thread.input("r2", beside))) == "BAD_RESUME"
    assert set(states(server, thread).values()) == {CallState.AWAITING_APPROVAL}
    corrected = answer("c0", editedArgs=None), answer("c1", False, editedArgs=edited)
    assert ending(run(thread.input("r2", *corrected))) == "success"
    assert ledger.lines == ["large"]


@pytest.mark.parametrize("entry", [answer(), answer(approved=False), abandon()])
def test_every_kind_of_answer_needs_the_approvers_role(run, server, ledger, entry):
    thread = Thread(charge(ledger, "large"))
    run(thread.input())
    assert ending(run(thread.input("r2", entry), approver="agent")) == "PERMISSION_DENIED"
    assert ending(run(thread.input("r2", entry), approver=None)) == "BAD_RESUME"
    assert states(server, thread) == {"c0": CallState.AWAITING_APPROVAL}
    expected = "cancelled" if entry == abandon() else "success"
    assert ending(run(thread.input("r2", entry))) == expected


def test_abandoning_an_expired_interrupt_is_not_a_failure(run, server, ledger):
    thread = Thread(charge(ledger, "urgent"))
    run(thread.input())
    Session(server.client(token="reader"), thread.id).result("c0")
    assert ending(run(thread.input("r2", abandon()))) == "cancelled"
    assert ending(run(thread.input("r3", answer()))) == "DENIED"
    assert ledger.lines == []


@pytest.mark.parametrize("declared", [None, "1.0", "1.10", "next"])
def test_a_run_declares_its_own_version(run, caplog, declared):
    thread = Thread()
    events = run(thread.input(protocolVersion=declared, parentRunId="parent"))
    assert events[0] == {
        "type": "RUN_STARTED",
        "threadId": thread.id,
        "runId": "r1",
        "parentRunId": "parent",
        "protocolVersion": "1.0",
    }
    assert ending(events) == "success"
    assert ("declares the version" in caplog.text) == (declared in ("1.10", "next"))


async def test_a_newer_major_version_is_refused_before_the_run_starts(server, ledger):
    thread = Thread(charge(ledger, "small"))
    input = RunAgentInput.model_validate(thread.input(protocolVersion="2.0"))
    async with AsyncClient(server.address, token="agent") as kernel:
        [only] = [event async for event in Adapter(kernel).run(input)]
    assert only.code == "UNSUPPORTED_VERSION"
    assert states(server, thread) == {}


def test_what_a_newer_client_adds_does_not_fail_the_run(run, ledger, caplog):
    thread = Thread(charge(ledger, "small"))
    parts = [{"type": "hologram"}, {"type": "text", "text": "Hello."}]
    thread.messages[:0] = [{"role": "narrator"}, {"id": "u", "role": "user", "content": parts}]
    assert results(run(thread.input(mood="calm"))) == {"c0": "small"}
    assert all(name in caplog.text for name in ("hologram", "narrator", "mood"))


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("{", "not JSON"),
        ('{"threadId": "\\ud800"}', "not JSON"),
        ("[" * 5000, "not JSON"),
        ("[]", "not a JSON object"),
        ('{"threadId": "t", "messages": []}', "runId"),
        ('{"threadId": "t", "runId": "r", "messages": [{"role": 1}]}', "messages.0"),
        (
            '{"threadId": "t", "runId": "r", "messages": [], "protocolVersion": 1}',
            "protocolVersion",
        ),
        ('{"protocolVersion": "2.0"}', "2.0 is not served"),
        (json.dumps({"threadId": "t", "runId": "r", "messages": [0] * 10_001}), "10,001 faults"),
    ],
    ids=range(9),
)
def test_a_malformed_input_is_refused_by_name(body, fault):
    with pytest.raises(ValueError, match=fault):
        parse_input(body)


def test_a_state_that_is_not_an_object_is_not_replaced(run):
    events = run(Thread(("echo", {})).input(state=["a", "list"]))
    assert [e["type"] for e in events] == ["RUN_STARTED", "TOOL_CALL_RESULT", "RUN_FINISHED"]


def test_a_host_that_shuts_down_cancels_no_call(run, server, ledger):
    thread = Thread(("charge", ledger.held))
    watcher = Session(server.client(token="reader"), thread.id)

    async def serve_until_the_call_runs():
        async with AsyncClient(server.address, token="agent") as kernel:
            before = asyncio.all_tasks()
            await anext(Adapter(kernel).run(parse_input(json.dumps(thread.input()))))
            [work] = asyncio.all_tasks() - before
            await asyncio.to_thread(watcher.next, EventKind.TOOL_PROGRESS)
            work.cancel()
            await asyncio.wait([work])

    asyncio.run(serve_until_the_call_runs())
    ledger.release()
    assert results(run(thread.input())) == {"c0": "done"}
    assert len(ledger.lines) == 1
