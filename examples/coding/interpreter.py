"""A Python interpreter. With `affinity`, each session has its own copy of this module's globals."""

import io
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from typing import TextIO

from toolkernel import ExecutionContext, ToolResult, tool

_variables: dict[str, object] = {"__name__": "__main__"}


class _Printed(io.StringIO):
    """Keeps the text for the model, and shows it to whoever follows the call."""

    def __init__(self, live: TextIO) -> None:
        super().__init__()
        self._live = live

    def write(self, text: str) -> int:
        self._live.write(text)
        return super().write(text)


@tool(timeout=600)
def python(code: str, context: ExecutionContext) -> ToolResult:
    """Run Python in the workspace, and return what it prints. Variables last between calls."""
    if context.workspace not in sys.path:
        sys.path.append(context.workspace)
    printed = _Printed(context.stdout)
    with redirect_stdout(printed), redirect_stderr(printed):
        try:
            exec(compile(code, "<code>", "exec"), _variables)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            message = f"The code raised {type(error).__name__}."
            return ToolResult.failure(message, output=printed.getvalue())
    return ToolResult.success(printed.getvalue())
