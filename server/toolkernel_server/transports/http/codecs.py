"""Messages as protobuf's binary form and as its JSON form.

JSON is converted in Python, field by field, so a large message is converted on a thread.
"""

from collections.abc import Awaitable, Callable, MutableMapping
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from toolkernel_server.api.dispatch import Authorized
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.errors import invalid, suggestion
from toolkernel_server.transports.http.exchange import count_json_values

_NULL = msgspec.Raw(b"null")
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Codec(NamedTuple):
    decode: Callable[[Authorized, bytes, type[Message]], Awaitable[Message]]
    encode: Callable[[str, Message], Awaitable[bytes]]
    """Its first argument is the scope for which the work is done."""


async def _decode_binary(
    authorized: Authorized, data: bytes, message_type: type[Message]
) -> Message:
    return await authorized.parse(data)


async def _encode_binary(scope: str, message: Message) -> bytes:
    return message.SerializeToString()


async def _decode_json(authorized: Authorized, data: bytes, message_type: type[Message]) -> Message:
    if len(data) <= QUICK_BYTES:
        return _from_json(data, message_type)
    await count_json_values(authorized.scope, data)
    return await run_on_thread(authorized.scope, partial(_from_json, data, message_type))


async def _encode_json(scope: str, message: Message) -> bytes:
    if message.ByteSize() <= QUICK_BYTES:
        return _to_json(message)
    return await run_on_thread(scope, partial(_to_json, message))


BINARY_CODEC = Codec(_decode_binary, _encode_binary)
JSON_CODEC = Codec(_decode_json, _encode_json)


def _to_json(message: Message) -> bytes:
    return msgspec.json.encode(json_format.MessageToDict(message))


def _from_json(data: bytes, message_type: type[Message]) -> Message:
    message = message_type()
    try:
        _fill(message, _decode_object(data or b"{}"))
    except (json_format.ParseError, ValueError, RecursionError) as error:
        name = message.DESCRIPTOR.name
        raise invalid(f"the request is not a valid {name} in JSON: {error}") from None
    return message


def _fill(message: Message, members: dict[str, msgspec.Raw]) -> None:
    descriptor: Any = message.DESCRIPTOR
    fields, given = _fields_by_spelling(descriptor), set()
    for spelling, raw in members.items():
        if (field := fields.get(spelling)) is None:
            known = suggestion(spelling[:64], [each.name for each in descriptor.fields])
            raise invalid(f"{descriptor.name} has no field {spelling[:64]!r}; {known}")
        if raw == _NULL:
            continue
        if (name := (field.containing_oneof or field).name.lstrip("_")) in given:
            raise invalid(f"{descriptor.name} is given its {name} twice")
        given.add(name)
        try:
            _set(message, field, raw)
        except msgspec.ValidationError as error:
            raise invalid(f"{descriptor.name}.{field.name}: {error}") from None


def _set(message: Any, field: Any, raw: msgspec.Raw) -> None:
    """Set one field. Text does not go through protobuf's parser, which holds the GIL to scan it."""
    name, inner, held = field.name, field.message_type, getattr(message, field.name)
    if field.full_name == "toolkernel.v1.ToolCall.input":
        # A Struct would round an integer past 2^53. As text, the input keeps every digit.
        _decode_object(raw)
        message.input_json = str(raw, "utf-8")
    elif isinstance(held, str):
        setattr(message, name, msgspec.json.decode(raw, type=str))
    elif field.type == field.TYPE_STRING:
        held.extend(msgspec.json.decode(raw, type=list[str]))
    elif inner is None or inner.file.package != "toolkernel.v1":
        json_format.ParseDict({name: msgspec.json.decode(raw)}, message)
    elif isinstance(held, Message):
        held.SetInParent()
        _fill(held, _decode_object(raw))
    elif isinstance(held, MutableMapping):  # All of our maps are from text to text.
        held.update(msgspec.json.decode(raw, type=dict[str, str]))
    else:
        for item in _decode_array(raw):
            _fill(held.add(), _decode_object(item))


@cache
def _fields_by_spelling(descriptor: Descriptor) -> dict[str, FieldDescriptor]:
    return {name: field for field in descriptor.fields for name in (field.name, field.json_name)}
