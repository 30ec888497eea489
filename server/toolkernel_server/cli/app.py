"""The commands, in the order that --help lists them. Each imports what it needs when it runs."""

import typer

from toolkernel_server.cli import calling, inspecting, operating

app = typer.Typer(
    help="Runs AI agents' tool calls: once, durably, and with an honest answer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    operating.serve,
    calling.call,
    calling.cancel,
    inspecting.tools,
    inspecting.calls,
    inspecting.watch,
):
    app.command()(command)
