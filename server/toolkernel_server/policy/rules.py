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
from toolkernel_server.policy.defaults import Defaults, View
from toolkernel_server.policy.evaluators import Evaluators, Pieces
from toolkernel_server.policy.expressions import STRING, Expression, ExpressionError
from toolkernel_server.policy.matching import Match, Question, Test, decode_match
from toolkernel_server.policy.outline import searched_fields, searches_output, view_of
from toolkernel_server.policy.protocol import Part, PolicyDecision
from toolkernel_server.processes.spawner import Spawner
from toolkernel_server.units import KIB

_log = logging.getLogger("toolkernel")

ALLOW = PolicyDecision()

_TINY, _SMALL = KIB // 2, 16 * KIB
_MAX_SMALL_ITEMS = 256
# Decoded for CEL, a value takes many times the size of its JSON, and a rule must read any output.
_MEMORY_PER_BYTE = 16

# `content` repeats the whole output, in which a search of one field would find too much.
_MESSAGES = ("error", "progress", "live_output")

_CALL = re.compile(r"(\w+)\s*\(")
_FIXED_PATTERN = re.compile(r'\.\s*matches\s*\(\s*""\s*\)')
_LOOPS = {"all", "exists", "exists_one", "filter", "map"}
# None of these gives a result that is much larger than its arguments. `in` can precede a bracket.
_LINEAR = {
    *("has", "in", "size", "type", "dyn", "bool", "int", "uint", "double", "string"),
    *("contains", "startsWith", "endsWith", "lowerAscii", "upperAscii", "trim", "substring"),
    *("hasValue", "value", "orValue", "abs", "least", "greatest"),
}


class CompiledRule(NamedTuple):
    number: int
    """This is its place among all of the config's rules, from 1."""
    test: Expression
    decision: PolicyDecision


class _Selection(NamedTuple):
    """The rules that may match a call of one tool in one scope."""

    tests: tuple[Test, ...]
    matcher: matching.Matcher
    rules: tuple[CompiledRule, ...]
    variables: frozenset[str]
    defaults: Defaults | None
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
        self.compiled: list[CompiledRule] = []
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
            self.compiled.append(CompiledRule(number, test, PolicyDecision(**fields)))
        self._evaluators = evaluators
        self._selection = lru_cache(4096)(self._select)

    def __bool__(self) -> bool:
        return bool(self.compiled)

    def may_deny(self, tool: str, scope: str) -> bool:
        rules = self._selection(tool, scope, None).rules
        return any(each.decision.effect == "deny" for each in rules)

    async def decide(
        self,
        request: Request,
        defaults: Defaults | None,
        output_json: str = "",
        part: Part = "output",
        is_alone: bool = True,
    ) -> PolicyDecision:
        """A part `is_alone` unless the rules have allowed the output that it came with."""
        tool, scope = request.tool_name, request.key.scope
        selection = self._selection(tool, scope, defaults, part, is_alone)
        if not selection.tests:
            return ALLOW
        texts = _texts_for(selection, request, output_json)
        try:
            if _is_small(texts, selection.max_size_on_the_loop):
                match = _match_here(selection, request, texts)
            else:
                schema_json = selection.defaults.schema_json if selection.defaults else ""
                question = Question(selection.tests, tool, scope, schema_json)
                match = await self._match_in_a_process(question, texts)
        except ExpressionError as error:
            _log.warning("the rules cannot be evaluated for %s: %s", request.key, error)
            return PolicyDecision("deny", "the rules could not be evaluated")
        rule = _rule_for(selection, match)
        return rule.decision if rule else ALLOW

    def try_out(
        self, request: Request, defaults: Defaults | None, output_json: str
    ) -> CompiledRule | None:
        """Return the rule that decides. Nothing limits its work, so the values must be trusted.

        This raises ExpressionError if they cannot be read.
        """
        selection = self._selection(request.tool_name, request.key.scope, defaults)
        texts = _texts_for(selection, request, output_json)
        return _rule_for(selection, _match_here(selection, request, texts))

    async def _match_in_a_process(self, question: Question, texts: Mapping[str, str]) -> Match:
        async def values() -> Pieces:
            for named in texts.items():
                yield named

        assert self._evaluators, "rules that decide calls have evaluators"
        match = await self._evaluators.run(question.scope, question, decode_match, values)
        if match.position is None and match.doubt:
            raise ExpressionError(match.doubt)
        return match

    def _select(
        self,
        tool: str,
        scope: str,
        defaults: Defaults | None,
        part: Part = "output",
        is_alone: bool = True,
    ) -> _Selection:
        rules = tuple(
            rule
            for rule in self.compiled
            if _may_hold(rule.test, tool, scope)
            # A rule that reads no output has had its say, and may be the end of a list of allows.
            and (is_alone or rule.decision.effect == "allow" or _reads_output(rule.test))
        )
        text = "\n".join(rule.test.text for rule in rules)
        named = set(re.findall(r"\bcontext\b(?:\.(\w+))?", text))
        every = [name for name in ExecutionContext.__struct_fields__ if name != "_attempt"]
        variables = frozenset(re.findall(r"\b(?:input|output)\b", text))
        defaults = defaults if "input" in variables else None
        tests = tuple(
            Test(
                test.text,
                decision.effect if is_alone and _is_meant_for(test, part) else "allow",
                defaults.narrowed(view_of(test)) if defaults else View(),
                searched_fields(test, tool) if part in _MESSAGES else (),
            )
            for _, test, decision in rules
        )
        return _Selection(
            tests,
            matching.matcher_for(tests),
            rules,
            variables,
            defaults,
            [name for name in every if name in named or not named <= set(every)],
            min((_max_size_on_the_loop(rule.test.text) for rule in rules), default=0),
        )


def _texts_for(selection: _Selection, request: Request, output_json: str) -> dict[str, str]:
    """CEL converts a variable whole at each evaluation, so it gets only what the rules name."""
    texts = {}
    if "input" in selection.variables:
        texts["input"] = request.input_json
    if "output" in selection.variables:
        texts["output"] = output_json or "null"
    if selection.context_fields:
        fields = {name: getattr(request.context, name) for name in selection.context_fields}
        texts["context"] = msgspec.json.encode(fields).decode()
    return texts


def _match_here(selection: _Selection, request: Request, texts: Mapping[str, str]) -> Match:
    encoded = {name: text.encode() for name, text in texts.items()}
    tool, scope = request.tool_name, request.key.scope
    return selection.matcher.first_match(encoded, tool, scope, selection.defaults)


def _rule_for(selection: _Selection, match: Match) -> CompiledRule | None:
    if match.position is None:
        return None
    rule = selection.rules[match.position]
    if not match.doubt:
        return rule
    reason = f"{rule.decision.reason} (it could not be evaluated: {match.doubt})"
    return rule._replace(decision=dataclasses.replace(rule.decision, reason=reason))


def _reads_output(test: Expression) -> bool:
    return not test.tree or "output" in test.tree.reads


def _is_meant_for(test: Expression, part: Part) -> bool:
    """`output.amount > 5` says nothing of a message, so being unable to read one is no denial."""
    return part == "output" or not _reads_output(test) or searches_output(test)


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
