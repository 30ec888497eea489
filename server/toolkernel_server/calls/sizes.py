"""Measures what a request holds, and refuses what is past a limit."""

from collections.abc import Iterable, Mapping

from toolkernel._shared.text import utf8_size
from toolkernel_server.errors import invalid

_EMPTY_ENTRY_BYTES = 2  # An empty entry still takes room.


def size_of(text: str | Iterable[str] | Mapping[str, str]) -> int:
    """Return the size in bytes of a string, or of all the strings in a list or a map."""
    if isinstance(text, str):
        return utf8_size(text)
    entries = [*text, *text.values()] if isinstance(text, Mapping) else text
    return sum([utf8_size(entry) or _EMPTY_ENTRY_BYTES for entry in entries])


def check_size(field: str, size: int, limit: int) -> None:
    if size > limit:
        raise invalid(f"{field} is {size:,} bytes, and the limit is {limit:,}")
