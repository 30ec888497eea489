"""The commands, in the order that --help lists them. Each imports what it needs when it runs."""

from typing import Annotated

import typer

from toolkernel_server.cli import calling, deciding, inspecting, operating, planning, storing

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
    operating.serve,
    operating.check,
    calling.call,
    calling.cancel,
    deciding.approve,
    deciding.deny,
    inspecting.tools,
    inspecting.calls,
    inspecting.watch,
    inspecting.artifact,
):
    app.command()(command)
app.add_typer(planning.app, name="plan")
app.add_typer(storing.app, name="store")
