"""Stopped: by the time of the result, a process or command tool's whole group is gone."""

import pytest

from tests.support.calls import is_running
from toolkernel import Outcome, RetryPolicy


def test_a_command_that_ignores_sigterm_goes_with_its_children(session):
    script = 'trap "" TERM; sleep 60 & echo $$ $!; wait'
    result = session.execute("sh", {"script": script}, timeout=1)
    assert result.outcome is Outcome.TIMEOUT
    pids = result.output["stdout"].split()
    assert len(pids) == 2
    assert pids[0] in result.content
    assert not any(is_running(int(pid)) for pid in pids)


def test_a_command_that_exits_takes_its_background_children_along(session):
    result = session.execute("sh", {"script": "sleep 60 & echo $!"})
    assert result.is_success
    assert not is_running(int(result.output["stdout"]))


@pytest.mark.parametrize("how", ["loop", "regex"])
def test_a_spinning_tool_is_killed_while_others_answer(session, how):
    pids = session.start("spin", {"how": how})
    assert session.execute("echo", {"a": 1}).is_success
    session.cancel("c")
    assert session.result().is_cancelled
    assert not any(map(is_running, pids))


def test_an_attempt_is_dead_before_the_next_starts(session, ledger):
    retry = RetryPolicy(attempts=2, base=0)
    result = session.execute("overrun", ledger.noted, id="c", timeout=1, retry=retry)
    assert result.output == [False]
    assert session.steps() == ["started", "retrying", "started", "completed"]


def test_a_thread_that_will_not_stop_is_answered_for_and_never_retried(session, ledger):
    retry = RetryPolicy(attempts=3, base=0)
    result = session.execute("deaf_thread", ledger.held, id="c", timeout=0.2, retry=retry)
    assert result.is_timeout
    assert session.steps() == ["started", "timed_out"]


def test_a_request_cannot_extend_the_tools_timeout(start_server):
    server = start_server("[tools.hang]\ntimeout = 0.1")
    assert "0.1 s" in server.client().execute("hang", timeout=3600).content
