"""What a rule says about tools and fields, read from its tree without running it.

A part of the rule that depends on `tool` alone is evaluated for each tool. From that follows which
tools each other part can matter for: in `tool == "a" && input.x`, only `a` needs an `x`.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from toolkernel_server.policy.defaults import View
from toolkernel_server.policy.expressions import Expression, ExpressionError
from toolkernel_server.policy.matching import Field
from toolkernel_server.policy.shapes import Each, Step
from toolkernel_server.policy.syntax import (
    CONSTANT,
    FIELD,
    HAS,
    LIST,
    LOCAL,
    LOOP,
    MAP,
    VARIABLE,
    Node,
)

ANY_OTHER_TOOL = "\x01"
"""No tool can have this name, so it stands for one that the rule does not know."""

_AND, _OR, _NOT, _CHOICE, _IN = "_&&_", "_||_", "!_", "_?_:_", "@in"
_EQUALITIES, _ORDERINGS = ("_==_", "_!=_"), ("_<_", "_<=_", "_>_", "_>=_")
_OPTIONAL_STEPS = ("_?._", "_[?_]")
_STEPS = (FIELD, "_[_]", *_OPTIONAL_STEPS)
_ON_STRINGS = ("startsWith", "endsWith", "contains", "matches", "lowerAscii", "upperAscii")
_SEARCHES = (*_ON_STRINGS, "indexOf", "lastIndexOf", "split")

Tools = frozenset[str]


class Path(NamedTuple):
    variable: str
    steps: tuple[Step, ...] = ()
    fallback: Any = None
    """`orValue` gives this in place of a missing value."""

    def then(self, step: Step) -> "Path":
        return Path(self.variable, (*self.steps, step))

    def __str__(self) -> str:
        return self.variable + "".join(map(_spelled, self.steps))


class Demand(Enum):
    """What a rule needs of a place, for its test of it to make sense."""

    EXISTS = auto()
    EQUALS = auto()
    HAS_KIND_OF = auto()
    CONTAINS = auto()
    DIVIDES = auto()
    """It is part of a division that drops the remainder if every number in it is an integer."""


class Use(NamedTuple):
    path: Path
    tools: Tools
    """It can affect the rule's answer for these."""
    demand: Demand = Demand.EXISTS
    value: Any = None


class Pattern(NamedTuple):
    """A test of the tool's name other than by equality."""

    test: Expression
    text: str
    head: str
    """Every name for which it holds starts with this."""
    tools: Tools


class Outline:
    def __init__(self, rule: Expression, tool_names: Iterable[str]) -> None:
        self._rule = rule
        nodes = list(rule.tree.walk()) if rule.tree else []
        self.names = _compared_with("tool", nodes)
        self.scopes = _compared_with("scope", nodes)
        self.may_match_for_absence = any(
            node.op in (_NOT, "_!=_", _CHOICE, *_OPTIONAL_STEPS) for node in nodes
        )
        self.patterns: list[Pattern] = []
        self.uses: list[Use] = []
        self._all = frozenset([*tool_names, *self.names, ANY_OTHER_TOOL])
        self._known: dict[int, tuple[Tools, Tools]] = {}
        self.may_match, self.must_match = self._all, Tools()
        if rule.tree:
            self.may_match, self.must_match = self._truth(rule.tree)
            self._test(rule.tree, self._all, {})

    def _truth(self, node: Node) -> tuple[Tools, Tools]:
        """Return the tools for which a test may hold, and those for which it must."""
        if id(node) not in self._known:
            self._known[id(node)] = self._work_out(node)
        return self._known[id(node)]

    def _work_out(self, node: Node) -> tuple[Tools, Tools]:
        if node.op in (_AND, _OR):
            (may, must), (other_may, other_must) = map(self._truth, node.args)
            join = Tools.intersection if node.op == _AND else Tools.union
            return join(may, other_may), join(must, other_must)
        if node.op == _NOT:
            may, must = self._truth(node.args[0])
            return self._all - must, self._all - may
        if node.op == _CHOICE:
            (may, must), then, otherwise = map(self._truth, node.args)
            return may & then[0] | otherwise[0] - must, must & then[1] | otherwise[1] - may
        if not node.reads <= {"tool"}:
            return self._all, Tools()
        if names := _compared_with("tool", [node]):
            holding = self._all.difference(names) if node.op == "_!=_" else Tools(names)
            return holding, holding
        test = self._rule.part(node)
        answers = {name: answer_for(test, name) for name in self._all}
        must = Tools(name for name, answer in answers.items() if answer)
        if node.reads:
            self.patterns.append(_pattern(node, test, must))
        return Tools(name for name, answer in answers.items() if answer is not False), must

    def _test(self, node: Node, tools: Tools, bound: Mapping[str, Path | None]) -> None:
        """Visit a node that must give true or false."""
        self._truth(node)
        self._note(self._visit(node, tools, bound), tools, Demand.HAS_KIND_OF, True)

    def _visit(self, node: Node, tools: Tools, bound: Mapping[str, Path | None]) -> Path | None:
        """Return the place that the node gives, for its parent to note. Note all the others."""
        op, args = node.op, node.args
        if op == VARIABLE:
            return None if node.value in ("tool", "scope") else Path(node.value)
        if op == LOCAL:
            return bound[node.value]
        if op in (_AND, _OR, _NOT, _CHOICE):
            self._visit_logic(node, tools, bound)
        elif op == LOOP:
            items, first = (self._visit(each, tools, bound) for each in args[:2])
            self._note(items, tools)
            inner = dict(zip(node.value, (items and items.then(Each.MEMBER), first), strict=True))
            for each in args[2:]:
                self._note(self._visit(each, tools, {**bound, **inner}), tools)
        elif args:
            noted = len(self.uses)
            path = self._visit_call(node, [self._visit(each, tools, bound) for each in args], tools)
            if op == "_/_" and not any(map(_sets_the_kind_of_number, node.walk())):
                self.uses += [Use(*use[:2], Demand.DIVIDES) for use in self.uses[noted:]]
            return path
        return None

    def _visit_logic(self, node: Node, tools: Tools, bound: Mapping[str, Path | None]) -> None:
        if node.op in (_AND, _OR):
            for own, other in (node.args, node.args[::-1]):
                may, must = self._truth(other)
                self._test(own, tools & may if node.op == _AND else tools - must, bound)
            return
        self._test(node.args[0], tools, bound)
        may, must = self._truth(node.args[0])
        for branch, taking in zip(node.args[1:], (tools & may, tools - must), strict=False):
            self._note(self._visit(branch, taking, bound), taking)

    def _visit_call(self, node: Node, paths: list[Path | None], tools: Tools) -> Path | None:
        op, first, last = node.op, paths[0], node.args[-1]
        if first and op in (*_STEPS, "value", "orValue") and not any(paths[1:]):
            if op in _STEPS:
                return first.then(_step_of(node))
            if op == "value" or last.op in (CONSTANT, LIST, MAP):
                return first._replace(fallback=last.value if op == "orValue" else None)
        if op == HAS:
            paths = [first and first.then(node.value)]
        elif op in _ON_STRINGS:
            self._note(first, tools, Demand.HAS_KIND_OF, "")
        elif op in (*_EQUALITIES, *_ORDERINGS, _IN):
            for path, other in zip(paths, node.args[::-1], strict=True):
                demand = Demand.HAS_KIND_OF if op in _ORDERINGS else Demand.EQUALS
                if op == _IN and other is not last:
                    demand = Demand.CONTAINS
                for value in _constants(other, is_container=op == _IN and other is last):
                    self._note(path, tools, demand, value)
        for path in paths:
            self._note(path, tools)
        return None

    def _note(
        self, path: Path | None, tools: Tools, demand: Demand = Demand.EXISTS, value: Any = None
    ) -> None:
        if path:
            is_fallback = demand is Demand.EQUALS and value == path.fallback
            self.uses.append(Use(path, tools, Demand.EXISTS if is_fallback else demand, value))


def answer_for(test: Expression, tool_name: str) -> bool | None:
    """Return None if it cannot be evaluated."""
    try:
        return test.holds({"tool": tool_name})
    except ExpressionError:
        return None


def view_of(rule: Expression) -> View:
    """Return which defaults a rule sees. This goes by the names of fields, wherever they are."""
    nodes = list(rule.tree.walk()) if rule.tree else []
    probes = [each.args[0] for each in nodes if each.op == "hasValue"]
    steps = [each for each in nodes if each.op in _STEPS]
    read = {_step_of(each) for each in steps if not any(each is probe for probe in probes)}
    tested = {each.value for each in nodes if each.op == HAS}
    tested |= {
        each.args[0].value for each in nodes if each.op == _IN and each.args[0].op == CONSTANT
    }
    tested |= {_step_of(each) for each in steps if each.op in _OPTIONAL_STEPS}
    unfilled = set() if Each.VALUE in read else tested - read  # A computed key may be any of them.
    return View(frozenset(_strings(unfilled)), frozenset(_strings(read - tested)))


def searches_output(rule: Expression) -> bool:
    """Return whether the rule may look for something within a string of the output."""
    others = {"tool", "scope", "input", "context"}
    return not rule.tree or any(
        node.op in _SEARCHES and not node.reads <= others for node in rule.tree.walk()
    )


def searched_fields(rule: Expression, tool: str) -> tuple[Field, ...]:
    """Return the strings of the output that a rule searches, unless it may want a match missing."""
    outline = Outline(rule, [tool])
    return tuple(
        tuple(None if isinstance(step, Each) or step.isdecimal() else step for step in path.steps)
        for path, tools, demand, value in (() if outline.may_match_for_absence else outline.uses)
        if (path.variable, demand, value) == ("output", Demand.HAS_KIND_OF, "") and tool in tools
    )


def _sets_the_kind_of_number(node: Node) -> bool:
    return node.op in ("int", "double") or type(node.value) is float


def _strings(values: Iterable[object]) -> Iterator[str]:
    return (each for each in values if isinstance(each, str))


def _step_of(node: Node) -> Step:
    if node.op == FIELD:
        return str(node.value)
    key = node.args[1]
    return str(key.value) if key.op == CONSTANT and type(key.value) in (str, int) else Each.VALUE


def _constants(node: Node, *, is_container: bool) -> list[Any]:
    """Return a constant, or else those among a list's items or a map's keys. Null is left out."""
    members = node.args if node.op == LIST else node.args[::2] if node.op == MAP else ()
    nodes = members if is_container else [node]
    return [each.value for each in nodes if each.op == CONSTANT and each.value is not None]


def _compared_with(variable: str, nodes: Iterable[Node]) -> list[str]:
    """Return the strings of each test that compares the variable with strings and nothing else."""
    found: list[Any] = []
    for node in nodes:
        if node.op in (*_EQUALITIES, _IN):
            for own, other in (node.args, node.args[::-1]):
                values = _constants(other, is_container=node.op == _IN)
                count = len(other.args) // (2 if other.op == MAP else 1) or 1
                if (own.op, own.value, len(values)) == (VARIABLE, variable, count):
                    found += map(str, values)
    return list(dict.fromkeys(found))


def _pattern(node: Node, test: Expression, tools: Tools) -> Pattern:
    if node.op in _ON_STRINGS and [each.op for each in node.args] == [VARIABLE, CONSTANT]:
        argument = str(node.args[1].value)
        head = argument if node.op == "startsWith" else ""
        return Pattern(test, f"tool.{node.op}({_quoted(argument)})", head, tools)
    strings = _strings(each.value for each in node.walk() if each.op == CONSTANT)
    return Pattern(test, f"a test of `tool` with [{', '.join(map(_quoted, strings))}]", "", tools)


def _spelled(step: Step) -> str:
    if isinstance(step, Each):
        return "[*]"
    return f".{step}" if step.isidentifier() else f"[{step if step.isdecimal() else _quoted(step)}]"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
