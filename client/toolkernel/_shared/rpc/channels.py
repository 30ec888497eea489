"""Keeps track of a client's channels as it moves from one replica to another, with no I/O.

gRPC stays with one connection for as long as it is open, and a replica that drains or cannot commit
keeps its connections open. So when a server itself answers UNAVAILABLE, the client opens spare
channels, each to a random one of the target's addresses, and asks for their health. New requests
move to the first that is serving. The old channel closes when its last request has ended. If none
is serving, the client stays, since its server still answers reads, replays and cancels.

gRPC's own health checking would refuse those too. Nor can it see past a TCP load balancer, where
only a new connection reaches another replica.
"""

import json
import threading
import time
from collections.abc import Generator
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from toolkernel._shared.endpoint import CHANNEL_OPTIONS, Endpoint
from toolkernel._shared.rpc.connection import Stub

_SHUFFLING = json.dumps({"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": True}}]})
_SEARCH_TIMEOUT = 1.0
# A burst this long misses the healthy one of two replicas once in 65,536 times. The slow refill
# keeps a server that is alone, and refuses for a long time, from being flooded with connections.
_SPARES_IN_A_BURST = 16
_SPARES_PER_SECOND = 1.0


class Channel:
    def __init__(self, grpc_channel: Any) -> None:
        self.grpc = grpc_channel
        self.stub = Stub(grpc_channel)
        self.users = 0

    def check_health(self, timeout: float) -> Any:
        """Return the response or, on a channel from `grpc.aio`, an awaitable of it."""
        stub: Any = health_pb2_grpc.HealthStub(self.grpc)
        return stub.Check(health_pb2.HealthCheckRequest(), timeout=timeout)


def is_serving(health: health_pb2.HealthCheckResponse) -> bool:
    return health.status == health_pb2.HealthCheckResponse.SERVING


def is_from_the_server(error: grpc.RpcError) -> bool:
    """Return whether this UNAVAILABLE has a status in its trailers, which gRPC's own lack."""
    trailers: Any = error.trailing_metadata() or ()
    return error.code() is grpc.StatusCode.UNAVAILABLE and any(
        key == "grpc-status-details-bin" for key, _ in trailers
    )


class Channels:
    """Threads can share it. Every channel that it hands out must be given back with `release`."""

    def __init__(self, endpoint: Endpoint, flavour: Any) -> None:
        """`flavour` is `grpc` or `grpc.aio`."""
        self._endpoint = endpoint
        self._flavour = flavour
        # It is reentrant because the garbage collector can end a stream, and so release a channel.
        self._lock = threading.RLock()
        self._current = Channel(endpoint.open(flavour))
        self._open = {self._current}
        self._is_closed = False
        self._searching = threading.Lock()
        self._allowance = float(_SPARES_IN_A_BURST)
        self._refilled_at = time.monotonic()

    def acquire(self) -> Channel:
        with self._lock:
            channel = self._current
            channel.users += 1
        return channel

    def release(self, channel: Channel) -> bool:
        """Return whether the caller must now close the channel."""
        with self._lock:
            channel.users -= 1
            if channel.users or channel is self._current:
                return False
            self._open.discard(channel)
        return True

    def spares(self, refusing: Channel) -> Generator[tuple[Channel, float], None, None]:
        """Give channels to try in place of this one, each with a timeout for its health check.

        There are none if another request is already searching, or has already moved.
        """
        if not self._searching.acquire(blocking=False):
            return
        try:
            now = time.monotonic()
            earned = (now - self._refilled_at) * _SPARES_PER_SECOND
            self._allowance = min(self._allowance + earned, _SPARES_IN_A_BURST)
            self._refilled_at, deadline = now, now + _SEARCH_TIMEOUT
            while self._allowance >= 1 and (left := deadline - time.monotonic()) > 0:
                with self._lock:
                    if self._is_closed or refusing is not self._current:
                        return
                    options = [*CHANNEL_OPTIONS, ("grpc.service_config", _SHUFFLING)]
                    self._open.add(spare := Channel(self._endpoint.open(self._flavour, options)))
                    spare.users += 1
                self._allowance -= 1
                yield spare, left
        finally:
            self._searching.release()

    def move_to(self, spare: Channel) -> None:
        """The caller still holds the old channel, so its `release` or a later one closes that."""
        with self._lock:
            self._current = spare

    def close(self) -> list[Channel]:
        """Open no more channels, and return those that the caller must close."""
        with self._lock:
            self._is_closed = True
            return list(self._open)
