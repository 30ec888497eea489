"""The limit on a whole output. Workers apply it too, so this imports none of the settings."""

from msgspec.structs import replace

from toolkernel import ErrorKind, ToolResult
from toolkernel._artifacts import MAX_ARTIFACTS
from toolkernel._text import utf8_size


def within_limit(result: ToolResult, max_bytes: int) -> ToolResult:
    """The result itself, or one without its output if that is too large to keep."""
    size = utf8_size(result.output_json) + sum([len(media.data) for media in result.media])
    if size > max_bytes:
        message = f"The tool's output is {size:,} bytes, and the limit is {max_bytes:,}."
    elif len(result.media) > MAX_ARTIFACTS:
        message = f"The tool's output has more than {MAX_ARTIFACTS} images and sounds."
    else:
        return result
    cause = result if result.error else ToolResult.failure(message, kind=ErrorKind.OUTPUT_ERROR)
    return replace(cause, output_json="", content="", media=(), duration=result.duration)
