"""The config's rules, of which the first that matches decides.

A rule's text is the operator's, but the values that it reads are a tenant's. So a decision takes
the cheapest of three ways that is safe:

1. A rule that is false for this tool and scope, whatever the other values, is left out.
2. If the rest do only linear work and the values are small, they run on the event loop.
3. Otherwise they run in an evaluator process, which limits their time and memory.
"""

import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from toolkernel import ExecutionContext
from toolkernel_server.calls.request import Request
from toolkernel_server.config.rules import Rule
from toolkernel_server.errors import ConfigError
from toolkernel_server.policy import matching
from toolkernel_server.policy.evaluators import Evaluators, Pieces
from toolkernel_server.policy.expressions import STRING, Expression, ExpressionError, read_value
from toolkernel_server.policy.matching import Match, Question, Test, decode_match
from toolkernel_server.policy.protocol import PolicyDecision
from toolkernel_server.processes.spawner import Spawner
from toolkernel_server.units import KIB

_log = logging.getLogger("toolkernel")

ALLOW = PolicyDecision()

_TINY, _SMALL = KIB // 2, 16 * KIB
_MAX_SMALL_ITEMS = 256
# Decoded for CEL, a value takes many times the size of its JSON, and a rule must read any output.
_MEMORY_PER_BYTE = 16

_CALL = re.compile(r"(\w+)\s*\(")
_FIXED_PATTERN = re.compile(r'\.\s*matches\s*\(\s*""\s*\)')
_LOOPS = {"all", "exists", "exists_one", "filter", "map"}
# None of these gives a result that is much larger than its arguments. `in` can precede a bracket.
_LINEAR = {
    *("has", "in", "size", "type", "dyn", "bool", "int", "uint", "double", "string"),
    *("contains", "startsWith", "endsWith", "lowerAscii", "upperAscii", "trim", "substring"),
    *("hasValue", "value", "orValue", "abs", "least", "greatest"),
}


class _Selection(NamedTuple):
    """The rules that may match a call of one tool in one scope."""

    tests: tuple[Test, ...]
    matcher: matching.Matcher
    decisions: tuple[PolicyDecision, ...]
    variables: frozenset[str]
    context_fields: list[str]
    max_size_on_the_loop: int


def rule_evaluators(spawner: Spawner) -> Evaluators:
    return Evaluators(spawner, matching.__name__, memory_per_byte=_MEMORY_PER_BYTE)


class Rules:
    """These are the compiled rules of one phase: before a call, or after it."""

    def __init__(
        self, rules: Sequence[Rule], phase: Literal["pre", "post"], evaluators: Evaluators | None
    ) -> None:
        """Compile the rules, or raise ConfigError."""
        variables = ["tool", "input", "context", "scope", *(["output"] if phase == "post" else [])]
        self._rules: list[tuple[Expression, PolicyDecision]] = []
        for number, rule in enumerate(rules, start=1):
            if rule.phase != phase:
                continue
            if phase == "post" and rule.effect == "approve":
                raise ConfigError(f"rule {number}: after a call, a rule can only allow or deny")
            try:
                test = Expression(rule.when, variables, is_test=True)
            except ExpressionError as error:
                raise ConfigError(f"rule {number}: {error}") from None
            fields = rule.model_dump(exclude={"when", "phase"})
            fields["reason"] = rule.reason or f"rule {number}"
            decision = PolicyDecision(**fields)
            self._rules.append((test, decision))
        self._evaluators = evaluators
        self._selection = lru_cache(4096)(self._select)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def may_deny(self, tool: str, scope: str) -> bool:
        return any(each.effect == "deny" for each in self._selection(tool, scope).decisions)

    async def decide(
        self, request: Request, output_json: str = "", fails_closed: bool = True
    ) -> PolicyDecision:
        """Unless it `fails_closed`, a rule that cannot be evaluated is passed over."""
        tool, scope = request.tool_name, request.key.scope
        selection = self._selection(tool, scope, fails_closed)
        if not selection.tests:
            return ALLOW
        # CEL converts a variable whole at each evaluation, so it gets only what the rules name.
        texts = {}
        if "input" in selection.variables:
            texts["input"] = request.input_json
        if "output" in selection.variables:
            texts["output"] = output_json or "null"
        if selection.context_fields:
            fields = {name: getattr(request.context, name) for name in selection.context_fields}
            texts["context"] = msgspec.json.encode(fields).decode()
        try:
            if _is_small(texts, selection.max_size_on_the_loop):
                values = {name: read_value(text.encode()) for name, text in texts.items()}
                values["tool"], values["scope"] = tool, scope
                match = selection.matcher.first_match(values)
            else:
                match = await self._match_in_a_process(
                    Question(selection.tests, tool, scope), texts
                )
        except ExpressionError as error:
            _log.warning("the rules cannot be evaluated for %s: %s", request.key, error)
            return PolicyDecision("deny", "the rules could not be evaluated")
        if match.position is None:
            return ALLOW
        decision = selection.decisions[match.position]
        if not match.doubt:
            return decision
        reason = f"{decision.reason} (it could not be evaluated: {match.doubt})"
        return dataclasses.replace(decision, reason=reason)

    async def _match_in_a_process(self, question: Question, texts: Mapping[str, str]) -> Match:
        async def values() -> Pieces:
            for named in texts.items():
                yield named

        assert self._evaluators, "rules that decide calls have evaluators"
        match = await self._evaluators.run(question.scope, question, decode_match, values)
        if match.position is None and match.doubt:
            raise ExpressionError(match.doubt)
        return match

    def _select(self, tool: str, scope: str, fails_closed: bool = True) -> _Selection:
        rules = [rule for rule in self._rules if _may_hold(rule[0], tool, scope)]
        text = "\n".join(test.text for test, _ in rules)
        named = set(re.findall(r"\bcontext\b(?:\.(\w+))?", text))
        every = [name for name in ExecutionContext.__struct_fields__ if name != "_attempt"]
        tests = tuple(
            Test(test.text, decision.effect if fails_closed else "allow")
            for test, decision in rules
        )
        return _Selection(
            tests,
            matching.matcher_for(tests),
            tuple(decision for _, decision in rules),
            frozenset(re.findall(r"\b(?:input|output)\b", text)),
            [name for name in every if name in named or not named <= set(every)],
            min((_max_size_on_the_loop(test.text) for test, _ in rules), default=0),
        )


def _may_hold(test: Expression, tool: str, scope: str) -> bool:
    """A variable that is missing is an error, which CEL drops only where it cannot matter."""
    try:
        return test.holds({"tool": tool, "scope": scope})
    except ExpressionError:
        return True


def _max_size_on_the_loop(rule: str) -> int:
    """Return how many bytes of values the rule can read in a time that nobody would notice."""
    if re.search(r"//|\"\"\"|'''", re.sub(rf"(\"\"\"|''')|{STRING}", r"\1", rule)):
        return 0  # After a comment or a triple quote, STRING could mistake code for a string.
    calls = _CALL.findall(_FIXED_PATTERN.sub("", re.sub(STRING, '""', rule)))
    others = [name for name in calls if name not in _LINEAR]
    if not others:
        return _SMALL
    return _TINY if len(others) == 1 and others[0] in _LOOPS else 0


def _is_small(texts: Mapping[str, str], max_size: int) -> bool:
    size = sum(map(len, texts.values()))
    if size <= _TINY or size > max_size:
        return size <= max_size
    return sum(text.count(mark) for text in texts.values() for mark in ",[{") <= _MAX_SMALL_ITEMS
