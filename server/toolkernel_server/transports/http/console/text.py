"""Shows untrusted text so that nothing in it can hide, or pass for something else."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import pairwise

import msgspec
from markupsafe import Markup, escape

from toolkernel_server.units import KIB

# Unicode has these as letters, marks or symbols, but they are drawn as nothing or as a blank.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U0001d159\U000e0100-\U000e01ef]"
)
_UNUSUAL = re.compile(r"(?:[^\t\n\r -~]|\r(?!\n))+")
_SPELT = re.compile(r"(?:⟨U\+[0-9A-F]+⟩)+")
STRING = r'"[^"\\]*+(?:\\[\s\S][^"\\]*+)*+"?'
"""This is the pattern of a JSON string, which may have been cut short."""
_TOKEN = re.compile(
    rf"(?P<key>{STRING}+(?=\s*:))|(?P<string>{STRING})"
    r"|(?P<literal>-?[0-9][0-9.eE+-]*|true|false|null)"
)
_LETTER = (
    r"(?!\d)[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
)
_RIGHT_TO_LEFT = re.compile(rf"{_LETTER}(?:[ ,.:!?-]{{0,3}}{_LETTER})*+")
_MAX_FORMATTED = 64 * KIB


def _is_invisible(before: str, character: str) -> bool:
    if character == "\ufe0f" and unicodedata.category(before) == "So":
        return False  # It only has the symbol drawn as an emoji.
    return not character.isprintable() or _BLANK.match(character) is not None


def spelt_out(text: str) -> str:
    """Replace each character that is invisible, or that changes direction, with its number."""
    return _replace_invisible(text, lambda character: f"⟨U+{ord(character):04X}⟩")


def with_escapes(json_text: str) -> str:
    """This is `spelt_out` for JSON that is to be edited, whose meaning must stay."""
    return _replace_invisible(json_text, lambda character: json.dumps(character)[1:-1])


def _replace_invisible(text: str, replacement: Callable[[str], str]) -> str:
    def replace(run: re.Match[str]) -> str:
        return "".join(
            replacement(each) if _is_invisible(before, each) else each
            for before, each in pairwise(f" {run[0]}")
        )

    return _UNUSUAL.sub(replace, text)


def has_invisible(text: str) -> bool:
    return spelt_out(text) != text


def json_block(text: str) -> Markup:
    """Indent and colour JSON as text, so that no digit, escape or repeated key is lost."""
    if len(text) <= _MAX_FORMATTED:
        with suppress(msgspec.DecodeError, RecursionError):
            indented = msgspec.json.format(text, indent=2)
            return Markup().join(
                _coloured(indented if len(indented) <= 4 * _MAX_FORMATTED else text)
            )
    return exact(text)


def exact(text: str, classes: str = "") -> Markup:
    """Mark invisible characters, and keep all else in the order in which it was written.

    After a right-to-left letter, a browser would show `100 200` as `200 100`. So the text is forced
    to run from left to right, and only the words of such letters are let run their own way.
    """
    shown = _marked(text)
    if len(text) <= _MAX_FORMATTED and not text.isascii():
        shown = Markup(_RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", str(shown)))
    attribute = Markup(' class="{}"').format(classes) if classes else ""
    return Markup('<bdo dir="ltr"{}>{}</bdo>').format(attribute, shown)


def _marked(text: str) -> Markup:
    shown = spelt_out(text)
    if shown == text:
        return escape(text)
    return Markup(_SPELT.sub(r"<mark>\g<0></mark>", str(escape(shown))))


def _coloured(text: str) -> Iterator[str]:
    """Each token is isolated, so a right-to-left string cannot move what is beside it."""
    end = 0
    for token in _TOKEN.finditer(text):
        yield spelt_out(text[end : token.start()])
        yield exact(token[0], token.lastgroup or "")
        end = token.end()
    yield spelt_out(text[end:])


def clock(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def size(count: int) -> str:
    if count < KIB:
        return f"{count} bytes"
    return f"{count / KIB:.1f} KiB" if count < KIB**2 else f"{count / KIB**2:.1f} MiB"


def words(name: str) -> str:
    """Turn an enum's name, such as `timed_out`, into a label."""
    return name.replace("_", " ").capitalize()
