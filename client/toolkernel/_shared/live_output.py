"""What a tool writes while it runs, as the tool sees it and as a reader does."""

import io
from collections.abc import Callable
from enum import StrEnum, auto

from toolkernel._shared.value import Value


class OutputStream(StrEnum):
    STDOUT = auto()
    STDERR = auto()


class OutputPiece(Value, frozen=True, kw_only=True):
    """The next bytes of an attempt's output, or word that some cannot be read."""

    attempt: int
    offset: int
    """The attempt wrote this many bytes before these, on both streams together."""
    stream: OutputStream = OutputStream.STDOUT
    data: bytes = b""
    """It may begin or end within a character."""
    withheld: bool = False
    """This credential may not read the attempt's output, or not until the call has ended."""
    truncated: bool = False
    """The attempt wrote more than `max_output_bytes`, and the rest was dropped."""


class OutputFile(io.TextIOBase):
    """A text file that also takes bytes. It has no buffer, and any thread may write to it."""

    encoding = "utf-8"

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write

    def writable(self) -> bool:
        return True

    def write(self, text: str | bytes, /) -> int:
        self._write(
            text.encode(errors="replace") if isinstance(text, str) else memoryview(text).tobytes()
        )
        return len(text)
