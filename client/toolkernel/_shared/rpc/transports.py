"""Carries one try of a request over gRPC, for each of the clients. Failures are KernelErrors."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Generator
from contextlib import closing, suppress
from functools import partial
from typing import Any

import grpc

from toolkernel._shared.endpoint import Endpoint, Metadata
from toolkernel._shared.errors import KernelError
from toolkernel._shared.rpc import connection
from toolkernel._shared.rpc.channels import Channel, Channels, is_from_the_server, is_serving
from toolkernel._shared.rpc.sharing import AsyncSharer, BlockingSharer, Ready
from toolkernel._shared.tracing import trace_headers

# A closed channel raises ValueError.
_BLOCKING_FAILURES = (grpc.RpcError, ValueError, KeyboardInterrupt, SystemExit)
_ASYNC_FAILURES = (grpc.RpcError, asyncio.CancelledError, grpc.aio.UsageError)


class BlockingTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._channels = Channels(endpoint, grpc)
        self._closed = False
        self._interrupted = False
        self._sharer = BlockingSharer(partial(self._stream, "ExecuteEach"))
        self._executing: set[object] = set()

    def unary(self, method: str, request: Any, timeout: float | None = None) -> Any:
        if method != "Execute" or timeout is not None:
            return self._unary(method, request, self._endpoint.metadata(), timeout)
        call = Ready(request, self._endpoint.credential(), trace_headers())
        self._executing.add(own := object())
        try:
            # A thread's turn takes a system call, which a client with no other call is spared.
            response = self._sharer.execute(call) if len(self._executing) > 1 else None
            return self._unary(method, request, call.metadata) if response is None else response
        finally:
            self._executing.remove(own)

    def stream(
        self, method: str, request: Any, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        return self._stream(method, request, self._endpoint.metadata(), timeout)

    def _unary(
        self, method: str, request: Any, metadata: Metadata, timeout: float | None = None
    ) -> Any:
        channel = self._channels.acquire()
        try:
            return getattr(channel.stub, method)(request, timeout, metadata)
        except _BLOCKING_FAILURES as error:
            raise self._translate(error, channel) from None
        finally:
            self._release(channel)

    def _stream(
        self, method: str, request: Any, metadata: Metadata, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        channel = self._channels.acquire()
        try:
            responses = getattr(channel.stub, method)(request, timeout, metadata)
            try:
                yield from responses
            finally:
                responses.cancel()
        except _BLOCKING_FAILURES as error:
            raise self._translate(error, channel) from None
        finally:
            self._release(channel)

    def close(self) -> None:
        self._closed = True
        for channel in self._channels.close():
            if self._interrupted:
                # gRPC loses track of an RPC that is interrupted as it starts, and waits for ever.
                _close_in_background(channel).join(connection.CLOSE_TIMEOUT)
            else:
                channel.grpc.close()

    def _translate(self, error: BaseException, channel: Channel) -> BaseException:
        if isinstance(error, ValueError):
            return KernelError("the client was closed") if self._closed else error
        if isinstance(error, grpc.RpcError):
            try:
                if is_from_the_server(error):
                    self._move_from(channel)
                if self._closed:
                    return KernelError("the client was closed")
                return connection.translate(error, self._endpoint.target)
            except (KeyboardInterrupt, SystemExit) as interruption:
                error = interruption
        self._interrupted = True
        return error

    def _move_from(self, refusing: Channel) -> None:
        with closing(self._channels.spares(refusing)) as spares:
            for spare, timeout in spares:
                try:
                    with suppress(grpc.RpcError, ValueError):  # The latter if it has been closed.
                        if is_serving(spare.check_health(timeout)):
                            self._channels.move_to(spare)
                finally:
                    self._release(spare)

    def _release(self, channel: Channel) -> None:
        if self._channels.release(channel):
            _close_in_background(channel)


def _close_in_background(channel: Channel) -> threading.Thread:
    closer = threading.Thread(target=channel.grpc.close, daemon=True)
    closer.start()
    return closer


class AsyncTransport:
    is_gone = False

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._opened: Channels | None = None
        self._closed = False
        self._sharer = AsyncSharer(partial(self._stream, "ExecuteEach"))

    @property
    def _channels(self) -> Channels:
        # A channel belongs to the loop that it is made on, and __init__ may run before any.
        if self._opened is None:
            self._opened = Channels(self._endpoint, grpc.aio)
        return self._opened

    async def unary(self, method: str, request: Any) -> Any:
        if method != "Execute":
            return await self._unary(method, request, self._endpoint.metadata())
        call = Ready(request, self._endpoint.credential(), trace_headers())
        response = await self._sharer.execute(call)
        return await self._unary(method, request, call.metadata) if response is None else response

    def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        return self._stream(method, request, self._endpoint.metadata())

    async def _unary(self, method: str, request: Any, metadata: Metadata) -> Any:
        channel = self._channels.acquire()
        try:
            return await getattr(channel.stub, method)(request, metadata=metadata)
        except _ASYNC_FAILURES as error:
            raise await self._translate(error, channel) from None
        finally:
            await self._release(channel)

    async def _stream(
        self, method: str, request: Any, metadata: Metadata
    ) -> AsyncGenerator[Any, None]:
        channel = self._channels.acquire()
        try:
            responses = getattr(channel.stub, method)(request, metadata=metadata)
            try:
                async for response in responses:
                    yield response
            finally:
                responses.cancel()
        except _ASYNC_FAILURES as error:
            raise await self._translate(error, channel) from None
        finally:
            await self._release(channel)

    async def close(self) -> None:
        self._closed = True
        for channel in self._opened.close() if self._opened else ():
            await channel.grpc.close()

    async def _translate(self, error: BaseException, channel: Channel) -> BaseException:
        if isinstance(error, grpc.RpcError):
            try:
                if is_from_the_server(error):
                    await self._move_from(channel)
                return connection.translate(error, self._endpoint.target)
            except (asyncio.CancelledError, grpc.aio.UsageError) as interruption:
                error = interruption
        # Closing a channel cancels its RPCs, which is not a cancel of the task that waits.
        task = asyncio.current_task()
        if self._closed and task and not task.cancelling():
            return KernelError("the client was closed")
        return error

    async def _move_from(self, refusing: Channel) -> None:
        with closing(self._channels.spares(refusing)) as spares:
            for spare, timeout in spares:
                try:
                    with suppress(grpc.RpcError):
                        if is_serving(await spare.check_health(timeout)):
                            self._channels.move_to(spare)
                finally:
                    await self._release(spare)

    async def _release(self, channel: Channel) -> None:
        if self._channels.release(channel):
            await channel.grpc.close()
