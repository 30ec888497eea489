"""Commands that only read."""

import sys
from typing import Annotated

import typer

from toolkernel import (
    CallState,
    Event,
    EventKind,
    ToolCall,
    ToolFinished,
    ToolProgress,
    ToolRetrying,
    ToolSpec,
)
from toolkernel_server.cli import options, terminal
from toolkernel_server.cli.options import DEFAULT_TARGET

_SUMMARY_LENGTH = 120


def _kind(name: str) -> EventKind:
    for kind in EventKind:
        if name.lower() in (kind, kind.removeprefix("tool_")):
            return kind
    raise typer.BadParameter(f"use {', '.join(kind.removeprefix('tool_') for kind in EventKind)}")


def tools(target: options.Target = DEFAULT_TARGET, as_json: options.Json = False) -> None:
    """List the server's tools."""
    with options.connect(target) as client:
        specs = client.list_tools()
    if as_json:
        return terminal.print_json(specs)
    rows = [(spec.name, _arguments(spec), spec.description.partition("\n\n")[0]) for spec in specs]
    return terminal.print_table(["TOOL", "ARGUMENTS", "DESCRIPTION"], rows)


def calls(
    session: options.Session = "",
    id: options.CallId = "",
    tool: options.ToolName = "",
    state: Annotated[
        list[CallState] | None, typer.Option(case_sensitive=False, help="Only these states.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 50,
    target: options.Target = DEFAULT_TARGET,
    as_json: options.Json = False,
) -> None:
    """List calls, newest first."""
    found: list[ToolCall] = []
    token = ""
    with options.connect(target) as client:
        while len(found) < limit and (token or not found):
            page = client.list_calls(
                session_id=session,
                call_id=id,
                tool_name=tool,
                states=state or (),
                page_size=min(limit - len(found), 1000),
                page_token=token,
            )
            found += page.calls
            if not (token := page.next_page_token):
                break
    if as_json:
        return terminal.print_json(found)
    rows = [
        (
            terminal.clock(call.created_at),
            call.session_id,
            str(call.turn),
            call.id,
            call.tool_name,
            terminal.coloured(call.state or ""),
            str(call.attempt),
        )
        for call in found
    ]
    headers = ["CREATED", "SESSION", "TURN", "ID", "TOOL", "STATE", "ATTEMPTS"]
    return terminal.print_table(headers, rows)


def watch(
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
    target: options.Target = DEFAULT_TARGET,
    as_json: options.Json = False,
) -> None:
    """Follow the events, one to a line."""
    screen = terminal.console()
    with options.connect(target) as client:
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
            step.pad_right(len("timed_out") - len(step))
            key = "/".join(filter(None, [call.session_id, str(call.turn or ""), call.id]))
            rest = terminal.cell(f"{call.tool_name} {key} {describe_step(event)}")
            when = terminal.clock(event.timestamp)
            screen.print(f"{event.sequence:>6}", when, step, rest, soft_wrap=True)


def artifact(
    id: Annotated[str, typer.Argument(help="The artifact's id.", callback=options.utf8)],
    target: options.Target = DEFAULT_TARGET,
) -> None:
    """Write an artifact's bytes to standard output."""
    with options.connect(target) as client:
        data = client.read_artifact(id)
    if sys.stdout.isatty():
        terminal.print_content(data.decode(errors="replace"))
    else:
        sys.stdout.buffer.write(data)


def describe_step(event: Event) -> str:
    if isinstance(event, ToolProgress):
        share = "" if event.fraction is None else f"{event.fraction:.0%} "
        return terminal.one_line(share + event.message)
    if isinstance(event, ToolRetrying):
        return terminal.one_line(f"attempt {event.call.attempt} ended: {event.reason}")
    if isinstance(event, ToolFinished):
        error = event.result.error.message[:_SUMMARY_LENGTH] if event.result.error else ""
        return terminal.one_line(f"{event.result.duration * 1000:.1f} ms {error}")
    return ""


def _arguments(spec: ToolSpec) -> str:
    schema = spec.input_schema
    required = schema.get("required") or ()
    return ", ".join(n if n in required else f"[{n}]" for n in schema.get("properties", ()))
