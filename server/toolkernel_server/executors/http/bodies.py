"""Encodes arguments as the body of a request."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from toolkernel._shared import exact_json
from toolkernel_server.executors.templates import as_text

JSON, FORM, MULTIPART = (
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data",
)


class Body(NamedTuple):
    content_type: str
    data: bytes


class Part(NamedTuple):
    name: str
    data: bytes
    media_type: str = ""
    is_file: bool = False


def is_json(media_type: str) -> bool:
    """Types such as application/x-ndjson hold many values, and do not count."""
    return media_type.endswith(("/json", "+json", "/x-json"))


def media_type_of(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def encode(fields: Mapping[str, Any], content_type: str) -> Body:
    """Any type but the two of a form is taken for a name of JSON."""
    if media_type_of(content_type) == FORM:
        return Body(
            content_type, urlencode([(k, as_text(v)) for k, v in items_of(fields)]).encode()
        )
    if media_type_of(content_type) == MULTIPART:
        return multipart(part_of(name, value) for name, value in items_of(fields))
    return Body(content_type, exact_json.encode(fields))


def items_of(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A form repeats the name for each item of a list, and has no null."""
    for name, value in fields.items():
        values = value if isinstance(value, list) else [value]
        yield from ((name, each) for each in values if each is not None)


def part_of(name: str, value: object) -> Part:
    return Part(name, as_text(value).encode(), JSON if isinstance(value, dict | list) else "")


def multipart(parts: Iterable[Part]) -> Body:
    """The HTTP client cannot do this, because it sends a form with no parts as no form at all."""
    boundary, pieces = os.urandom(16).hex(), []
    for part in parts:
        name = "".join(quote(each) if each in '"\r\n\\' else each for each in part.name)
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"'
        head += f'; filename="{name}"' if part.is_file else ""
        head += f"\r\nContent-Type: {part.media_type}" if part.media_type else ""
        pieces += [f"{head}\r\n\r\n".encode(), part.data, b"\r\n"]
    pieces.append(f"--{boundary}--\r\n".encode())
    return Body(f"{MULTIPART}; boundary={boundary}", b"".join(pieces))
