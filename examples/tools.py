"""Tools for an agent that explores a directory, which none can leave. Only a refund changes it."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from toolkernel import ExecutionContext, ToolError, tool

Limit = Annotated[int, Field(ge=1, le=10_000, description="The most to return.")]

_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_LONGEST_MATCH = 300


@tool(read_only=True, timeout=10)
def read_file(
    path: str,
    context: ExecutionContext,
    first_line: Annotated[int, Field(ge=1, le=10**9)] = 1,
    max_lines: Limit = 2000,
) -> str:
    """Read lines of a text file."""
    with _file(path, context).open(encoding="utf-8", errors="replace") as lines:
        return "".join(islice(lines, first_line - 1, first_line - 1 + max_lines))


@tool(read_only=True, timeout=10)
def list_files(
    context: ExecutionContext, path: str = ".", glob: str = "*", limit: Limit = 500
) -> list[str]:
    """List the files under a directory whose names match a glob, such as *.py."""
    return [name for name, _ in islice(_files_under(path, glob, context), limit)]


@tool(read_only=True, timeout=30)
def search_files(
    pattern: str, context: ExecutionContext, path: str = ".", glob: str = "*", limit: Limit = 100
) -> list[str]:
    """Find the lines that match a regular expression, as FILE:LINE: TEXT."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ToolError(f"The pattern is not a regular expression: {error}.") from None
    files = list(_files_under(path, glob, context))

    def matches() -> Iterator[str]:
        for done, (name, file) in enumerate(files):
            context.canceller.raise_if_cancelled()
            context.progress(name, done / len(files))
            with file.open(encoding="utf-8", errors="replace") as lines:
                for number, line in enumerate(lines, start=1):
                    if "\0" in line:  # Not a text file.
                        break
                    if expression.search(line):
                        yield f"{name}:{number}: {line.strip()[:_LONGEST_MATCH]}"

    return list(islice(matches(), limit))


@tool(read_only=True, timeout=30)
def query_sqlite(
    database: str,
    sql: str,
    context: ExecutionContext,
    parameters: list[str | int | float | None] | None = None,
    limit: Limit = 200,
) -> dict[str, Any]:
    """Run one SELECT on a SQLite file. Write ? in the SQL for each of `parameters`."""
    uri = f"{_file(database, context).as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection:
        # Read-only mode alone would still allow ATTACH and VACUUM INTO, which name other files.
        connection.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY
        )
        connection.set_progress_handler(lambda: context.canceller.cancelled, 10_000)
        context.progress("querying")
        try:
            cursor = connection.execute(sql, parameters or ())
            rows = cursor.fetchmany(limit + 1)
        except (sqlite3.Error, OverflowError) as error:
            raise ToolError(f"SQLite says: {error}.") from None
        return {
            "columns": [column[0] for column in cursor.description or ()],
            "rows": [[_readable(value) for value in row] for row in rows[:limit]],
            "truncated": len(rows) > limit,
        }


@tool(unique_by=["/input/order_id"])
def refund_order(
    order_id: int, amount: Annotated[float, Field(gt=0)], context: ExecutionContext
) -> str:
    """Refund an order once, with a line in refunds.log. A person must approve each call."""
    with Path(context.workspace, "refunds.log").open("a", encoding="utf-8") as log:
        print(order_id, amount, file=log)
    return f"Order {order_id} was refunded {amount:.2f} EUR."


def _readable(value: object) -> object:
    return f"[{len(value)} bytes]" if isinstance(value, bytes) else value


def _inside(path: str, context: ExecutionContext) -> Path:
    try:
        resolved = Path(context.workspace, path).resolve()
        if not resolved.is_relative_to(Path(context.workspace).resolve()):
            raise ToolError(f"{path!r} is outside the workspace.")
        resolved.stat()
    except (OSError, ValueError, RuntimeError):
        raise ToolError(f"There is nothing at {path!r}.") from None
    return resolved


def _file(path: str, context: ExecutionContext) -> Path:
    if not (file := _inside(path, context)).is_file():
        raise ToolError(f"{path!r} is not a file.")
    return file


def _files_under(path: str, glob: str, context: ExecutionContext) -> Iterator[tuple[str, Path]]:
    """Names within the workspace, in order. Links and hidden directories are passed over."""
    if not (top := _inside(path, context)).is_dir():
        raise ToolError(f"{path!r} is not a directory.")
    root = Path(context.workspace).resolve()
    for directory, subdirectories, names in os.walk(top):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for file in (Path(directory, name) for name in sorted(names) if fnmatch(name, glob)):
            if file.is_file() and not file.is_symlink():
                yield str(file.relative_to(root)), file
