"""Reads a model's JSON text, and says when two inputs are the same.

Here a number that no double holds is a `Decimal`, because the validator compares those exactly.
"""

import hashlib
import json
import re
import sys
from decimal import Context, Decimal
from typing import Any

import msgspec

from toolkernel._shared.exact_json import ExactFloat, RepeatedKeyError, read_float, unique_keys
from toolkernel._shared.text import utf8_size
from toolkernel_server.config.settings import Limits

_SURROGATE_PAIR_OR_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\(ud[89a-f]..|.)", re.IGNORECASE)
_ESCAPED_COLON = re.compile(r"\\u003[aA]")
# Our clients put a ~ before a number that a model's SDK has rounded.
_ROUNDED = re.compile(rb"~-?\d")
_POSITION = re.compile(r"invalid character \(byte (\d+)\)")
# The validator's exact arithmetic takes time that grows with a number's digits and its exponent.
_MAX_NUMBER_LENGTH = 1000
_WITHOUT_ROUNDING = Context(prec=_MAX_NUMBER_LENGTH)


class InputError(Exception):
    """The input is not acceptable. The message is written for the model."""


def decode(text: str, limits: Limits) -> tuple[Any, str]:
    """Return the JSON value in `text`, and its compact text. A blank text means {}."""
    value = _parse(text, limits, _decoder)
    compact = encode(value)
    # A member that was dropped took its colon with it, though an escaped colon could hide that.
    if compact != text and (compact.count(":") != text.count(":") or _ESCAPED_COLON.search(text)):
        try:
            json.loads(text, object_pairs_hook=unique_keys, parse_float=read_float)
        except RepeatedKeyError as error:
            raise InputError(f"The input is ambiguous: {error}.") from None
        except RecursionError:  # Only the member that was dropped is that deep.
            raise _too_deep(limits) from None
    return value, compact


def encode(value: Any) -> str:
    return _encode(value).decode()


def _parse(text: str, limits: Limits, decoder: "msgspec.json.Decoder[Any]") -> Any:
    check_size(text, limits)
    if not text or text.isspace():
        return {}
    try:
        value = decoder.decode(text)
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


def lone_surrogate_in(text: str) -> str | None:
    """Return the first escape in this JSON that is half of a pair."""
    if "\\ud" in text or "\\uD" in text:
        for escape in _SURROGATE_PAIR_OR_ESCAPE.finditer(text):
            if len(escape[1] or "") > 1:
                return escape[0]
    return None


def _cause(text: str, error: msgspec.DecodeError) -> str:
    if escape := lone_surrogate_in(text):  # msgspec reports some of these as truncated input.
        return f"{escape} is a lone surrogate, which is not a character"
    if (at := _POSITION.search(str(error))) and _ROUNDED.match(text.encode(), int(at[1])):
        return (
            "the number after ~ is approximate, or was rounded on its way here; "
            "write all of its digits in a string"
        )
    return str(error).removeprefix("JSON is malformed: ")


def digest(text: str, limits: Limits) -> str:
    """Return a hash of `canonical`. It is stored, so it must never change."""
    try:
        data = encode_sorted(_parse(text, limits, _plain_decoder))
    except InputError:
        data = text.encode()
    return hashlib.sha256(data).hexdigest()


def canonical(text: str) -> bytes:
    """Return the JSON without its key order, its white space or the difference of 1.0 from 1."""
    try:
        return encode_sorted(decode_plainly(text))
    except (msgspec.DecodeError, RecursionError):
        return text.encode()


def decode_plainly(text: str) -> Any:
    """Decode whole numbers as integers, however they are written."""
    return _plain_decoder.decode(text.strip() or "{}")


def _number(text: str) -> float | Decimal:
    number = read_float(text)
    if type(number) is not ExactFloat:
        return number
    if len(text) > _MAX_NUMBER_LENGTH:
        raise ValueError(f"Number longer than {_MAX_NUMBER_LENGTH:,} characters")
    if abs(number) < sys.float_info.min:
        raise ValueError("Number out of range")
    return Decimal(text)


def _plain_number(text: str) -> float | Decimal:
    number = _number(text)
    if isinstance(number, float):
        return int(number) if number.is_integer() else number
    return whole if (whole := int(number)) == number else number.normalize(_WITHOUT_ROUNDING)


_decoder = msgspec.json.Decoder(float_hook=_number)
_plain_decoder = msgspec.json.Decoder(float_hook=_plain_number)
_encode = msgspec.json.Encoder(decimal_format="number").encode
encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode
