"""The tools whose calls are in the store beside this file."""

import asyncio
import os
from pathlib import Path

from toolkernel import ExecutionContext, Image, ToolError, tool


@tool(redact=["/input/password"])
async def echo(value: list[int], context: ExecutionContext, password: str = "") -> dict:
    context.progress("halfway", 0.5)
    return {"value": value, "key": context.idempotency_key}


@tool
async def produce(context: ExecutionContext) -> list:
    context.artifacts.add("notes.txt", "café")
    return [Image(b"\x89PNG"), "long " * 200]


@tool
async def recite() -> str:
    return 'a "long" line\n' * 30


@tool(retry={"attempts": 2, "base": 0})
async def fail() -> None:
    raise ToolError("No.", retryable=True)


@tool
async def guarded() -> str:
    return "approved"


@tool(name="hang", timeout=600)
async def _hang() -> str:
    await asyncio.sleep(float(os.environ.get("HANG", 0)))
    return "woke"


@tool(timeout=600, idempotent=True)
async def hang_harmlessly() -> str:
    return await _hang()


@tool(timeout=600, max_concurrency=1)
async def hang_in_line(context: ExecutionContext) -> list:
    await _hang()
    return [Path(context.workspace).name, context.secrets.get("key")]
