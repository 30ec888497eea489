"""Makes an executor for each MCP server that a table or its `servers_file` names."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from toolkernel_server.config.secrets import credentials_in
from toolkernel_server.config.settings import parse
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.dedicated import NOBODY, Owner
from toolkernel_server.executors.host import Host
from toolkernel_server.executors.http.client import check_url, trust
from toolkernel_server.executors.http.headers import SECRET, with_secrets
from toolkernel_server.executors.http.oauth import ClientCredentials
from toolkernel_server.executors.log_relay import with_scrubbed_log
from toolkernel_server.executors.mcp import transports
from toolkernel_server.executors.mcp.desktop import ServersFile
from toolkernel_server.executors.mcp.executor import McpExecutor
from toolkernel_server.executors.mcp.options import Options, Server
from toolkernel_server.executors.mcp.per_session import OwnServers
from toolkernel_server.executors.mcp.per_token import PersonalConnections
from toolkernel_server.inputs.decoding import InputError
from toolkernel_server.processes.sandbox.sandbox import Sandbox
from toolkernel_server.processes.spawner import Start

_log = logging.getLogger("toolkernel")

_OWN_KEYS = {"command": ("env", "cwd"), "url": ("headers", "ca_file", "oauth", "listing_secrets")}


def create(table: Mapping[str, Any], host: Host) -> list[McpExecutor]:
    options = parse(Options, table)
    if sum(each is not None for each in (options.command, options.url, options.servers_file)) != 1:
        raise ConfigError("give exactly one of command (a list), url and servers_file")
    for kind, keys in _OWN_KEYS.items():
        if kind not in table and (misplaced := [key for key in keys if key in table]):
            raise ConfigError(f"{misplaced[0]} can be used only together with {kind}")
    if options.url is not None and options.needs_own_processes:
        raise ConfigError("sandbox and affinity are for a server that the kernel starts, not a url")
    if options.shared and (options.needs_own_processes or options.takes_secrets):
        raise ConfigError("shared cannot be used with sandbox, affinity or {secrets.NAME}")
    options.check_affinity(host)
    if options.servers_file is None:
        return [_executor(parse(Server, table), host)]
    if options.sandbox:  # A sandbox that cannot work is no fault of one server in the file.
        Sandbox(options.sandbox, host.config, host.launcher, ())
    path = host.base_dir / Path(options.servers_file).expanduser()
    file, executors = ServersFile(path), []
    for name in file.names():
        try:
            if own := file.table_for(name):
                host.keyring.add(credentials_in([own, file.variables]))
                merged = {**table, **own, "prefix": f"{options.prefix}{name}."}
                executors.append(_executor(parse(Server, merged), host))
        except ConfigError as error:
            _log.error("%s: the server %r is left out: %s", path, name, error)
    return executors


def _executor(options: Server, host: Host) -> McpExecutor:
    # Base64 and JSON's escapes make a message larger than the output that it holds.
    max_bytes = 2 * host.limits.max_output_bytes
    if not options.command:
        return _remote_executor(options, host, max_bytes)
    if not (cwd := host.base_dir / options.cwd).is_dir():
        raise ConfigError(f"cwd: {cwd} is not a directory")
    argv, label = options.command, _label(options, Path(options.command[0]).name)
    sandbox = None
    if options.sandbox:
        sandbox = Sandbox.around(
            options.sandbox, host.config, host.launcher, argv, options.env, cwd
        )

    def connect_for(owner: Owner) -> transports.Connect:
        start: Start = sandbox.starter(*owner[:2]) if sandbox else host.spawner.start
        env = options.env | ({"TOOLKERNEL_WORKSPACE": owner.workspace} if owner.workspace else {})
        start = with_scrubbed_log(start, host.keyring)
        return partial(transports.stdio, start, argv, env, cwd, max_bytes)

    has_copies = options.needs_own_processes or _is_for_each_scope(options, host)
    own = OwnServers(label, options, connect_for) if has_copies else None
    return McpExecutor(label, options, connect_for(NOBODY), own, sandbox=sandbox)


def _remote_executor(options: Server, host: Host, max_bytes: int) -> McpExecutor:
    url = check_url(options.url or "")
    trust(ca_file := host.base_dir / options.ca_file if options.ca_file else None)
    auth = ClientCredentials.of(options.oauth, ca_file, options.headers, host.keyring)

    def connect_with(headers: Mapping[str, str]) -> transports.Connect:
        return partial(transports.http, str(url), headers, ca_file, max_bytes, auth)

    label = _label(options, url.netloc.decode())
    is_personal = options.takes_secrets or _is_for_each_scope(options, host)
    personal = PersonalConnections(label, options, connect_with) if is_personal else None
    connect = connect_with(_headers_for_listing(options))
    return McpExecutor(label, options, connect, personal)


def _is_for_each_scope(options: Server, host: Host) -> bool:
    """Most servers are written for one user, and keep state such as a browser's cookies."""
    return host.config.settings.has_several_tenants and not options.shared


def _headers_for_listing(options: Server) -> dict[str, str]:
    """No call is under way, so a header whose secret the config does not give is left out."""
    secrets = options.listing_secrets
    try:
        return {
            name: with_secrets(value, secrets)
            for name, value in options.headers.items()
            if secrets.keys() >= set(SECRET.findall(value))
        }
    except InputError:
        raise ConfigError("each of listing_secrets must be one line of ASCII") from None


def _label(options: Server, place: str) -> str:
    return f"the MCP server {options.prefix.rstrip('._-') or place!r}"
