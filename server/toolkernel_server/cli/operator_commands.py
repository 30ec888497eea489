"""The commands for whoever is on call. They need the role `operate`."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from toolkernel import Effect, ToolSwitch
from toolkernel_server.cli import options, terminal
from toolkernel_server.cli.connection import connected
from toolkernel_server.cli.exits import Exit
from toolkernel_server.cli.options import text_option, utf8
from toolkernel_server.cli.read_commands import calls_in
from toolkernel_server.cli.resolving import Finding, resolve_many, resolve_one
from toolkernel_server.cli.show_command import find_call
from toolkernel_server.config.files import read_json

if TYPE_CHECKING:
    from toolkernel import Client

Tool = Annotated[str, typer.Argument(help="The tool's name or alias.", callback=utf8)]
AllScopes = Annotated[bool, typer.Option("--all-scopes", help="For every tenant.")]


@connected
def resolve(
    client: "Client",
    id: Annotated[
        str,
        typer.Argument(metavar="[ID]", help="The call's id, or else --tool.", callback=utf8),
    ],
    effect: Annotated[
        str | None, typer.Argument(metavar="applied|none", help="Whether the tool acted.")
    ] = None,
    session: options.AnySession = None,
    turn: options.AnyTurn = None,
    output: Annotated[
        str | None, text_option(help="What the tool would have returned.", metavar="JSON")
    ] = None,
    reason: Annotated[str, text_option(help="How you know.")] = "",
    actor: options.Actor = "",
    as_json: options.Json = False,
    tool: Annotated[str, text_option(help="Resolve this tool's unresolved calls.")] = "",
    since: options.Since = None,
    until: options.Until = None,
    yes: Annotated[bool, typer.Option("--yes", help="With --tool, do not ask.")] = False,
) -> None:
    """Record whether a call whose effect is in doubt did or did not act, or many at once."""
    if effect is None:  # The only argument is the effect.
        id, effect = "", id
    if effect not in (Effect.APPLIED, Effect.NONE):
        raise typer.BadParameter("the last argument must be applied or none")
    if bool(id) == bool(tool) or (id and (since or until)):
        raise typer.BadParameter("name a call's id, or pass --tool with any --since and --until")
    try:
        value = None if output is None else read_json(output)
    except ValueError as error:
        raise typer.BadParameter(f"it is not JSON: {error}", param_hint="--output") from None
    actor = options.actor_or_user(actor)
    finding = Finding(Effect(effect), output is not None, value, reason, actor)
    if id:
        return resolve_one(client, find_call(client, id, session, turn), finding, as_json=as_json)
    times = {"created_after": since, "created_before": until}
    if not client.list_calls(tool_name=tool, page_size=1).calls:
        client.get_tool(tool)  # This refuses a misspelt name.
    calls = calls_in(client, session, turn, tool_name=tool, unresolved=True, **times)
    return resolve_many(client, calls, finding, yes=yes, as_json=as_json)


@connected
def disable(
    client: "Client",
    tool: Tool,
    reason: Annotated[str, text_option(help="The model reads this in each denial.")] = "",
    all_scopes: AllScopes = False,
    actor: options.Actor = "",
    as_json: options.Json = False,
) -> None:
    """Deny a tool's new and waiting calls, until it is enabled."""
    actor = options.actor_or_user(actor)
    switch = client.disable_tool(tool, reason=reason, actor=actor, all_scopes=all_scopes)
    _print_switch(switch, as_json)


@connected
def enable(
    client: "Client",
    tool: Tool,
    all_scopes: AllScopes = False,
    actor: options.Actor = "",
    as_json: options.Json = False,
) -> None:
    """Let a disabled tool run again."""
    actor = options.actor_or_user(actor)
    _print_switch(client.enable_tool(tool, actor=actor, all_scopes=all_scopes), as_json)


@connected
def delete_session(
    client: "Client",
    session: Annotated[str, typer.Argument(help="The session's id.", callback=utf8)],
    actor: options.Actor = "",
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Erase a session's inputs, outputs, artifacts, model views and runs, for good."""
    if sys.stdin.isatty() and not (yes or as_json):
        typer.confirm(f"Erase the session {json.dumps(session)} for good?", abort=True)
    deleted = client.delete_session(session, actor=options.actor_or_user(actor))
    if as_json:
        return terminal.print_json(deleted)
    if not (deleted.call_count or deleted.run_count or deleted.view_count):
        terminal.complain("this scope has nothing of that session; check its id, and --scope")
        raise typer.Exit(Exit.FAILURE)
    print(
        f"erased calls: {deleted.call_count:,}; runs: {deleted.run_count:,}; "
        f"model views: {deleted.view_count:,}"
    )
    if deleted.needs_vacuum:
        print("pieces may stay in the database's files until a vacuum; see docs/operations.md")
    return None


@connected
def scopes(client: "Client", as_json: options.Json = False) -> None:
    """List the tenants, of which --scope picks one."""
    found = client.list_scopes()
    return terminal.print_json(found) if as_json else print(*found, sep="\n")


@connected
def reload(client: "Client", actor: options.Actor = "", as_json: options.Json = False) -> None:
    """Have one server take up its config and its tools' code anew."""
    report = client.reload(actor=options.actor_or_user(actor))
    if as_json:
        return terminal.print_json(report)
    lines = [f"reloaded {report.replica}; any other replica needs a reload of its own"]
    lines += [f"added {name}" for name in report.added_tools]
    lines += [f"removed {name}" for name in report.removed_tools]
    lines += [f"{key} keeps its old value until a restart" for key in report.needs_restart]
    lines += [f"warning: {warning}" for warning in report.warnings]
    return print(*map(terminal.one_line, lines), sep="\n")


def _print_switch(switch: ToolSwitch | None, as_json: bool) -> None:
    if as_json:
        terminal.print_json(switch)
    else:
        print(terminal.describe_switch(switch) if switch else "it was not disabled")
