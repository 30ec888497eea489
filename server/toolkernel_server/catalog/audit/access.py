"""Audits what decides which tools are offered, and to whom."""

from collections import defaultdict

from toolkernel_server.catalog.audit.findings import Audit, Origin, hint_among
from toolkernel_server.catalog.sources import Source
from toolkernel_server.catalog.tools import Tool
from toolkernel_server.config.credentials import Rights
from toolkernel_server.errors import misspelling_of
from toolkernel_server.executors.discovery import Listing


def check(audit: Audit) -> None:
    by_table: dict[str, list[tuple[Source, Listing]]] = defaultdict(list)
    for source in audit.catalog.sources:
        if listing := source.listing:
            by_table[source.place].append((source, listing))
            _check_barred(audit, source, listing)
            _check_fixed(audit, source, listing)
    for place, listings in by_table.items():
        if all(listing.names is not None for _, listing in listings):
            _check_selection(audit, place, listings)
    _check_credentials(audit)


def _check_selection(audit: Audit, place: str, listings: list[tuple[Source, Listing]]) -> None:
    """The servers of one file share their table, so a glob needs to fit only one of them."""
    sources, selection = [source for source, _ in listings], listings[0][1].selection
    offered = [(each.selection, name) for _, each in listings for name in each.names or ()]
    for key, globs in (("include", selection.include), ("exclude", selection.exclude)):
        for glob in globs:
            if not offered or any(own.matches(name, glob) for own, name in offered):
                continue
            spellings = {own.prefix + glob.removeprefix(own.prefix) for own, _ in offered}
            meant = [tool for each in spellings for tool in audit.meant_by(each)]
            alike = [tool for tool in (*audit.lookalikes(glob), *meant) if tool.source in sources]
            hint = hint_among(glob, {name for _, name in offered})
            hint = f"did you mean {min(tool.spec.name for tool in alike)!r}?" if alike else hint
            message = f"{place} has {key} = {glob!r}, which matches none of its tools; {hint}"
            if key == "include":
                audit.warn(message)
            else:
                audit.error(message, Origin.REMOTE if sources[0].is_remote else Origin.LOCAL, alike)


def _check_barred(audit: Audit, source: Source, listing: Listing) -> None:
    """A desktop client's file also bars that client's own tools, so only a near miss is wrong."""
    prefix, names = listing.selection.prefix, listing.names or ()
    offered = [name for name in names if prefix + name in audit.tools]
    for barred in listing.barred:
        if barred not in names and (meant := misspelling_of(barred, offered)):
            subject = f"{source.place} leaves out {prefix + barred!r}"
            message = f"{subject}, which is no tool; did you mean {meant!r}?"
            audit.error(message, Origin.REMOTE, audit.lookalikes(prefix + barred))


def _check_fixed(audit: Audit, source: Source, listing: Listing) -> None:
    """If the name is misspelt, the model sets the real parameter."""
    if not listing.unused_fixed:
        return
    takes: dict[Tool, list[str]] = {}
    for tool in audit.catalog.tools_of(source.executor):
        shape = tool.shapes["input"]
        takes[tool] = [*shape.names, *shape.step("body")[1].names]
    for name in listing.unused_fixed:
        hint = hint_among(name, {each for names in takes.values() for each in names})
        audit.error(
            f"{source.place} has {name!r} under `fixed`, which no operation takes; {hint}",
            Origin.REMOTE if source.is_remote else Origin.LOCAL,
            [tool for tool, names in takes.items() if misspelling_of(name, names)],
        )


def _check_credentials(audit: Audit) -> None:
    """Each of these mistakes keeps something from happening, so it is a warning."""
    config = audit.config
    credentials: list[tuple[str, Rights]] = [
        (f"the credential {each.name!r}", each) for each in (*config.tokens, *config.certificates)
    ]
    credentials += [("[jwt]", config.jwt)] if config.jwt else []
    for subject, rights in credentials:
        for glob in rights.allowed_tools or ():
            if not audit.matching(glob) and audit.origin_of_glob(glob) is not Origin.UNLISTED:
                audit.warn(
                    f"{subject} allows {glob!r}, which matches no tool; {audit.hint_for(glob)}"
                )
    held = {name for _, rights in credentials for name in rights.capabilities}
    if credentials and not (config.jwt and config.jwt.capabilities_claim):
        for name, tool in audit.tools.items():
            for lacking in (each for each in tool.settings.requires if each not in held):
                message = f"the tool {name!r} requires {lacking!r}, which no credential holds"
                audit.warn(f"{message}; {hint_among(lacking, held)}" if held else message)
    for number, webhook in enumerate(config.webhooks, start=1):
        if webhook.scope not in config.known_scopes and not config.jwt:
            audit.warn(
                f"webhook {number} is for the scope {webhook.scope!r}, which no credential has"
            )
