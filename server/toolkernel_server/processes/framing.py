"""The framing between the server and its Python children: MessagePack, preceded by its length.

The children import this, so it imports little.
"""

import struct
from io import BufferedIOBase

import msgspec

HEADER = struct.Struct("!I")

encode = msgspec.msgpack.Encoder().encode


class Message(msgspec.Struct, tag=True, array_like=True):
    pass


def frame(message: Message) -> bytes:
    body = encode(message)
    return HEADER.pack(len(body)) + body


def read_frame(incoming: BufferedIOBase) -> bytes:
    """Return the next message's bytes, or exit if the server has closed the socket."""
    if not (header := incoming.read(HEADER.size)):
        raise SystemExit
    return incoming.read(*HEADER.unpack(header))
