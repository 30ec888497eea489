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
from toolkernel_server.calls.sizes import check_size, size_of
from toolkernel_server.config.settings import Limits
from toolkernel_server.errors import invalid
from toolkernel_server.units import KIB

LimitCheck = Callable[[Any, Limits], None]
"""It is given a message or the value of a field, and raises RefusedError."""

DEFAULT_MAX_BYTES = 16 * KIB
_SURELY_SHORT = 64  # Characters, each of at most 4 bytes, and no limit on ids is under 256.


def limit_check(message: Any, prefix: str = "") -> LimitCheck:
    """Build the check for a message's descriptor. A refusal puts `prefix` before a field's name."""
    values: list[tuple[str, LimitCheck]] = []
    parts: list[tuple[str, LimitCheck]] = []
    for field in message.fields:
        options: Any = field.GetOptions().Extensions
        limit, max_bytes = options[pb.limit], options[pb.max_bytes]
        if limit in (pb.LIMIT_CUSTOM, pb.LIMIT_IGNORED) or _is_one_number(field):
            continue
        if field.message_type and field.has_presence and not max_bytes:
            parts.append((field.name, limit_check(field.message_type, f"{field.name}.")))
        else:
            values.append((field.name, _value_check(field, prefix, limit, max_bytes)))

    def check(request: Any, limits: Limits) -> None:
        for name, check_part in parts:
            if request.HasField(name):
                check_part(getattr(request, name), limits)
        for name, check_value in values:
            if value := getattr(request, name):
                check_value(value, limits)

    return check


def _value_check(field: FieldDescriptor, prefix: str, limit: int, max_bytes: int) -> LimitCheck:
    # A call and its context have one session between them, so its name has no prefix.
    name = field.name if field.name == "session_id" else prefix + field.name
    if limit == pb.LIMIT_ID:
        return partial(_check_id, name)
    if limit == pb.LIMIT_BATCH:
        assert field.message_type
        return partial(_check_batch, limit_check(field.message_type, f"{name.removesuffix('s')}."))
    measure = _measure(field)
    if limit == pb.LIMIT_METADATA:
        return lambda value, limits: check_size(name, measure(value), limits.max_metadata_bytes)
    return lambda value, limits: check_size(name, measure(value), max_bytes or DEFAULT_MAX_BYTES)


def _check_id(name: str, id: str, limits: Limits) -> None:
    if len(id) > _SURELY_SHORT:
        check_size(name, size_of(id), limits.max_id_bytes)
    if "\0" in id:
        raise invalid(f"{name} cannot hold a NUL character")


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


def _is_one_number(field: FieldDescriptor) -> bool:
    return isinstance(field.default_value, int | float)
