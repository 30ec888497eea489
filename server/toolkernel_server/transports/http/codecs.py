"""Messages as protobuf's binary form and as its JSON form.

protobuf converts JSON in pure Python, so a large message is converted on a thread.
"""

from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.errors import invalid, suggestion
from toolkernel_server.transports.parsing import parse_request

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Codec(NamedTuple):
    """The first argument of each function is the scope for which the work is done."""

    decode: Callable[[str, bytes, type[Message]], Awaitable[Message]]
    encode: Callable[[str, Message], Awaitable[bytes]]


async def _decode_binary(scope: str, data: bytes, message_type: type[Message]) -> Message:
    return parse_request(data, message_type)


async def _encode_binary(scope: str, message: Message) -> bytes:
    return message.SerializeToString()


async def _decode_json(scope: str, data: bytes, message_type: type[Message]) -> Message:
    if len(data) <= QUICK_BYTES:
        return _from_json(data, message_type)
    return await run_on_thread(scope, partial(_from_json, data, message_type))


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
    descriptor: Any = message.DESCRIPTOR
    try:
        return json_format.ParseDict(_read_fields(data or b"{}", descriptor), message)
    except (json_format.ParseError, ValueError, TypeError, RecursionError) as error:
        raise invalid(f"the request is not a valid {descriptor.name} in JSON: {error}") from None


def _read_fields(text: bytes | msgspec.Raw, descriptor: Descriptor) -> dict[str, Any]:
    """Decode one of our messages for `ParseDict`, with a call's `input` turned into `input_json`.

    `input` is a Struct, which would round an integer past 2^53. As text, it keeps every digit.
    """
    fields, values = _fields_by_spelling(descriptor), {}
    for spelling, raw in _decode_object(text).items():
        if (field := fields.get(spelling)) is None:
            known = suggestion(spelling[:64], [each.name for each in descriptor.fields])
            raise invalid(f"{descriptor.name} has no field {spelling[:64]!r}; {known}")
        if field.full_name == "toolkernel.v1.ToolCall.input" and memoryview(raw)[0] == ord("{"):
            name, value = "input_json", str(raw, "utf-8")
        else:
            name, value = field.name, _read_value(raw, field)
        if value is not None:
            if name in values:
                raise invalid(f"{descriptor.name} is given its field {name!r} twice")
            values[name] = value
    return values


def _read_value(raw: msgspec.Raw, field: FieldDescriptor) -> Any:
    descriptor: Any = field.message_type
    if not (descriptor and _is_ours(descriptor)) or bytes(memoryview(raw)[:4]) == b"null":
        return msgspec.json.decode(raw)
    try:
        if field.has_presence:  # Otherwise the field is repeated.
            return _read_fields(raw, descriptor)
        return [_read_fields(item, descriptor) for item in _decode_array(raw)]
    except msgspec.ValidationError as error:
        raise invalid(f"{field.name}: {error}") from None


@cache
def _is_ours(descriptor: Descriptor) -> bool:
    """Maps and protobuf's well-known types have JSON forms of their own."""
    return descriptor.file.package == "toolkernel.v1" and not descriptor.GetOptions().map_entry


@cache
def _fields_by_spelling(descriptor: Descriptor) -> dict[str, FieldDescriptor]:
    return {name: field for field in descriptor.fields for name in (field.name, field.json_name)}
