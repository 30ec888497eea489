"""Tools whose worker keeps state, and one that runs any code."""

import os
import time
from pathlib import Path

from toolkernel import ExecutionContext, tool

notes = []


@tool
async def remember(note: str = "") -> list[str]:
    notes.append(note)
    return notes


@tool
def hold(context: ExecutionContext, until: str = "") -> int:
    context.progress(str(os.getpid()))
    while until and not Path(until).exists():
        time.sleep(0.005)
    return os.getpid()


@tool
def run(code: str, context: ExecutionContext) -> object:
    exec(code, variables := {"context": context})
    return variables.get("output")
