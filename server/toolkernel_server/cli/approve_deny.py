"""`approve` and `deny`."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from toolkernel import CallState, Decision, ToolCall
from toolkernel_server.cli import options, terminal
from toolkernel_server.cli.connection import connected
from toolkernel_server.cli.exits import Exit
from toolkernel_server.cli.options import text_option, utf8
from toolkernel_server.cli.read_commands import calls_in

if TYPE_CHECKING:
    from toolkernel import Client


def _command(decision: Decision) -> Callable[..., None]:
    def command(
        client: "Client",
        id: Annotated[
            str | None, typer.Argument(help="Without it, show what is pending.", callback=utf8)
        ] = None,
        session: options.AnySession = None,
        turn: options.AnyTurn = None,
        reason: Annotated[
            str, text_option(help="Recorded. After a denial, the model reads it.")
        ] = "",
        actor: options.Actor = "",
        yes: options.Yes = False,
        as_json: options.Json = False,
    ) -> None:
        pending = _pending(client, session, turn, id or "")
        if id is None or len(pending) > 1:
            _show(pending, as_json)
            if id is not None:
                terminal.complain("several calls have this id; pass --session and --turn")
                raise typer.Exit(Exit.USAGE)
            return
        if pending:
            session, turn = pending[0].session_id, pending[0].turn
        if pending and not as_json:
            _show(pending, False)
            if sys.stdin.isatty() and not yes:
                typer.confirm(f"{decision.capitalize()} this call?", abort=True)
        call = client.decide(
            id,
            decision,
            session_id=session or "",
            turn=turn or 0,
            reason=reason,
            actor=options.actor_or_user(actor),
        )
        if as_json:
            terminal.print_json(call)
        else:
            print("approved" if decision is Decision.APPROVE else "denied")

    command.__name__ = decision.value
    command.__doc__ = f"Show the calls that await approval, or {decision} one."
    return connected(command)


approve, deny = _command(Decision.APPROVE), _command(Decision.DENY)


def _pending(client: "Client", session: str | None, turn: int | None, id: str) -> list[ToolCall]:
    """Return the calls that await approval, oldest first and with their inputs."""
    found = calls_in(client, session, turn, call_id=id, states=[CallState.AWAITING_APPROVAL])
    stored = [client.get_call(c.id, session_id=c.session_id, turn=c.turn, peek=True) for c in found]
    return [each.call for each in reversed(stored)]


def _show(calls: list[ToolCall], as_json: bool) -> None:
    if as_json:
        return terminal.print_json(calls)
    for call in calls:
        assert call.approval
        # The values are escaped, so that nothing in the input can hide or pass for something else.
        print(terminal.call_key(call))
        print("  tool:   ", terminal.one_line(call.tool_name))
        print("  input:  ", terminal.escaped(call.input_json))
        if call.approval.defaults_json:
            print("  default:", terminal.escaped(call.approval.defaults_json))
        for line in call.approval.reason.splitlines():
            print("  reason: ", terminal.one_line(line))
        if call.repeat_of:
            print("  repeats:", terminal.call_key(call.repeat_of))
        print("  expires:", terminal.clock(call.approval.expires_at))
    return None if calls else print("no call awaits approval")
