"""Serves the operations of the API over gRPC, all with the same handler code."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf.message import Message
from grpc_status import rpc_status

from toolkernel_server.api.dispatch import Api, Authorized
from toolkernel_server.api.quotas import SMALL_REPLY, check_room
from toolkernel_server.api.rpcs import OPERATIONS, Kind, Operation
from toolkernel_server.api.status import describe
from toolkernel_server.transports.grpc.bursts import Bursts
from toolkernel_server.transports.grpc.intake import Intake
from toolkernel_server.transports.statuses import status_message

_Context = grpc.aio.ServicerContext[Any, Any]

# So many RPCs of a burst are not set aside. A thousand calls at once is ordinary use.
_FREE, _FREE_CALLS = 64, 1000
_TURNED_AWAY = grpc.StatusCode.RESOURCE_EXHAUSTED


def add_operations(server: grpc.aio.Server, api: Api) -> list[str]:
    """Serve every operation, and return the full names of their services."""
    intake = Intake(api.limits.max_open_requests)
    bursts = {
        kind: Bursts(
            _FREE_CALLS if kind is Kind.CALL else _FREE, partial(check_room, api.limits, kind)
        )
        for kind in Kind
    }
    services: dict[str, dict[str, grpc.RpcMethodHandler[Any, Any]]] = {}
    for name, operation in OPERATIONS.items():
        handler = _handler(api, operation, intake, bursts[operation.kind])
        services.setdefault(operation.service, {})[name] = handler
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(*service) for service in services.items()]
    )
    return list(services)


def headers(context: _Context) -> dict[str, Any]:
    return dict(context.invocation_metadata() or ())


def certificate_names(context: _Context) -> Iterator[str]:
    """This is a generator, so a request that has a token does not pay for the lookup."""
    for name in context.peer_identities() or ():
        yield name.decode(errors="replace")


def _handler(
    api: Api, operation: Operation, intake: Intake, bursts: Bursts
) -> "grpc.RpcMethodHandler[Any, Any]":
    name, unread = operation.name, api.unread

    async def receive(context: _Context) -> tuple[Authorized, Message, Callable[[], None] | None]:
        authorized = await api.authorize(name, headers(context), certificate_names(context))
        turn = bursts.enter(scope := authorized.scope)
        _when_done(lambda _: bursts.leave(scope, context.code() == _TURNED_AWAY))
        if turn:
            await turn
        data, release = await intake.read(scope, context)
        if release:
            authorized.on_recorded(release)
        try:
            return authorized, await authorized.parse(data), release
        except BaseException:
            if release:
                release()
            raise

    # Both handlers pass their request on and keep no copy, because its call may wait for long.
    async def unary(_: object, context: _Context) -> bytes:
        release = None
        try:
            authorized, request, release = await receive(context)
            answering = authorized.unary(request)
            del request
            response = await answering
        except Exception as error:
            await abort(context, error)
        finally:
            if release:
                release()
        reply = response.SerializeToString()
        if (size := len(reply)) > SMALL_REPLY:  # gRPC sends it after this function has returned.
            unread.add(scope := authorized.scope, size)
            _when_done(lambda _: unread.add(scope, -size))
        return reply

    async def write(scope: str, reply: bytes, context: _Context) -> None:
        if len(reply) <= SMALL_REPLY:
            return await context.write(reply)
        with unread.holding(scope, len(reply)):
            return await context.write(reply)

    async def stream(_: object, context: _Context) -> None:
        release = None
        try:
            authorized, request, release = await receive(context)
            async with aclosing(authorized.stream(request)) as responses:
                del request
                async for response in responses:
                    try:
                        await write(authorized.scope, response.SerializeToString(), context)
                    except grpc.aio.BaseError:  # The caller has gone.
                        return
                    del response
        except Exception as error:
            await abort(context, error)
        finally:
            if release:
                release()

    # On the wire a request is a stream of one message, and taking it so lets us delay the read.
    if operation.is_streaming:
        return grpc.stream_stream_rpc_method_handler(stream)
    return grpc.stream_unary_rpc_method_handler(unary)


async def abort(context: _Context, error: Exception) -> NoReturn:
    status = rpc_status.to_status(status_message(describe(error)))
    try:
        await context.abort(status.code, status.details, status.trailing_metadata)
    except grpc.aio.AbortError as aborted:
        # The context keeps this error, whose frames keep the context. Left so, each refused RPC
        # would stay in memory with its request until a full collection.
        _when_done(partial(_forget_frames, aborted))
        raise


def _forget_frames(error: BaseException, _: object) -> None:
    error.__traceback__ = error.__context__ = None


def _when_done(callback: Callable[[object], None]) -> None:
    """Call back once this RPC's reply is sent. The context's own way makes a reference cycle."""
    task = asyncio.current_task()
    assert task
    task.add_done_callback(callback)
