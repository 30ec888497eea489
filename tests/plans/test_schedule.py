"""Random graphs, guards and failures in a real kernel, against a plain reading of the rules."""

import asyncio
import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import sampling
from toolkernel import Compensation, Edge, Join, Plan, Task, ToolResult
from toolkernel_server import ToolDefinition, embed

RUN_IDS = map(str, itertools.count())


class Steps:
    def __init__(self):
        self.done, self.broken = [], set()

    async def list_tools(self):
        return [ToolDefinition(name="step")]

    async def execute(self, call, context):
        self.done.append(name := call.input["name"])
        return ToolResult.failure("broken") if name in self.broken else ToolResult.success(name)

    async def close(self):
        pass


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    steps = Steps()
    with asyncio.Runner() as runner:
        opening = embed(store=tmp_path_factory.mktemp("plans") / "store.db", executors=[steps])
        yield runner.run, runner.run(opening.__aenter__()), steps
        runner.run(opening.__aexit__(None, None, None))


@st.composite
def plans(draw):
    ids = [f"t{number}" for number in range(draw(st.integers(1, 7)))]
    tasks = [
        Task(
            id=id,
            tool_name="step",
            input_from={"name": repr(id)},
            join=draw(st.sampled_from(Join)),
            compensation=Compensation(
                tool_name="step", input_from={"name": f'"undo-" + outputs.{id}'}
            )
            if draw(st.booleans())
            else None,
        )
        for id in draw(st.permutations(ids))
    ]
    guards = st.sampled_from(["", "", "context.yes", "!context.yes"])
    edges = [
        Edge(
            source=source, target=target, guard=draw(guards), on_error=draw(st.integers(0, 3)) == 0
        )
        for source, target in itertools.combinations(ids, 2)
        if draw(st.integers(0, 4)) < 2
    ]
    names = [*ids, *(f"undo-{id}" for id in ids)]
    return Plan(tasks=tasks, edges=edges), draw(st.sets(st.sampled_from(names), max_size=3))


def interpret(plan, broken):
    """One task at a time: the calls in order, and each task's last state."""
    states, calls = {task.id: "pending" for task in plan.tasks}, []

    def taken(edge):
        ended = "failed" if edge.on_error else "succeeded"
        return states[edge.source] == ended and edge.guard != "!context.yes"

    def verdict(task):
        edges = [edge for edge in plan.edges if edge.target == task.id]
        settled = all(states[edge.source] != "pending" for edge in edges)
        if not edges or (any(map(taken, edges)) and (settled or task.join is Join.ANY)):
            return "run"
        return "skip" if settled else "wait"

    while waiting := [task for task in plan.tasks if states[task.id] == "pending"]:
        if skipped := [task for task in waiting if verdict(task) == "skip"]:
            states[skipped[0].id] = "skipped"
            continue
        calls.append(id := next(task.id for task in waiting if verdict(task) == "run"))
        states[id] = "failed" if id in broken else "succeeded"
        if id in broken and not any(taken(edge) for edge in plan.edges if edge.source == id):
            undoable = {task.id for task in plan.tasks if task.compensation}
            for done in [id for id in calls[::-1] if id in undoable and id not in broken]:
                calls.append(f"undo-{done}")
                states[done] = "compensation_failed" if calls[-1] in broken else "compensated"
            return "failed", calls, states
    return "succeeded", calls, states


@settings(
    max_examples=sampling.size(whole=200, sample=40), suppress_health_check=[HealthCheck.too_slow]
)
@given(plans())
def test_a_run_does_what_the_rules_say(rig, case):
    (wait, kernel, steps), (plan, broken) = rig, case
    ending, calls, states = interpret(plan, broken)
    for max_concurrency in (0, 1):
        steps.done, steps.broken = [], broken
        options = {"run_id": next(RUN_IDS), "max_concurrency": max_concurrency}
        run = wait(kernel.plans.run(plan, facts={"yes": True}, **options))
        assert run.state == ending
        if max_concurrency == 1 or ending == "succeeded":
            assert {task.task_id: task.state for task in run.tasks} == states
            assert steps.done == calls if max_concurrency else sorted(steps.done) == sorted(calls)

    steps.done, steps.broken = [], set()
    assert wait(kernel.plans.resume(run.run_id)).state == "succeeded"
    standing = {id for id, state in states.items() if state in ("succeeded", "compensation_failed")}
    assert standing.isdisjoint(steps.done)
    assert len(set(steps.done)) == len(steps.done)
