"""Bounds a scope's open requests, and the bytes of replies that its clients have not read.

Open requests are counted by kind, so that a flood of one kind leaves room for the others. With any
number of watches open, a scope can still run calls, and with any number of calls it can cancel.

A reply is unread from when it is built until the transport has sent it, which a client can put off
for ever. gRPC cannot take a reply back, so the only remedy is to build no more:

- From half of `max_unread_bytes`, a stream ends in place of its next large message. It can be
  resumed, and stuck watchers alone never stop their scope's calls.
- From all of it, new requests are refused, except those that stop something.

The result of a call that has been let in is never refused, since its sender could not tell whether
it had run. Every refusal here is RESOURCE_EXHAUSTED with a retry delay.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from google.protobuf.message import Message

from toolkernel_server.api.rpcs import Kind, Operation
from toolkernel_server.concurrency.pacing import Pacer
from toolkernel_server.concurrency.tally import Tally
from toolkernel_server.config.settings import Limits
from toolkernel_server.errors import overloaded
from toolkernel_server.kernel.scheduling.arrivals import Arrivals
from toolkernel_server.units import KIB
from toolkernel_server.world import World

SMALL_REPLY = 4 * KIB
"""A reply up to this size costs less than its open request does, and is not counted."""

_CALLS_PER_REQUEST = 8  # So many waiting calls of a batch take as much memory as a request does.
_CROWD = 2000
_CALLS_FIELD = {"ExecuteBatch": "calls", "ExecuteEach": "requests"}


def check_room(limits: Limits, kind: Kind, already_open: int) -> None:
    """Raise RefusedError unless a scope may open one more request of this kind."""
    most = limits.max_open_streams if kind is Kind.STREAM else limits.max_open_requests
    if already_open >= most:
        raise overloaded(f"too many {kind} are open; the limit is {most:,}")


class Quotas:
    def __init__(self, limits: Limits, pacer: Pacer, world: World) -> None:
        self.unread = Tally()
        self._limits = limits
        self._pacer = pacer
        self._open = {kind: Tally() for kind in Kind}
        self._arrivals = Arrivals(world)

    def open(self, scope: str, operation: Operation, request: Any) -> int:
        """Count a request or refuse it. Return its weight, which must be given to `close`."""
        counts = self._open[kind := operation.kind]
        check_room(self._limits, kind, counts.get(scope, 0))
        if self.unread and kind is not Kind.STOP:
            self.check_unread(scope)
        field = _CALLS_FIELD.get(operation.name)
        weight = 1 + len(getattr(request, field)) // _CALLS_PER_REQUEST if field else 1
        counts.add(scope, weight)
        return weight

    def close(self, scope: str, operation: Operation, weight: int) -> None:
        self._open[operation.kind].add(scope, -weight)

    async def turn_to_read(self, scope: str) -> Callable[[], None]:
        """Wait until a read or a stream may begin. Return what to call once it has its first reply.

        A flood of them waits here, as one of calls does, so that gRPC is free to hand over other
        scopes' requests. And thousands cannot pass the check on unread bytes together.
        """
        with ExitStack() as stack:
            arrival = self._arrivals.enter(scope, 1)
            stack.callback(self._arrivals.leave, scope, arrival)
            if arrival:
                await arrival
            await self._pacer.wait_if_crowded(scope)
            self.check_unread(scope)
            return stack.pop_all().close

    def has_a_crowd_waiting(self, scope: str) -> bool:
        """One cancel can end all their calls, and the replies must then be spread out."""
        return self._open[Kind.CALL].get(scope, 0) > _CROWD

    def check_unread(self, scope: str) -> None:
        self._check(scope, self._limits.max_unread_bytes)

    def holding_page(self, scope: str, size: int) -> AbstractContextManager[None]:
        """Count a page that a stream has read and will send, or raise RefusedError.

        It counts for less than a stream's limit, or the stream would end itself at every try.
        """
        self._check_stream(scope, size)
        return self.unread.holding(scope, min(size, self._limits.max_unread_bytes // 4))

    def check_message(self, scope: str, message: Message) -> None:
        """Raise RefusedError if a stream may not go on to send this message."""
        if scope in self.unread:  # To measure a message, protobuf encodes all of it.
            self._check_stream(scope, message.ByteSize())

    def _check_stream(self, scope: str, size: int) -> None:
        if size > SMALL_REPLY:
            self._check(scope, self._limits.max_unread_bytes // 2)

    def _check(self, scope: str, most: int) -> None:
        if self.unread[scope] > most:
            raise overloaded(
                f"this scope's clients have left over {most:,} bytes of replies unread; "
                "read their streams or close them"
            )
