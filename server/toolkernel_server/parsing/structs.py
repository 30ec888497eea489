"""Writes a `google.protobuf.Struct` as JSON text, with its keys in order.

A small one is converted from its message. A large one would take tens of times its size as a
message, so it is read from the binary form, a few kilobytes at a time. Both give the same text.
"""

import json
from collections.abc import Generator, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.struct_pb2 import ListValue, Struct, Value

from toolkernel import Refusal, RefusedError
from toolkernel._shared.text import PIECE
from toolkernel_server.config.settings import Limits
from toolkernel_server.errors import invalid
from toolkernel_server.parsing.fields import DELIMITED, fields_in, key_and_value
from toolkernel_server.units import KIB

_Steps = Generator[None, None, bytes]

_RUN_BYTES = 4 * KIB
_EXACT_DOUBLES_END = 2**53
_MAX_DEPTH = 50  # protobuf's own parser goes 100 messages deep, and a list takes two.
_SMALLEST_MEMBER = len('"":0,')
_ITEM_TAG = 1 << 3 | DELIMITED
_STRING_TAG, _STRUCT_TAG, _LIST_TAG = (number << 3 | DELIMITED for number in (3, 5, 6))

# Unlike msgspec, this writes NaN as NaN, which the kernel then refuses as bad input.
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def json_of(struct: Struct) -> str:
    return _encode(_object(struct))


def _object(struct: Struct) -> dict[str, Any]:
    return {key: _value(struct.fields[key]) for key in sorted(struct.fields)}


def _value(value: Value) -> Any:
    match value.WhichOneof("kind"):
        case "struct_value":
            return _object(value.struct_value)
        case "list_value":
            return [_value(item) for item in value.list_value.values[:]]
        case "number_value":
            number = value.number_value
            if number.is_integer() and abs(number) >= _EXACT_DOUBLES_END:
                raise invalid(
                    "call.input has a number of 2^53 or more, which a Struct may have rounded; "
                    "send the input as text, in call.input_json"
                )
            return int(number) if number.is_integer() else number
        case "string_value":
            return value.string_value
        case "bool_value":
            return value.bool_value
    return None


class StructWriter:
    """It writes the Structs of one request, whose text together must fit in a request."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._bytes = self._keys = 0

    def write(self, data: memoryview) -> Generator[None, None, str]:
        """Yield after each short step, and return the text. Raises DecodeError and RefusedError."""
        self._keys = 0
        return (yield from self._struct(data, 1)).decode()

    def _struct(self, data: memoryview, depth: int) -> _Steps:
        members: dict[str, bytes] = {}
        for is_run, part in _runs(data):
            if is_run:
                run = _object(Struct.FromString(bytes(part)))
                self._count_keys(len(run))
                members |= {k: self._text({k: value})[1:-1] for k, value in run.items()}
            else:
                raw_key, value = key_and_value(part)
                name = yield from self._string(key := _decoded(raw_key))
                members[key] = b"%b:%b" % (name, (yield from self._value(value, depth)))
            yield
        return b"{%b}" % b",".join(map(members.__getitem__, sorted(members)))

    def _list(self, data: memoryview, depth: int) -> _Steps:
        texts = []
        for is_run, part in _runs(data):
            if not is_run:
                texts.append((yield from self._value(part, depth)))
            elif items := ListValue.FromString(bytes(part)).values[:]:
                texts.append(self._text(list(map(_value, items)))[1:-1])
            yield
        return b"[%b]" % b",".join(texts)

    def _value(self, data: memoryview, depth: int) -> _Steps:
        if len(data) <= _RUN_BYTES:
            return self._text(_value(Value.FromString(bytes(data))))
        tag, _, body, end = next(fields_in(data))
        if end == len(data) and depth < _MAX_DEPTH:
            if tag == _STRING_TAG:
                return (yield from self._string(_decoded(data[body:])))
            if tag == _STRUCT_TAG:
                return (yield from self._struct(data[body:], depth + 1))
            if tag == _LIST_TAG:
                return (yield from self._list(data[body:], depth + 1))
        raise DecodeError("a Value is not of one kind, or is nested too deeply")

    def _string(self, text: str) -> _Steps:
        """Escapes can make a string six times as long."""
        pieces = []
        for start in range(0, len(text), PIECE):
            pieces.append(self._text(text[start : start + PIECE])[1:-1])
            yield
        return b'"%b"' % b"".join(pieces)

    def _text(self, value: object) -> bytes:
        text = _encode(value).encode()
        self._bytes += len(text)
        if self._bytes > (most := self._limits.max_request_bytes):
            message = f"as JSON text, the request's inputs are over the limit of {most:,} bytes"
            raise RefusedError(Refusal.RESOURCE_EXHAUSTED, message)
        return text

    def _count_keys(self, count: int) -> None:
        """An object's keys are sorted in one step, so those of an oversized input are not kept."""
        self._keys += count
        if self._keys * _SMALLEST_MEMBER > (most := self._limits.max_input_bytes):
            raise invalid(f"call.input has more keys than fit in its limit of {most:,} bytes")


def _runs(data: memoryview) -> Iterator[tuple[bool, memoryview]]:
    """Cut a Struct or a list. Yield True with a run of small fields, or False with a large item."""
    begun = 0
    for tag, start, body, end in fields_in(data):
        if end - start > _RUN_BYTES and tag == _ITEM_TAG:
            yield True, data[begun:start]
            yield False, data[body:end]
            begun = end
        elif end - begun > _RUN_BYTES:
            yield True, data[begun:end]
            begun = end
    yield True, data[begun:]


def _decoded(text: memoryview) -> str:
    try:
        return str(text, "utf-8")
    except UnicodeDecodeError:
        raise DecodeError("a string is not UTF-8") from None
