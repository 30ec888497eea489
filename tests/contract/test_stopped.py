"""Stopped: by the time of the result, a process or command tool's whole group is gone."""

import asyncio
from contextlib import aclosing

import pytest

from tests.support.calls import eventually, is_running
from tests.support.servers import Server
from toolkernel import Outcome, RetryPolicy, ToolCall
from toolkernel_server import embed


@pytest.fixture
async def kernel(tmp_path):
    """It runs in this process, so that `skip_ahead` can bring its timeouts about."""
    server = Server(tmp_path, store="store.db")  # On PostgreSQL a skip would end its lease.
    async with embed(server.directory / "toolkernel.toml") as kernel:
        yield kernel


async def test_a_command_that_ignores_sigterm_goes_with_its_children(kernel, skip_ahead):
    script = 'trap "" TERM; sleep 60 & echo $$ $!; wait'
    call = ToolCall.of("sh", {"script": script}, id="c")
    await kernel.submit(call, timeout=50, wait=False)
    async with aclosing(kernel.stream_output(call.id)) as output:
        await anext(output)
    skip_ahead(50)
    result = (await kernel.submit(call)).result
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


async def test_an_attempt_is_dead_before_the_next_starts(kernel, skip_ahead, ledger):
    call, retry = ToolCall.of("overrun", ledger.noted, id="c"), RetryPolicy(attempts=2, base=0)
    await kernel.submit(call, timeout=50, retry=retry, wait=False)
    await asyncio.to_thread(eventually, lambda: ledger.lines)
    skip_ahead(50)
    assert (await kernel.submit(call)).result.output == [False]
    kinds = [event.kind async for event in kernel.watch(after_sequence=0, stop_at_end=True)]
    assert kinds == ["tool_started", "tool_retrying", "tool_started", "tool_completed"]


def test_a_thread_that_will_not_stop_is_answered_for_and_never_retried(session, ledger):
    retry = RetryPolicy(attempts=3, base=0)
    result = session.execute("deaf_thread", ledger.held, id="c", timeout=0.2, retry=retry)
    assert result.is_timeout
    assert session.steps() == ["started", "timed_out"]
