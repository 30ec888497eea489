"""Turns gRPC's errors into ours, and decides when a failed request is sent again."""

import random
import time
from typing import Any, cast

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from toolkernel._shared.backoff import backoff
from toolkernel._shared.errors import KernelError, Refusal, RefusedError, UnavailableError
from toolkernel._shared.wire import read_seconds
from toolkernel.v1.kernel_pb2_grpc import KernelServiceStub
from toolkernel.v1.plan_pb2_grpc import PlanServiceStub

# An interrupted caller spends at most this long on cancelling, and on closing.
CANCEL_TIMEOUT = 5.0
CLOSE_TIMEOUT = 0.5

# A connection that breaks or closes in mid-stream can surface as CANCELLED.
_UNANSWERED = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
}
_STEADY_AFTER = 5.0
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.05, 1.0


class Stub(KernelServiceStub, PlanServiceStub):
    """Both services, whose methods have different names."""

    def __init__(self, channel: Any) -> None:
        KernelServiceStub.__init__(self, channel)
        PlanServiceStub.__init__(self, channel)


def translate(error: grpc.RpcError, target: str) -> KernelError:
    call = cast(grpc.Call, error)
    code, details = call.code(), call.details() or ""
    if code in _UNANSWERED:
        return UnavailableError(f"the server at {target} is unavailable: {details}")
    if code.name not in Refusal.__members__:
        return KernelError(f"the server at {target} answered {code.name}: {details}")
    status, retry = rpc_status.from_call(call), error_details_pb2.RetryInfo()
    faults = error_details_pb2.BadRequest()
    if status is not None and any(detail.Unpack(faults) for detail in status.details):
        details = "; ".join(fault.description for fault in faults.field_violations)
    has_delay = status is not None and any(detail.Unpack(retry) for detail in status.details)
    delay = read_seconds(retry.retry_delay) if has_delay else None
    return RefusedError(Refusal[code.name], details, delay)


class Resend:
    """Paces one request's tries through outages that each last up to `timeout` seconds."""

    def __init__(self, timeout: float) -> None:
        self._reconnect_timeout = timeout
        self._outage_began: float | None = None
        self._sent_at = 0.0
        self._resends = 0

    def got_through(self) -> None:
        self._outage_began = None

    def delay_after(self, error: KernelError) -> float:
        """Return the seconds to wait before the next try, or raise `error` to give up."""
        asked = error.retry_delay if isinstance(error, RefusedError) else None
        if asked is None and not isinstance(error, UnavailableError):
            raise error
        now = time.monotonic()
        # A try that held for a while was connected, so its failure begins a new outage. One that
        # could not connect fails within the channel's connect timeout, which is shorter.
        if self._outage_began is None or now - self._sent_at > _STEADY_AFTER:
            self._outage_began, self._resends = now, 0
        left = self._outage_began + self._reconnect_timeout - now
        if left <= 0:
            raise error
        wait = asked or backoff(_FIRST_BACKOFF, self._resends, _LONGEST_BACKOFF, random.random())
        delay = min(left, wait)
        self._resends += 1
        self._sent_at = now + delay
        return delay
