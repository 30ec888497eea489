"""The tools that the benchmarks call."""

import asyncio

from toolkernel import tool

_sleepers: list[None] = []
_all_here = asyncio.Event()


@tool
async def add(a: int, b: int) -> int:
    return a + b


@tool(repeats="run")
async def add_unchecked(a: int, b: int) -> int:
    return a + b


@tool
def add_in_process(a: int, b: int) -> int:
    return a + b


@tool
async def quadruple(text: str) -> str:
    return 4 * text


@tool
async def measure(items: list[str]) -> int:
    return len(items)


@tool
async def repeat(count: int) -> str:
    return "x" * count


@tool(timeout=300)
async def meet(count: int) -> str:
    """Sleeps until so many are in flight."""
    _sleepers.append(None)
    if len(_sleepers) == count:
        _all_here.set()
    await _all_here.wait()
    return "met"
