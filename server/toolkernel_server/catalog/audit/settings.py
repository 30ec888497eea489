"""Audits the [tools] tables, and each tool's `redact`, `unique_by` and `reconcile`."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

from toolkernel._shared.text import pointer_step, pointer_steps
from toolkernel_server.catalog.audit import fields
from toolkernel_server.catalog.audit.findings import Audit, Origin
from toolkernel_server.catalog.tools import Tool
from toolkernel_server.policy.outline import Path
from toolkernel_server.policy.shapes import Each, Fit

_PROTECTIONS = {"redact", "requires", "unique_by", "reconcile", "rate_limit", "max_concurrency"}


def check(audit: Audit) -> None:
    for glob, table in audit.config.tools.items():
        if not audit.matching(glob):
            message = f"[tools.{glob!r}] matches no tool; {audit.hint_for(glob)}"
            exposed = audit.meant_by(glob) if table.model_fields_set & _PROTECTIONS else ()
            audit.error(message, audit.origin_of_glob(glob), exposed)
    users: dict[tuple[str, str, str], list[Tool]] = defaultdict(list)
    for tool in audit.tools.values():
        own = tool.settings
        values = {"redact": own.redact, "unique_by": own.unique_by}
        values["reconcile"] = (name,) if (name := tool.attempt_settings.reconciler) else ()
        for key, each in values.items():
            for value in each:
                users[_set_for(audit, tool, key, value), key, value].append(tool)
    for (glob, key, value), tools in users.items():
        owner = f"the tool {glob!r}" if glob in audit.tools else f"[tools.{glob!r}]"
        subject = f"{owner} has {key} = {value!r}"
        origin = max(audit.origin_of_glob(glob), *(audit.origin_of(t.spec.name) for t in tools))
        if key == "reconcile":
            _check_reconciler(audit, subject, value, tools, origin)
            continue
        others = {_path(each, key) for tool in tools for each in getattr(tool.settings, key)}
        claim = fields.Claim(
            key=(glob, key, value),
            subject=subject,
            path=_path(value, key),
            spell=_pointer,
            tools=tools,
            named=[glob],
            origin=origin,
            siblings=others,
            way_round="add it there" + ", or redact what holds it" * (key == "redact"),
            needs_listing=key == "unique_by",  # A call without the value has no key, and runs.
        )
        fields.check(audit, claim)


def _set_for(audit: Audit, tool: Tool, key: str, value: str) -> str:
    """Return the glob that gives a tool this value, or else the tool's own name."""
    name = tool.spec.name
    globs = [
        glob
        for glob, table in audit.config.tools.items()
        if (glob == name or fnmatchcase(name, glob))
        and (value == table.reconcile if key == "reconcile" else value in getattr(table, key))
    ]
    return globs[-1] if globs and name not in globs else name


def _check_reconciler(
    audit: Audit, subject: str, name: str, tools: Sequence[Tool], origin: Origin
) -> None:
    if not (reconciler := audit.catalog.find(name)):
        if (own := audit.origin_of(name)) is not Origin.UNLISTED:
            audit.error(f"{subject}, which is no tool; {audit.hint_for(name)}", own, tools)
        return
    faults = [_why_it_refuses(reconciler, tool) for tool in tools]
    if all(faults) and origin is not Origin.UNLISTED:
        message = f"{subject}, which {faults[0]}; a reconciler gets the same input as its tool"
        audit.error(message, max(origin, audit.origin_of(name)), tools)


def _why_it_refuses(reconciler: Tool, tool: Tool) -> str:
    takes, sent = reconciler.shapes["input"], tool.shapes["input"]
    for name in sorted(sent.required):
        if takes.step(name)[0] is Fit.IMPOSSIBLE:
            return f"does not take the {name!r} that every call of {tool.spec.name!r} has"
    for name in sorted(takes.required):
        if sent.step(name)[0] is Fit.IMPOSSIBLE:
            return f"needs a {name!r} that no call of {tool.spec.name!r} has"
    return ""


def _path(pointer: str, key: str) -> Path:
    root, *steps = pointer_steps(pointer)
    is_glob = key == "redact"
    return Path(root, tuple(Each.VALUE if is_glob and step == "*" else step for step in steps))


def _pointer(path: Path) -> str:
    steps = ("*" if isinstance(step, Each) else step for step in (path.variable, *path.steps))
    return "".join(map(pointer_step, steps))
