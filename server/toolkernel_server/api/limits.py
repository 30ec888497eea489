"""Holds each field of a request to the limit that its options in `proto/` give it.

`dispatch` checks every request before its operation runs, so no operation can forget to. A field
that states no limit gets `DEFAULT_MAX_BYTES`. The options are read once, to build a check that
looks only at the fields which can be too large.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from toolkernel.v1 import options_pb2 as pb
from toolkernel_server.calls.sizes import SURELY_SHORT, check_size, size_of
from toolkernel_server.config.settings import Limits
from toolkernel_server.errors import invalid
from toolkernel_server.units import KIB

LimitCheck = Callable[[Any, Limits], None]
"""It is given a message or the value of a field, and raises RefusedError."""

DEFAULT_MAX_BYTES = 16 * KIB


def limit_check(message: Any, prefix: str = "") -> LimitCheck:
    """Build the check for a message's descriptor. A refusal puts `prefix` before a field's name."""
    ids: list[tuple[str, str]] = []
    parts: list[tuple[str, LimitCheck]] = []
    values: list[tuple[str, LimitCheck]] = []
    for field in filter(_needs_a_check, message.fields):
        options = field.GetOptions().Extensions
        limit, max_bytes = options[pb.limit], options[pb.max_bytes]
        # A call and its context have one session between them, so its name has no prefix.
        label = field.name if field.name == "session_id" else prefix + field.name
        if limit == pb.LIMIT_ID:
            ids.append((field.name, label))
        elif _is_one_message(field) and not (limit or max_bytes):
            parts.append((field.name, limit_check(field.message_type, f"{field.name}.")))
        else:
            values.append((field.name, _value_check(field, label, limit, max_bytes)))

    def check(request: Any, limits: Limits) -> None:
        for name, label in ids:
            if len(id := getattr(request, name)) > SURELY_SHORT:
                check_size(label, size_of(id), limits.max_id_bytes)
            if "\0" in id:
                raise invalid(f"{label} cannot hold a NUL character")
        for name, check_part in parts:
            if request.HasField(name):
                check_part(getattr(request, name), limits)
        for name, check_value in values:
            if value := getattr(request, name):
                check_value(value, limits)

    return check


def _needs_a_check(field: Any) -> bool:
    if field.GetOptions().Extensions[pb.limit] in (pb.LIMIT_CUSTOM, pb.LIMIT_IGNORED):
        return False
    if _is_one_message(field):
        return any(map(_needs_a_check, field.message_type.fields))
    return not isinstance(field.default_value, int | float)


def _is_one_message(field: FieldDescriptor) -> bool:
    return bool(field.message_type and field.has_presence)


def _value_check(field: FieldDescriptor, label: str, limit: int, max_bytes: int) -> LimitCheck:
    if limit == pb.LIMIT_BATCH:
        return partial(_check_batch, limit_check(field.message_type, f"{label.removesuffix('s')}."))
    measure = _measure(field)
    has_entries = field.default_value == []  # The oldest protobuf allowed has no `is_repeated`.

    def check(value: Any, limits: Limits) -> None:
        is_metadata = limit == pb.LIMIT_METADATA
        most = limits.max_metadata_bytes if is_metadata else max_bytes or DEFAULT_MAX_BYTES
        # Each entry takes a byte or more, and to measure millions would stall the event loop.
        if has_entries and len(value) > most:
            raise invalid(f"{label} has {len(value):,} entries, and the limit is {most:,} bytes")
        check_size(label, measure(value), most)

    return check


def _check_batch(check_entry: LimitCheck, entries: Sequence[Any], limits: Limits) -> None:
    if len(entries) > (most := limits.max_batch_calls):
        raise invalid(f"the batch has {len(entries):,} calls, and the limit is {most:,}")
    for entry in entries:
        check_entry(entry, limits)


def _measure(field: FieldDescriptor) -> Callable[[Any], int]:
    """Text is measured by its content, and anything else as it is encoded."""
    entry = field.message_type
    held = entry.fields if entry and entry.GetOptions().map_entry else [field]
    if all(each.type == FieldDescriptor.TYPE_STRING for each in held):
        return size_of
    assert field.containing_type
    holder = GetMessageClass(field.containing_type)
    return lambda value: holder(**{field.name: value}).ByteSize()
