"""Describes a module's tools as plain data, which a worker can send to the server."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.python.functions import ToolFunction
from toolkernel_server.executors.python.messages import DescribedTool


def describe_all(functions: Mapping[str, ToolFunction]) -> list[DescribedTool]:
    from toolkernel_server.executors.python.state import shared_state  # Only one worker needs it.

    state = shared_state({name: function.source for name, function in functions.items()})
    return [replace(describe(name, each), state=state[name]) for name, each in functions.items()]


def describe(name: str, function: ToolFunction) -> DescribedTool:
    try:
        text, input_schema, output_schema = function.describe()
        settings = msgspec.to_builtins(dict(function.mark.settings), enc_hook=_plain)
        details = msgspec.json.encode([input_schema, output_schema, settings])
    except Exception as error:  # pydantic runs the user's own code.
        raise ConfigError(f"{name!r} cannot be a tool: {error}") from None
    return DescribedTool(name, text.encode(errors="replace").decode(), function.is_async, details)


def _plain(value: object) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a setting cannot be a {type(value).__name__}")
