"""Runs the config's [[rule_tests]]. They try the rules alone, and call no tool or engine."""

import msgspec

from toolkernel import ExecutionContext
from toolkernel_server.calls.request import CallKey, CallOptions, Request
from toolkernel_server.catalog.audit.findings import Audit
from toolkernel_server.catalog.tools import Tool
from toolkernel_server.config.rules import RuleTest
from toolkernel_server.inputs.decoding import InputError
from toolkernel_server.policy.enforcer import STRICTNESS, PolicyEnforcer
from toolkernel_server.policy.expressions import ExpressionError
from toolkernel_server.policy.rules import ALLOW, CompiledRule


def check(audit: Audit, policy: PolicyEnforcer) -> None:
    for number, test in enumerate(audit.config.rule_tests, start=1):
        subject = f"rule test {number}" + (f" ({test.name})" if test.name else "")
        origin = audit.origin_of(test.tool)
        if not (tool := audit.catalog.find(test.tool)):
            hint = audit.hint_for(test.tool)
            audit.error(f"{subject} names {test.tool!r}, which is no tool; {hint}", origin)
            continue
        try:
            rule = _deciding_rule(audit, policy, test, tool)
        except (InputError, ExpressionError) as error:
            cause = " ".join(str(error).split())
            audit.error(f"{subject} is not a call that {test.tool!r} takes. {cause}", origin)
            continue
        decision = rule.decision if rule else ALLOW
        if decision.effect == test.expect and test.reason in (None, decision.reason):
            audit.tests_passed += 1
            continue
        expected = test.expect + ("" if test.reason is None else f" ({test.reason})")
        got = "no rule matches, so it is allowed"
        if rule:
            own_reason = "" if decision.reason == f"rule {rule.number}" else f" ({decision.reason})"
            got = f"rule {rule.number} decides {decision.effect}{own_reason}"
        is_weaker = STRICTNESS.index(decision.effect) < STRICTNESS.index(test.expect)
        message = f"{subject} expects {expected} for {test.tool!r}, but {got}"
        audit.error(f"{message}; correct the rule or the test", origin, [tool] if is_weaker else ())


def _deciding_rule(
    audit: Audit, policy: PolicyEnforcer, test: RuleTest, tool: Tool
) -> CompiledRule | None:
    sent = test.input if isinstance(test.input, str) else msgspec.json.encode(test.input).decode()
    input_json, _ = tool.schema.accept(sent, tool.settings.strict, audit.config.limits)
    context = ExecutionContext(**dict(test.context))
    request = Request(
        key=CallKey(test.scope, context.session_id, context.turn, "rule_test"),
        tool_name=tool.spec.name,
        input_json=input_json,
        context=context,
        options=CallOptions(),
    )
    rules = policy.rules["pre" if test.output is None else "post"]
    return rules.try_out(request, tool.defaults, msgspec.json.encode(test.output).decode())
