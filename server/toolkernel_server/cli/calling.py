"""Commands that start and stop calls."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from toolkernel import (
    CallReply,
    Event,
    EventSink,
    ExecutionContext,
    RetryPolicy,
    ToolCall,
    ToolProgress,
    ToolQueued,
    ToolRetrying,
    ToolStarted,
)
from toolkernel_server.cli import options, terminal
from toolkernel_server.cli.exits import EXIT_FOR
from toolkernel_server.cli.inspecting import describe_step
from toolkernel_server.cli.options import DEFAULT_TARGET, MAX_INT32, text_option, utf8

_MAX_TIMEOUT = 10**9


def call(
    tool: Annotated[str, typer.Argument(help="The tool's name or alias.", callback=utf8)],
    input: Annotated[str, typer.Argument(help="A JSON object, or - for standard input.")] = "{}",
    id: options.CallId = "",
    session: options.Session = "",
    turn: Annotated[int, typer.Option(min=0, max=MAX_INT32, help="The call's turn.")] = 0,
    workspace: Annotated[str, text_option(help="A directory within the server's root.")] = "",
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Shorten the tool's own timeout.")
    ] = None,
    attempts: Annotated[
        int | None, typer.Option(min=1, max=MAX_INT32, help="Attempts in total.")
    ] = None,
    target: options.Target = DEFAULT_TARGET,
    as_json: options.Json = False,
) -> None:
    """Run a tool and print its result. Ctrl-C cancels the call."""
    if timeout is not None and not 0 < timeout < _MAX_TIMEOUT:
        raise typer.BadParameter("it must be a positive number", param_hint="--timeout")
    text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if input == "-" else input
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with options.connect(target) as client, _live_progress(tool) as sink:
        reply = client.submit(
            ToolCall.of(tool, text, id=id, session_id=session, turn=turn),
            context=ExecutionContext(workspace=workspace),
            timeout=timeout,
            retry=RetryPolicy(attempts=attempts) if attempts else None,
            sink=sink,
        )
    assert reply.result
    if as_json:
        terminal.print_json(reply)
    else:
        terminal.print_content(reply.result.content)
        _print_notes(reply)
    raise typer.Exit(EXIT_FOR[reply.result.outcome])


def cancel(
    id: Annotated[
        str | None, typer.Argument(help="Without it, the whole session or turn.", callback=utf8)
    ] = None,
    session: options.Session = "",
    turn: Annotated[int | None, typer.Option(min=0, max=MAX_INT32, help="The turn.")] = None,
    reason: Annotated[str, text_option(help="The model will read this.")] = "",
    target: options.Target = DEFAULT_TARGET,
    as_json: options.Json = False,
) -> None:
    """Cancel a call, a turn's calls or a session's."""
    if not id and not session:
        raise typer.BadParameter("name a call's id, or pass --session")
    with options.connect(target) as client:
        count = client.cancel(id, session_id=session, turn=turn, reason=reason)
    if as_json:
        terminal.print_json({"cancelled_count": count})
    elif count or not id:
        print(f"cancelled {count} call{'' if count == 1 else 's'}")
    else:
        print("cancelled 0 calls; one that arrives with this id, --session and --turn will not run")


@contextmanager
def _live_progress(tool: str) -> Iterator[EventSink]:
    """On standard error: a status line on a terminal, and otherwise a line for each step."""
    sink = EventSink()
    if not sys.stderr.isatty():
        for kind in (ToolProgress, ToolRetrying):
            sink.on(kind, lambda event: print(describe_step(event), file=sys.stderr))
        yield sink
        return
    with terminal.console(stderr=True).status(terminal.cell(tool)) as status:

        def show(event: Event) -> None:
            step = describe_step(event) or event.kind.removeprefix("tool_")
            status.update(terminal.cell(f"{tool}: {step}"))

        for step_kind in (ToolQueued, ToolStarted, ToolProgress, ToolRetrying):
            sink.on(step_kind, show)
        yield sink


def _print_notes(reply: CallReply) -> None:
    assert reply.result
    result = reply.result
    notes = ["replayed: this call was already recorded"] if reply.replayed else []
    notes += [f"repaired {repair}" for repair in reply.call.repairs]
    for file in [*(m.artifact for m in result.media), *result.artifacts, result.output_artifact]:
        if file:
            notes.append(f"artifact {file.id}: {file.name}, {file.media_type}, {file.size:,} bytes")
    for note in notes:
        print(terminal.one_line(note), file=sys.stderr)
