"""Finding calls and runs."""

from tests.support.calls import refusal
from tests.support.plans import chain, task
from tests.support.servers import rule
from toolkernel import ExecutionContext, ToolCall
from toolkernel.v1.kernel_pb2 import WatchEventsRequest
from toolkernel_server.cli.read_commands import every_call

RULES = rule('tool == "charge"', "approve")


def test_calls_by_outcome_effect_and_caller(session):
    def ids(**filters):
        return [call.id for call in every_call(session.client, session_id=session.id, **filters)]

    ann = ExecutionContext(caller_id="user 7")
    session.execute("echo", id="ok", context=ann)
    session.execute("echo", {"v": "x" * 20_000}, id="large", context=ann)
    session.execute("die", id="lost", context=ExecutionContext(metadata={"caller_id": "user 7"}))
    session.execute("fail", id="failed")
    session.execute("nope", id="never", context=ann)
    session.submit("charge", id="paused", wait=False)
    assert ids(outcomes=["unknown", "success"]) == ["lost", "large", "ok"]
    assert ids(effects=["possible"], page_size=1) == ["failed", "lost"]
    assert ids(effects=["none"]) == ["never"]
    assert ids(caller_id="user 7", page_size=1) == ["never", "large", "ok"]
    assert ids(caller_id="user 7", outcomes=["failure"], effects=["none"]) == ["never"]
    with refusal("INVALID_ARGUMENT", "no call has both"):
        ids(states=["running"], outcomes=["success"])


def test_a_narrow_filter_reads_a_bounded_run_of_rows_for_each_page(session):
    session.execute("echo", id="old", context=ExecutionContext(caller_id="rare"))
    for _ in range(3):
        session.client.execute_batch([ToolCall.of("nope")] * 700)
    first = session.client.list_calls(caller_id="rare")
    assert first.calls == () and first.next_page_token
    assert [call.id for call in every_call(session.client, caller_id="rare")] == ["old"]


def test_runs_by_session_and_state(session):
    plans, context = session.client.plans, ExecutionContext(session_id=session.id)
    for id, tool_name in (("good", "echo"), ("bad", "fail"), ("paused", "charge")):
        plan = chain(task("a", tool_name)) | {"id": f"plan {id}"}
        plans.run(plan, run_id=id, context=context, through_approvals=False)
    plans.run(chain(task("a")), run_id="elsewhere")

    def listed(**filters):
        page = plans.list_runs(**filters)
        rest = (
            listed(**filters | {"page_token": page.next_page_token}) if page.next_page_token else []
        )
        return [(run.run_id, run.state) for run in page.runs] + rest

    ours = [("paused", "awaiting_approval"), ("bad", "failed"), ("good", "succeeded")]
    assert listed(session_id=session.id, page_size=2) == ours
    assert listed(states=["succeeded"], page_size=1) == [("elsewhere", "succeeded"), ours[2]]
    [bad] = plans.list_runs(states=["failed"]).runs
    assert (bad.plan_id, bad.created_at < bad.ended_at) == ("plan bad", True)
    plans.cancel("paused")
    plans.run(plan, run_id="paused", context=context)
    assert listed(states=["cancelled"]) == [("paused", "cancelled")]
    with refusal("INVALID_ARGUMENT", "page_token"):
        plans.list_runs(page_token="x")


def test_a_call_says_who_sent_it_and_under_which_key(session, oncall):
    key = session.execute("whereabouts", id="c").output["key"]
    stored = oncall.get_call("c", session_id=session.id)
    assert (stored.sent_by, stored.idempotency_key) == ("agent", key)


def test_a_watch_of_exactly_one_call(server, session):
    for session_id, turn in (("", 1), (session.id, 0), ("", 0), ("", 2)):
        session.client.execute("echo", id=session.id, session_id=session_id, turn=turn)

    def watched(id, **more):
        request = WatchEventsRequest(call={"id": id}, after_sequence=0, stop_at_end=True, **more)
        responses = server.transport("agent").stream("WatchEvents", request, 20)
        return [(e.call.session_id, e.call.turn) for each in responses for e in each.events]

    assert (watched(session.id), watched("nope")) == ([("", 0)] * 2, [])
    with refusal("INVALID_ARGUMENT", "not both"):
        watched(session.id, session_id="s")
