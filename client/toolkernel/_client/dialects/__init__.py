"""How each model provider writes tools, tool calls and their results.

A provider's module knows only that provider's format, and fills in a `Format`. The rest is shared:
`endings` tells whether a call is whole, `running` turns a reply's calls into the kernel's and runs
them, and `media` picks what a model can be shown.
"""

from collections.abc import Sequence
from typing import Any, Literal

from toolkernel._client.dialects import anthropic, bedrock, gemini, openai_chat, openai_responses
from toolkernel._client.dialects.formats import Format, Reply, plain
from toolkernel._shared.calls import ToolSpec

Dialect = Literal["anthropic", "openai", "openai-responses", "gemini", "bedrock"]

_FORMATS = {
    "anthropic": anthropic.FORMAT,
    "openai": openai_chat.FORMAT,
    "openai-responses": openai_responses.FORMAT,
    "gemini": gemini.FORMAT,
    "bedrock": bedrock.FORMAT,
}


def format_of(dialect: Dialect) -> Format:
    if dialect not in _FORMATS:
        raise ValueError(f"unknown dialect {dialect!r}; use one of {', '.join(_FORMATS)}")
    return _FORMATS[dialect]


def tool_definitions(dialect: Dialect, specs: Sequence[ToolSpec]) -> list[Any]:
    return format_of(dialect).define_tools(specs)


def read_reply(dialect: Dialect, reply: object, stop_reason: str | None) -> Reply:
    read = format_of(dialect).read_reply
    try:
        return read(plain(reply), stop_reason)
    except (LookupError, TypeError, AttributeError):
        raise ValueError(f"this is not a model's reply in the dialect {dialect!r}") from None
