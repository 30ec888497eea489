"""A Python interpreter. With `affinity`, each session has its own copy of this module's globals."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from toolkernel import Canceller, ExecutionContext, ToolResult, tool

_variables: dict[str, object] = {"__name__": "__main__"}


@tool(timeout=600)
def python(code: str, context: ExecutionContext) -> ToolResult:
    """Run Python in the workspace, and return what it prints. Variables last between calls."""
    if context.workspace not in sys.path:
        sys.path.append(context.workspace)
    raised = None
    with _capturing(context.stdout) as printed:
        try:
            with _interrupted_by(context.canceller):
                exec(compile(code, "<code>", "exec"), _variables)
        except BaseException as error:
            raised = type(error).__name__
            traceback.print_exc()
    if raised:
        return ToolResult.failure(f"The code raised {raised}.", output="".join(printed))
    return ToolResult.success("".join(printed))


@contextmanager
def _interrupted_by(canceller: Canceller) -> Iterator[None]:
    """Raise KeyboardInterrupt at a cancel or a timeout, so that the result has what was printed.

    The signal is repeated, because one that comes just before a blocking call does not end it.
    """
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    undo = canceller.on_cancel(lambda: signal.setitimer(signal.ITIMER_REAL, 0.001, 0.2))
    try:
        yield
    finally:
        undo()
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def _capturing(live: TextIO) -> Iterator[list[str]]:
    """Replace the descriptors, and not `sys.stdout`, so that subprocesses are captured too."""
    printed: list[str] = []
    reader, writer = os.pipe()

    def copy() -> None:
        with os.fdopen(reader, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                printed.append(line)
                live.write(line)

    originals = {number: os.dup(number) for number in (1, 2)}
    for number in originals:
        os.dup2(writer, number)
    os.close(writer)
    (copying := threading.Thread(target=copy, daemon=True)).start()
    try:
        yield printed
    finally:
        for number, original in originals.items():
            os.dup2(original, number)
            os.close(original)
        copying.join(0.5)  # A process in the background may keep the pipe open.
