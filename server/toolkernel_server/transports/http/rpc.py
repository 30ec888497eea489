"""Serves the operations of the API over HTTP, all with the same code."""

import asyncio
from contextlib import aclosing

from toolkernel_server.api.dispatch import Api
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
    scope = authorized.scope
    request = await protocol.read_request(scope, operation.request_type)
    async with exchange.while_connected():
        if not operation.is_streaming:
            answering = authorized.unary(request)
            del request
            await protocol.send(scope, await answering)
            return
        with protocol.responding():
            async with aclosing(authorized.stream(request)) as responses:
                del request
                async for response in responses:
                    await protocol.send(scope, response)
