"""Finds the factory for an executor's `kind`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from toolkernel_server.config.loading import Config
from toolkernel_server.errors import ConfigError, suggestion
from toolkernel_server.executors.host import Host
from toolkernel_server.executors.loading import load_object
from toolkernel_server.executors.protocol import ToolExecutor

_ENTRY_POINT_GROUP = "toolkernel.executors"

# Factories are listed by name, so that a kind's libraries load only if the config uses it.
_BUILT_IN = {
    "python": "toolkernel_server.executors.python.executor:PythonExecutor",
    "command": "toolkernel_server.executors.command:CommandExecutor",
    "mcp": "toolkernel_server.executors.mcp.servers:create",
    "http": "toolkernel_server.executors.http.executor:HttpExecutor",
    "openapi": "toolkernel_server.executors.openapi.executor:OpenApiExecutor",
    "results": "toolkernel_server.executors.results:ResultsExecutor",
    "temporal": "toolkernel_server.executors.temporal:TemporalExecutor",
    "grpc": "toolkernel_server.executors.provider:ProviderExecutor",
}
_SERVERS_FILE = "toolkernel_server.executors.mcp.desktop:ServersFile"


def create_executors(table: Mapping[str, Any], host: Host) -> list[ToolExecutor]:
    """Build what one [[executors]] table describes. A file of MCP servers makes several."""
    options = dict(table)
    if not isinstance(kind := options.pop("kind", None), str):
        raise ConfigError('it needs a kind, such as kind = "python"')
    if kind == "temporal" and not find_spec("temporalio"):
        raise ConfigError("install toolkernel with its `temporal` extra")
    reference = kind if ":" in kind else _BUILT_IN.get(kind) or _plug_in(kind)
    made = load_object(reference, host.base_dir)(options, host)
    return made if isinstance(made, list) else [made]


def env_files(config: Config) -> Iterator[Path]:
    """Yield the files of variables that the config's files of MCP servers name."""
    for table in config.settings.executors:
        if table.get("kind") == "mcp" and isinstance(name := table.get("servers_file"), str):
            read = load_object(_SERVERS_FILE, config.base_dir)
            with suppress(ConfigError):  # Its executor reports that.
                yield from read(config.base_dir / Path(name).expanduser()).env_files()


def _plug_in(kind: str) -> str:
    installed = entry_points(group=_ENTRY_POINT_GROUP)
    if kind not in installed.names:
        raise ConfigError(f"unknown kind; {suggestion(kind, {*_BUILT_IN, *installed.names})}")
    return installed[kind].value
