"""Tools whose names, schemas and media a model provider would refuse as they are."""

import base64

from toolkernel import Audio, Image, ToolResult, tool

# Each is 3 pixels wide and 2 high.
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAIAAAASFvFNAAAAC0lEQVR4nGNgwAQAABQAAX3+Hu4AAAAASUVORK5CYII="
)
JPEG = base64.b64decode(
    "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0aHBwgJC4nICIsIxwcKD"
    "cpLDAxNDQ0Hyc5PTgyPC4zNDL/wAALCAACAAMBAREA/8QAFAABAAAAAAAAAAAAAAAAAAAACP/EABQQAQAAAAAAAAAAAAAA"
    "AAAAAAD/2gAIAQEAAD8AP7//2Q=="
)
LARGE_PNG = PNG + bytes(600_000)  # It is too large to come inline.
WAV = b"RIFF\x24\0\0\0WAVEfmt " + bytes(28)
_FILES = {
    "png": PNG,
    "jpeg": JPEG,
    "large": LARGE_PNG,
    "huge": PNG + bytes(3_500_000),
    "tall": PNG[:20] + (8001).to_bytes(4) + PNG[24:],
    "html": b"<html>Not found</html>",
}


@tool
async def show(files: list[str], fail: bool = False) -> ToolResult:
    """Return files, with each labelled as a PNG."""
    images = [Image(_FILES[name], "image/png") for name in files]
    return ToolResult.failure("It broke.", output=images) if fail else ToolResult.success(images)


@tool
async def speak() -> Audio:
    return Audio(WAV, "audio/x-wav")


@tool
async def move(to: tuple[int, str]) -> str:
    return f"{to[0]}{to[1]}"


@tool(name="2fa")
async def starts_with_a_digit() -> str:
    return "digit"


@tool(name="_2fa")
async def starts_with_an_underscore(code: int = 0) -> str:
    return "underscore"
