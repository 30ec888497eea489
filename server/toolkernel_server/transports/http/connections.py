"""uvicorn's HTTP/1.1 connection, with the bounds and the client certificate that it lacks."""

import asyncio
import ssl
import time
from collections.abc import Iterator
from email.utils import formatdate
from functools import lru_cache
from typing import Any

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from toolkernel_server.units import KIB

MAX_HEAD_BYTES = 64 * KIB
_MAX_PIPELINED = 16
_MAX_IDLE = 4096
_HEAD_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-length: 0\r\nconnection: close\r\n\r\n"
)
# gRPC takes these kinds of alternative name for a peer's identity.
_NAME_KINDS = ("DNS", "URI", "email", "IP Address")


class IdleConnections:
    """Closes a connection that has no request in progress for too long, or when too many have none.

    One that is sending a request's head, or the body of a refused one, counts as idle. One
    whose client is still reading a response gets more time.
    """

    def __init__(self, timeout: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = timeout
        self._timers: dict[asyncio.Transport, asyncio.TimerHandle] = {}

    def add(self, transport: asyncio.Transport) -> None:
        unsent = transport.get_write_buffer_size()
        timer = self._loop.call_later(self._timeout, self._on_timeout, transport, unsent)
        self._timers[transport] = timer
        if len(self._timers) > _MAX_IDLE:
            self._close(next(iter(self._timers)))

    def discard(self, transport: asyncio.Transport) -> None:
        if timer := self._timers.pop(transport, None):
            timer.cancel()

    def _on_timeout(self, transport: asyncio.Transport, unsent: int) -> None:
        if transport.get_write_buffer_size() < unsent:
            self.discard(transport)
            self.add(transport)
        else:
            self._close(transport)

    def _close(self, transport: asyncio.Transport) -> None:
        self.discard(transport)
        transport.abort()  # `close` would wait for a client that has stopped reading.


class Connection(HttpToolsProtocol):
    def __init__(self, config: uvicorn.Config, state: ServerState, idle: IdleConnections) -> None:
        super().__init__(config, state, app_state={})
        self._idle = idle
        self._running: RequestResponseCycle | None = None
        self._head_bytes = 0
        """These have arrived since a head or a piece of a body was last complete."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state["certificate_names"] = list(_names(transport.get_extra_info("ssl_object")))
        self.app_state["abort"] = self._abort
        self._idle.add(transport)

    def _abort(self) -> None:
        """Drop the connection. The mark keeps uvicorn from logging the unfinished response."""
        if self._running:
            self._running.disconnected = True
        self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle.discard(self.transport)
        # uvicorn tells only the newest request, which is not the running one if some are pipelined.
        self.cycle = self._running or self.cycle
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return
        if self._head_bytes > MAX_HEAD_BYTES:
            self._refuse_head()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if len(self.url) + sum([len(n) + len(v) for n, v in self.headers]) > MAX_HEAD_BYTES:
            self._refuse_head()
        if len(self.pipeline) >= _MAX_PIPELINED:
            self.transport.abort()
        if self.transport.is_closing():
            raise ConnectionAbortedError  # This stops the parser, so that the request never runs.
        if self.parser.should_upgrade():
            if self.parser.get_method() == b"CONNECT":
                raise ConnectionAbortedError
            return  # The parser would skip the body, so `data_received` parses the head again.
        self._idle.discard(self.transport)
        self.server_state.default_headers = _default_headers(int(time.time()))
        super().on_headers_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._idle.add(self.transport)
        super().on_response_complete()

    def timeout_keep_alive_handler(self) -> None:
        """uvicorn's own timer is stopped by any byte, so `IdleConnections` does this job."""

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def _head_without_upgrade(self) -> bytes:
        """Java's HttpClient and `curl --http2` offer HTTP/2, and a server may ignore the offer."""
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join([*lines, b"", b""])

    def _refuse_head(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(_HEAD_TOO_LARGE)
            self.transport.close()


@lru_cache(maxsize=1)
def _default_headers(now: int) -> list[tuple[bytes, bytes]]:
    return [
        (b"date", formatdate(now, usegmt=True).encode()),
        (b"x-content-type-options", b"nosniff"),
    ]


def _names(tls: ssl.SSLObject | None) -> Iterator[str]:
    """Yield a verified certificate's alternative names, or its common name if it has none."""
    certificate: Any = (tls and tls.getpeercert()) or {}
    if alternatives := certificate.get("subjectAltName"):
        yield from (name for kind, name in alternatives if kind in _NAME_KINDS)
    else:
        parts = (part for group in certificate.get("subject", ()) for part in group)
        yield from (name for kind, name in parts if kind == "commonName")
