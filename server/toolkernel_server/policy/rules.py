"""The config's rules, of which the first that matches decides."""

import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import msgspec

from toolkernel import ExecutionContext
from toolkernel_server.model.errors import ConfigError
from toolkernel_server.model.records import CallRecord
from toolkernel_server.model.settings import Count, PositiveSeconds, Section
from toolkernel_server.policy.expressions import Expression, ExpressionError, bounded, usable
from toolkernel_server.policy.protocol import PolicyDecision

_log = logging.getLogger("toolkernel")

ALLOW = PolicyDecision()


class Rule(Section):
    when: str
    effect: Literal["allow", "approve", "deny"]
    phase: Literal["pre", "post"] = "pre"
    reason: str = ""
    expires_in: PositiveSeconds | None = None
    timeout: PositiveSeconds | None = None
    max_attempts: Count | None = None


class Rules:
    """Those of one phase."""

    def __init__(self, rules: Sequence[Rule], phase: Literal["pre", "post"]) -> None:
        """Raises ConfigError."""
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
        # Most calls match no rule, and one evaluation of them all is several times as fast.
        together = " || ".join(f"({test.text}\n)" for test, _ in self._rules)
        self._any: Expression | None = None
        with suppress(ExpressionError):
            self._any = Expression(together, variables) if together else None
        self._sees_output = phase == "post"
        self._loops = any(test.loops for test, _ in self._rules)
        # CEL converts a variable whole at each evaluation, so it gets only what the rules name.
        named = set(re.findall(r"\bcontext\b(?:\.(\w+))?", together))
        every = [name for name in ExecutionContext.__struct_fields__ if name != "_run"]
        self._context_fields = [n for n in every if n in named or not named <= set(every)]

    def __bool__(self) -> bool:
        return bool(self._rules)

    async def decide(self, record: CallRecord, output_json: str = "") -> PolicyDecision:
        call = record.call
        values = {"tool": call.tool_name, "scope": record.key.scope}
        texts = {"input": call.input_json}
        if self._sees_output:
            texts["output"] = output_json or "null"
        if self._context_fields:
            fields = {name: getattr(record.context, name) for name in self._context_fields}
            texts["context"] = msgspec.json.encode(fields).decode()
        values |= {name: usable(msgspec.json.decode(text), text) for name, text in texts.items()}
        try:
            size = sum(map(len, texts.values()))
            return await bounded(lambda: self._first_match(values), size, self._loops)
        except ExpressionError as error:
            _log.warning("the rules cannot be evaluated for %s: %s", record.key, error)
            return PolicyDecision("deny", "the rules could not be evaluated")

    def _first_match(self, values: Mapping[str, Any]) -> PolicyDecision:
        with suppress(ExpressionError):
            if self._any and not self._any.holds(values):
                return ALLOW
        doubt: PolicyDecision | None = None
        for test, decision in self._rules:
            try:
                if test.holds(values):
                    return doubt if doubt and decision.effect == "allow" else decision
            except ExpressionError as error:
                if decision.effect == "allow":
                    continue
                reason = f"{decision.reason} (it could not be evaluated: {error})"
                doubt = dataclasses.replace(decision, reason=reason)
                if decision.effect == "deny":  # After an approval in doubt, a later rule may deny.
                    break
        return doubt or ALLOW
