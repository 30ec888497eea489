"""Text that fits a protobuf string of bounded size, and JSON pointers."""

import re
from collections.abc import Iterator
from typing import Any, AnyStr

# One call on a longer text would hold the GIL, and so the server's event loop, for too long.
PIECE = 64 * 1024
MASK = "[redacted]"
"""This stands in place of a value that its reader may not see."""

_SURROGATE = re.compile("[\ud800-\udfff]")
# Control characters other than tab and newline, and those that reorder text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def pieces_of(value: AnyStr) -> Iterator[AnyStr]:
    return (value[start : start + PIECE] for start in range(0, len(value), PIECE))


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold, with U+FFFD."""
    if text.isascii() or (len(text) > PIECE and not any(map(_SURROGATE.search, pieces_of(text)))):
        return text
    return _SURROGATE.sub("\ufffd", text)


def inert(text: str) -> str:
    """Replace each character that a terminal would act on with an escape."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def utf8_size(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum([len(piece.encode(errors="surrogatepass")) for piece in pieces_of(text)])


def capped(text: str, max_bytes: int) -> str:
    """Return the well-formed start of `text`, with an ellipsis if the rest did not fit."""
    data = well_formed(text[: max_bytes + 1]).encode()
    if len(data) <= max_bytes:
        return data.decode()
    return data[: max_bytes - 3].decode(errors="ignore") + "…"


def pointer_step(key: object) -> str:
    """Return one step of a JSON pointer (RFC 6901)."""
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def pointer_steps(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def follow_pointer(value: Any, pointer: str) -> Any:
    """Return the value that the pointer refers to, or None if there is none."""
    try:
        for step in pointer_steps(pointer):
            value = value[int(step) if type(value) is list else step]
    except (LookupError, TypeError, ValueError):
        return None
    return value
