"""The ways in which HTTP carries an RPC: Connect, gRPC-Web, and server-sent events.

Every request is one message, so a protocol only has to unwrap that, wrap each response, and say
how the RPC ended. The request's content type chooses the protocol and the codec.
"""

import binascii
import re
import struct
from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from http import HTTPStatus
from urllib.parse import quote

import msgspec
from google.protobuf.message import Message

from toolkernel.v1.kernel_pb2 import WatchEventsRequest, WatchEventsResponse
from toolkernel_server.api.dispatch import Authorized
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.codecs import BINARY_CODEC, JSON_CODEC, Codec
from toolkernel_server.transports.http.errors import Failure, failure_of, unpadded_base64
from toolkernel_server.transports.http.exchange import JSON, Exchange, compression_refused
from toolkernel_server.transports.http.sse import EventStream
from toolkernel_server.transports.statuses import status_message

# An envelope is a byte of flags and a length, before a message.
_ENVELOPE = struct.Struct(">BI")
_COMPRESSED, _CONNECT_END, _GRPC_WEB_TRAILERS = 0x01, 0x02, 0x80
_GRPC_TIME_UNITS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}


class Protocol(ABC):
    """It speaks for one RPC."""

    def __init__(self, exchange: Exchange, codec: Codec) -> None:
        self._exchange = exchange
        self._codec = codec

    def timeout(self) -> float | None:
        """Return the seconds for which the client will wait, if it has said."""
        header = self._header("connect-timeout-ms", "[0-9]{1,10}")
        return int(header) / 1000 if header else None

    async def read_request(self, authorized: Authorized, request_type: type[Message]) -> Message:
        data = self._unwrap(await self._exchange.read_body(authorized.scope))
        return await self._codec.decode(authorized, data, request_type)

    def responding(self) -> AbstractContextManager[object]:
        """The responses are awaited and sent inside this."""
        return nullcontext()

    async def send(self, scope: str, response: Message) -> None:
        await self._send(await self._codec.encode(scope, response), response)

    @abstractmethod
    async def end(self, error: Exception | None) -> None:
        """End the response, or raise the error to have it answered with its HTTP status."""

    @abstractmethod
    async def _send(self, data: bytes, response: Message) -> None: ...

    def _unwrap(self, body: bytes) -> bytes:
        return body

    def _header(self, name: str, pattern: str) -> str:
        value = self._exchange.headers.get(name, "")
        if value and not re.fullmatch(pattern, value):
            raise invalid(f"the header {name} cannot be {value[:64]!r}")
        return value


class _ConnectUnary(Protocol):
    async def _send(self, data: bytes, response: Message) -> None:
        self._body = data

    async def end(self, error: Exception | None) -> None:
        if error:
            raise error
        await self._exchange.respond(HTTPStatus.OK, self._body, self._exchange.media_type)


class _ServerSentEvents(Protocol):
    def __init__(self, exchange: Exchange, codec: Codec) -> None:
        super().__init__(exchange, codec)
        self._events = EventStream(exchange)

    async def read_request(self, authorized: Authorized, request_type: type[Message]) -> Message:
        request = await super().read_request(authorized, request_type)
        if isinstance(request, WatchEventsRequest) and (
            last := self._header("last-event-id", "[0-9]{1,18}")
        ):
            request.after_sequence = int(last)
        return request

    def responding(self) -> EventStream:
        return self._events

    async def _send(self, data: bytes, response: Message) -> None:
        id = response.sequence if isinstance(response, WatchEventsResponse) else None
        await self._events.send(data, id=id)

    async def end(self, error: Exception | None) -> None:
        if error and not self._exchange.has_started:
            raise error
        if error:
            await self._events.send(msgspec.json.encode(failure_of(error).as_json()), event="error")
        await self._events.end()


class _Enveloped(Protocol):
    """The HTTP status is always 200, and a last envelope says how the RPC ended."""

    def _unwrap(self, body: bytes) -> bytes:
        if len(body) >= _ENVELOPE.size:
            flags, length = _ENVELOPE.unpack_from(body)
            if flags == _COMPRESSED:
                raise compression_refused()
            if not flags and length == len(body) - _ENVELOPE.size:
                return body[_ENVELOPE.size :]
        raise invalid(f"a body of {self._exchange.media_type} must be one message in an envelope")

    async def _send(self, data: bytes, response: Message) -> None:
        await self._start()
        await self._exchange.write(self._wrap(0, data))

    async def end(self, error: Exception | None) -> None:
        last = self._last_envelope(failure_of(error) if error else None)
        await self._start()
        await self._exchange.end(last)

    @abstractmethod
    def _last_envelope(self, failure: Failure | None) -> bytes: ...

    def _wrap(self, flags: int, data: bytes) -> bytes:
        return _ENVELOPE.pack(flags, len(data)) + data

    async def _start(self) -> None:
        if not self._exchange.has_started:
            await self._exchange.start(HTTPStatus.OK, self._exchange.media_type)


class _ConnectStream(_Enveloped):
    def _last_envelope(self, failure: Failure | None) -> bytes:
        ending = {"error": failure.as_json()} if failure else {}
        return self._wrap(_CONNECT_END, msgspec.json.encode(ending))


class _GrpcWeb(_Enveloped):
    def timeout(self) -> float | None:
        header = self._header("grpc-timeout", "[0-9]{1,8}[HMSmun]")
        return int(header[:-1]) * _GRPC_TIME_UNITS[header[-1]] if header else None

    def _last_envelope(self, failure: Failure | None) -> bytes:
        trailers = "grpc-status: 0\r\n"
        if failure:
            status = status_message(failure.status)
            trailers = (
                f"grpc-status: {status.code}\r\n"
                f"grpc-message: {quote(status.message)}\r\n"
                f"grpc-status-details-bin: {unpadded_base64(status.SerializeToString())}\r\n"
            )
        return self._wrap(_GRPC_WEB_TRAILERS, trailers.encode())


class _GrpcWebText(_GrpcWeb):
    def _unwrap(self, body: bytes) -> bytes:
        try:
            return super()._unwrap(b64decode(body))
        except binascii.Error:
            raise invalid(f"a body of {self._exchange.media_type} must be base64") from None

    def _wrap(self, flags: int, data: bytes) -> bytes:
        return b64encode(super()._wrap(flags, data))


_Choices = Mapping[str, tuple[type[Protocol], Codec]]

_GRPC_WEB: _Choices = {
    "application/grpc-web": (_GrpcWeb, BINARY_CODEC),
    "application/grpc-web+proto": (_GrpcWeb, BINARY_CODEC),
    "application/grpc-web+json": (_GrpcWeb, JSON_CODEC),
    "application/grpc-web-text": (_GrpcWebText, BINARY_CODEC),
    "application/grpc-web-text+proto": (_GrpcWebText, BINARY_CODEC),
}
_UNARY: _Choices = {
    JSON: (_ConnectUnary, JSON_CODEC),
    "application/proto": (_ConnectUnary, BINARY_CODEC),
    **_GRPC_WEB,
}
_STREAMING: _Choices = {
    JSON: (_ServerSentEvents, JSON_CODEC),
    "application/connect+json": (_ConnectStream, JSON_CODEC),
    "application/connect+proto": (_ConnectStream, BINARY_CODEC),
    **_GRPC_WEB,
}


def choose_protocol(exchange: Exchange, is_streaming: bool) -> Protocol:
    choices = _STREAMING if is_streaming else _UNARY
    exchange.require_media_type(choices)
    protocol, codec = choices[exchange.media_type]
    return protocol(exchange, codec)
