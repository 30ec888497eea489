"""Tools whose outputs are hard to put in an MCP result."""

from typing import Any

from toolkernel import Audio, ExecutionContext, tool


@tool(read_only=True)
async def nested(depth: int) -> dict[str, Any]:
    output = {}
    for _ in range(depth):
        output = {"a": output}
    return output


@tool
async def sound(size: int) -> Audio:
    return Audio(b"\x01" * size, "audio/wav")


@tool
async def waver(context: ExecutionContext) -> None:
    for message, fraction in [("a", None), ("b", 0.5), ("c", 0.2), ("d", 1), ("e", None)]:
        context.progress(message, fraction)


@tool
async def chat() -> str:
    print("from a tool in the server's own process")
    try:
        return input()
    except EOFError:
        return "no input"
