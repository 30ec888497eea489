"""A person records what a call did, and a plan goes on from that."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import Session, refusal
from tests.support.plans import chain, run_in, states, task
from tests.support.servers import rule
from toolkernel import EventKind, RefusedError
from toolkernel.v1 import call_pb2, kernel_pb2, operator_pb2

RULES = rule('tool == "vanish" && has(output.leak)', "deny", phase="post", reason="it leaks")
RULES += rule('tool == "vanish" && has(input.note)', "approve")


def unresolved(client, session):
    return [call.id for call in client.list_calls(session_id=session.id, unresolved=True).calls]


def resolve_task(oncall, run, id, effect, **options):
    [call] = [each.call for each in run.tasks if each.task_id == id]
    oncall.resolve(call.id, effect, session_id=call.session_id, turn=call.turn, **options)


def acting(ledger, *script):
    return {**ledger.noted, "script": script}


def test_a_resolution_is_added_and_the_result_stays(server, session, oncall):
    def stored_result():
        request = kernel_pb2.GetCallRequest(call=call_pb2.CallRef(id="c", session_id=session.id))
        return server.transport("agent").unary("GetCall", request).result.SerializeToString()

    session.execute("die", id="c")
    session.execute("hang", id="slow", timeout=0.01)
    session.execute("fail", id="failed")
    assert unresolved(oncall, session) == ["slow", "c"]
    before = stored_result()
    options = {"session_id": session.id, "output": [2**70], "reason": "it is in the dashboard"}
    resolved = oncall.resolve("c", "applied", actor="support", **options).resolution
    server.crash_and_restart()
    assert (resolved.resolved_by, resolved.output) == ("support via oncall", [2**70])
    assert session.submit("die", id="c").call.resolution == resolved
    assert (stored_result(), unresolved(oncall, session)) == (before, ["slow"])
    [listed] = oncall.list_calls(session_id=session.id, call_id="c").calls
    assert (listed.resolution.reason, listed.resolution.output_json) == (resolved.reason, "")


def test_the_first_resolution_wins(session, oncall):
    def resolve(effect):
        try:
            return oncall.resolve("c", effect, session_id=session.id, actor=effect).resolution
        except RefusedError as error:
            return str(error)

    session.execute("die", id="c")
    with ThreadPoolExecutor(8) as threads:
        answers = set(threads.map(resolve, ["applied", "none"] * 4))
    first = session.get().call.resolution
    [complaint] = answers - {first}
    assert f"already resolved as {first.effect.name} by {first.resolved_by}" in complaint
    assert len(list(watch(session, kinds=["call_resolved"]))) == 1


def watch(session, **options):
    options |= {"session_id": session.id, "stop_at_end": True}
    return session.client.watch(after_sequence=0, **options)


def test_only_a_watcher_that_names_the_kind_gets_its_event(session, oncall):
    live = session.client.watch(session_id=session.id)
    asking = session.client.watch(session_id=session.id, kinds=list(EventKind))
    session.execute("die", id="c")
    assert [next(live).kind, next(asking).kind] == ["tool_started"] * 2
    oncall.resolve("c", "none", session_id=session.id)
    session.execute("add", {"a": 1, "b": 1})
    assert [next(live).kind for _ in range(2)] == ["tool_lost", "tool_started"]
    assert [next(asking).kind for _ in range(2)] == ["tool_lost", "call_resolved"]
    assert session.steps() == ["started", "lost"]
    events = list(watch(session, call_id="c", kinds=list(EventKind)))
    assert [bool(event.call.resolution) for event in events] == [False, False, True]


@pytest.fixture(scope="module")
def lost(server):
    """The refused requests share this session, since each lost call costs a new worker."""
    session = Session(server.client(token="agent"), "lost")
    session.execute("vanish", id="c")
    session.execute("add", {"a": 1, "b": 1}, id="done")
    return session


@pytest.mark.parametrize(
    ("id", "fields", "code", "cause"),
    [
        ("nothing", {}, "NOT_FOUND", "not recorded"),
        ("running", {}, "FAILED_PRECONDITION", "has not ended"),
        ("done", {}, "FAILED_PRECONDITION", "nothing to resolve"),
        ("c", {"effect": "EFFECT_POSSIBLE"}, "INVALID_ARGUMENT", "APPLIED or NONE"),
        ("c", {"effect": "EFFECT_NONE", "output_json": "1"}, "INVALID_ARGUMENT", "no output"),
        ("c", {"output_json": "{"}, "INVALID_ARGUMENT", "not JSON"),
        ("c", {"output_json": "[" * 900 + "]" * 900}, "INVALID_ARGUMENT", "nested"),
        ("c", {"output_json": "1" * 300_000}, "INVALID_ARGUMENT", "the limit is"),
        ("c", {"output_json": '{"leak": 1}'}, "PERMISSION_DENIED", "it leaks"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_records_nothing(server, session, lost, oncall, id, fields, code, cause):
    session.submit("hang", id="running", wait=False)
    call = call_pb2.CallRef(id=id, session_id=(session if id == "running" else lost).id)
    request = operator_pb2.ResolveRequest(call=call, **{"effect": "EFFECT_APPLIED"} | fields)
    with refusal(code, cause):
        server.transport("oncall").unary("Resolve", request)
    assert unresolved(oncall, lost) == ["c"]
    session.cancel()


def test_the_output_is_masked_for_all_but_the_sender(server, session, oncall):
    boss = server.client(token="boss")
    session.submit("vanish", {"note": "n"}, id="c", wait=False)
    boss.decide("c", "approve", session_id=session.id)
    session.result()
    options = {"session_id": session.id, "output": {"card": "4242-4242"}, "reason": "4242-4242 ok"}
    seen = [
        oncall.resolve("c", "applied", **options),
        oncall.get_call("c", session_id=session.id),
        oncall.list_calls(session_id=session.id),
        boss.get_call("c", session_id=session.id),
        boss.decide("c", "approve", session_id=session.id),
        list(watch(session, kinds=["call_resolved"])),
    ]
    assert all("[redacted] ok" in repr(each) and "4242-" not in repr(each) for each in seen)
    assert session.get().call.resolution.output == {"card": "4242-4242"}


@pytest.mark.slow
@pytest.mark.parametrize(("tool_name", "script"), [("act", "die"), ("act_in_time", "hang")])
def test_a_plan_goes_on_from_the_output(server, session, oncall, ledger, tool_name, script):
    pay = task("pay", tool_name, acting(ledger, script), verify=["output.id > 0"])
    plan = chain(
        pay, task("ship", "fetch", ledger.held), task("mail", input_from={"id": "outputs.pay.id"})
    )
    run = run_in(session, plan)
    with refusal("FAILED_PRECONDITION", "resolve its call"):
        oncall.plans.resume(session.id)
    resolve_task(oncall, run, "pay", "applied", output={"id": 7})
    oncall.plans.resume(session.id, wait=False)
    session.next("tool_progress", f"{session.id}/ship")
    server.crash_and_restart()
    ledger.release()
    run = run_in(session, plan)
    assert (run.state, run.tasks[-1].output_json) == ("succeeded", '{"id":7}')
    assert len(session.client.list_calls(session_id=session.id, tool_name=tool_name).calls) == 1
    assert session.client.plans.verify_ledger(session.id)


def test_an_output_that_fails_verify_is_not_taken_twice(session, oncall, ledger):
    run = run_in(
        session,
        chain(task("pay", "act", acting(ledger, "die", "ok"), verify=["output == 'acted'"])),
    )
    resolve_task(oncall, run, "pay", "applied", output="something else")
    assert states(oncall.plans.resume(session.id)) == {"pay": "failed"}
    with refusal("FAILED_PRECONDITION"):
        oncall.plans.resume(session.id)
    assert oncall.plans.resume(session.id, retry_lost=True).state == "succeeded"
    assert len(set(ledger.lines)) == 2
