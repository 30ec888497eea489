"""Serves the operations of the API over HTTP, all with the same code."""

import asyncio
from contextlib import aclosing

from google.protobuf.message import Message

from toolkernel_server.api.dispatch import Api
from toolkernel_server.api.quotas import SMALL_REPLY
from toolkernel_server.api.rpcs import Operation
from toolkernel_server.transports.http.errors import DisconnectedError, HttpError
from toolkernel_server.transports.http.exchange import Exchange
from toolkernel_server.transports.http.protocols import Protocol, choose_protocol


async def serve_rpc(api: Api, operation: Operation, exchange: Exchange) -> None:
    protocol = choose_protocol(exchange, operation.is_streaming)
    try:
        async with asyncio.timeout(protocol.timeout()):
            await _answer(api, operation, exchange, protocol)
    except DisconnectedError:
        raise
    except TimeoutError:
        await protocol.end(HttpError("DEADLINE_EXCEEDED", "the request's own timeout has passed"))
    except Exception as error:
        await protocol.end(error)
    else:
        await protocol.end(None)


async def _answer(api: Api, operation: Operation, exchange: Exchange, protocol: Protocol) -> None:
    """The request is passed on and no copy is kept, because its call may wait for long."""
    authorized = await api.authorize(operation.name, exchange.headers, exchange.certificate_names)
    authorized.on_recorded(exchange.release_memory)

    async def send(response: Message) -> None:
        """A response also counts as unread while it waits for a thread to convert it."""
        if (size := response.ByteSize()) <= SMALL_REPLY:
            return await protocol.send(authorized.scope, response)
        with api.unread.holding(authorized.scope, size):
            return await protocol.send(authorized.scope, response)

    request = await protocol.read_request(authorized, operation.request_type)
    async with exchange.while_connected():
        if not operation.is_streaming:
            answering = authorized.unary(request)
            del request
            await send(await answering)
            return
        with protocol.responding():
            async with aclosing(authorized.stream(request)) as responses:
                del request
                async for response in responses:
                    await send(response)
                    del response
