"""The tools on offer, each with its settings, compiled schema and limits."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

import msgspec

from toolkernel import RetryPolicy, ToolSpec
from toolkernel._shared.output import OutputError, encode_output
from toolkernel._shared.text import utf8_size, well_formed
from toolkernel_server.calls.aliases import alias_for
from toolkernel_server.concurrency.gates import Gate
from toolkernel_server.config.settings import Limits, ToolSettings, resolve_settings
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.discovery import RemoteCatalog
from toolkernel_server.executors.host import BuiltinTool, Capacity
from toolkernel_server.executors.protocol import ToolDefinition, ToolExecutor
from toolkernel_server.inputs.schemas import InputSchema, SchemaError
from toolkernel_server.units import MIB

_log = logging.getLogger("toolkernel")

_MAX_SPEC_BYTES = 2 * MIB  # One must fit in a page of ListTools.
_NAMES_TO_SUGGEST = 5


@dataclass(frozen=True, eq=False, slots=True)
class Tool:
    spec: ToolSpec
    schema: InputSchema
    settings: ToolSettings
    retry: RetryPolicy
    executor: ToolExecutor
    gates: tuple[Gate, ...]
    reattaches: bool
    digest: bytes
    """This is a hash of the spec."""


class Catalog:
    def __init__(self, overrides: Mapping[str, ToolSettings], limits: Limits) -> None:
        self.on_change: Callable[[], None] = lambda: None
        """It is called when a server has listed its tools anew."""
        self._overrides = overrides
        self._limits = limits
        self._by_name: dict[str, Tool] = {}
        self._by_alias: dict[str, Tool] = {}
        self._remotes: dict[RemoteCatalog, list[Tool]] = {}
        self._shared_gates: dict[Capacity, Gate] = {}
        # These are kept by name, so that a tool which is listed again keeps its queue.
        self._tool_gates: dict[str, tuple[Gate, ...]] = {}

    def add(self, executor: ToolExecutor, definitions: Iterable[ToolDefinition]) -> None:
        """Add an executor's tools, or raise ConfigError if one cannot be used."""
        for definition in definitions:
            self._insert(self._compile(executor, definition))

    def follow(self, remote: RemoteCatalog) -> None:
        """Keep up with a server's tools. One that cannot be used is left out, with a warning."""

        def relist() -> None:
            self._remotes[remote] = []
            for definition in remote.tools or ():
                try:
                    self._remotes[remote].append(self._compile(remote, definition))
                except ConfigError as error:
                    _log.warning("%s: a tool is left out: %s", remote.label, error)
            self._merge_remotes()
            self.on_change()

        remote.on_change = relist
        relist()

    def tools_of(self, executor: ToolExecutor) -> list[Tool]:
        return [tool for tool in self._by_name.values() if tool.executor is executor]

    def may_be_unlisted(self, name: str) -> bool:
        """Return whether the name could belong to a server that has yet to answer."""
        return any(remote.tools is None and remote.could_offer(name) for remote in self._remotes)

    def warn_of_gaps(self) -> None:
        if not (self._by_name or self._remotes):
            _log.warning("there are no tools; a config names them under [[executors]]")
        for pattern in () if any(r.tools is None for r in self._remotes) else self._overrides:
            if not any(name == pattern or fnmatchcase(name, pattern) for name in self._by_name):
                _log.warning("[tools.%r] matches no tool", pattern)

    def find(self, name_or_alias: str) -> Tool | None:
        return self._by_name.get(name_or_alias) or self._by_alias.get(name_or_alias)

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

    def redact_for_unknown(self) -> tuple[str, ...]:
        """A call with a misspelt name may hold what the intended tool would have masked."""
        settings = [*self._overrides.values(), *(tool.settings for tool in self._by_name.values())]
        return ("/input",) if any(each.redact for each in settings) else ()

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

    def _compile(self, executor: ToolExecutor, definition: ToolDefinition) -> Tool:
        name = definition.name
        if not name or not name.isprintable() or utf8_size(name) > self._limits.max_id_bytes:
            limit = self._limits.max_id_bytes
            raise ConfigError(f"a tool's name must be 1 to {limit} printable bytes: {name[:80]!r}")
        settings = resolve_settings(name, definition.settings, self._overrides)
        try:
            schema = InputSchema(definition.input_schema)
            spec = _specify(definition, settings, self._limits)
        except (SchemaError, OutputError) as error:
            raise ConfigError(f"the schema of {name!r} cannot be used: {error}") from None
        retry = RetryPolicy(**dict(settings.retry or ()))
        gates = self._tool_gates.setdefault(name, self._gates(definition, settings))
        reattaches = isinstance(definition, BuiltinTool) and definition.reattaches
        digest = hashlib.sha256(msgspec.json.encode(spec)).digest()
        return Tool(spec, schema, settings, retry, executor, gates, reattaches, digest)

    def _gates(self, definition: ToolDefinition, settings: ToolSettings) -> tuple[Gate, ...]:
        # The shared gate is last, so that a call which waits for its own tool blocks no other.
        gates = []
        if settings.max_concurrency:
            gates.append(Gate(settings.max_concurrency))
        if settings.rate_limit:
            gates.append(Gate(settings.rate_limit.calls, settings.rate_limit.per))
        if isinstance(definition, BuiltinTool) and (capacity := definition.capacity):
            gates.append(self._shared_gates.setdefault(capacity, Gate(capacity.size)))
        return tuple(gates)


def _specify(definition: ToolDefinition, settings: ToolSettings, limits: Limits) -> ToolSpec:
    output_schema = definition.output_schema
    spec = ToolSpec(
        name=definition.name,
        alias=alias_for(definition.name),
        description=well_formed(definition.description),
        input_schema_json=encode_output(definition.input_schema)[0],
        output_schema_json="" if output_schema is None else encode_output(output_schema)[0],
        idempotent=settings.idempotent,
        timeout=settings.timeout or limits.default_timeout,
    )
    texts = (spec.description, spec.input_schema_json, spec.output_schema_json)
    if sum(map(utf8_size, texts)) > _MAX_SPEC_BYTES:
        raise SchemaError(f"with the description it is over {_MAX_SPEC_BYTES:,} bytes")
    return spec
