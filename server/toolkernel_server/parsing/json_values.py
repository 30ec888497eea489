"""Counts the values in JSON text, of each of which a parser would make an object."""

from toolkernel._shared.text import PIECE


class ValueCounter:
    """It counts the commas and opening brackets outside strings. Each value follows one of them."""

    def __init__(self) -> None:
        self.count = 0
        self._in_string = False
        self._open_escape = b""

    def feed(self, text: bytes) -> None:
        """Take the next part of the text. On a thread, this gives way to the event loop."""
        for start in range(0, len(text), PIECE):
            # Without these two escapes, every quote begins or ends a string.
            piece = (self._open_escape + text[start : start + PIECE]).replace(b"\\\\", b"")
            self._open_escape = b"\\" if piece.endswith(b"\\") else b""
            parts = piece.replace(b'\\"', b"").split(b'"')
            outside = b"".join(parts[self._in_string :: 2])
            self.count += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
            self._in_string ^= len(parts) % 2 == 0


def count_values(text: bytes) -> int:
    (counter := ValueCounter()).feed(text)
    return counter.count


def has_more_values(text: str | bytes, most: int) -> bool:
    """It reads no further than it must."""
    counter = ValueCounter()
    for start in range(0, len(text), PIECE) if len(text) > most else ():
        piece = text[start : start + PIECE]
        counter.feed(piece.encode(errors="replace") if isinstance(piece, str) else piece)
        if counter.count > most:
            return True
    return False
