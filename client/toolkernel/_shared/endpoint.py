"""A gRPC server's address and credentials, and the settings of a channel to it."""

import os
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

import grpc

from toolkernel._shared.tls import Tls, read_pem
from toolkernel._shared.tracing import trace_headers
from toolkernel._shared.transport import SCOPE_HEADER

DEFAULT_TARGET = "127.0.0.1:50051"

CHANNEL_OPTIONS = (
    # A restarted sidecar is back in about a second; gRPC's default backoff grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.min_reconnect_backoff_ms", 3000),  # Despite its name, this is the connect timeout.
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Calls have no deadline, so pings are what notices a server that vanished.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_metadata_size", 64 * 1024),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),  # Otherwise $http_proxy would get even the requests to loopback.
    ("grpc.use_local_subchannel_pool", 1),
)

Token = str | Callable[[], str]
Metadata = tuple[tuple[str, str], ...]
_Options = Sequence[tuple[str, Any]]


class Endpoint:
    """A server's address, and the credentials to present to it."""

    def __init__(
        self, target: str | None, token: Token | None, tls: Tls | bool, scope: str = ""
    ) -> None:
        self._scope = {SCOPE_HEADER: quote(scope)} if scope else {}
        self.target = target or os.environ.get("TOOLKERNEL_TARGET") or DEFAULT_TARGET
        self._token = os.environ.get("TOOLKERNEL_TOKEN", "") if token is None else token
        self._tls = Tls() if tls is True else tls
        self._credentials = _credentials(self._tls) if self._tls else None

    def open(self, flavour: Any, options: _Options = CHANNEL_OPTIONS) -> Any:
        """Open a channel. `flavour` is the module `grpc` or `grpc.aio`."""
        if not self._tls:
            return flavour.insecure_channel(self.target, options)
        if self._tls.server_name:
            options = [*options, ("grpc.ssl_target_name_override", self._tls.server_name)]
        return flavour.secure_channel(self.target, self._credentials, options)

    def metadata(self) -> Metadata:
        return (*self.credential(), *trace_headers().items())

    def credential(self) -> Metadata:
        token = (self._token() if callable(self._token) else self._token).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("a token must be one line of ASCII")  # gRPC's own error would show it.
        own = {"authorization": f"Bearer {token}"} if token else {}
        return tuple((own | self._scope).items())


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    if (tls.cert_file is None) != (tls.key_file is None):
        raise ValueError("give both a certificate and its key, or neither")
    paths = (tls.ca_file, tls.key_file, tls.cert_file)
    return grpc.ssl_channel_credentials(*(read_pem(p) if p else None for p in paths))
