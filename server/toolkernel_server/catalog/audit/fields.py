"""Checks a place that a rule or a pointer names against the schemas of its tools.

Most schemas list an object's properties and say nothing of any others. That forbids nothing, but a
model is told of no other name. So a name that is unlisted there is an error too, and its message
says how to keep it.
"""

import json
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from toolkernel_server.catalog.audit.findings import Audit, Origin, hint_among, listed
from toolkernel_server.catalog.tools import Tool
from toolkernel_server.errors import bare, misspelling_of
from toolkernel_server.policy.outline import Demand, Path
from toolkernel_server.policy.shapes import Each, Fit, Shape, Step, kind_of


class Verdict(NamedTuple):
    fit: Fit
    fault: str = ""
    """This says what is wrong, and what to write instead."""
    meant: Path | None = None
    """The schema lists this place, of which the path is a near miss."""


class Claim(NamedTuple):
    """Something in the config relies on a place in some tools' input or output."""

    key: Hashable
    subject: str
    path: Path
    spell: Callable[[Path], str]
    tools: Sequence[Tool]
    named: Collection[str]
    """The config names these tools one by one, and reaches the others by a pattern."""
    origin: Origin
    siblings: Collection[Path]
    """The same protection covers these places too."""
    way_round: str
    """This says how to name a place that exists, and that the schema does not list."""
    fails_open: bool = True
    needs_listing: bool = False
    demand: Demand = Demand.EXISTS
    value: Any = None


def check(audit: Audit, claim: Claim) -> None:
    """A claim is wrong if it fits none of its tools, or if a named one spells it otherwise."""
    found = {tool: look_up(tool.shapes[claim.path.variable], claim) for tool in claim.tools}
    misfits = {tool: each for tool, each in found.items() if each.fit < Fit.OPEN}
    exposed = [tool for tool, each in misfits.items() if each.meant not in claim.siblings]
    near = [tool for tool in exposed if misfits[tool].meant]

    def report(
        tools: Sequence[Tool], origin: Origin, denied: Sequence[Tool], more: str = ""
    ) -> None:
        audit.error(
            _message(claim, tools, found) + more, origin, denied if claim.fails_open else ()
        )

    before = audit.applied.get(claim.key, frozenset())
    fitted = [tool for tool, each in found.items() if each.fit is Fit.LISTED]
    audit.applied[claim.key] = before | {tool.spec.name for tool in fitted if tool.source.is_remote}
    if lost := [tool for tool in exposed if tool.spec.name in before]:
        report(lost, Origin.REMOTE, lost, "; its server has changed it since the config was loaded")
    elif len(misfits) < len(found) or claim.origin is Origin.UNLISTED:
        for tool in (named := [tool for tool in near if tool.spec.name in claim.named]):
            report([tool], audit.origin_of(tool.spec.name), [tool])
        if near and not (named or fitted) and claim.origin is not Origin.UNLISTED:
            audit.warn(_message(claim, near, found))  # It fits only tools that take anything.
    elif not near and any(_may_take(tool, claim) for tool in misfits):
        audit.warn(_message(claim, list(misfits), found))
    elif misfits:
        # If it once applied to a tool that has gone, it was not meant for one that looks alike.
        suspects = [] if before else near
        denied = [tool for tool in exposed if tool.spec.name in claim.named or tool in suspects]
        report(near or list(misfits), claim.origin, denied)


def _may_take(tool: Tool, claim: Claim) -> bool:
    """A function with **kwargs, for one, takes arguments that its schema cannot list."""
    variable, steps, _ = claim.path
    if claim.needs_listing or not (tool.takes_unlisted and variable == "input" and steps):
        return False
    return tool.shapes[variable].step(steps[0])[0] is Fit.UNLISTED


def _message(claim: Claim, tools: Sequence[Tool], found: Mapping[Tool, Verdict]) -> str:
    faults = [found[tool].fault for tool in tools]
    fault = next((each for each in faults if "did you mean" in each), faults[0])
    return f"{claim.subject}, but in {listed(tool.spec.name for tool in tools)} {fault}"


def look_up(root: Shape, claim: Claim) -> Verdict:
    path, demand, value = claim.path, claim.demand, claim.value
    shape, fit = root, Fit.LISTED
    for depth, step in enumerate(path.steps):
        own, inner = shape.step(step)
        if own < Fit.OPEN:
            return _missing(root, shape, claim, depth, own)
        shape, fit = inner, min(fit, own)
    if demand is Demand.DIVIDES:
        if not shape.has_fractions:
            return Verdict(fit)
        fault = f"`/` drops the remainder only when {path} happens to be written as an integer"
        return Verdict(Fit.IMPOSSIBLE, f"{fault}; write double({path}), or int({path}) to drop it")
    if demand is Demand.CONTAINS:
        if "array" not in shape.kinds and isinstance(value, str):
            return look_up(root, claim._replace(path=path.then(value), demand=Demand.EXISTS))
        if "object" in shape.kinds or "array" not in shape.kinds:
            return Verdict(fit)
        path, shape, demand = path.then(Each.MEMBER), shape.step(Each.MEMBER)[1], Demand.EQUALS
    # Whatever a tool's schema says, its output is its error's text or null when it fails.
    if demand is Demand.EXISTS or path == Path("output"):
        return Verdict(fit)
    if kind_of(value) not in shape.kinds:
        fault = f"{path} is {_a(shape.kinds)}, not {_a([kind_of(value)])}; correct the test"
        return Verdict(Fit.IMPOSSIBLE, fault)
    if demand is Demand.EQUALS and shape.values is not None and value not in shape.values:
        hint = hint_among(str(value), map(str, shape.values))
        return Verdict(Fit.IMPOSSIBLE, f"{path} is never {json.dumps(value)}; {hint}")
    return Verdict(fit)


def _missing(root: Shape, parent: Shape, claim: Claim, depth: int, fit: Fit) -> Verdict:
    path, spell = claim.path, claim.spell
    step, place = path.steps[depth], spell(Path(path.variable, path.steps[:depth]))
    if isinstance(step, str) and "object" in parent.kinds:
        fault = f"{place} {'has' if fit is Fit.IMPOSSIBLE else 'lists'} no {step!r}"
        hint = hint_among(step, parent.names)
    else:
        fault, hint = f"{place} is {_a(parent.kinds)}", "correct it or remove it"
    steps = _meant(root, parent, path.steps, depth)
    if meant := None if steps is None else Path(path.variable, steps):
        hint = f"did you mean {spell(meant)!r}?"
    if fit is Fit.UNLISTED:
        hint += f" (if the schema leaves it out, {claim.way_round})"
    return Verdict(fit, f"{fault}; {hint}", meant)


def _meant(
    root: Shape, parent: Shape, steps: tuple[Step, ...], depth: int
) -> tuple[Step, ...] | None:
    step, last = steps[depth], steps[-1]
    if isinstance(step, str) and (name := misspelling_of(step, parent.names)):
        return (*steps[:depth], name, *steps[depth + 1 :])
    for shape, way in root.descendants() if isinstance(last, str) else ():
        for name in shape.names:
            if bare(name) == bare(str(last)):
                return (*way, name)
    return None


def _a(kinds: Collection[str]) -> str:
    named = sorted(set(kinds) - {"null"})
    return " or ".join(f"{'an' if kind[0] in 'ao' else 'a'} {kind}" for kind in named) or "null"
