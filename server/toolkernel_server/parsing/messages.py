"""Parses a large protobuf message in short steps, and gives up on one with too many fields.

We walk the fields and count them, and hand protobuf's own parser a few hundred at a time. So the
result is that parser's, but the caller can pause between steps, and memory is counted before it is
taken. A message takes room for every field that it could have, so its unset fields count too.

A call's `Struct` input is never built. It arrives in `input_json`, as the kernel keeps it.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from toolkernel_server.config.settings import Limits
from toolkernel_server.errors import invalid
from toolkernel_server.parsing.fields import DELIMITED, fields_in, key_and_value
from toolkernel_server.parsing.structs import StructWriter

_FIELDS_PER_STEP = 1024
_QUICK_FIELDS = 2048
_FIELDS_PER_ENTRY = 3  # An entry of a map has a key, a value and a place in a hash table.
_SHORT = 0x20
_OTHER_BYTES = bytes(range(_SHORT, 0x100))
_TEXT = (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES)


def is_quick_to_parse(data: bytes) -> bool:
    """Return True only if the message surely has few parts, so that it can be parsed whole.

    A part (a string, a list or a message) either takes over 32 bytes, or has a byte under 32 for
    its length. Text has few of those.
    """
    if len(data) <= _QUICK_FIELDS:
        return True
    room = _QUICK_FIELDS - len(data) // _SHORT
    return room > 0 and len(data.translate(None, _OTHER_BYTES)) <= room


class StepwiseParser:
    """It parses one message."""

    def __init__(self, max_fields: int, limits: Limits) -> None:
        self._max_fields = max_fields
        self._count = 0
        self._step_ends_at = _FIELDS_PER_STEP
        self._structs = StructWriter(limits)

    def fill(self, message: Any, data: memoryview, label: str = "") -> Iterator[None]:
        """Merge the data into the message, yielding after each step.

        Raises DecodeError and RefusedError.
        """
        merged, fields = 0, _delimited_fields(message.DESCRIPTOR)
        for tag, start, body, end in fields_in(data):
            self._count += 1
            field, is_part, weight = fields.get(tag, _SCALAR)
            if is_part:
                if merged < start:
                    message.MergeFromString(bytes(data[merged:start]))
                merged = end
                self._count += weight
                yield from self._fill_part(message, field, data[body:end])
            elif weight:
                key_and_value(data[body:end])  # All of our maps are from text to text.
                self._count += weight
            elif field:  # These are packed numbers, each of a byte or more.
                self._count += end - body
            if self._count > self._step_ends_at:
                self._end_step(field.name if field else label)
                message.MergeFromString(bytes(data[merged:end]))
                merged = end
                yield
        if merged < len(data):
            message.MergeFromString(bytes(data[merged:]))

    def _fill_part(self, message: Any, field: Any, data: memoryview) -> Iterator[None]:
        if field.full_name == "toolkernel.v1.ToolCall.input":
            return self._fill_input(message, data)
        held = getattr(message, field.name)
        if field.has_presence:
            held.SetInParent()
        return self.fill(held if field.has_presence else held.add(), data, field.name)

    def _fill_input(self, call: Any, struct: memoryview) -> Iterator[None]:
        if call.input_json:  # The parts of a Struct that is sent twice would have to be merged.
            raise DecodeError("a call has two inputs")
        call.input_json = yield from self._structs.write(struct)
        yield

    def _end_step(self, place: str) -> None:
        self._step_ends_at = self._count + _FIELDS_PER_STEP
        if self._count > self._max_fields:
            raise invalid(
                f"the message has too many fields; it passes the limit of {self._max_fields:,} "
                f"in {place or 'its own fields'}"
            )


_SCALAR = None, False, 0


@cache
def _delimited_fields(message: Any) -> dict[int, tuple[Any, bool, int]]:
    """Map a tag to its field, whether that is a message to descend into, and its further count."""
    table = {}
    for field in message.fields:
        inner, tag = field.message_type, field.number << 3 | DELIMITED
        if inner and inner.GetOptions().map_entry:
            table[tag] = field, False, _FIELDS_PER_ENTRY
        elif inner:
            table[tag] = field, True, len(inner.fields)
        elif field.type not in _TEXT:
            table[tag] = field, False, 0
    return table
