"""File tools. They check no path, because the sandbox decides what they can reach."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from toolkernel import ExecutionContext, ToolError, tool


@contextmanager
def _file(path: str, context: ExecutionContext) -> Iterator[Path]:
    try:
        yield Path(context.workspace, path)
    except (OSError, ValueError) as error:
        raise ToolError(f"The file {path!r} cannot be used: {error}") from None


@tool(read_only=True)
def read_file(path: str, context: ExecutionContext) -> str:
    """Return the text of a file."""
    with _file(path, context) as file:
        return file.read_bytes().decode()


@tool(idempotent=True)
def write_file(path: str, text: str, context: ExecutionContext) -> str:
    """Create or replace a file, with any folders that it needs."""
    with _file(path, context) as file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
    return f"{path} is written."


@tool
def edit_file(path: str, old: str, new: str, context: ExecutionContext) -> str:
    """Replace a text that occurs exactly once in a file."""
    with _file(path, context) as file:
        text = file.read_bytes().decode()
        if (count := text.count(old)) != 1:
            raise ToolError(f"The old text occurs {count} times in {path!r}, and must occur once.")
        file.write_bytes(text.replace(old, new).encode())
    return f"{path} is changed."
