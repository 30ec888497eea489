"""Prints for people and for scripts. Text from tools and callers never acts on a terminal."""

import base64
import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TextIO

import msgspec

from toolkernel import CallRef, Event, ToolCall, ToolResult, ToolSwitch
from toolkernel._shared import exact_json
from toolkernel._shared.text import inert

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

_COLOURS = {
    "completed": "green",
    "succeeded": "green",
    "compensated": "yellow",
    "compensation_failed": "red",
    "skipped": "dim",
    "failed": "red",
    "lost": "red",
    "timed_out": "red",
    "cancelled": "yellow",
    "retrying": "yellow",
    "reconciling": "yellow",
    "awaiting_approval": "magenta",
    "approval_requested": "magenta",
    "running": "cyan",
    "started": "cyan",
}
_PIPE_WIDTH = 10_000  # A script that greps a table needs each row whole.


def one_line(text: str) -> str:
    return inert(" ".join(text.split()))


def escaped(text: str) -> str:
    """Escape what is not printable, so that nothing can hide or pass for something else."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def print_fields(fields: Iterable[tuple[str, str]], file: TextIO | None = None) -> None:
    """Print each label beside its value, and leave out those that have none."""
    for label, value in fields:
        if value:
            print(f"{label:<16}", escaped(value), file=file)


def call_key(call: ToolCall | CallRef) -> str:
    """Return the arguments that name the call to another command."""
    return f"{json.dumps(call.id)} --session {json.dumps(call.session_id)} --turn {call.turn}"


def describe_switch(switch: ToolSwitch) -> str:
    state = "disabled" if switch.disabled else "enabled"
    where = " for every scope" if switch.all_scopes else ""
    why = f": {switch.reason}" if switch.reason else ""
    return one_line(f"{state}{where} by {switch.switched_by} at {clock(switch.switched_at)}{why}")


def complain(message: str) -> None:
    print(f"toolkernel: {inert(message)}", file=sys.stderr)


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def cell(text: str) -> "Text":
    from rich.text import Text

    return Text(one_line(text))


def coloured(word: str) -> "Text":
    """Return a state or a kind of event in its colour."""
    text = cell(word)
    text.stylize(_COLOURS.get(word, ""))
    return text


def clock(time: datetime | None) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}" if time else ""


def table(headers: Sequence[str], rows: Iterable[Sequence["str | Text"]]) -> "Table":
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(cell(each) if isinstance(each, str) else each for each in row))
    return table


def print_content(text: str) -> None:
    """Print a result's content. A pipe or a file gets it unescaped, so that it can be saved."""
    print(inert(text) if sys.stdout.isatty() else text, end="" if text.endswith("\n") else "\n")


def print_json(value: object) -> None:
    print(exact_json.restore(json.dumps(value, default=_jsonable)), flush=True)


def _jsonable(value: object) -> Any:
    """Convert a value for JSON, with the Python API's names and with every field present."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    assert isinstance(value, msgspec.Struct)
    fields = {k: v for k, v in msgspec.structs.asdict(value).items() if not k.startswith("_")}
    if isinstance(value, Event):
        return {"kind": value.kind, **fields}
    if isinstance(value, ToolResult):
        return {**fields, "output": exact_json.decode_with_stand_ins(value.output_json or "null")}
    return fields
