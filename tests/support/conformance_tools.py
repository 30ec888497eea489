"""The tools that MCP's conformance suite calls, as its scenarios describe them."""

import asyncio
from typing import Annotated

from pydantic import Field

from toolkernel import Audio, ExecutionContext, Image, ToolError, tool

# The suite checks each block's type and media type, and does not decode its bytes.
_IMAGE, _SOUND = Image(b"\x89PNG\r\n\x1a\n"), Audio(b"RIFF\x04\0\0\0WAVE")
# The kernel answers with a task once a call has taken a second.
_LONG_ENOUGH_FOR_A_TASK = 1.5


@tool
async def test_simple_text() -> str:
    """Return text."""
    return "This is a simple text response for testing."


@tool
async def test_image_content() -> Image:
    """Return an image."""
    return _IMAGE


@tool
async def test_audio_content() -> Audio:
    """Return a sound."""
    return _SOUND


@tool
async def test_multiple_content_types() -> list[str | Image]:
    """Return text and an image. The suite also wants a resource, which a tool cannot return."""
    return ["Multiple content types test:", _IMAGE]


@tool
async def test_error_handling() -> None:
    """Fail."""
    raise ToolError("This tool intentionally returns an error for testing")


@tool
async def test_tool_with_progress(context: ExecutionContext) -> str:
    """Report progress three times."""
    for fraction in (0, 0.5, 1):
        context.progress("working", fraction)
        await asyncio.sleep(0.05)
    return "done"


@tool
async def test_reconnection() -> str:
    """Return text. The suite would like the stream to be closed first, which a tool cannot do."""
    return "done"


@tool
async def test_logging_tool() -> str:
    """Send no log message, since the client has asked for none."""
    return "done"


@tool
async def test_streaming_elicitation(context: ExecutionContext) -> str:
    """Send a notification, but no request, on the response's stream."""
    context.progress("working")
    return "done"


@tool
async def test_param_header(
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})],
) -> str:
    """Take an argument that the client repeats in a header."""
    return region


@tool
async def greet(name: str) -> str:
    """End at once, so that no task is made."""
    return f"Hello, {name}!"


@tool
async def slow_compute(seconds: float, label: str = "") -> str:
    """Become a task, unless `seconds` is 0."""
    await asyncio.sleep(seconds and max(seconds, _LONG_ENOUGH_FOR_A_TASK))
    return f"computed {label}"


@tool
async def failing_job() -> None:
    """Become a task, and then fail."""
    await asyncio.sleep(_LONG_ENOUGH_FOR_A_TASK)
    raise ToolError("The job failed.")


@tool
async def protocol_error_job() -> None:
    """Become a task, and then crash."""
    await asyncio.sleep(_LONG_ENOUGH_FOR_A_TASK)
    raise RuntimeError
