"""Channel settings, and the rule for when a failed request is sent again."""

import os
import random
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from toolkernel._errors import KernelError, Refusal, RefusedError, UnavailableError
from toolkernel._tls import Tls, read_pem
from toolkernel._tracing import trace_headers
from toolkernel._wire import read_seconds
from toolkernel.v1.kernel_pb2_grpc import KernelServiceStub
from toolkernel.v1.plan_pb2_grpc import PlanServiceStub

DEFAULT_TARGET = "127.0.0.1:50051"
# How long an interrupted caller spends on cancelling, and on closing, before it gives up.
CANCEL_PATIENCE = 5.0
CLOSE_PATIENCE = 0.5

CHANNEL_OPTIONS = (
    # A restarted sidecar is back in about a second; gRPC's default backoff grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.min_reconnect_backoff_ms", 3000),  # Despite its name, the connect timeout.
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Calls have no deadline, so pings are what notices a server that vanished.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_metadata_size", 64 * 1024),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),  # Or $http_proxy would get even what is sent to loopback.
    ("grpc.use_local_subchannel_pool", 1),
)

# A connection that breaks or closes in mid-stream can surface as CANCELLED.
_UNANSWERED = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
}
_STEADY_AFTER = 5.0


Token = str | Callable[[], str]
_Options = Sequence[tuple[str, Any]]


class Endpoint:
    """Where a server is, and how to be let in."""

    def __init__(self, target: str | None, token: Token | None, tls: Tls | bool) -> None:
        self.target = target or os.environ.get("TOOLKERNEL_TARGET") or DEFAULT_TARGET
        self._token = os.environ.get("TOOLKERNEL_TOKEN", "") if token is None else token
        self._tls = Tls() if tls is True else tls
        self._credentials = _credentials(self._tls) if self._tls else None

    def open(self, flavour: Any, options: _Options = CHANNEL_OPTIONS) -> Any:
        """A channel from `grpc` or from `grpc.aio`."""
        if not self._tls:
            return flavour.insecure_channel(self.target, options)
        if self._tls.server_name:
            options = [*options, ("grpc.ssl_target_name_override", self._tls.server_name)]
        return flavour.secure_channel(self.target, self._credentials, options)

    def metadata(self) -> tuple[tuple[str, str], ...]:
        token = (self._token() if callable(self._token) else self._token).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("a token must be one line of ASCII")  # gRPC's own error would show it.
        own = {"authorization": f"Bearer {token}"} if token else {}
        return tuple((own | trace_headers()).items())


class Stub(KernelServiceStub, PlanServiceStub):
    """Both services, whose methods have different names."""

    def __init__(self, channel: Any) -> None:
        KernelServiceStub.__init__(self, channel)
        PlanServiceStub.__init__(self, channel)


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    if (tls.cert_file is None) != (tls.key_file is None):
        raise ValueError("a certificate and its key go together")
    paths = (tls.ca_file, tls.key_file, tls.cert_file)
    return grpc.ssl_channel_credentials(*(read_pem(p) if p else None for p in paths))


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
    """Paces one request's tries through outages that each last up to `patience` seconds."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._outage_began: float | None = None
        self._sent_at = 0.0
        self._wait = 0.0

    def got_through(self) -> None:
        self._outage_began = None

    def delay_after(self, error: KernelError) -> float:
        """How long to wait before the next try. Raises `error` if there should be none."""
        asked = error.retry_delay if isinstance(error, RefusedError) else None
        if asked is None and not isinstance(error, UnavailableError):
            raise error
        now = time.monotonic()
        # A try that held for a while was connected, so its failure begins a new outage. One that
        # could not connect fails within the channel's connect timeout, which is shorter.
        if self._outage_began is None or now - self._sent_at > _STEADY_AFTER:
            self._outage_began, self._wait = now, 0.05
        left = self._outage_began + self._patience - now
        if left <= 0:
            raise error
        delay = min(left, asked or self._wait * random.uniform(0.5, 1))
        self._wait = min(1.0, self._wait * 2)
        self._sent_at = now + delay
        return delay
