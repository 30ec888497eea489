"""Finds the parts of a config that are valid but cannot do what they were meant to."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.config.loading import Settings
from toolkernel_server.errors import suggestion
from toolkernel_server.policy.arithmetic import number_of_either_kind

_TEXT = r"""(?:"[^"\\]*"|'[^'\\]*')"""
_TOOL = r"(?<![\w.])tool"
# These are the usual ways for a rule to name tools. A name that is computed is not found.
_NAMED = re.compile(
    rf"{_TOOL}\s*[=!]==?\s*({_TEXT})(?!\s*\+)|({_TEXT})\s*[=!]==?\s*{_TOOL}(?![\w.])"
    rf"|{_TOOL}\s+in\s*\[((?:\s*{_TEXT}\s*,?)+)\s*\]"
)


def likely_mistakes(settings: Settings, catalog: Catalog) -> Iterator[str]:
    names = [spec.name for spec in catalog.specs()]

    def is_unknown(name: str) -> bool:
        return name not in names and not catalog.may_be_unlisted(name)

    if not (names or catalog.has_remotes):
        yield "there are no tools; a config names them under [[executors]]"
    for pattern in settings.tools if catalog.is_complete else ():
        if not any(name == pattern or fnmatchcase(name, pattern) for name in names):
            yield f"[tools.{pattern!r}] matches no tool"
    for number, rule in enumerate(settings.rules, start=1):
        for match in _NAMED.finditer(rule.when):
            quoted = re.findall(_TEXT, match[1] or match[2] or match[3])
            for name in filter(is_unknown, (text[1:-1] for text in quoted)):
                yield f"rule {number} names {name!r}, which is no tool; {_hint(name, names)}"
        if operand := number_of_either_kind(rule.when):
            yield (
                f"rule {number} does arithmetic on {operand}, and CEL does not mix integers with "
                f"decimals; if it may be either, write double({operand}), and 2.0 for 2"
            )
    for tool in filter(None, map(catalog.find, names)):
        if (
            (name := tool.attempt_settings.reconciler)
            and not catalog.find(name)
            and is_unknown(name)
        ):
            subject = f"{tool.spec.name!r} is to be reconciled by {name!r}"
            yield f"{subject}, which is no tool; {_hint(name, names)}"
    scopes = settings.known_scopes
    for number, webhook in enumerate(settings.webhooks, start=1):
        if webhook.scope not in scopes and not settings.jwt:
            yield f"webhook {number} is for the scope {webhook.scope!r}, which no credential has"


def _hint(name: str, names: list[str]) -> str:
    hint = suggestion(name, names)
    return hint if len(hint) <= 200 else "`toolkernel tools` lists them"
