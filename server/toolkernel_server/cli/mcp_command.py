"""`mcp`, which serves a kernel's tools to the MCP client that starts it."""

import hashlib
import os
from pathlib import Path
from typing import Annotated

import typer

from toolkernel_server.cli import serve_check
from toolkernel_server.cli.connection import Connection, with_connection
from toolkernel_server.errors import ConfigError


@with_connection
def mcp(
    connection: Connection,
    context: typer.Context,
    modules: serve_check.Modules = None,
    config_file: Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help="Embed a kernel with this.")
    ] = None,
    no_config: serve_check.NoConfig = False,
    store: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="An embedded kernel's store.")
    ] = None,
    elicitation: Annotated[
        bool, typer.Option("--elicitation", help="Ask the client's user to approve calls.")
    ] = False,
) -> None:
    """Serve MCP on standard input and output.

    Given tools or a config, it runs a kernel of its own. Otherwise it uses the one at --target.
    """
    if not (modules or config_file):
        if store is not None:
            raise typer.BadParameter("it needs a config or files of tools", param_hint="--store")
        endpoint = connection.reach()
        from toolkernel_server.cli.resending import ResendingTransport
        from toolkernel_server.serving.stdio import relay

        return relay(ResendingTransport(endpoint), elicits=elicitation)

    source = context.get_parameter_source("target")
    if source and source.name == "COMMANDLINE":
        raise typer.BadParameter(
            "it cannot be combined with a config or with files of tools", param_hint="--target"
        )
    # A client may start us in any project, and a config that lay there could run any program.
    config = serve_check.config_reader(modules or [], config_file, no_config, trusts_cwd=False)()
    if store is not None:
        config = config.with_store(store)
    elif not (config_file or "store" in config.settings.server.model_fields_set):
        config = config.with_store(_default_store(modules or []))
    from toolkernel_server.serving.stdio import embed

    return embed(config, elicits=elicitation or config.settings.server.mcp_elicitation)


def _default_store(named: list[str]) -> str:
    """Return a store in the user's state directory, the same for each start of these tools here.

    A desktop client starts its servers in a directory that may be read-only, or shared by them all.
    """
    from toolkernel_server.config.loading import is_a_file

    modules = [str(Path(each).absolute()) if is_a_file(each) else each for each in named]
    digest = hashlib.sha256(os.fsencode("\0".join([str(Path.cwd()), *modules]))).hexdigest()
    directory = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "toolkernel")
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"cannot make {directory}: {error.strerror}; pass --store") from None
    return str(directory / f"{Path(modules[0]).stem}-{digest[:12]}.db")
