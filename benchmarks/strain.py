"""The server with many watchers, many calls in flight and large values, and as it starts."""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial

import grpc

from benchmarks import load, servers
from benchmarks.measure import Row, Scale, compare, require
from toolkernel import Client, ToolCall
from toolkernel.v1 import call_pb2
from toolkernel.v1.kernel_pb2 import ExecuteRequest, WatchEventsRequest
from toolkernel.v1.kernel_pb2_grpc import KernelServiceStub


def watchers(scale: Scale) -> Iterator[Row]:
    count = scale.of(6000)
    with (
        servers.kernel() as plain,
        servers.kernel() as watched,
        grpc.insecure_channel(watched.address) as channel,
    ):
        # It has every session's events coming to it, and never reads them.
        stuck = KernelServiceStub(channel).WatchEvents(WatchEventsRequest())
        require(not next(stuck).events, "a watch did not begin")
        kernels = {"no watchers": plain, "101 watchers": watched}
        rates: dict[str, Callable[[], float]] = {
            "no watchers": partial(load.execute_rate, plain, "add", count),
            "101 watchers": partial(load.watched_rate, watched, count),
        }
        yield from compare(scale, "calls/s", rates)
        yield from compare(
            scale, "MiB", {f"{name}: memory": k.mebibytes for name, k in kernels.items()}
        )


def in_flight(scale: Scale) -> Iterator[Row]:
    count = scale.of(10_000)
    with servers.kernel() as kernel, grpc.insecure_channel(kernel.address) as channel:
        call = call_pb2.ToolCall(tool_name="meet", input_json=f'{{"count": {count}}}')
        pending = [
            KernelServiceStub(channel).Execute.future(ExecuteRequest(call=call))
            for _ in range(count)
        ]
        require(all(each.result().result.content == "met" for each in pending), "some calls failed")
        yield Row(f"{count:,} calls in flight: peak memory", f"{kernel.peak_mebibytes():.0f} MiB")


def sizes(scale: Scale) -> Iterator[Row]:
    def milliseconds(call: ToolCall, expected: object) -> float:
        """A large output is an artifact, and the time includes reading it."""
        began = time.perf_counter()
        for _ in range(3):
            result = client.submit(call).result
            assert result
            whole = result.output_artifact
            output = json.loads(client.read_artifact(whole)) if whole else result.output
            require(output == expected, "the output is wrong")
        return (time.perf_counter() - began) / 3 * 1000

    with servers.kernel() as kernel, Client(kernel.address) as client:
        inputs = {
            n: (ToolCall.of("measure", {"items": ["x" * 17] * (n // 20)}), n // 20)
            for n in (200_000, 2_000_000)
        }
        outputs = {n: (ToolCall.of("repeat", {"count": n}), "x" * n) for n in (10**6, 10**7)}
        for kind, calls in (("input", inputs), ("output", outputs)):
            timers = {f"{kind} of {n:,} B": partial(milliseconds, *c) for n, c in calls.items()}
            yield from compare(scale, "ms", timers)


def launch(scale: Scale) -> Iterator[Row]:
    def echo() -> float:
        began = time.perf_counter()
        with servers.echo() as server, grpc.insecure_channel(server.address) as channel:
            rpc: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
                "/bench.Echo/Echo"
            )
            require(rpc(b"") == b"", "the echo is wrong")
            return time.perf_counter() - began

    no_workers = '[tools.add_in_process]\nisolation = "thread"'
    converting = '[tools.measure]\nisolation = "process"'  # Its parameter is a list.
    contenders: dict[str, Callable[[], float]] = {
        "bare echo": echo,
        "kernel": partial(servers.seconds_to_answer, no_workers),
        "kernel and a worker process": servers.seconds_to_answer,
        "kernel and a worker that needs pydantic": partial(servers.seconds_to_answer, converting),
    }
    yield from compare(scale, "s", contenders)
