"""The few steps in which the blocking client and the asyncio client differ.

Every operation is written once, as a coroutine that does all of its waiting through a `Driver`.
The asyncio driver suspends as usual. The blocking driver's coroutines block the thread and never
suspend, so an operation on it ends in its first step, and `run_blocking` needs no event loop.

Code that both clients run must therefore await nothing but the driver. Nor may it use an async
generator: an event loop that happens to run on the caller's thread would adopt the generator, and
would close it when the loop ends, in the middle of a blocking watch.
"""

import asyncio
import inspect
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractContextManager, aclosing, nullcontext
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

from toolkernel._shared.errors import UnavailableError
from toolkernel._shared.rpc.transports import BlockingTransport
from toolkernel._shared.transport import Responses, Transport

_P = ParamSpec("_P")
_T = TypeVar("_T")

_TOO_SLOW = "the server has not answered yet"


class Driver(Protocol):
    """Makes one try of a request. A try that outlasts its `timeout` raises UnavailableError."""

    interruptions: tuple[type[BaseException], ...]
    """These exceptions mean that the caller has given up, and its calls should be cancelled."""

    @property
    def is_gone(self) -> bool:
        """Return whether no kernel will ever answer again, so that another try would be useless."""

    def unary(self, method: str, request: Any, timeout: float | None = None) -> Awaitable[Any]: ...

    def stream(self, method: str, request: Any, timeout: float | None = None) -> Responses: ...

    async def sleep(self, seconds: float) -> None: ...

    def cleaning_up(self) -> AbstractContextManager[object]:
        """Return a block in which requests can still be made after an interruption."""


class AsyncioDriver:
    interruptions: tuple[type[BaseException], ...] = (asyncio.CancelledError,)

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    @property
    def is_gone(self) -> bool:
        return self._transport.is_gone

    def unary(self, method: str, request: Any, timeout: float | None = None) -> Awaitable[Any]:
        response = self._transport.unary(method, request)
        return response if timeout is None else _unary_within(timeout, response)

    def stream(self, method: str, request: Any, timeout: float | None = None) -> Responses:
        responses = self._transport.stream(method, request)
        return responses if timeout is None else _stream_within(timeout, responses)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def cleaning_up(self) -> AbstractContextManager[object]:
        # A cancelled anyio scope cancels every later await too. Only its own shield prevents that.
        anyio = sys.modules.get("anyio")
        return anyio.CancelScope(shield=True) if anyio else nullcontext()


async def _unary_within(timeout: float, response: Awaitable[Any]) -> Any:
    try:
        return await asyncio.wait_for(response, timeout)
    except TimeoutError:
        raise UnavailableError(_TOO_SLOW) from None


async def _stream_within(timeout: float, responses: Responses) -> AsyncGenerator[Any, None]:
    deadline = asyncio.get_running_loop().time() + timeout
    async with aclosing(responses):
        while True:
            try:
                # The timeout must not span the yield, where it would cancel the consumer's code.
                async with asyncio.timeout_at(deadline):
                    response = await anext(responses)
            except StopAsyncIteration:
                return
            except TimeoutError:
                raise UnavailableError(_TOO_SLOW) from None
            yield response


class BlockingDriver:
    interruptions: tuple[type[BaseException], ...] = (KeyboardInterrupt, SystemExit)
    is_gone = False

    def __init__(self, transport: BlockingTransport) -> None:
        self._transport = transport

    async def unary(self, method: str, request: Any, timeout: float | None = None) -> Any:
        return self._transport.unary(method, request, timeout)

    def stream(self, method: str, request: Any, timeout: float | None = None) -> Responses:
        return _BlockingResponses(self._transport.stream(method, request, timeout))

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def cleaning_up(self) -> AbstractContextManager[object]:
        return nullcontext()


class _BlockingResponses:
    def __init__(self, responses: Generator[Any, None, None]) -> None:
        self._responses = responses

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return next(self._responses)
        except StopIteration:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        self._responses.close()


def run_blocking(operation: Awaitable[_T]) -> _T:
    """Return the result of an operation whose driver is a BlockingDriver."""
    try:
        next(operation.__await__())
    except StopIteration as end:
        result: _T = end.value
        return result
    raise AssertionError("an operation of the blocking client awaited something besides its driver")


def iterate_blocking(responses: Responses) -> Generator[Any, None, None]:
    """Yield the messages of a stream whose driver is a BlockingDriver."""
    try:
        while True:
            yield run_blocking(anext(responses))
    except StopAsyncIteration:
        return
    finally:
        run_blocking(responses.aclose())


def blocking_method(
    operation: Callable[Concatenate[Any, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate[Any, _P], _T]:
    """Make a method that runs `operation` on `self._operations`, with its signature and docs."""

    @wraps(operation)
    def method(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return run_blocking(operation(self._operations, *args, **kwargs))

    # Documentation and mocking tools follow `__wrapped__`, and would take the method for async.
    del method.__wrapped__
    vars(method)["__signature__"] = inspect.signature(operation)
    return method
