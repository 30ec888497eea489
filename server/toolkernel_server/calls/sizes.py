"""Measures what a request holds, and refuses what is past a limit."""

from typing import Any

from toolkernel._shared.text import utf8_size
from toolkernel_server.errors import invalid

SURELY_SHORT = 64  # Characters, each of at most 4 bytes, and no limit on ids is under 256.
_EMPTY_ENTRY_BYTES = 2  # An empty entry still takes room.


def size_of(text: Any) -> int:
    """Return the size in bytes of a string, or of all the strings in a list or a map."""
    if isinstance(text, str):
        return utf8_size(text)
    size = 0
    for entry in text:
        size += utf8_size(entry) or _EMPTY_ENTRY_BYTES
    if hasattr(text, "keys"):  # This is far quicker than to ask whether it is a Mapping.
        for key in text:
            size += utf8_size(text[key]) or _EMPTY_ENTRY_BYTES
    return size


def check_size(field: str, size: int, limit: int) -> None:
    if size > limit:
        raise invalid(f"{field} is {size:,} bytes, and the limit is {limit:,}")
