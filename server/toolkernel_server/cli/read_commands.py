"""Commands that only read."""

import json
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolkernel import (
    ApprovalDecided,
    ApprovalRequested,
    CallRef,
    CallResolved,
    CallState,
    Effect,
    Event,
    EventKind,
    Outcome,
    ToolCall,
    ToolFinished,
    ToolProgress,
    ToolReconciling,
    ToolRetrying,
    ToolSpec,
    ToolStatus,
)
from toolkernel._shared.events import kind_named
from toolkernel_server.cli import options, terminal
from toolkernel_server.cli.connection import connected

if TYPE_CHECKING:
    from rich.text import Text

    from toolkernel import Client

_SUMMARY_LENGTH = 120
# People know some final states by the names of their outcomes.
_STATES = {str(state): state for state in CallState} | {
    "unknown": CallState.LOST,
    "timeout": CallState.TIMED_OUT,
    "success": CallState.COMPLETED,
    "failure": CallState.FAILED,
}


def _kind(name: str) -> EventKind:
    try:
        return kind_named(name)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _state(name: str) -> CallState:
    try:
        return _STATES[name.lower()]
    except KeyError:
        raise typer.BadParameter(f"use {', '.join(_STATES)}") from None


@connected
def tools(
    client: "Client",
    name: Annotated[
        str | None,
        typer.Argument(help="Show this tool's settings and health.", callback=options.utf8),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """List the server's tools, or describe one."""
    if name is not None:
        status = client.get_tool(name)
        return terminal.print_json(status) if as_json else terminal.print_fields(_about(status))
    specs = client.list_tools()
    if as_json:
        return terminal.print_json(specs)
    rows = [
        (spec.name, _arguments(spec), "yes" * spec.read_only, spec.description.partition("\n\n")[0])
        for spec in specs
    ]
    headers = ["TOOL", "ARGUMENTS", "READ-ONLY", "DESCRIPTION"]
    return terminal.console().print(terminal.table(headers, rows))


@connected
def calls(
    client: "Client",
    session: options.Session = "",
    id: options.CallId = "",
    tool: options.ToolName = "",
    state: Annotated[
        list[CallState] | None,
        typer.Option("--state", parser=_state, metavar="STATE", help="Such as running or unknown."),
    ] = None,
    limit: options.Limit = 50,
    as_json: options.Json = False,
    outcome: Annotated[
        list[Outcome] | None, typer.Option(case_sensitive=False, help="Only these outcomes.")
    ] = None,
    effect: Annotated[
        list[Effect] | None, typer.Option(case_sensitive=False, help="Only these effects.")
    ] = None,
    unresolved: Annotated[
        bool, typer.Option("--unresolved", help="Only those that a person has yet to resolve.")
    ] = False,
    caller: Annotated[str, options.text_option(help="Only those with this caller_id.")] = "",
    since: options.Since = None,
    until: options.Until = None,
    search: Annotated[
        str, options.text_option(help="Only those that have all of these words, numbers or ids.")
    ] = "",
    stopped_repeats: Annotated[
        bool, typer.Option("--stopped-repeats", help="Only repeats that ended without running.")
    ] = False,
) -> None:
    """List calls, newest first."""
    matching = every_call(
        client,
        page_size=min(limit, 1000),
        session_id=session,
        call_id=id,
        tool_name=tool,
        states=state or (),
        outcomes=outcome or (),
        effects=effect or (),
        unresolved=unresolved,
        caller_id=caller,
        created_after=since,
        created_before=until,
        text=search,
        stopped_repeats=stopped_repeats,
        with_input_previews=bool(search),
    )
    found = list(islice(matching, limit))
    return terminal.print_json(found) if as_json else print_calls(found)


def print_calls(calls: Sequence[ToolCall]) -> None:
    headers = ["CREATED", "SESSION", "TURN", "ID", "TOOL", "STATE", "ATTEMPTS"]
    has_repeats = any(call.repeat_of for call in calls)
    has_previews = any(call.input_preview for call in calls)
    headers += ["REPEAT OF"] * has_repeats + ["INPUT"] * has_previews
    rows: list[Sequence[str | Text]] = [
        (
            terminal.clock(call.created_at),
            call.session_id,
            str(call.turn),
            call.id,
            call.tool_name,
            terminal.coloured(call.state or ""),
            str(call.attempt),
            *[_path(call.repeat_of) if call.repeat_of else ""] * has_repeats,
            *[call.input_preview] * has_previews,
        )
        for call in calls
    ]
    terminal.console().print(terminal.table(headers, rows))


@connected
def watch(
    client: "Client",
    session: options.Session = "",
    id: options.CallId = "",
    tool: options.ToolName = "",
    kind: Annotated[
        list[EventKind] | None,
        typer.Option(parser=_kind, metavar="KIND", help="Only these kinds, such as completed."),
    ] = None,
    after: Annotated[
        int | None,
        typer.Option(
            min=0, max=2**63 - 1, metavar="SEQUENCE", help="Start here, not now; 0 is all."
        ),
    ] = None,
    stop_at_end: Annotated[
        bool, typer.Option("--stop-at-end", help="Print what is logged, and exit.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Follow the events, one to a line."""
    screen = terminal.console()
    for event in client.watch(
        after_sequence=0 if after is None and stop_at_end else after,
        session_id=session,
        call_id=id,
        tool_name=tool,
        kinds=kind or (),
        stop_at_end=stop_at_end,
    ):
        if as_json:
            terminal.print_json(event)
            continue
        call, step = event.call, terminal.coloured(event.kind.removeprefix("tool_"))
        step.pad_right(max(0, len("timed_out") - len(step)))
        rest = terminal.cell(f"{call.tool_name} {_path(call)} {describe_step(event)}")
        when = terminal.clock(event.timestamp)
        screen.print(f"{event.sequence:>6}", when, step, rest, soft_wrap=True)


@connected
def artifact(
    client: "Client",
    id: Annotated[str, typer.Argument(help="The artifact's id.", callback=options.utf8)],
) -> None:
    """Write an artifact's bytes to standard output."""
    data = client.read_artifact(id)
    if sys.stdout.isatty():
        terminal.print_content(data.decode(errors="replace"))
    else:
        sys.stdout.buffer.write(data)


def every_call(client: "Client", **filters: Any) -> Iterator[ToolCall]:
    page = client.list_calls(**filters)
    if page.is_incomplete:
        terminal.complain("some calls are still being indexed, and were not searched")
    yield from page.calls
    while page.next_page_token:
        page = client.list_calls(**filters, page_token=page.next_page_token)
        yield from page.calls


def calls_in(
    client: "Client", session: str | None, turn: int | None, **filters: Any
) -> list[ToolCall]:
    """None stands for any session or any turn, and an empty session for the calls without one."""
    found = every_call(client, session_id=session or "", **filters)
    return [c for c in found if turn in (None, c.turn) and session in (None, c.session_id)]


def describe_step(event: Event) -> str:
    if isinstance(event, ToolProgress):
        share = "" if event.fraction is None else f"{event.fraction:.0%} "
        return terminal.one_line(share + event.message)
    if isinstance(event, ToolRetrying | ToolReconciling):
        next_step = " Its reconciler is asked." * isinstance(event, ToolReconciling)
        why = event.reason or "its reason was erased."
        return terminal.one_line(f"attempt {event.call.attempt} ended: {why}{next_step}")
    if isinstance(event, ApprovalRequested | ApprovalDecided) and (approval := event.call.approval):
        decided = f"{approval.decision} {approval.decided_by}"
        waiting = f"{event.call.id} awaits approval: {approval.reason}"
        return terminal.one_line(decided if approval.decision else waiting)
    if isinstance(event, CallResolved) and (found := event.call.resolution):
        return terminal.one_line(f"{found.effect}, by {found.resolved_by}")
    if isinstance(event, ToolFinished):
        error = event.result.error.message[:_SUMMARY_LENGTH] if event.result.error else ""
        return terminal.one_line(f"{event.result.duration * 1000:.1f} ms {error}")
    return ""


def _path(call: ToolCall | CallRef) -> str:
    return "/".join(filter(None, [call.session_id, str(call.turn or ""), call.id]))


def _about(tool: ToolStatus) -> Iterator[tuple[str, str]]:
    yield "tool", tool.spec.name
    yield "description", " ".join(tool.spec.description.split())
    yield "arguments", _arguments(tool.spec)
    yield "state", "disabled" if tool.disabled else "enabled"
    yield from (("switch", terminal.describe_switch(switch)) for switch in tool.switches)
    yield "executor", f"{tool.executor_kind}: {tool.executor_fault or 'healthy'}"
    yield from ((key, json.dumps(value)) for key, value in tool.settings.items() if value)


def _arguments(spec: ToolSpec) -> str:
    schema = spec.input_schema
    required = schema.get("required") or ()
    return ", ".join(n if n in required else f"[{n}]" for n in schema.get("properties", ()))
