"""The tools on offer, each with its settings, compiled schema and limits."""

import dataclasses
import hashlib
import logging
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

import msgspec

from toolkernel import RetryPolicy, ToolSpec
from toolkernel._shared.output import OutputError, encode_output
from toolkernel._shared.text import utf8_size, well_formed
from toolkernel_server.calls.aliases import alias_for
from toolkernel_server.calls.phases import AttemptSettings, Repeats
from toolkernel_server.calls.status import Status
from toolkernel_server.catalog.sources import Source
from toolkernel_server.concurrency.gates import Gate
from toolkernel_server.concurrency.signals import Signal
from toolkernel_server.config.settings import Limits, ToolSettings, resolve_settings
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.discovery import RemoteCatalog
from toolkernel_server.executors.host import BuiltinTool, Capacity
from toolkernel_server.executors.protocol import ToolDefinition, ToolExecutor
from toolkernel_server.inputs.dialects import modernized
from toolkernel_server.inputs.schemas import InputSchema, SchemaError
from toolkernel_server.policy.defaults import Defaults, defaults_in
from toolkernel_server.policy.shapes import Shape
from toolkernel_server.units import MIB

_log = logging.getLogger("toolkernel")

_MAX_SPEC_BYTES = 2 * MIB  # One must fit in a page of ListTools.
_NAMES_TO_SUGGEST = 5
_PLAIN = BuiltinTool(name="")


class _Bound(NamedTuple):
    """What a gate is made from. A gate outlives a reload under its name, and keeps its queue."""

    name: tuple[str, str]
    size: int
    hold: float | None = None


class _Shapes(dict[str, Shape]):
    """The shapes of a tool's "input" and "output". Each is made when it is first needed."""

    def __init__(self, spec: ToolSpec) -> None:
        # A tool that returns nothing can still be given an output, by whoever settles its call.
        says_nothing = spec.output_schema_json in ("", '{"type":"null"}')
        output = "{}" if says_nothing else spec.output_schema_json
        self._texts = {"input": spec.input_schema_json, "output": output}

    def __missing__(self, part: str) -> Shape:
        return self.setdefault(part, Shape.of(msgspec.json.decode(self._texts[part])))


@dataclass(frozen=True, eq=False, slots=True)
class Tool:
    spec: ToolSpec
    schema: InputSchema
    settings: ToolSettings
    retry: RetryPolicy
    source: Source
    bounds: tuple[_Bound, ...]
    gates: tuple[Gate, ...]
    attempt_settings: AttemptSettings
    affinity: str
    reads_results: bool
    takes_unlisted: bool
    digest: bytes
    """This is a hash of the spec."""
    defaults: Defaults | None
    shapes: Mapping[str, Shape]


class Catalog:
    def __init__(self, overrides: Mapping[str, ToolSettings], limits: Limits) -> None:
        self.changed = Signal()
        """It is emitted after a reload, and when a server has listed its tools anew."""
        self.relisted = Signal()
        """It is emitted just before that, in the second case alone."""
        self.result_reader: Tool | None = None
        self.sources: list[Source] = []
        self._overrides = overrides
        self._limits = limits
        self._by_name: dict[str, Tool] = {}
        self._by_alias: dict[str, Tool] = {}
        self._remotes: dict[RemoteCatalog, list[Tool]] = {}
        self._first_users: dict[Capacity, str] = {}
        self._gates: dict[tuple[str, str], Gate] = {}

    @property
    def has_remotes(self) -> bool:
        return bool(self._remotes)

    def add(self, source: Source, definitions: Iterable[ToolDefinition]) -> None:
        """Add an executor's tools, or raise ConfigError if one cannot be used."""
        self.sources.append(source)
        for definition in definitions:
            self._insert(self._compile(source, definition))

    def add_remotes(self, sources: Iterable[Source]) -> None:
        """Add what the servers have listed. No server can take a local tool's name."""
        for source in sources:
            if remote := source.remote:
                self.sources.append(source)
                self._remotes[remote] = self._compile_remote(source, remote)
        self._merge_remotes()

    def adopt(self, staged: "Catalog") -> None:
        """Replace every tool with another catalog's, and follow its servers. This cannot fail."""

        def with_our_gates(tool: Tool) -> Tool:
            return dataclasses.replace(tool, gates=tuple(map(self._gate, tool.bounds)))

        for source in staged.sources:
            if (remote := source.remote) and remote not in self._remotes:
                remote.relisted.subscribe(partial(self._relist, source, remote))
        self.sources, self._overrides = staged.sources, staged._overrides
        self._first_users = staged._first_users
        self._remotes = {
            each: [*map(with_our_gates, tools)] for each, tools in staged._remotes.items()
        }
        self._by_name, self._by_alias, self.result_reader = {}, {}, None
        for tool in staged._by_name.values():
            self._insert(with_our_gates(tool))
        in_use = {bound.name for tool in self._by_name.values() for bound in tool.bounds}
        for name in self._gates.keys() - in_use:  # Its queue goes on to the gates that apply now.
            gate = self._gates.pop(name)
            gate.resize(sys.maxsize, gate.hold)
        self.changed.emit()

    def by_name(self) -> dict[str, Tool]:
        return dict(sorted(self._by_name.items()))

    def defaults_of(self, name: str) -> Defaults | None:
        return tool.defaults if (tool := self._by_name.get(name)) else None

    def tools_of(self, executor: ToolExecutor) -> list[Tool]:
        return [tool for tool in self._by_name.values() if tool.source.executor is executor]

    def may_be_unlisted(self, name: str) -> bool:
        """Return whether the name could belong to a server that has yet to answer."""
        return any(remote.tools is None and remote.could_offer(name) for remote in self._remotes)

    def find(self, name_or_alias: str) -> Tool | None:
        return self._by_name.get(name_or_alias) or self._by_alias.get(name_or_alias)

    def next_tool(self, status: Status) -> Tool | None:
        """Return the tool that is to run next for a call, which may be its reconciler."""
        tool = self.find(status.tool_name)
        if not (phase := status.reconciling):
            return tool
        name = phase.lost.settings.reconciler or (tool and tool.attempt_settings.reconciler)
        return self.find(name) if name else None

    def specs(self) -> list[ToolSpec]:
        return [self._by_name[name].spec for name in sorted(self._by_name)]

    def digest(self, is_allowed: Callable[[str], bool]) -> str:
        """Return a hash of the specs of the tools whose names are allowed."""
        digests = [self._by_name[name].digest for name in sorted(self._by_name) if is_allowed(name)]
        return hashlib.sha256(b"".join(digests)).hexdigest()

    def nearest(self, name: str, is_allowed: Callable[[Tool], bool]) -> list[str]:
        """Return names to offer a model that asked for a tool which does not exist."""
        names = sorted(tool.spec.name for tool in self._by_name.values() if is_allowed(tool))
        close = get_close_matches(name[:64], names, _NAMES_TO_SUGGEST)
        return close or (names if len(names) <= 2 * _NAMES_TO_SUGGEST else [])

    def redact_of(self, name: str) -> tuple[str, ...]:
        """A tool that has left the catalog, or whose server is down, still has the config's."""
        if tool := self.find(name):
            return tool.settings.redact
        return self._configured_redact(name)

    def masks(self) -> dict[str, tuple[str, ...]]:
        """Return the config's `redact` for each glob, and that of each tool which adds to those."""
        masks = {glob: table.redact for glob, table in self._overrides.items() if table.redact}
        for name, tool in self._by_name.items():
            if (own := tool.settings.redact) and {*own} - {*self._configured_redact(name)}:
                masks[name] = own
        return masks

    def redacting(self) -> list[ToolSpec]:
        """Return the tools that have redacted values of their own."""
        tools = self._by_name.values()
        return [tool.spec for tool in tools if tool.settings.redact and not tool.reads_results]

    def redact_for_unknown(self) -> tuple[str, ...]:
        """A call with a misspelt name may hold what the intended tool would have masked."""
        settings = [*self._overrides.values(), *(tool.settings for tool in self._by_name.values())]
        return ("/input",) if any(each.redact for each in settings) else ()

    def _configured_redact(self, name: str) -> tuple[str, ...]:
        tables = (table for glob, table in self._overrides.items() if fnmatchcase(name, glob))
        return tuple(pointer for table in tables for pointer in table.redact)

    def _relist(self, source: Source, remote: RemoteCatalog) -> None:
        if remote not in self._remotes:  # A reload has replaced it.
            return
        self._remotes[remote] = self._compile_remote(source, remote)
        self._merge_remotes()
        self.relisted.emit()
        self.changed.emit()

    def _compile_remote(self, source: Source, remote: RemoteCatalog) -> list[Tool]:
        """A tool that cannot be used is left out, with a warning."""
        tools = []
        for definition in remote.tools or ():
            try:
                tools.append(self._compile(source, definition))
            except ConfigError as error:
                _log.warning("%s: a tool is left out: %s", remote.label, error)
        return tools

    def _merge_remotes(self) -> None:
        """Follow the config's order, so that a name does not go to whichever server is faster."""
        for tool in [tool for remote in self._remotes for tool in self.tools_of(remote)]:
            del self._by_name[tool.spec.name], self._by_alias[tool.spec.alias]
        for remote, tools in self._remotes.items():
            for tool in tools:
                try:
                    self._insert(tool)
                except ConfigError as error:
                    _log.warning("%s: a tool is left out: %s", remote.label, error)

    def _insert(self, tool: Tool) -> None:
        if tool.spec.alias in self._by_alias:
            raise ConfigError(f"two tools are named {tool.spec.name!r}")
        self._by_name[tool.spec.name] = self._by_alias[tool.spec.alias] = tool
        if tool.reads_results:
            self.result_reader = tool

    def _compile(self, source: Source, definition: ToolDefinition) -> Tool:
        name = definition.name
        if not name or not name.isprintable() or utf8_size(name) > self._limits.max_id_bytes:
            limit = self._limits.max_id_bytes
            raise ConfigError(f"a tool's name must be 1 to {limit} printable bytes: {name[:80]!r}")
        settings = resolve_settings(name, definition.settings, self._overrides)
        try:
            definition = dataclasses.replace(
                definition, input_schema=modernized(definition.input_schema)
            )
            is_pydantics = isinstance(definition, BuiltinTool) and definition.has_unicode_patterns
            schema = InputSchema(definition.input_schema, has_unicode_patterns=is_pydantics)
            spec = source.keyring.scrub_spec(_specify(definition, settings, self._limits))
        except (SchemaError, OutputError, RecursionError) as error:
            raise ConfigError(f"the schema of {name!r} cannot be used: {error}") from None
        retry = RetryPolicy(**dict(settings.retry or ()))
        bounds = tuple(self._bounds(definition, settings))
        gates = tuple(map(self._gate, bounds))
        own = definition if isinstance(definition, BuiltinTool) else _PLAIN
        # A glob may have made the tool its own reconciler.
        reconciler = "" if settings.reconcile in (spec.name, spec.alias) else settings.reconcile
        digest = hashlib.sha256(msgspec.json.encode(spec)).digest()
        attempts = AttemptSettings(
            idempotent=spec.idempotent,
            reconciler=reconciler,
            residence=own.residence,
            read_only=spec.read_only,
            repeats=Repeats(settings.repeats),
            version=zlib.crc32(digest + own.code_digest),
        )
        traits = (attempts, own.affinity, own.reads_results, own.takes_unlisted)
        about = (digest, defaults_in(spec.input_schema_json), _Shapes(spec))
        return Tool(spec, schema, settings, retry, source, bounds, gates, *traits, *about)

    def _bounds(self, definition: ToolDefinition, settings: ToolSettings) -> Iterator[_Bound]:
        name = definition.name
        if settings.max_concurrency:
            yield _Bound(("concurrency", name), settings.max_concurrency)
        if settings.rate_limit:
            yield _Bound(("rate", name), settings.rate_limit.calls, settings.rate_limit.per)
        # The shared gate is last, so that a call which waits for its own tool blocks no other.
        if isinstance(definition, BuiltinTool) and (capacity := definition.capacity):
            yield _Bound(("executor", self._first_users.setdefault(capacity, name)), capacity.size)

    def _gate(self, bound: _Bound) -> Gate:
        gate = self._gates.setdefault(bound.name, Gate(bound.size, bound.hold))
        gate.resize(bound.size, bound.hold)
        return gate


def _specify(definition: ToolDefinition, settings: ToolSettings, limits: Limits) -> ToolSpec:
    output_schema = definition.output_schema
    spec = ToolSpec(
        name=definition.name,
        alias=alias_for(definition.name),
        description=well_formed(definition.description),
        input_schema_json=encode_output(definition.input_schema)[0],
        output_schema_json="" if output_schema is None else encode_output(output_schema)[0],
        idempotent=settings.idempotent,
        read_only=settings.read_only,
        timeout=settings.timeout or limits.default_timeout,
    )
    texts = (spec.description, spec.input_schema_json, spec.output_schema_json)
    if sum(map(utf8_size, texts)) > _MAX_SPEC_BYTES:
        raise SchemaError(f"with the description it is over {_MAX_SPEC_BYTES:,} bytes")
    return spec
