"""`toolkernel plan`."""

import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolkernel import ExecutionContext, KernelError, Plan, Run, RunState, TaskState, TaskStatus
from toolkernel._shared.plan_documents import plan_from
from toolkernel_server.cli import options, terminal
from toolkernel_server.cli.connection import connected
from toolkernel_server.cli.diagrams import mermaid
from toolkernel_server.cli.exits import Exit
from toolkernel_server.cli.options import MAX_INT32, text_option, utf8
from toolkernel_server.config.files import read_json, reading

if TYPE_CHECKING:
    from rich.console import RenderableType

    from toolkernel import Client

app = typer.Typer(help="Run graphs of calls.", no_args_is_help=True, rich_markup_mode=None)

RunId = Annotated[str, typer.Argument(help="The run's id.", callback=utf8)]
_Count = typer.Option(min=0, max=MAX_INT32, show_default=False)

_MOST_ROWS_LIVE = 20


@app.command()
@connected
def run(
    client: "Client",
    file: Annotated[Path, typer.Argument(help="A plan, in JSON or YAML.")],
    id: Annotated[str, text_option("--id", help="With the same id, it attaches.")] = "",
    facts: Annotated[str, text_option(help="`context` in expressions.", metavar="JSON")] = "{}",
    session: options.Session = "",
    workspace: options.Workspace = "",
    max_concurrency: Annotated[int, _Count] = 0,
    checkpoint_interval: Annotated[int, _Count] = 0,
    as_json: options.Json = False,
) -> None:
    """Start a run, and follow it to its end. Ctrl-C leaves it running."""
    try:
        known = read_json(facts)
    except ValueError as error:
        raise typer.BadParameter(f"it is not JSON: {error}", param_hint="--facts") from None
    started = client.plans.run(
        _read_plan(file),
        run_id=id,
        facts=known,
        context=ExecutionContext(session_id=session, workspace=workspace),
        max_concurrency=max_concurrency,
        checkpoint_interval=checkpoint_interval,
        wait=False,
    )
    _follow(client, started, as_json)


@app.command("list")
@connected
def list_runs(
    client: "Client",
    session: options.Session = "",
    state: Annotated[
        list[RunState] | None, typer.Option(case_sensitive=False, help="Only these states.")
    ] = None,
    limit: options.Limit = 50,
    as_json: options.Json = False,
) -> None:
    """List runs, newest first."""
    read_page = partial(client.plans.list_runs, session_id=session, states=state or ())
    page = read_page()
    runs = list(page.runs)
    while page.next_page_token and len(runs) < limit:
        runs += (page := read_page(page_token=page.next_page_token)).runs
    if as_json:
        return terminal.print_json(runs[:limit])
    rows = [
        (
            terminal.clock(each.created_at),
            each.session_id,
            each.run_id,
            "(erased)" if each.erasure else each.plan_id,
            terminal.coloured(each.state or ""),
        )
        for each in runs[:limit]
    ]
    headers = ["CREATED", "SESSION", "RUN", "PLAN", "STATE"]
    return terminal.console().print(terminal.table(headers, rows))


@app.command()
@connected
def show(client: "Client", run_id: RunId, as_json: options.Json = False) -> None:
    """Show a run's tasks."""
    _print(client.plans.get(run_id), as_json)


@app.command()
@connected
def resume(
    client: "Client",
    run_id: RunId,
    retry_lost: Annotated[
        bool, typer.Option("--retry-lost", help="Also repeat what may have taken effect.")
    ] = False,
    checkpoint: Annotated[str, text_option(help="Recorded in the ledger.", metavar="ID")] = "",
    as_json: options.Json = False,
) -> None:
    """Go on with a run that failed or was cancelled, and follow it."""
    resumed = client.plans.resume(
        run_id, retry_lost=retry_lost, checkpoint_id=checkpoint, wait=False
    )
    _follow(client, resumed, as_json)


@app.command()
@connected
def cancel(
    client: "Client",
    run_id: RunId,
    reason: Annotated[str, text_option(help="Recorded in the ledger.")] = "",
    as_json: options.Json = False,
) -> None:
    """Stop a run, and have its tasks compensated."""
    _print(client.plans.cancel(run_id, reason=reason), as_json)


@app.command()
@connected
def ledger(
    client: "Client",
    run_id: RunId,
    verify: Annotated[bool, typer.Option("--verify", help="Check its hash chain.")] = False,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the run ends.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print a run's ledger."""
    if verify:
        return _verify(client, run_id, as_json)
    for entry in client.plans.ledger(run_id, follow=follow):
        if as_json:
            terminal.print_json(entry)
        else:
            details = terminal.one_line(entry.details_json)
            print(
                f"{entry.index:>4} {terminal.clock(entry.timestamp)} {entry.type:<13} {details}",
                flush=True,
            )
    return None


@app.command()
@connected
def graph(client: "Client", run_id: RunId) -> None:
    """Print a run as a Mermaid flowchart, coloured by state."""
    print(*mermaid(client.plans.get(run_id, with_edges=True).tasks), sep="\n")


def _read_plan(file: Path) -> Plan:
    from toolkernel_server.cli.plan_yaml import read_yaml  # Its library is slow to import.

    load = read_json if file.suffix.lower() == ".json" else read_yaml
    with reading(file, TypeError, RecursionError) as text:
        return plan_from(load(text))


def _verify(client: "Client", run_id: str, as_json: bool) -> None:
    digest = fault = None
    try:
        digest = client.plans.verify_ledger(run_id)
    except KernelError as error:
        if type(error) is not KernelError:
            raise
        fault = str(error)
    if as_json:
        terminal.print_json({"digest": digest, "fault": fault})
    else:
        print(fault or f"the ledger is intact, and ends in {digest}")
    raise typer.Exit(Exit.FAILURE if fault else Exit.OK)


def _follow(client: "Client", started: Run, as_json: bool) -> None:
    """Show a run on standard error: a live table on a terminal, or else a line per step."""
    from rich.live import Live

    run_id = started.run_id
    print(f"run {terminal.one_line(run_id)}", file=sys.stderr)
    entries = client.plans.ledger(run_id, follow=True)
    if sys.stderr.isatty():
        # The table is redrawn on its own thread, so a burst of entries costs one read.
        with Live(
            get_renderable=lambda: _table(client.plans.get(run_id), live=True),
            console=terminal.console(stderr=True),
            transient=True,
        ):
            for _ in entries:
                pass
    else:
        resumes = 0
        for entry in entries:
            details = entry.details
            resumes += details.get("resumed", False)
            step = "awaits approval" if details.get("awaiting") else details.get("state")
            if step and resumes >= started.resumes:
                print(terminal.one_line(f"{details['task_id']}: {step}"), file=sys.stderr)
    _print(ended := client.plans.get(run_id), as_json)
    if any(task.state is TaskState.LOST for task in ended.tasks):
        raise typer.Exit(Exit.UNKNOWN)
    codes = {RunState.SUCCEEDED: Exit.OK, RunState.CANCELLED: Exit.CANCELLED}
    raise typer.Exit(codes.get(ended.state, Exit.FAILURE))


def _print(run: Run, as_json: bool) -> None:
    if as_json:
        terminal.print_json(run)
    else:
        terminal.console().print(_table(run, live=False))


def _table(run: Run, *, live: bool) -> "RenderableType":
    from rich.console import Group

    tasks = list(run.tasks)
    if live and len(tasks) > _MOST_ROWS_LIVE:
        tasks = [task for task in tasks if task.state is TaskState.RUNNING][:_MOST_ROWS_LIVE]
    rows = [(t.task_id, t.title, terminal.coloured(t.state), _remark(t)) for t in tasks]
    counts = ", ".join(f"{n} {state}" for state, n in Counter(t.state for t in run.tasks).items())
    summary = terminal.coloured(run.state).append_text(terminal.cell(f": {counts}. {run.error}"))
    return Group(terminal.table(["TASK", "TITLE", "STATE", ""], rows), summary)


def _remark(task: TaskStatus) -> str:
    return (task.error or "; ".join(task.narrative) or task.output_json)[:100]
