"""Puts calls in responses, and keeps each response within what a stock gRPC client accepts."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from google.protobuf.message import Message

from toolkernel._shared import wire
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.calls.records import CallView
from toolkernel_server.units import MIB

_M = TypeVar("_M", bound=Message)
_Reply = TypeVar("_Reply", pb.ExecuteResponse, pb.BatchItem, pb.GetCallResponse)

# One item can be larger, and then travels alone. The limits keep that under gRPC's 4 MiB.
_MESSAGE_BYTES = MIB


def with_call(reply: _Reply, view: CallView) -> _Reply:
    wire.write_call(reply.call, view.call)
    if view.result:
        wire.write_result(reply.result, view.result)
    return reply


def packed(items: Iterable[_M]) -> Iterator[list[_M]]:
    """Yield the items in groups that each fit in a message."""
    group: list[_M] = []
    size = 0
    for item in items:
        item_size = item.ByteSize()
        if group and size + item_size > _MESSAGE_BYTES:
            yield group
            group, size = [], 0
        group.append(item)
        size += item_size
    if group:
        yield group
