"""A plan by position, and the faults for which it is refused."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from toolkernel import Compensation, Plan, RefusedError, Task
from toolkernel._text import capped, utf8_size
from toolkernel_server.model import inputs
from toolkernel_server.model.settings import KIB, Limits
from toolkernel_server.model.submissions import check_terms
from toolkernel_server.policy.expressions import Expression, ExpressionError

_MAX_TASK_ID_BYTES = 100
_MAX_EXPRESSION_BYTES = 4 * KIB
_MAX_EDGES_PER_TASK = 10
_MENTION = re.compile(r"""(?<![.\w])(outputs|policy)\b(?:\.(\w++)(?!\()|\[["']([^"'\\]*)["']\])?""")


class Graph:
    """Only for a plan without faults."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.position = {task.id: position for position, task in enumerate(plan.tasks)}
        self.leaving: list[list[int]] = [[] for _ in plan.tasks]
        self.entering: list[list[int]] = [[] for _ in plan.tasks]
        for number, edge in enumerate(plan.edges):
            self.leaving[self.position[edge.source]].append(number)
            self.entering[self.position[edge.target]].append(number)


class Formula(NamedTuple):
    expression: Expression
    mentions: dict[str, set[str] | None]
    """For `outputs` and `policy`, the tasks that it names. None means that it may read any.

    CEL converts each variable whole, so passing all of them would make a long plan quadratic.
    """


@lru_cache(4096)
def formula(text: str, *, is_test: bool, sees_output: bool = False) -> Formula:
    """Raises ExpressionError."""
    if utf8_size(text) > _MAX_EXPRESSION_BYTES:
        raise ExpressionError(f"it is over {_MAX_EXPRESSION_BYTES:,} bytes")
    variables = ["context", "outputs", "policy", *(["output"] if sees_output else [])]
    mentions: dict[str, set[str] | None] = {"outputs": set(), "policy": set()}
    for variable, by_dot, by_index in _MENTION.findall(text):
        named, id = mentions[variable], by_dot or by_index
        mentions[variable] = {*named, id} if id and named is not None else None
    return Formula(Expression(text, variables, is_test=is_test), mentions)


def faults_in(plan: Plan, is_tool: Callable[[str], bool], limits: Limits) -> Iterator[str]:
    most = limits.max_plan_tasks
    if not 0 < len(plan.tasks) <= most or len(plan.edges) > most * _MAX_EDGES_PER_TASK:
        yield f"a plan has 1 to {most:,} tasks, and up to {most * _MAX_EDGES_PER_TASK:,} edges"
        return
    ids = Counter(task.id for task in plan.tasks)
    yield from (f"the task id {_shown(id)} is used {n} times" for id, n in ids.items() if n > 1)
    for task in plan.tasks:
        for fault in _faults_in_task(task, ids, is_tool, limits):
            yield f"the task {_shown(task.id)}: {fault}"
    order: TopologicalSorter[str] = TopologicalSorter()
    for edge in plan.edges:
        order.add(edge.target, edge.source)
        found = [
            f"there is no task {_shown(id)}" for id in (edge.source, edge.target) if id not in ids
        ]
        found += _faults_in_formula(edge.guard, ids, is_test=True) if edge.guard else ()
        for fault in found:
            yield f"the edge {_shown(edge.source)} -> {_shown(edge.target)}: {fault}"
    try:
        order.prepare()
    except CycleError as error:
        yield f"there is a cycle: {capped(' -> '.join(error.args[1]), 500)}"


def _faults_in_task(
    task: Task, ids: Container[str], is_tool: Callable[[str], bool], limits: Limits
) -> Iterator[str]:
    if not re.fullmatch(r"[^/\0]+", task.id) or utf8_size(task.id) > _MAX_TASK_ID_BYTES:
        yield f"its id must be 1 to {_MAX_TASK_ID_BYTES} bytes, without a slash"
    yield from _faults_in_call(task, ids, is_tool, limits)
    for text in task.verify:
        yield from _faults_in_formula(text, ids, is_test=True, sees_output=True)
    if task.compensation:
        yield from (
            f"compensation: {f}" for f in _faults_in_call(task.compensation, ids, is_tool, limits)
        )
    try:
        check_terms(task.timeout, task.retry, task.metadata, limits)
    except RefusedError as error:
        yield str(error)


def _faults_in_call(
    call: Task | Compensation, ids: Container[str], is_tool: Callable[[str], bool], limits: Limits
) -> Iterator[str]:
    if not is_tool(call.tool_name):
        yield f"there is no tool {_shown(call.tool_name)}"
    try:
        if type(inputs.decode(call.input_json, limits)) is not dict:
            yield "its input must be a JSON object"
    except inputs.InputError as error:
        yield str(error)
    for text in call.input_from.values():
        yield from _faults_in_formula(text, ids, is_test=False)


def _faults_in_formula(text: str, ids: Container[str], **kind: bool) -> Iterator[str]:
    try:
        for named in formula(text, **kind).mentions.values():
            for id in sorted(id for id in named or () if id not in ids):
                yield f"{_shown(text)} names the task {_shown(id)}, which there is not"
    except ExpressionError as error:
        yield f"{_shown(text)} does not compile: {error}"


def _shown(text: str) -> str:
    return repr(capped(text, _MAX_TASK_ID_BYTES))
