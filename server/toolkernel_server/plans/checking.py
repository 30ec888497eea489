"""Finds the faults for which a plan is refused. Its expressions are compiled in an evaluator."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from toolkernel import Compensation, Plan, RefusedError, Task
from toolkernel._shared.text import capped, utf8_size
from toolkernel_server.calls.submissions import check_options
from toolkernel_server.config.settings import Limits
from toolkernel_server.errors import InvalidPlanError
from toolkernel_server.inputs import decoding
from toolkernel_server.plans.graph import mentions
from toolkernel_server.plans.jobs import Compile, Formula, Use, decode_compiled
from toolkernel_server.plans.resources import Resources
from toolkernel_server.policy.evaluators import LimitError
from toolkernel_server.units import KIB

_MAX_FAULTS = 40
_MAX_TASK_ID_BYTES = 100
_MAX_EXPRESSION_BYTES = 4 * KIB
_MAX_EDGES_PER_TASK = 10
_MAX_ENTRIES_IN_A_TASK = 10_000
_MEAN_ENTRIES_PER_TASK = 50
_FORMULAS_PER_JOB = 50


def check_counts(tasks: int, edges: int, limits: Limits) -> None:
    """Raise InvalidPlanError if the plan has too many tasks or edges."""
    most = limits.max_plan_tasks
    if not 0 < tasks <= most or edges > most * _MAX_EDGES_PER_TASK:
        fault = f"a plan has 1 to {most:,} tasks, and up to {most * _MAX_EDGES_PER_TASK:,} edges"
        raise InvalidPlanError([fault])


def check_entries(in_the_task: int, so_far: int, limits: Limits) -> None:
    """This raises InvalidPlanError. An entry of a few bytes takes far more once it is read."""
    most = _MEAN_ENTRIES_PER_TASK * max(limits.max_plan_tasks, _MAX_ENTRIES_IN_A_TASK)
    if in_the_task > _MAX_ENTRIES_IN_A_TASK or so_far > most:
        fault = (
            "input_from, verify, success_criteria and metadata together have up to "
            f"{_MAX_ENTRIES_IN_A_TASK:,} entries in a task, and {most:,} in a plan"
        )
        raise InvalidPlanError([fault])


async def find_faults(
    plan: Plan, scope: str, is_tool: Callable[[str], bool], limits: Limits, resources: Resources
) -> list[str]:
    """Return the first faults of a plan that has passed `check_counts`."""
    checker = _Checker(plan, is_tool, limits, await _compile(plan, scope, resources))
    faults = []
    async for fault in resources.pacer.each(scope, checker.faults()):
        if fault:
            faults.append(fault)
            if len(faults) == _MAX_FAULTS:
                break
    return faults


async def _compile(plan: Plan, scope: str, resources: Resources) -> dict[Formula, str]:
    """Return why each formula that does not compile fails. It stops early after many faults."""
    errors: dict[Formula, str] = {}
    distinct: dict[Formula, None] = {}
    async for formula in resources.pacer.each(scope, _formulas_in(plan)):
        if utf8_size(formula.text) > _MAX_EXPRESSION_BYTES:
            errors[formula] = f"it is over {_MAX_EXPRESSION_BYTES:,} bytes"
        else:
            distinct[formula] = None
    formulas, start, count = list(distinct), 0, _FORMULAS_PER_JOB
    while len(errors) < _MAX_FAULTS and (batch := formulas[start : start + count]):
        try:  # A new plan does not wait behind the slow expressions of its scope's runs.
            causes = await resources.evaluators.run(
                scope, Compile(batch), decode_compiled, queue="compile"
            )
        except LimitError as error:
            if len(batch) == 1:
                return errors | {batch[0]: str(error)}
            count = 1  # They may only have passed the limit together.
        else:
            errors |= {each: cause for each, cause in zip(batch, causes, strict=True) if cause}
            start += count
    return errors


def _formulas_in(plan: Plan) -> Iterator[Formula]:
    for task in plan.tasks:
        yield from (Formula(text, Use.VERIFY) for text in task.verify)
        yield from (Formula(text, Use.INPUT) for text in task.input_from.values())
        if undo := task.compensation:
            yield from (Formula(text, Use.INPUT) for text in undo.input_from.values())
    yield from (Formula(edge.guard, Use.GUARD) for edge in plan.edges if edge.guard)


class _Checker:
    """Its generators also yield an empty string after each piece of work, as a place to pause."""

    def __init__(
        self,
        plan: Plan,
        is_tool: Callable[[str], bool],
        limits: Limits,
        compile_errors: Mapping[Formula, str],
    ) -> None:
        self._plan = plan
        self._is_tool = is_tool
        self._limits = limits
        self._compile_errors = compile_errors
        self._ids = Counter(task.id for task in plan.tasks)

    def faults(self) -> Iterator[str]:
        ids = self._ids
        yield from (f"the task id {_shown(id)} is used {n} times" for id, n in ids.items() if n > 1)
        for task in self._plan.tasks:
            for fault in self._in_task(task):
                yield fault and f"the task {_shown(task.id)}: {fault}"
        order: TopologicalSorter[str] = TopologicalSorter()
        for edge in self._plan.edges:
            order.add(edge.target, edge.source)
            ends = (edge.source, edge.target)
            found = [f"there is no task {_shown(id)}" for id in ends if id not in ids]
            found += self._in_formula(Formula(edge.guard, Use.GUARD)) if edge.guard else [""]
            for fault in found:
                yield fault and f"the edge {_shown(edge.source)} -> {_shown(edge.target)}: {fault}"
        try:
            order.prepare()
        except CycleError as error:
            yield f"there is a cycle: {capped(' -> '.join(error.args[1]), 500)}"

    def _in_task(self, task: Task) -> Iterator[str]:
        if utf8_size(task.id) > _MAX_TASK_ID_BYTES or not re.fullmatch(r"[^/\0]+", task.id):
            yield f"its id must be 1 to {_MAX_TASK_ID_BYTES} bytes, without a slash"
        yield from self._in_call(task)
        for text in task.verify:
            yield from self._in_formula(Formula(text, Use.VERIFY))
        if task.compensation:
            yield from (f and f"compensation: {f}" for f in self._in_call(task.compensation))
        try:
            check_options(task.timeout, task.retry, task.metadata, self._limits)
        except RefusedError as error:
            yield str(error)

    def _in_call(self, call: Task | Compensation) -> Iterator[str]:
        if not self._is_tool(call.tool_name):
            yield f"there is no tool {_shown(call.tool_name)}"
        try:
            is_object = type(decoding.decode(call.input_json, self._limits)[0]) is dict
            yield "" if is_object else "its input must be a JSON object"
        except decoding.InputError as error:
            yield str(error)
        for text in call.input_from.values():
            yield from self._in_formula(Formula(text, Use.INPUT))

    def _in_formula(self, formula: Formula) -> Iterator[str]:
        if error := self._compile_errors.get(formula):
            yield f"{_shown(formula.text)} does not compile: {error}"
            return
        for named in mentions(formula.text).values():
            for id in sorted(id for id in named or () if id not in self._ids):
                yield f"{_shown(formula.text)} names the task {_shown(id)}, which does not exist"
        yield ""


def _shown(text: str) -> str:
    return repr(capped(text, _MAX_TASK_ID_BYTES))
