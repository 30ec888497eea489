"""Finds the fields in protobuf's binary form, without building anything from them."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

# A tag's low three bits say how its value is encoded, and the rest are the field's number.
DELIMITED = 2
_VARINT = 0
_FIXED_SIZES = {1: 8, 5: 4}
_KEY_TAG, _VALUE_TAG = 1 << 3 | DELIMITED, 2 << 3 | DELIMITED
_MAX_VARINT_BYTES = 10


def fields_in(data: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Yield each field's tag, and the offsets of its start, its value and its end.

    Raises DecodeError, also for a group, which proto3 does not have.
    """
    start, size = 0, len(data)
    while start < size:
        tag, body = _varint(data, start)
        if tag & 7 == DELIMITED:
            length, body = _varint(data, body)
            end = body + length
        elif tag & 7 == _VARINT:
            _, end = _varint(data, body)
        elif tag & 7 in _FIXED_SIZES:
            end = body + _FIXED_SIZES[tag & 7]
        else:
            raise DecodeError("a field has an unknown encoding")
        if end > size:
            raise DecodeError("a field is cut short")
        yield tag, start, body, end
        start = end


def key_and_value(entry: memoryview) -> tuple[memoryview, memoryview]:
    """Split an entry of a map whose keys are text. Raises DecodeError if it has anything else."""
    parts: dict[int, memoryview] = {}
    for tag, _, body, end in fields_in(entry):
        if tag in parts or tag not in (_KEY_TAG, _VALUE_TAG):
            raise DecodeError("an entry of a map is not a key and a value")
        parts[tag] = entry[body:end]
    return parts.get(_KEY_TAG, entry[:0]), parts.get(_VALUE_TAG, entry[:0])


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """Return the number, and the offset after it."""
    if start < len(data) and (first := data[start]) < 0x80:
        return first, start + 1
    number = 0
    for place, byte in enumerate(data[start : start + _MAX_VARINT_BYTES]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, start + place + 1
    raise DecodeError("a number does not end")
