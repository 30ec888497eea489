"""Audits the rules of one phase: the tools, scopes and fields that they name, and their order."""

from collections.abc import Sequence
from functools import cache, partial

from toolkernel_server.catalog.audit import fields
from toolkernel_server.catalog.audit.findings import Audit, Origin, hint_among
from toolkernel_server.config.rules import Context
from toolkernel_server.errors import bare
from toolkernel_server.policy.enforcer import STRICTNESS
from toolkernel_server.policy.outline import (
    ANY_OTHER_TOOL,
    Demand,
    Outline,
    Path,
    Tools,
    Use,
    answer_for,
)
from toolkernel_server.policy.rules import CompiledRule
from toolkernel_server.policy.shapes import Each, Fit, Shape


def check(audit: Audit, rules: Sequence[CompiledRule]) -> None:
    earlier: list[tuple[CompiledRule, Outline]] = []
    for rule in rules:
        outline = Outline(rule.test, audit.tools)
        # A rule that allows is safe when it stops matching, but not when a mistake makes it match.
        fails_open = rule.decision.effect != "allow" or outline.may_match_for_absence
        _check_tools(audit, rule, outline, fails_open)
        _check_scopes(audit, rule, outline)
        _check_fields(audit, rule, outline, fails_open)
        _check_order(audit, rule, outline, earlier)
        earlier.append((rule, outline))


def _check_tools(audit: Audit, rule: CompiledRule, outline: Outline, fails_open: bool) -> None:
    for name in outline.names:
        if name not in audit.tools:
            message = f"rule {rule.number} names {name!r}, which is no tool; {audit.hint_for(name)}"
            meant = [each for each in audit.meant_by(name) if each.spec.name not in outline.names]
            audit.error(message, audit.origin_of(name), meant if fails_open else ())
    for test, text, head, tools in outline.patterns:
        if not tools.isdisjoint([*audit.tools, ANY_OTHER_TOOL]):
            continue
        subject = f"rule {rule.number} has {text}"
        if answer_for(test, ANY_OTHER_TOOL) is None and not any(
            answer_for(test, name) is not None for name in audit.tools
        ):
            audit.error(f"{subject}, which cannot be evaluated; correct it", Origin.LOCAL)
            continue
        lookalikes = [
            tool
            for name, tool in audit.tools.items()
            if any(answer_for(test, each) for each in (tool.spec.alias, name.lower(), name.title()))
        ]
        hint = audit.hint_for(f"{head}*") if head else "correct it or remove it"
        hint = f"did you mean {lookalikes[0].spec.name!r}?" if lookalikes else hint
        message = f"{subject}, which holds for no tool's real name; {hint}"
        meant = [*lookalikes, *audit.newcomers(partial(answer_for, test))]
        audit.error(message, audit.origin_of_names_from(head), meant if fails_open else ())


def _check_scopes(audit: Audit, rule: CompiledRule, outline: Outline) -> None:
    """A scope goes with its last token, and no rule should hold up the revoking of that."""
    known = audit.config.known_scopes
    for scope in () if audit.config.jwt else outline.scopes:
        if scope not in known:
            message = f"rule {rule.number} names the scope {scope!r}, which no credential has"
            message += f"; {hint_among(scope, known)}"
            if bare(scope) in map(bare, known):
                audit.error(message, Origin.LOCAL)
            else:
                audit.warn(message)


def _check_fields(audit: Audit, rule: CompiledRule, outline: Outline, fails_open: bool) -> None:
    paths = {_place_of(use) for use in outline.uses}
    for use in outline.uses:
        path = Path(use.path.variable, use.path.steps)
        claim = fields.Claim(
            key=(rule.number, path, use.demand, use.value),
            subject=f"rule {rule.number} reads {path}",
            path=path,
            spell=str,
            tools=[tool for name, tool in audit.tools.items() if name in use.tools],
            named=outline.names,
            origin=_origin_of(audit, outline, use.tools),
            siblings=paths,
            way_round=f"write dyn({path.variable}), which is not checked",
            fails_open=fails_open,
            demand=use.demand,
            value=use.value,
        )
        if path.variable != "context":
            fields.check(audit, claim)
        elif (verdict := fields.look_up(_context(), claim)).fit < Fit.OPEN:
            audit.error(f"rule {rule.number} reads {path}, but {verdict.fault}", Origin.LOCAL)


def _check_order(
    audit: Audit,
    rule: CompiledRule,
    outline: Outline,
    earlier: Sequence[tuple[CompiledRule, Outline]],
) -> None:
    """A rule that covers tools by a pattern may be there for those that are added later."""
    tools = outline.may_match
    is_by_name = tools <= set(outline.names) and not outline.patterns
    deciding = []
    for other, own in earlier:
        is_catch_all = ANY_OTHER_TOOL in own.must_match and not (own.names or own.patterns)
        if is_catch_all or other.test.text.split() == rule.test.text.split():
            deciding, tools = [other], Tools()
        elif is_by_name and tools & own.must_match:
            deciding.append(other)
            tools -= own.must_match
        if deciding and not tools:
            weakest = min(deciding, key=_strictness)
            message = (
                f"rule {rule.number} can never decide, because rule {weakest.number} matches "
                "first; move it above that one, or remove it"
            )
            if _strictness(weakest) < _strictness(rule):
                return audit.error(message, Origin.LOCAL)
            return audit.warn(message)
    return None


def _strictness(rule: CompiledRule) -> int:
    return STRICTNESS.index(rule.decision.effect)


def _place_of(use: Use) -> Path:
    """Return the place as a hint would spell it."""
    steps = [Each.VALUE if step is Each.MEMBER else step for step in use.path.steps]
    steps += [use.value] if use.demand is Demand.CONTAINS else []
    return Path(use.path.variable, tuple(steps))


def _origin_of(audit: Audit, outline: Outline, tools: Tools) -> Origin:
    origins = [audit.origin_of(name) for name in tools - {ANY_OTHER_TOOL}]
    heads = [""] if ANY_OTHER_TOOL in tools else [each.head for each in outline.patterns]
    return max([*origins, *map(audit.origin_of_names_from, heads)], default=Origin.LOCAL)


@cache
def _context() -> Shape:
    return Shape.of(Context.model_json_schema())
