"""Requests that are small on the wire and large in memory. They are never built as messages."""

from toolkernel.v1.call_pb2 import ToolCall

NO_READ_AHEAD = [
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 1024),
    ("grpc.use_local_subchannel_pool", 1),
]
"""A channel with these options leaves a reply with the server until the program reads it."""


def field(number: int, value: bytes) -> bytes:
    """Encode a string or a message as the field of this number."""
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def batch_of_empty_lists(calls: int, lists: int, tool_name: str = "ignore") -> bytes:
    """Each call's input is a `Struct` with one long list of empty lists."""
    value = field(6, field(1, field(6, b"")) * lists)
    struct = field(1, field(1, b"lists") + field(2, value))
    return field(1, ToolCall(tool_name=tool_name).SerializeToString() + field(4, struct)) * calls


def batch_of_tiny_calls(calls: int) -> bytes:
    return field(1, field(2, b"")) * calls


def batch_with_metadata_keys(keys: int) -> bytes:
    return field(1, b"".join(b"\x3a\x08\x0a\x06%06x" % key for key in range(keys)))


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )
