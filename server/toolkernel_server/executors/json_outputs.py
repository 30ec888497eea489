"""Makes a result of the JSON that a remote tool has answered, whatever the number of its values.

A few megabytes of JSON can hold millions of values. To decode those would stop the event loop for
seconds, even on a thread, so such an output is only checked, and goes on as the text that it was.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from toolkernel import ToolResult
from toolkernel._shared import exact_json
from toolkernel_server.parsing.json_values import has_more_values

MAX_VALUES = 1_000_000
TOO_MANY_VALUES = f"it has over {MAX_VALUES:,} JSON values"


class _Undecoded(NamedTuple):
    text: str


def decode_output(text: str) -> object:
    """Return an output for `result_with`. Raises DecodeError and RecursionError."""
    if not has_more_values(text, MAX_VALUES):
        return exact_json.decode(text)
    msgspec.json.decode(text, type=msgspec.Raw)
    return _Undecoded(text.strip())


def result_with(output: object, build: Callable[[object], ToolResult]) -> ToolResult:
    if isinstance(output, _Undecoded):
        return replace(build(None), output_json=output.text)
    return build(output)
