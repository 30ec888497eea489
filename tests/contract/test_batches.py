from concurrent.futures import ThreadPoolExecutor

from tests.support.calls import refusal
from toolkernel import Effect, Outcome
from toolkernel.v1 import call_pb2
from toolkernel.v1.kernel_pb2 import WAIT_NONE, ExecuteBatchRequest


def test_results_come_in_request_order_and_fates_are_separate(session):
    calls = [session.call("die"), session.call("nope"), session.call("add", {"a": 1, "b": 2})]
    outcomes = [result.outcome for result in session.client.execute_batch(calls)]
    assert outcomes == [Outcome.UNKNOWN, Outcome.FAILURE, Outcome.SUCCESS]
    assert session.client.execute_batch([]) == []


def test_each_item_is_sent_when_it_is_ready(server, session):
    calls = [call_pb2.ToolCall(id=n, tool_name=n, session_id=session.id) for n in ("hang", "echo")]
    stream = server.stub().ExecuteBatch(ExecuteBatchRequest(calls=calls))
    assert [item.index for item in next(stream).items] == [1]
    [again] = server.stub().ExecuteBatch(ExecuteBatchRequest(calls=calls, wait=WAIT_NONE))
    assert [(i.replayed, i.HasField("result")) for i in again.items] == [
        (True, False),
        (True, True),
    ]
    session.cancel()
    assert [item.index for response in stream for item in response.items] == [0]


def test_max_concurrency_of_one_runs_them_in_order(session, ledger):
    names = [f"n{number}" for number in range(20)]
    calls = [session.call("charge", {**ledger.noted, "name": name}) for name in names]
    session.client.execute_batch(calls, max_concurrency=1)
    assert ledger.lines == names
    kinds = [e.kind for e in session.events() if e.kind in ("tool_started", "tool_completed")]
    assert kinds == ["tool_started", "tool_completed"] * 20


def test_a_call_that_was_already_running_keeps_its_place_in_the_order(session, ledger):
    session.start("charge", ledger.held, id="a")
    calls = [session.call("charge", ledger.held, id="a"), session.call("echo", id="b")]
    with ThreadPoolExecutor() as threads:
        batch = threads.submit(session.client.execute_batch, calls, max_concurrency=1)
        session.next("tool_queued", "b")
        ledger.release()
        assert all(result.is_success for result in batch.result())


def test_cancelling_a_finished_a_running_and_a_queued_call(session, ledger):
    calls = [session.call("echo"), *[session.call("charge", ledger.held)] * 2]
    with ThreadPoolExecutor() as threads:
        batch = threads.submit(session.client.execute_batch, calls, max_concurrency=1)
        session.next("tool_progress")
        assert session.cancel(reason="the user left") == 2
        results = batch.result()
    assert [(result.outcome, result.effect) for result in results] == [
        (Outcome.SUCCESS, Effect.APPLIED),
        (Outcome.CANCELLED, Effect.POSSIBLE),
        (Outcome.CANCELLED, Effect.NONE),
    ]
    assert all(result.content for result in results)


def test_fail_fast_cancels_the_rest_with_the_reason(session, ledger):
    calls = [
        session.call("hang"),
        session.call("fail", id="bad"),
        session.call("charge", ledger.noted),
    ]
    running, failed, queued = session.client.execute_batch(calls, max_concurrency=2, fail_fast=True)
    assert failed.is_failure
    assert (running.is_cancelled, queued.is_cancelled) == (True, True)
    assert "'bad'" in queued.content
    assert not ledger.lines


def test_fail_fast_starts_nothing_beside_a_call_that_cannot_run(session, ledger):
    calls = [session.call("charge", ledger.noted), session.call("nope")]
    first, _ = session.client.execute_batch(calls, fail_fast=True)
    assert (first.outcome, first.effect) == (Outcome.CANCELLED, Effect.NONE)


def test_fail_fast_spares_a_call_that_the_batch_only_attached_to(session, ledger):
    session.start("charge", ledger.held, id="a")
    calls = [session.call("charge", ledger.held, id="a"), session.call("fail", id="b")]
    with ThreadPoolExecutor() as threads:
        batch = threads.submit(session.client.execute_batch, calls, fail_fast=True)
        session.result("b")
        ledger.release()
        assert batch.result()[0].is_success


def test_a_conflict_or_a_repeated_key_refuses_the_batch_whole(session, ledger):
    session.execute("echo", id="taken")
    fresh = session.call("one_by_one", ledger.noted, id="fresh")
    with refusal("ALREADY_EXISTS", "taken"):
        session.client.execute_batch([fresh, session.call("hang", id="taken")])
    with refusal("INVALID_ARGUMENT", "twice"):
        session.client.execute_batch([fresh, fresh])
    with refusal("NOT_FOUND"):
        session.get("fresh")
    assert not ledger.lines
    assert session.client.submit(fresh).result.is_success  # Its place in line was given back.


def test_fail_fast_heeds_a_call_that_the_batch_attached_to(session, ledger):
    session.start("charge", ledger.held, id="a")
    calls = [session.call("charge", ledger.held, id="a"), session.call("echo", id="b")]
    with ThreadPoolExecutor() as threads:
        batch = threads.submit(
            session.client.execute_batch, calls, max_concurrency=1, fail_fast=True
        )
        session.next("tool_queued", "b")
        session.cancel("a")
        assert [result.effect for result in batch.result()] == [Effect.POSSIBLE, Effect.NONE]
