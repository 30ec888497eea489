"""Honest: a cancelled call is never a success, and each result says how far the tool got."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import refusal
from tests.support.over_mcp import over_mcp_too
from toolkernel import Effect, Outcome

pytestmark = pytest.mark.usefixtures("each_transport")


@over_mcp_too
def test_a_tool_that_succeeds_after_a_cancel_is_cancelled_and_applied(session):
    session.start("succeed_when_stopped")
    assert session.cancel("c", reason="the user left") == 1
    result = session.result()
    assert (result.outcome, result.effect) == (Outcome.CANCELLED, Effect.APPLIED)
    assert "the user left" in result.content
    assert "did run" in result.content


def test_a_tool_that_times_out_may_have_taken_effect(session):
    result = session.execute("hang", timeout=0.01)
    assert (result.outcome, result.effect) == (Outcome.TIMEOUT, Effect.POSSIBLE)


@over_mcp_too
def test_a_tool_that_is_cut_short_may_have_taken_effect(session, ledger):
    session.start("charge", ledger.held)
    session.cancel("c")
    assert session.result().effect is Effect.POSSIBLE


@over_mcp_too
def test_a_cancel_that_overtakes_its_call_is_remembered(session, ledger):
    assert session.cancel("c", reason="too slow") == 0
    result = session.execute("charge", ledger.noted, id="c")
    assert (result.outcome, result.effect) == (Outcome.CANCELLED, Effect.NONE)
    assert session.steps() == ["cancelled"]
    assert not ledger.lines


@over_mcp_too
def test_a_turns_cancel_is_remembered_and_a_sessions_is_not(session):
    session.submit("hang", id="c", wait=False)
    assert session.cancel(turn=2) == 0
    assert session.cancel() == 1
    assert session.result().is_cancelled
    assert session.execute("echo", turn=2).is_cancelled
    assert session.execute("echo", turn=3).is_success


@over_mcp_too
def test_cancelling_an_ended_call_changes_nothing(session):
    result = session.execute("echo", id="c")
    assert session.cancel("c") == 0
    assert session.get().result == result


def test_a_cancel_needs_a_target(session):
    with refusal("INVALID_ARGUMENT", "one of call, calls and session_id"):
        session.client.cancel()


def test_no_call_that_a_cancel_reached_is_a_success(session):
    def race(id):
        session.submit("echo", id=id, wait=False)
        return session.cancel(id), session.execute("echo", id=id).is_cancelled

    with ThreadPoolExecutor(4) as threads:
        outcomes = set(threads.map(race, map(str, range(40))))
    assert outcomes <= {(1, True), (0, False)}
