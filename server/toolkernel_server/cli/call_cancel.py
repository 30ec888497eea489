"""Commands that start and stop calls."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from secrets import token_hex
from typing import TYPE_CHECKING, Annotated

import typer

from toolkernel import (
    ApprovalDecided,
    ApprovalRequested,
    CallReply,
    Event,
    EventSink,
    ExecutionContext,
    Refusal,
    RefusedError,
    RetryPolicy,
    ToolCall,
    ToolProgress,
    ToolReconciling,
    ToolRetrying,
)
from toolkernel_server.cli import held_repeats, options, terminal
from toolkernel_server.cli.connection import connected
from toolkernel_server.cli.exits import EXIT_FOR
from toolkernel_server.cli.live_output import showing_output
from toolkernel_server.cli.options import MAX_INT32, text_option, utf8
from toolkernel_server.cli.read_commands import describe_step

if TYPE_CHECKING:
    from toolkernel import Client

_MAX_TIMEOUT = 10**9


@connected
def call(
    client: "Client",
    tool: Annotated[str, typer.Argument(help="The tool's name or alias.", callback=utf8)],
    input: Annotated[str, typer.Argument(help="A JSON object, or - for standard input.")] = "{}",
    id: options.CallId = "",
    session: options.Session = "",
    turn: Annotated[int, typer.Option(min=0, max=MAX_INT32, help="The call's turn.")] = 0,
    workspace: options.Workspace = "",
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Shorten the tool's own timeout.")
    ] = None,
    attempts: Annotated[
        int | None, typer.Option(min=1, max=MAX_INT32, help="Attempts in total.")
    ] = None,
    capability: Annotated[list[str] | None, typer.Option(help="Use only these.")] = None,
    secret: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Send $NAME to the tool as a secret.")
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Do not show live output.")] = False,
    as_json: options.Json = False,
    confirm_repeat: Annotated[
        bool,
        typer.Option("--confirm-repeat", help="Run it even if an identical call may have acted."),
    ] = False,
) -> None:
    """Run a tool and print its result. Ctrl-C cancels the call."""
    if timeout is not None and not 0 < timeout < _MAX_TIMEOUT:
        raise typer.BadParameter("it must be a positive number", param_hint="--timeout")
    text = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if input == "-" else input
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sent = ToolCall.of(tool, text, id=id or f"tc_{token_hex(8)}", session_id=session, turn=turn)
    context = ExecutionContext(workspace=workspace, capabilities=capability or ())
    if confirm_repeat or (sys.stdin.isatty() and sys.stderr.isatty() and not as_json):
        sent = held_repeats.confirmed(client, sent, context, asks=not confirm_repeat)
    with _live_progress(tool) as sink, nullcontext() if quiet else showing_output(client, sent):
        reply = client.submit(
            sent,
            context=context,
            timeout=timeout,
            retry=RetryPolicy(attempts=attempts) if attempts else None,
            secrets=dict(map(_secret, secret or ())),
            sink=sink if _may_watch(client) else None,
        )
    assert reply.result
    if as_json:
        terminal.print_json(reply)
    else:
        terminal.print_content(reply.result.content)
        _print_notes(reply)
    raise typer.Exit(EXIT_FOR[reply.result.outcome])


@connected
def cancel(
    client: "Client",
    id: Annotated[
        str | None, typer.Argument(help="Without it, the whole session or turn.", callback=utf8)
    ] = None,
    session: options.Session = "",
    turn: options.AnyTurn = None,
    reason: Annotated[str, text_option(help="The model will read this.")] = "",
    as_json: options.Json = False,
) -> None:
    """Cancel a call, a turn's calls or a session's."""
    if not id and not session:
        raise typer.BadParameter("name a call's id, or pass --session")
    count = client.cancel(id, session_id=session, turn=turn, reason=reason)
    if as_json:
        terminal.print_json({"cancelled_count": count})
    elif count or not id:
        print(f"cancelled {count} call{'' if count == 1 else 's'}")
    else:
        print("cancelled 0 calls; one that arrives with this id, --session and --turn will not run")


def _secret(name: str) -> tuple[str, str]:
    """Read a secret from the environment, since any user of the machine can see a command line."""
    if name not in os.environ:
        raise typer.BadParameter("it names no environment variable", param_hint="--secret")
    return name, utf8(os.environ[name])


def _may_watch(client: "Client") -> bool:
    try:
        client.watch(stop_at_end=True).close()
    except RefusedError as error:
        if error.code is not Refusal.PERMISSION_DENIED:
            raise
        return False
    return True


@contextmanager
def _live_progress(tool: str) -> Iterator[EventSink]:
    """Show progress on standard error: a status line on a terminal, or else a line per step."""
    sink = EventSink()
    if not sys.stderr.isatty():
        for kind in (
            ToolProgress,
            ToolRetrying,
            ToolReconciling,
            ApprovalRequested,
            ApprovalDecided,
        ):
            sink.on(kind, lambda event: print(describe_step(event), file=sys.stderr))
        yield sink
        return
    with terminal.console(stderr=True).status(terminal.cell(tool)) as status:

        def show(event: Event) -> None:
            step = describe_step(event) or event.kind.removeprefix("tool_")
            status.update(terminal.cell(f"{tool}: {step}"))

        sink.on(Event, show)
        yield sink


def _print_notes(reply: CallReply) -> None:
    assert reply.result
    result = reply.result
    notes = ["replayed: this call was already recorded"] if reply.replayed else []
    if earlier := reply.call.repeat_of:
        notes.append(f"repeat of {terminal.call_key(earlier)}")
    notes += [f"repaired {repair}" for repair in reply.call.repairs]
    for file in [*(m.artifact for m in result.media), *result.artifacts, result.output_artifact]:
        if file:
            notes.append(f"artifact {file.id}: {file.name}, {file.media_type}, {file.size:,} bytes")
    for note in notes:
        print(terminal.one_line(note), file=sys.stderr)
