"""The tools that real MCP clients call. Each runs in a worker process."""

import os
from pathlib import Path

from toolkernel import ExecutionContext, Image, ToolError, tool


@tool(idempotent=True)
def draw(context: ExecutionContext, size: int) -> list[str | Image]:
    """Draw a chart."""
    context.progress("axes", 0.25)
    context.progress("bars", 0.75)
    return ["a chart", Image(b"\x89" * size)]


@tool
def decline() -> None:
    raise ToolError("The card was declined.")


@tool(name="shop.charge")
def charge(context: ExecutionContext, ledger: str, until: str = "") -> dict[str, int]:
    """Add a line to the ledger, report the process id, and wait for the file `until` to exist."""
    with Path(ledger).open("a") as file:
        print("held" if until else "charged", file=file)
    context.progress(str(os.getpid()))
    while until and not Path(until).exists():
        context.canceller.wait(0.005)
        context.canceller.raise_if_cancelled()
    return {"receipt": os.getpid()}
