"""Calls through the Python clients, as a user's program makes them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import grpc

from benchmarks import load, servers
from benchmarks.measure import Row, Scale, compare, require
from toolkernel import AsyncClient, Client
from toolkernel.v1.kernel_pb2 import ExecuteRequest

_ECHO = ("/bench.Echo/Echo", ExecuteRequest.SerializeToString, ExecuteRequest.FromString)


def clients(scale: Scale) -> Iterator[Row]:
    count, scale = scale.of(3000), replace(scale, rounds=2 * scale.rounds)
    with servers.echo() as echo, servers.kernel() as kernel:
        tasks: dict[str, Callable[[], float]] = {
            "a stub's tasks, on the echo": lambda: asyncio.run(_stub_tasks(echo, count)),
            "AsyncClient's tasks": lambda: asyncio.run(client_tasks(kernel, count)),
        }
        yield from compare(scale, "calls/s", tasks)
        threads: dict[str, Callable[[], float]] = {
            "a stub's threads, on the echo": partial(_stub_threads, echo, count),
            "Client's threads": partial(_client_threads, kernel, count),
        }
        yield from compare(scale, "calls/s", threads)


async def client_tasks(
    kernel: servers.Server, count: int, tasks: int = load.IN_FLIGHT, token: str = load.TOKEN
) -> float:
    async with AsyncClient(kernel.address, token=token) as client:

        async def call(number: int) -> None:
            session_id = load.SESSIONS[number % len(load.SESSIONS)]
            result = await client.execute("add", {"a": 2, "b": number}, session_id=session_id)
            require(result.content == str(2 + number), "the kernel is wrong")

        return await _rate_of_tasks(call, count, tasks)


async def _stub_tasks(echo: servers.Server, count: int) -> float:
    requests = [ExecuteRequest(call=call) for call in load.new_calls("add", count)]
    async with grpc.aio.insecure_channel(echo.address) as channel:
        rpc = channel.unary_unary(*_ECHO)

        async def call(number: int) -> None:
            require(await rpc(requests[number]) == requests[number], "the echo is wrong")

        return await _rate_of_tasks(call, count, load.IN_FLIGHT)


def _client_threads(kernel: servers.Server, count: int) -> float:
    with Client(kernel.address, token=load.TOKEN) as client:

        def call(number: int) -> None:
            session_id = load.SESSIONS[number % len(load.SESSIONS)]
            result = client.execute("add", {"a": 2, "b": number}, session_id=session_id)
            require(result.content == str(2 + number), "the kernel is wrong")

        return _rate_of_threads(call, count)


def _stub_threads(echo: servers.Server, count: int) -> float:
    requests = [ExecuteRequest(call=call) for call in load.new_calls("add", count)]
    with grpc.insecure_channel(echo.address) as channel:
        rpc = channel.unary_unary(*_ECHO)

        def call(number: int) -> None:
            require(rpc(requests[number]) == requests[number], "the echo is wrong")

        return _rate_of_threads(call, count)


async def _rate_of_tasks(call: Callable[[int], Awaitable[None]], count: int, tasks: int) -> float:
    async def lane() -> None:
        for number in numbers:
            await call(number)

    await call(0)  # This connects.
    numbers, began = iter(range(count)), time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(tasks)))
    return count / (time.perf_counter() - began)


def _rate_of_threads(call: Callable[[int], None], count: int) -> float:
    call(0)
    with ThreadPoolExecutor(load.IN_FLIGHT) as threads:
        began = time.perf_counter()
        list(threads.map(call, range(count)))
        return count / (time.perf_counter() - began)
