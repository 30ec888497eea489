"""Maps a tool's alias to the name under which Gemini knows it, and back.

Gemini's names must start with a letter or an underscore, so "2fa" is declared as "_2fa". To keep
the two apart, "_2fa" is declared as "__2fa". Other aliases stay as they are.
"""

import re


def gemini_name(alias: str) -> str:
    return re.sub(r"^(?=_*[0-9-])", "_", alias)


def alias_of(gemini_name: str) -> str:
    return re.sub(r"^_(?=_*[0-9-])", "", gemini_name)
