"""Turns a tool's bytes into text, and says so if that loses any. No encoding is ever guessed."""

from typing import NamedTuple

from toolkernel import Artifacts

_REPLACEMENT = "\ufffd"


class Decoded(NamedTuple):
    text: str
    notice: str
    """It is empty unless bytes were lost."""


def decode(
    data: bytes | bytearray, name: str, artifacts: Artifacts, charset: str = "UTF-8"
) -> Decoded:
    """If bytes are lost, all of `data` is saved under this name. Raises LookupError."""
    text = data.decode(charset, "replace")
    if _REPLACEMENT not in text or text.count(_REPLACEMENT) <= data.count(_REPLACEMENT.encode()):
        return Decoded(text, "")
    artifact = artifacts.add(name, bytes(data))
    return Decoded(
        text,
        f"[The {name} is not valid {charset}, so U+FFFD stands for the bytes that could not be "
        f"read; artifact {artifact.id} has them all.]",
    )
