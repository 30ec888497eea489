"""Scrubs what Python code prints. A tool's worker imports this, so it imports little."""

import sys
from collections.abc import Callable
from typing import Any, TextIO


def scrub_printing(scrub: Callable[[str], str]) -> None:
    """Scrub each write to `sys.stdout` and `sys.stderr`, and so to any log handler made later."""
    sys.stdout, sys.stderr = _Scrubbed(sys.stdout, scrub), _Scrubbed(sys.stderr, scrub)


class _Scrubbed:
    def __init__(self, file: TextIO, scrub: Callable[[str], str]) -> None:
        self._file = file
        self._scrub = scrub

    def write(self, text: str) -> int:
        is_worded = isinstance(text, str) and not text.isspace()  # Libraries probe with bytes.
        self._file.write(self._scrub(text) if is_worded else text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
