"""Reads a request from protobuf's binary form."""

from google.protobuf.message import DecodeError, Message

from toolkernel_server.errors import invalid


def parse_request(data: bytes, request_type: type[Message]) -> Message:
    try:
        return request_type.FromString(data)
    except DecodeError:
        raise invalid(
            f"the request is not a valid {request_type.DESCRIPTOR.name}: "
            "it may have text that is not UTF-8, or be nested too deeply"
        ) from None
