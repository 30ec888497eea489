"""Makes text from tools and callers fit for a protobuf string of bounded size."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def capped(text: str, max_bytes: int) -> str:
    """The well-formed start of `text`, ending in an ellipsis if the rest did not fit."""
    data = well_formed(text[: max_bytes + 1]).encode()
    if len(data) <= max_bytes:
        return data.decode()
    return data[: max_bytes - 3].decode(errors="ignore") + "…"


def pointer_step(key: object) -> str:
    """One step of a JSON pointer (RFC 6901)."""
    return "/" + str(key).replace("~", "~0").replace("/", "~1")
