"""Reads a model's JSON text, and says when two inputs are the same."""

import hashlib
import re
from typing import Any

import msgspec

from toolkernel._shared.text import utf8_size
from toolkernel_server.config.settings import Limits

_SURROGATE_PAIR_OR_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\(ud[89a-f]..|.)", re.IGNORECASE)


class InputError(Exception):
    """The input is not acceptable. The message is written for the model."""


def decode(text: str, limits: Limits) -> Any:
    """Return the JSON value in `text`. A blank text means {}."""
    check_size(text, limits)
    if not text or text.isspace():
        return {}
    try:
        value = msgspec.json.decode(text)
    except RecursionError:
        raise _too_deep(limits) from None
    except msgspec.DecodeError as error:
        raise InputError(f"The input is not valid JSON: {_cause(text, error)}.") from None
    check_depth(text, value, limits)
    return value


def check_size(text: str, limits: Limits) -> None:
    if (size := utf8_size(text)) > limits.max_input_bytes:
        limit = limits.max_input_bytes
        raise InputError(f"The input is {size:,} bytes, and the limit is {limit:,}.")


def check_depth(text: str, value: Any, limits: Limits) -> None:
    if text.count("[") + text.count("{") <= limits.max_input_depth:
        return
    level = [value] if type(value) in (dict, list) else []
    for _ in range(limits.max_input_depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    if level:
        raise _too_deep(limits)


def _too_deep(limits: Limits) -> InputError:
    return InputError(f"The input is nested more than {limits.max_input_depth} deep.")


def _cause(text: str, error: msgspec.DecodeError) -> str:
    # msgspec reports some lone surrogates as truncated input.
    if "\\ud" in text or "\\uD" in text:
        for escape in _SURROGATE_PAIR_OR_ESCAPE.finditer(text):
            if len(escape[1] or "") > 1:
                return f"\\{escape[1]} is a lone surrogate, which is not a character"
    return str(error).removeprefix("JSON is malformed: ")


def digest(text: str, limits: Limits) -> str:
    """Return a hash of `canonical`. It is stored, so it must never change."""
    try:
        decode(text, limits)
    except InputError:
        return hashlib.sha256(text.encode()).hexdigest()
    return hashlib.sha256(canonical(text)).hexdigest()


def canonical(text: str) -> bytes:
    """Return the JSON without its key order, its white space or the difference of 1.0 from 1."""
    try:
        return encode_sorted(decode_plainly(text))
    except (msgspec.DecodeError, RecursionError):
        return text.encode()


def decode_plainly(text: str) -> Any:
    """Decode whole numbers as integers, however they are written."""
    return _decode_plainly(text.strip() or "{}")


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


_decode_plainly = msgspec.json.Decoder(float_hook=_number).decode
encode_sorted = msgspec.json.Encoder(order="sorted").encode
