"""Keeps a call from running on a number that was rounded before the client saw it.

Some SDKs and frameworks parse a model's input themselves, so its numbers arrive as doubles. From
2^53 up, a double that needs all of its digits has most likely lost whole units of an amount or an
id. Such a number is sent with a `~` in front. The server records the call, refuses it, and tells
the model to write the number in a string, which it then decodes without loss.
"""

import re

_EXACT_DOUBLES_END = 2**53
_STRING_OR_LONG_FLOAT = re.compile(
    r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|(?<![\d.])(-?(?:\d\.\d{15,16}e\+\d+|\d{16}\.0(?!\d)))'
)


def flag_rounded(text: str) -> str:
    """The text is what the `json` module wrote for an input that was already parsed."""

    def flag(match: re.Match[str]) -> str:
        is_rounded = match[1] and abs(float(match[1])) >= _EXACT_DOUBLES_END
        return f"~{match[0]}" if is_rounded else match[0]

    return _STRING_OR_LONG_FLOAT.sub(flag, text) if "e+" in text or ".0" in text else text
