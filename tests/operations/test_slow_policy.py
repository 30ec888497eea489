"""What an operator or a caller does while a call waits for the policy reaches that call."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.support.servers import Server
from toolkernel import ToolCall, ToolResult
from toolkernel_server import PolicyDecision, ToolDefinition, embed


class SlowPolicy:
    def __init__(self):
        self.asked, self.may_answer = asyncio.Event(), asyncio.Event()

    async def __call__(self, query):
        self.asked.set()
        await self.may_answer.wait()
        return PolicyDecision()


class Charges:
    """An executor in this process, since a kernel starts much sooner without a worker."""

    def __init__(self):
        self.made = []

    async def list_tools(self):
        return [ToolDefinition(name="charge"), ToolDefinition(name="echo")]

    async def execute(self, call, context):
        if call.tool_name == "charge":
            self.made.append(call.id)
        return ToolResult.success("done")

    async def close(self):
        pass


@pytest.fixture
def charges():
    return Charges()


@pytest.fixture
def policy():
    return SlowPolicy()


@pytest.fixture
async def kernels(tmp_path, policy, charges):
    """On PostgreSQL the second is another replica."""
    store = Server.cluster.new_database() if Server.cluster else tmp_path / "store.db"
    options = {"store": store, "executors": [charges]}
    async with AsyncExitStack() as stack:
        here = await stack.enter_async_context(embed(**options, policy=policy))
        await here.cancel("nothing")  # The log and the connections are warm.
        there = Server.cluster and await stack.enter_async_context(embed(**options))
        yield here, there or here


async def results_after(action, kernels, policy, count):
    here, there = kernels
    policy.may_answer.set()
    await here.execute("echo")
    policy.asked.clear()
    policy.may_answer.clear()
    calls = [ToolCall.of("charge", id=f"c{n}", session_id="s") for n in range(count)]
    waiting = asyncio.create_task(here.execute_batch(calls, fail_fast=count > 1))
    await policy.asked.wait()
    await action(there)
    policy.may_answer.set()
    return await waiting


@pytest.mark.parametrize("count", [1, 3])
async def test_a_tool_that_is_disabled_meanwhile_does_not_start(kernels, policy, charges, count):
    results = await results_after(lambda k: k.disable_tool("charge"), kernels, policy, count)
    assert {(each.error.kind, each.effect) for each in results} == {("denied", "none")}
    assert not charges.made


@pytest.mark.parametrize("target", [{}, {"turn": 0}, {"id": "c0"}])
async def test_a_cancel_meanwhile_stops_the_call(kernels, policy, charges, target):
    async def cancel(kernel):
        await kernel.cancel(session_id="s", reason="the user left", **target)

    [result] = await results_after(cancel, kernels, policy, 1)
    assert (result.outcome, result.effect, charges.made) == ("cancelled", "none", [])
    assert "the user left" in result.content


async def test_a_sessions_cancel_spares_the_calls_that_come_after_it(kernels, policy):
    policy.may_answer.set()
    here, there = kernels
    for _ in range(20):
        await there.cancel(session_id="s")
        assert (await here.execute("echo", session_id="s")).is_success
