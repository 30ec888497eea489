"""What a server and a worker say to each other: MessagePack, each message after its length."""

import struct
from collections.abc import Mapping

import msgspec

from toolkernel import Artifact, ExecutionContext, ToolResult

HEADER = struct.Struct("!I")


class _Message(msgspec.Struct, tag=True, array_like=True):
    pass


class Load(_Message):
    module: str
    base_dir: str
    tool_names: list[str]
    max_output_bytes: int


class Run(_Message):
    tool_name: str
    input_json: str
    context: ExecutionContext
    idempotency_key: str
    secrets: Mapping[str, str]
    trace_headers: Mapping[str, str]


class Ready(_Message):
    error: str | None = None


class Progress(_Message):
    message: str
    fraction: float | None


class Returned(_Message):
    result: ToolResult
    files: list[tuple[Artifact, bytes]]


class Raised(_Message):
    class_name: str
    message: str
    traceback: str
    files: list[tuple[Artifact, bytes]]


FromWorker = Ready | Progress | Returned | Raised

_encode = msgspec.msgpack.Encoder().encode
decode_load = msgspec.msgpack.Decoder(Load).decode
decode_run = msgspec.msgpack.Decoder(Run).decode
decode_from_worker = msgspec.msgpack.Decoder(FromWorker).decode


def frame(message: _Message) -> bytes:
    body = _encode(message)
    return HEADER.pack(len(body)) + body
