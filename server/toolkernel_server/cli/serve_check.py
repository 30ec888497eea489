"""Commands that start from a config."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from toolkernel_server.cli import options, terminal
from toolkernel_server.cli.exits import Exit
from toolkernel_server.errors import ConfigError

if TYPE_CHECKING:
    from toolkernel_server.config.loading import Config

Modules = Annotated[
    list[str] | None,
    typer.Argument(metavar="[TOOLS.py]...", help="Files or import names of @tool functions."),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="By default, toolkernel.toml here or beside TOOLS.py."
    ),
]
NoConfig = Annotated[
    bool, typer.Option("--no-config", help="Use TOOLS.py without the toolkernel.toml beside it.")
]


def serve(
    modules: Modules = None,
    config_file: ConfigFile = None,
    no_config: NoConfig = False,
    listen: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="HOST:PORT or unix:PATH. Port 0 picks a free one."),
    ] = None,
    http: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Also serve HTTP and MCP, on this address."),
    ] = None,
    store: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="A SQLite file, or postgresql://...")
    ] = None,
    log_format: Annotated[
        Literal["text", "json"] | None, typer.Option(help="Of the log on standard error.")
    ] = None,
    allow_anonymous: Annotated[
        bool,
        typer.Option("--allow-anonymous", help="Listen beyond loopback without credentials."),
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Reload the Python tools whenever their code is saved.")
    ] = False,
) -> None:
    """Run the server. SIGHUP has it read its config and its tools' code again."""
    from toolkernel_server.config.loading import absolute_store
    from toolkernel_server.serving import server
    from toolkernel_server.transports.addresses import parse_address

    # Paths on the command line are relative to the working directory, not to the config.
    flags: dict[str, str] = {"log_format": log_format} if log_format else {}
    for key, address in (("listen", listen), ("http_listen", http)):
        if address is not None:
            flags[key] = str(parse_address(address, Path.cwd()))
    if store is not None:
        flags["store"] = absolute_store(store)
    read = config_reader(modules or [], config_file, no_config)
    server.serve(lambda: read().with_server(**flags), allow_anonymous=allow_anonymous, watch=watch)


def check(
    modules: Modules = None,
    config_file: ConfigFile = None,
    no_config: NoConfig = False,
    target: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Check this gRPC provider, not a config.")
    ] = None,
    samples: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run the contract suite with these calls.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Validate a config, and reach each executor."""
    from toolkernel_server.cli import diagnostics
    from toolkernel_server.config.loading import default_config
    from toolkernel_server.transports.addresses import parse_address

    if target is None:
        config = config_reader(modules or [], config_file, no_config)()
    elif modules or config_file:
        raise typer.BadParameter(
            "it cannot be combined with a config or with files of tools", param_hint="--target"
        )
    else:
        config = default_config().with_executor({"kind": "grpc", "target": target})
    for address in (config.settings.server.listen, config.settings.server.http_listen or None):
        if address is not None:
            parse_address(address, config.base_dir)
    with redirect_stdout(sys.stderr):  # What the tools' modules print must not mix with the report.
        findings, warnings = diagnostics.check(config, samples)
    if as_json:
        terminal.print_json({"findings": findings, "warnings": warnings})
    else:
        for finding in findings:
            detail = finding.fault or ", ".join(finding.tools)
            line = f"{finding.subject}: {detail}" if detail else finding.subject
            print("FAIL" if finding.fault else "ok  ", terminal.one_line(line))
        for warning in warnings:
            print("warn", terminal.one_line(warning))
    raise typer.Exit(Exit.FAILURE if any(finding.fault for finding in findings) else Exit.OK)


def config_reader(
    modules: list[str], file: Path | None, no_config: bool, *, trusts_cwd: bool = True
) -> Callable[[], "Config"]:
    """Return a function that reads the config, even if a tool has changed the working directory."""
    from toolkernel_server.config.loading import DEFAULT_FILE, default_config, read_config

    if no_config and (file or not modules):
        raise typer.BadParameter(
            "it needs files of tools, and no --config", param_hint="--no-config"
        )
    named = default_config()
    for module in modules:
        if module.endswith(".toml"):
            raise ConfigError(f"to use {module} as the config, pass --config {module}")
        named = named.with_module(module)
    if not (file or no_config):
        file = _implied_config(modules, trusts_cwd)
        if not (file or modules):
            raise ConfigError(
                f"there is no {DEFAULT_FILE} here; name a file of tools, or pass --config"
            )
        if file and modules:
            terminal.complain(f"{file} is used too; to leave it out, pass --no-config")
    directory = Path.cwd()

    def read() -> "Config":
        if file is None:
            return named
        config = read_config(file if Path.cwd() == directory else directory / file)
        for table in named.settings.executors:
            config = config.with_module(table["module"])
        return config

    return read


def _implied_config(modules: list[str], trusts_cwd: bool) -> Path | None:
    from toolkernel_server.config.loading import DEFAULT_FILE, is_a_file

    folders = [Path()] if trusts_cwd else []
    folders += [Path(module).parent for module in modules if is_a_file(module)]
    files = {(each := folder / DEFAULT_FILE).resolve(): each for folder in reversed(folders)}
    if len(found := [each for each in files.values() if each.exists()]) > 1:
        both = " and ".join(map(str, found))
        raise ConfigError(f"{both} could be the config; pass --config with one, or --no-config")
    return found[0] if found else None
