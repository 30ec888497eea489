"""Shows a program's output with its colours, and its lines as carriage returns have left them.

This is no emulator. It knows colours, the carriage return and the erasing of a line. Any other
control sequence stays in the text, where its escape character is marked. No style can hide text:
the stylesheet keeps every pair of colours readable, and "conceal" is ignored.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from rich.color import Color, ColorSystem

_CONTROL = re.compile(r"(\r|\n|\x1b\[[02]?K|\x1b\[[0-9;:]{0,64}m)")
_ATTRIBUTES = {1: "bold", 2: "dim", 3: "italic", 4: "underline", 7: "inverse", 9: "struck"}
_ENDINGS = {22: ("bold", "dim"), 39: ("fg",), 49: ("bg",)} | {
    20 + code: (_ATTRIBUTES[code],) for code in (3, 4, 7, 9)
}
_LAYERS = {3: "fg", 9: "fg", 4: "bg", 10: "bg"}

Span = tuple[str, str]
"""This is a text's CSS classes, and the text."""


def spans(parts: Iterable[Span]) -> list[Span]:
    """Each part has the name of its stream. As in a terminal, the streams share the cursor."""
    done: list[Span] = []
    line: list[Span] = []  # It has a span for each character.
    column = 0
    style: dict[str, str] = {}
    for stream, text in parts:
        for token in filter(None, _CONTROL.split(text)):
            if not _CONTROL.fullmatch(token):
                classes = " ".join([stream, *style.values()])
                line[column : column + len(token)] = [(classes, each) for each in token]
                column += len(token)
            elif token == "\n":
                done += [*line, (line[-1][0] if line else stream, token)]
                line, column = [], 0
            elif token == "\r":
                column = 0
            elif token.endswith("K"):
                column = 0 if "2" in token else column
                del line[column:]
            else:
                _restyle(style, token[2:-1])
    runs = groupby(done + line, itemgetter(0))
    return [(classes, "".join(map(itemgetter(1), run))) for classes, run in runs]


def _restyle(style: dict[str, str], parameters: str) -> None:
    groups = iter(parameters.split(";"))
    for group in groups:
        first, *own = group.split(":")
        code = int(first or 0)
        if code == 0:
            style.clear()
        elif code in (38, 48, 58):
            colour = _nearest_colour(iter([each for each in own if each]) if own else groups)
            if layer := _LAYERS.get(code // 10):
                style[layer] = f"{layer}{colour}"
        elif code in _ATTRIBUTES:
            style[_ATTRIBUTES[code]] = _ATTRIBUTES[code]
        elif code in _ENDINGS:
            for name in _ENDINGS[code]:
                style.pop(name, None)
        elif (layer := _LAYERS.get(code // 10)) and code % 10 < 8:
            style[layer] = f"{layer}{code % 10}"


def _nearest_colour(parameters: Iterator[str]) -> int:
    """Read `5;N` or `2;R;G;B`, and return one of the eight colours that have classes."""

    def take() -> int:
        return min(int(next(parameters, "").partition(":")[0] or 0), 255)

    colour = Color.from_ansi(take()) if take() == 5 else Color.from_rgb(take(), take(), take())
    return (colour.downgrade(ColorSystem.STANDARD).number or 0) % 8
