"""Reads the MCP servers in a desktop client's config file, as that client would.

The files of Claude, Cline, Cursor, Gemini CLI and VS Code differ little, so one reader takes all
their keys. Two rules keep it safe. A placeholder that it cannot fill is an error, and is never sent
as it is. And a key that it does not apply is reported, and is an error if it may restrict.
"""

import io
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from toolkernel._shared.exact_json import ExactFloat, encode
from toolkernel._shared.value import EMPTY_MAP
from toolkernel_server.config.environment import own_environment
from toolkernel_server.config.files import read_json, reading
from toolkernel_server.config.variables import expand
from toolkernel_server.errors import ConfigError, misspelling_of

_log = logging.getLogger("toolkernel")

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_PLACEHOLDER = re.compile(r"\$\$?\{([^}]*)\}|\$([A-Za-z_]\w*)")
_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")
_IN_A_WORKSPACE = (".vscode", ".cursor", ".gemini", ".roo")
_ONLY = ("includeTools", "enabledTools", "allowedTools", "tools")
_NEVER = ("excludeTools", "disabledTools")
_RESTRICTING = (*_ONLY, *_NEVER, "disabled", "enabled", "sandboxEnabled")
_APPLIED = {
    *("command", "args", "env", "envFile", "cwd", "url", "httpUrl", "serverUrl", "headers"),
    *("type", "transportType", "transport", *_RESTRICTING),
}
_ONLY_SERVERS = ("allowed", "allowMCPServers")
_NEVER_SERVERS = ("excluded", "excludeMCPServers", "disabledMcpServers", "disabledMcpjsonServers")
_RESTRICTING_ALL = (*_ONLY_SERVERS, *_NEVER_SERVERS, "excludeTools")
_LIKE_A_FILTER = re.compile(r"exclu|inclu|den[yi]|block|disa|allow|whitel|blackl", re.IGNORECASE)
# These only describe a server, or spare the user a question.
_HARMLESS = {"autoApprove", "alwaysAllow", "trust", "description", "name", "version", "gallery"}


class ServersFile:
    def __init__(self, path: Path) -> None:
        with reading(path) as text:
            for extra in (_COMMENT, _TRAILING_COMMA):
                text = extra.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
            self._document = _object(read_json(text, ExactFloat))  # So 1.10 stays as typed.
        self._mcp = _object(self._document.get("mcp"))
        found = (
            self._document.get("mcpServers"),
            self._document.get("servers"),
            self._mcp.get("servers"),
        )
        if (servers := next((each for each in found if isinstance(each, dict)), None)) is None:
            raise ConfigError(f'{path} has no "mcpServers" or "servers" object')
        self._servers: dict[str, Any] = servers
        self._path = path
        self.variables: dict[str, str] = {}
        """These have been filled in so far."""
        folder = path.absolute().parent
        self._workspace = folder.parent if folder.name in _IN_A_WORKSPACE else folder
        has_http_url = any("httpUrl" in _object(each) for each in servers.values())
        self._is_geminis = folder.name == ".gemini" or has_http_url

    def names(self) -> Iterator[str]:
        """Yield the servers that the lists at the top of the file let through."""
        top = self._document | self._mcp
        allowed = [_names(top, [key]) for key in _ONLY_SERVERS if key in top]
        excluded = _names(top, _NEVER_SERVERS)
        for name in self._servers:
            if name not in excluded and all(name in each for each in allowed):
                yield name

    def env_files(self) -> Iterator[Path]:
        """Yield each server's `envFile`, which holds secrets even while that server is off."""
        for entry in map(_object, self._servers.values()):
            if isinstance(name := (entry | _object(entry.get("transport"))).get("envFile"), str):
                with suppress(ConfigError):  # `table_for` reports a placeholder that is not set.
                    yield from filter(os.path.isfile, [self._file(name)])

    def table_for(self, name: str) -> dict[str, Any] | None:
        """Return a server's entry in our own keys, or None if it is off. Raises ConfigError."""
        if not isinstance(entry := self._servers[name], dict):
            raise ConfigError("it must be an object")
        entry = entry | _object(entry.get("transport"))
        if entry.get("disabled") or entry.get("enabled", True) is not True:
            return None
        if entry.get("sandboxEnabled"):
            raise ConfigError("it asks for its client's sandbox, which this server cannot give it")
        if "sse" in (entry.get("type"), entry.get("transportType"), entry.get("transport")):
            raise ConfigError("the HTTP+SSE transport is not supported; use streamable HTTP")
        ignored = sorted(entry.keys() - _APPLIED - _HARMLESS)
        _refuse_near_misses(ignored, _RESTRICTING)
        _refuse_near_misses((self._document | self._mcp).keys() - {"mcpServers"}, _RESTRICTING_ALL)
        _refuse_near_misses(_object(self._document.get("tools")), ["exclude"])
        for key in ignored:
            if _LIKE_A_FILTER.match(key) and isinstance(entry[key], list):
                raise ConfigError(f"{key!r} is not applied; write includeTools or excludeTools")
        if ignored:
            _log.warning(
                "%s: these keys of %r are not applied: %s", self._path, name, ", ".join(ignored)
            )
        return self._connection(entry) | self._restrictions(name, entry)

    def _connection(self, entry: dict[str, Any]) -> dict[str, Any]:
        try:
            if url := entry.get("httpUrl") or entry.get("url") or entry.get("serverUrl"):
                return {"url": self._filled(url), "headers": self._values(entry.get("headers"))}
            if not isinstance(arguments := entry.get("args") or [], list):
                raise TypeError
            filled = [_at_home(self._filled(each, is_argument=True)) for each in arguments]
            return {
                "command": [_at_home(self._filled(entry["command"])), *filled],
                "env": self._env_file(entry.get("envFile")) | self._values(entry.get("env")),
                "cwd": str(self._file(entry.get("cwd") or ".")),
            }
        except (KeyError, TypeError, AttributeError):
            raise ConfigError('it needs a "url", or a "command" with a list of "args"') from None

    def _restrictions(self, server: str, entry: dict[str, Any]) -> dict[str, Any]:
        lists = [_names(entry, [key]) for key in _ONLY if entry.get(key) is not None]
        only = [set(each) for each in lists if "*" not in each]
        everywhere = _names(self._document, ["excludeTools"])
        everywhere += _names(_object(self._document.get("tools")), ["exclude"])
        never = [name.removeprefix(f"{server}__") for name in everywhere] + _names(entry, _NEVER)
        return {"only": sorted(set.intersection(*only)) if only else None, "never": never}

    def _env_file(self, name: str | None) -> dict[str, str]:
        if not name:
            return {}
        values: dict[str, str] = {}
        with reading(self._file(name)) as text:
            for key, value, (source, line), is_malformed in parse_stream(io.StringIO(text)):
                line += source.removesuffix(source.lstrip()).count("\n")  # Blank lines come first.
                if is_malformed or (key and value is None):  # The line may hold a secret.
                    raise ConfigError(f"line {line} is not NAME=value; correct it, or put # first")
                if key and value is not None:
                    try:
                        is_literal = _SINGLE_QUOTED.match(source)
                        values[key] = value if is_literal else self._filled(value, values)
                    except ConfigError as error:
                        advice = "a value in single quotes is not expanded"
                        raise ConfigError(f"line {line}: {error}; {advice}") from None
        return values

    def _file(self, name: str) -> Path:
        return self._workspace / _at_home(self._filled(name))

    def _values(self, table: dict[str, Any] | None) -> dict[str, str]:
        return {key: self._filled(each) for key, each in (table or {}).items() if each is not None}

    def _filled(
        self, value: object, variables: Mapping[str, str] = EMPTY_MAP, *, is_argument: bool = False
    ) -> str:
        own = {
            "workspaceFolder": str(self._workspace),
            "workspaceFolderBasename": self._workspace.name,
            "userHome": str(Path.home()),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
        }

        environment = {**own_environment(), **variables}

        def look_up(match: re.Match[str]) -> str:
            braced, bare = match.groups()
            # Only Gemini CLI reads $NAME. In an argument, one that is not set may be a shell's.
            if bare and not (self._is_geminis and (bare in environment or not is_argument)):
                return match[0]
            if match[0].startswith("$$"):
                return match[0][1:]
            if braced in own:
                return own[braced]
            text = f"${{{bare or braced.removeprefix('env:')}}}"
            if not re.fullmatch(r"\$\{[A-Za-z_]\w*(:-.*)?\}", text):
                raise ConfigError(f"only its client can fill in {match[0]}; use ${{env:NAME}}")
            return str(expand(text, environment, self.variables))

        return (
            _PLACEHOLDER.sub(look_up, value) if isinstance(value, str) else encode(value).decode()
        )


def _refuse_near_misses(keys: Iterable[str], restricting: Sequence[str]) -> None:
    for key in keys:
        if key not in restricting and (meant := misspelling_of(key, restricting)):
            raise ConfigError(f"{key!r} is not applied; did you mean {meant!r}?")


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _names(table: dict[str, Any], keys: Iterable[str]) -> list[str]:
    """A list that cannot be read is an error, since it was meant to restrict something."""
    names = []
    for key in keys:
        listed = table.get(key) or []
        if not (isinstance(listed, list) and all(isinstance(each, str) for each in listed)):
            raise ConfigError(f"{key} must be a list of names")
        names += listed
    return names


def _at_home(text: str) -> str:
    return os.path.expanduser(text) if text == "~" or text.startswith("~/") else text  # noqa: PTH111
