"""What an audit has found, and whose fault each finding could be."""

import re
from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum, auto
from fnmatch import fnmatchcase
from typing import NamedTuple

from toolkernel_server.catalog.sources import Source
from toolkernel_server.catalog.tools import Catalog, Tool
from toolkernel_server.config.loading import Settings
from toolkernel_server.errors import bare, suggestion

_LONGEST_HINT = 200


class Severity(IntEnum):
    WARNING = auto()
    REMOTE_ERROR = auto()
    ERROR = auto()


class Origin(IntEnum):
    """Where the tools that something names can come from. Of several, the greatest counts."""

    LOCAL = auto()
    REMOTE = auto()
    UNLISTED = auto()
    """A server that has yet to answer may have them, so their absence proves nothing."""


class Finding(NamedTuple):
    severity: Severity
    message: str
    unprotected: tuple[str, ...] = ()
    """These tools' calls are denied while it lasts."""

    def __str__(self) -> str:
        if self.severity is not Severity.REMOTE_ERROR or not self.unprotected:
            return self.message
        return f"{self.message} (until then, calls to {listed(self.unprotected)} are denied)"


class Audit:
    def __init__(self, config: Settings, catalog: Catalog, earlier: "Audit | None") -> None:
        self.config = config
        self.catalog = catalog
        self.tools = catalog.by_name()
        self.findings: dict[Finding, None] = {}
        self.tests_passed = 0
        self.applied: dict[Hashable, frozenset[str]] = dict(earlier.applied) if earlier else {}
        """Each protection of a field has the remote tools that have had that field."""
        self._first_names: dict[Source, set[str]] = {
            source: {listing.selection.prefix + name for name in listing.names}
            for source in catalog.sources
            if (listing := source.listing) and listing.is_remote and listing.names is not None
        } | (earlier._first_names if earlier else {})
        """Each server has the names of the tools that it first listed under this config."""

    @property
    def denials(self) -> dict[str, str]:
        """Return the reason for each tool whose calls are denied."""
        return {name: each.message for each in self.findings for name in each.unprotected}

    def warn(self, message: str) -> None:
        self.findings[Finding(Severity.WARNING, message)] = None

    def error(self, message: str, origin: Origin, unprotected: Iterable[Tool] = ()) -> None:
        names = tuple(sorted({tool.spec.name for tool in unprotected}))
        if origin is not Origin.UNLISTED or names:
            severity = Severity.ERROR if origin is Origin.LOCAL else Severity.REMOTE_ERROR
            self.findings[Finding(severity, message, names)] = None

    def origin_of(self, name: str) -> Origin:
        if tool := self.tools.get(name):
            return Origin.REMOTE if tool.source.is_remote else Origin.LOCAL
        if tool := self.catalog.find(name):  # An alias is never another tool's name.
            return self.origin_of(tool.spec.name)
        return self._origin(name, name.startswith)

    def origin_of_glob(self, glob: str) -> Origin:
        head = re.split(r"[*?[]", glob)[0]
        return self.origin_of(glob) if head == glob else self.origin_of_names_from(head)

    def origin_of_names_from(self, head: str) -> Origin:
        return self._origin(head, lambda prefix: head.startswith(prefix) or prefix.startswith(head))

    def matching(self, glob: str) -> list[Tool]:
        return [
            tool for name, tool in self.tools.items() if name == glob or fnmatchcase(name, glob)
        ]

    def lookalikes(self, glob: str) -> list[Tool]:
        """Return the tools that a name or a glob fits, but for case, punctuation or an alias."""
        spell = _snake_case if re.search(r"[*?[]", glob) else bare
        return [
            tool
            for name, tool in self.tools.items()
            if fnmatchcase(spell(name), spell(glob)) or fnmatchcase(tool.spec.alias, glob)
        ]

    def newcomers(self, fits: Callable[[str], object]) -> list[Tool]:
        """Return the new tools of each server that at first had a tool whose name fits."""
        first = {each: names for each, names in self._first_names.items() if any(map(fits, names))}
        return [t for name, t in self.tools.items() if name not in first.get(t.source, [name])]

    def meant_by(self, glob: str) -> list[Tool]:
        """Return the tools that a name or a glob which fits none may be meant for.

        A server may have renamed its tool. If it did so before this config was loaded, all that can
        tell is a name with more words, as `write_file` has.
        """

        def fits(name: str) -> bool:
            return fnmatchcase(name, glob)

        if any(any(map(fits, names)) for names in self._first_names.values()):
            return [*self.lookalikes(glob), *self.newcomers(fits)]
        words = set(_snake_case(glob).split("_"))
        return self.lookalikes(glob) or [
            tool
            for name, tool in self.tools.items()
            if tool.source.is_remote and words <= set(_snake_case(name).split("_"))
        ]

    def hint_for(self, glob: str) -> str:
        """Return the end of a message about a name or a glob that fits no tool."""
        if tool := self.catalog.find(glob):
            return f"that is an alias, so write the real name {tool.spec.name!r}"
        prefixed = (name for name in self.tools if fnmatchcase(name, f"*[._-]{glob}"))
        if name := next((tool.spec.name for tool in self.lookalikes(glob)), next(prefixed, None)):
            return f"did you mean {name!r}?"
        return hint_among(glob, self.tools)

    def _origin(self, head: str, could_have: Callable[[str], bool]) -> Origin:
        origins = [
            Origin.UNLISTED if listing.names is None else Origin.REMOTE
            for source in self.catalog.sources
            if source.is_remote
            and (listing := source.listing)
            and could_have(listing.selection.prefix)
        ]
        # A server that its file turns off, or that is left out, has no source.
        for table in self.config.executors:
            prefix = str(table.get("prefix", ""))
            if "servers_file" in table and head.startswith(prefix) and "." in head[len(prefix) :]:
                origins.append(Origin.REMOTE)
        return max(origins, default=Origin.LOCAL)


def hint_among(name: str, known: Iterable[str]) -> str:
    hint = suggestion(name, known)
    return hint if len(hint) <= _LONGEST_HINT else "correct it or remove it"


def listed(names: Iterable[str]) -> str:
    first, more = (every := sorted(names))[:3], len(every) - 3
    return ", ".join(map(repr, first)) + (f" and {more} more" if more > 0 else "")


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[-_. ]+", "_", name).lower()
