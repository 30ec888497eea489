"""Takes a call's arguments as the text that the client wrote.

The SDK's parser would round a long number, and drop the first of two equal keys. Over HTTP, the
request's body is at hand. On stdio it is not, so there the text is wrapped in a string before the
SDK reads the line.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

_WRAPPER = "toolkernel/inputJson"
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def text_in(message: bytes) -> str | None:
    """Return None if there are no arguments, or if only the SDK's laxer parser can read them."""
    with suppress(ValueError, KeyError, RecursionError):
        raw = _members(_members(message)["params"])["arguments"]
        # A byte that is not UTF-8 becomes a lone surrogate's escape, which the kernel refuses.
        text = str(raw, "utf-8", "surrogateescape").encode(errors="backslashreplace").decode()
        return text if text.startswith("{") else None
    return None


def wrap(line: bytes) -> bytes:
    if (text := text_in(line)) is None:
        return line
    message = _members(line)
    params = _members(message["params"]) | {"arguments": {_WRAPPER: text}}
    return msgspec.json.encode(message | {"params": params}) + b"\n"


def input_json(arguments: Mapping[str, Any] | None, body: bytes | None) -> str:
    """`arguments` are what the SDK has parsed. On stdio, there is no `body`."""
    text = (arguments or {}).get(_WRAPPER) if body is None else text_in(body)
    return text if isinstance(text, str) else _encode(arguments or {})
