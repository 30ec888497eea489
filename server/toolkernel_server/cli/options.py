"""The options that commands share."""

import getpass
import re
import sys
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypeVar

import typer

_T = TypeVar("_T", str, str | None)

MAX_INT32 = 2**31 - 1
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def utf8(value: _T) -> _T:
    """Refuse an argument that is not UTF-8. A shell can pass one, but no request can hold it."""
    try:
        (value or "").encode()
    except UnicodeEncodeError:
        raise typer.BadParameter("it is not UTF-8 text") from None
    return value


def text_option(*names: str, help: str, metavar: str = "TEXT") -> object:
    return typer.Option(*names, help=help, metavar=metavar, callback=utf8, show_default=False)


def _time(text: str) -> datetime:
    """A time without a zone is local, as are those that the commands print."""
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter("give an age such as 2h, or a time: 2026-12-01T09:30") from None


def _time_option(name: str, help: str) -> object:
    return typer.Option(name, parser=_time, metavar="TIME", help=help)


Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Session = Annotated[str, text_option("--session", help="The session's id.")]
CallId = Annotated[str, text_option("--id", help="The call's id.")]
ToolName = Annotated[str, text_option("--tool", help="Only this tool's calls.")]
Workspace = Annotated[str, text_option("--workspace", help="A directory in the workspace root.")]
CallIdArgument = Annotated[str, typer.Argument(help="The call's id.", callback=utf8)]
AnySession = Annotated[str | None, text_option("--session", help="The session's id.")]
AnyTurn = Annotated[
    int | None, typer.Option("--turn", min=-MAX_INT32, max=MAX_INT32, help="The turn.")
]
Actor = Annotated[str, text_option("--actor", help="Who acts; your user name by default.")]
Yes = Annotated[bool, typer.Option("--yes", help="On a terminal, do not ask.")]
Since = Annotated[
    datetime | None,
    _time_option("--since", "Only calls made after this: 90s, 5m, 2h or 7d ago, or an ISO time."),
]
Until = Annotated[datetime | None, _time_option("--until", "Only calls made before this.")]
Limit = Annotated[int, typer.Option("--limit", min=1, max=sys.maxsize, help="The most to list.")]


def actor_or_user(actor: str) -> str:
    try:
        return actor or getpass.getuser()
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return ""
