"""The commands, in the order that --help lists them. Each imports what it needs when it runs."""

from typing import Annotated

import typer

from toolkernel_server.cli import (
    approve_deny,
    call_cancel,
    live_output,
    mcp_command,
    operator_commands,
    plan_commands,
    proto_command,
    read_commands,
    serve_check,
    show_command,
    store_commands,
)

app = typer.Typer(
    help="Runs AI agents' tool calls: once, durably, and with an honest answer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("toolkernel", version("toolkernel"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


for command in (
    serve_check.serve,
    mcp_command.mcp,
    serve_check.check,
    call_cancel.call,
    call_cancel.cancel,
    approve_deny.approve,
    approve_deny.deny,
    read_commands.tools,
    read_commands.calls,
    show_command.show,
    live_output.output,
    read_commands.watch,
    read_commands.artifact,
    operator_commands.resolve,
    operator_commands.disable,
    operator_commands.enable,
    operator_commands.delete_session,
    operator_commands.scopes,
    operator_commands.reload,
    proto_command.proto,
):
    app.command()(command)
app.add_typer(plan_commands.app, name="plan")
app.add_typer(store_commands.app, name="store")
