"""Records one finding on one call, or on every unresolved call that passes a filter.

Each call is resolved by a request of its own, and a resolved call no longer passes the filter. So
the same command goes on where an interrupted one stopped.
"""

import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import typer

from toolkernel import Effect, Refusal, RefusedError, ToolCall
from toolkernel_server.cli import terminal
from toolkernel_server.cli.exits import Exit
from toolkernel_server.cli.read_commands import print_calls

if TYPE_CHECKING:
    from toolkernel import Client

_NEEDS_OUTPUT = "its plan goes on from the output, which cannot be changed later; it may be null"


class Finding(NamedTuple):
    effect: Effect
    has_output: bool
    output: object
    reason: str
    actor: str

    @property
    def verb(self) -> str:
        return "acted" if self.effect is Effect.APPLIED else "did not act"

    def lacks_output_for(self, call: ToolCall) -> bool:
        is_task = call.turn < 0 and not call.erasure
        return is_task and self.effect is Effect.APPLIED and not self.has_output

    def record(self, client: "Client", call: ToolCall) -> ToolCall:
        return client.resolve(
            call.id,
            self.effect,
            session_id=call.session_id,
            turn=call.turn,
            output=self.output,
            reason=self.reason,
            actor=self.actor,
        )


def resolve_one(client: "Client", call: ToolCall, finding: Finding, *, as_json: bool) -> None:
    if finding.lacks_output_for(call):
        raise typer.BadParameter(_NEEDS_OUTPUT, param_hint="--output")
    resolved = finding.record(client, call)
    if as_json:
        return terminal.print_json(resolved)
    print("resolved: it", finding.verb)
    return _print_runs([resolved])


def resolve_many(
    client: "Client", calls: Sequence[ToolCall], finding: Finding, *, yes: bool, as_json: bool
) -> None:
    if task := next(filter(finding.lacks_output_for, calls), None):
        message = f"{terminal.call_key(task)} is a task, and {_NEEDS_OUTPUT}"
        raise typer.BadParameter(message, param_hint="--output")
    if calls and not as_json:
        print_calls(calls)
    if calls and not yes:
        _ask(calls, finding, as_json)
    resolved = [done for call in calls if (done := _try(client, call, finding))]
    if as_json:
        terminal.print_json(resolved)
    elif calls:
        print(f"resolved {len(resolved):,} of {len(calls):,}: each {finding.verb}")
        _print_runs(resolved)
    else:
        print("no such call is unresolved")
    if len(resolved) < len(calls):
        raise typer.Exit(Exit.REFUSED)


def _ask(calls: Sequence[ToolCall], finding: Finding, as_json: bool) -> None:
    if sys.stdin.isatty() and not as_json:
        question = f"Record for good that each of these ({len(calls):,}) {finding.verb}?"
        typer.confirm(question, abort=True)
        return
    if as_json:
        terminal.print_json(calls)
    terminal.complain("nothing was resolved; to resolve these calls, pass --yes")
    raise typer.Exit(Exit.USAGE)


def _try(client: "Client", call: ToolCall, finding: Finding) -> ToolCall | None:
    """A refusal that is about this call, such as another person's finding, stops no other."""
    if call.erasure:  # It can hold neither.
        finding = finding._replace(output=None, reason="")
    try:
        return finding.record(client, call)
    except RefusedError as error:
        if error.code not in (Refusal.FAILED_PRECONDITION, Refusal.NOT_FOUND):
            raise
        terminal.complain(str(error))
        return None


def _print_runs(calls: Iterable[ToolCall]) -> None:
    """A task's call has a negative turn, and the id RUN/TASK."""
    for run_id in dict.fromkeys(call.id.partition("/")[0] for call in calls if call.turn < 0):
        command = f"toolkernel plan resume {shlex.quote(run_id)}"
        print(terminal.one_line(f"to go on with its plan: {command}"))
