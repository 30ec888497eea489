"""Bounds the number of values in a JSON body, before anything parses it.

A parser holds the GIL, and makes an object of each value. Millions of tiny values fit within the
limit on bytes, and would stop the server for seconds and take gigabytes.
"""

from functools import partial
from http import HTTPStatus

from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.transports.http.errors import HttpError
from toolkernel_server.units import KIB

_MAX_VALUES = 250_000
_PIECE = 256 * KIB


async def check_value_count(scope: str, text: bytes) -> None:
    if len(text) > _MAX_VALUES and await run_on_thread(scope, partial(_count, text)) > _MAX_VALUES:
        message = f"the request has over {_MAX_VALUES:,} JSON values, where a string counts as one"
        raise HttpError("RESOURCE_EXHAUSTED", message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


def _count(text: bytes) -> int:
    """Count the commas and opening brackets outside strings. Each value follows one of them."""
    # Without these escapes, every quote begins or ends a string.
    text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    count, in_string = 0, False
    for start in range(0, len(text), _PIECE):
        parts = text[start : start + _PIECE].split(b'"')
        outside = b"".join(parts[in_string::2])
        count += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        in_string ^= len(parts) % 2 == 0
    return count
