"""The tools that the benchmarks call."""

from toolkernel import tool


@tool
async def add(a: int, b: int) -> int:
    return a + b


@tool
def add_in_process(a: int, b: int) -> int:
    return a + b
