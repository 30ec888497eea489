"""The gRPC server, with health and reflection."""

import asyncio
import logging
from typing import Any
from urllib.parse import quote

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from toolkernel_server.api.dispatch import Api
from toolkernel_server.auth.tls import CurrentTls, TlsPems
from toolkernel_server.config.settings import Limits
from toolkernel_server.transports.addresses import Address, TcpAddress, binding
from toolkernel_server.transports.grpc import handlers
from toolkernel_server.transports.grpc.reflection import add_reflection

# The last responses get this long to leave. A health watch would never end by itself.
_STOP_GRACE = 1.0
_MAX_QUEUED_REQUESTS, _MAX_QUEUED_SECONDS = 100_000, 600
_MAX_METADATA_BYTES = 64 << 10


class _ByNameOnly:
    """Keeps stock services from pre-registering methods, each of which slows every request."""

    def __init__(self, server: grpc.aio.Server) -> None:
        self.add_generic_rpc_handlers = server.add_generic_rpc_handlers

    def add_registered_method_handlers(self, service: str, handlers: object) -> None:
        pass


def _credentials(served: TlsPems, current: CurrentTls) -> grpc.ServerCredentials:
    def configuration() -> grpc.ServerCertificateConfiguration:
        pairs = [(served.key, served.certificate)]
        return grpc.ssl_server_certificate_configuration(pairs, served.client_ca)

    def fetch_if_changed() -> Any:
        """gRPC calls this for each new connection."""
        nonlocal served
        if (latest := current()) is None or latest is served:
            return None
        served = latest
        return configuration()

    needs_client_certificate = served.client_ca is not None
    return grpc.dynamic_ssl_server_credentials(
        configuration(), fetch_if_changed, needs_client_certificate
    )


def _is_news(record: logging.LogRecord) -> bool:
    """gRPC logs a traceback for each client that hangs up on a reply, which could fill the log."""
    return not str(record.msg).startswith("ExecuteBatchError raised in core")


class RpcServer:
    def __init__(self, address: Address, limits: Limits, tls: CurrentTls) -> None:
        """Bind the address at once. Raises ConfigError."""
        self._server = grpc.aio.server(
            options=[
                ("grpc.so_reuseport", 0),  # Otherwise two servers could share a port.
                ("grpc.max_receive_message_length", limits.max_request_bytes),
                # Between these two gRPC refuses requests at random. They default to 8 and 16 KiB,
                # and a JWT that lists a user's groups can be larger.
                ("grpc.max_metadata_size", _MAX_METADATA_BYTES),
                ("grpc.absolute_max_metadata_size", _MAX_METADATA_BYTES),
                # With probing, gRPC takes in 4 MiB of each request before we ask for any of it.
                ("grpc.http2.bdp_probe", 0),
                ("grpc.keepalive_permit_without_calls", 1),
                # This is half of the 10 s that we promise, because a ping can arrive early.
                ("grpc.http2.min_ping_interval_without_data_ms", 5000),
                # By default gRPC cancels requests once 1,000 wait for Python to pick them up.
                ("grpc.server.max_pending_requests", _MAX_QUEUED_REQUESTS),
                ("grpc.server.max_pending_requests_hard_limit", _MAX_QUEUED_REQUESTS),
                # It also cancels one that has waited 30 s, perhaps behind another scope's burst.
                ("grpc.server_max_unrequested_time_in_server", _MAX_QUEUED_SECONDS),
            ]
        )
        with binding(address):
            address.check_free()
            is_tcp = isinstance(address, TcpAddress)
            uri = str(address) if is_tcp else quote(str(address), safe=":/")
            if pems := tls():
                port = self._server.add_secure_port(uri, _credentials(pems, tls))
            else:
                port = self._server.add_insecure_port(uri)
        self.address = address._replace(port=port) if isinstance(address, TcpAddress) else address
        logging.getLogger("grpc._cython.cygrpc").addFilter(_is_news)
        self._health = health.aio.HealthServicer()
        self._reporting: set[asyncio.Task[None]] = set()

    async def start(self, api: Api) -> None:
        ours = handlers.add_operations(self._server, api)
        by_name: Any = _ByNameOnly(self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, by_name)
        add_reflection(self._server, api, [*ours, health.SERVICE_NAME])

        async def report_health() -> None:
            statuses = health_pb2.HealthCheckResponse
            for each in ("", *ours):
                status = statuses.SERVING if api.is_serving else statuses.NOT_SERVING
                await self._health.set(each, status)

        def report_soon() -> None:
            self._reporting.add(task := asyncio.create_task(report_health()))
            task.add_done_callback(self._reporting.discard)

        api.on_health_change(report_soon)
        await report_health()
        await self._server.start()

    async def stop(self) -> None:
        await self._server.stop(_STOP_GRACE)
