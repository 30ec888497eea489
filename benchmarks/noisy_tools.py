"""The tools with which one tenant strains a server, and the one that another tenant calls."""

import asyncio
from typing import Any

from toolkernel import ExecutionContext, tool


@tool
async def add(a: int, b: int) -> int:
    return a + b


@tool
async def ignore(**arguments: Any) -> None:
    pass


@tool(redact=["/input/hidden", "/input/items/*"])
async def hide(context: ExecutionContext, hidden: str = "", items: Any = None) -> None:
    for step in range(10):
        context.progress(f"step {step}…")


@tool(max_concurrency=1, timeout=600)
async def block(**arguments: Any) -> None:
    await asyncio.Event().wait()


@tool(timeout=600)
def produce(size: int, context: ExecutionContext) -> str:
    return "x" * size + "".join(context.secrets.values())
