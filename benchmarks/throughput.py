"""The speed of plain calls, beside the bare echo and the peers."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import sub
from statistics import median
from tempfile import TemporaryDirectory

import uvloop
from mcp import Client, StdioServerParameters

import toolkernel
from benchmarks import load, servers
from benchmarks.measure import Row, Scale, compare, interleave, require, rows
from benchmarks.wire import Measurement


def execute(scale: Scale) -> Iterator[Row]:
    # Many short rounds, because the machine's own speed drifts from second to second.
    count, scale = scale.of(3000), replace(scale, rounds=3 * scale.rounds)
    with (
        servers.echo() as echo,
        servers.kernel() as kernel,
        servers.python_server(servers.HERE / "mcp_peer.py", "http") as mcp,
    ):
        yield Row("the idle server's own process", f"{kernel.mebibytes():.0f} MiB")
        contenders: dict[str, Callable[[], float]] = {
            "bare echo": lambda: load.rate(load.echo(echo, count)),
            "async tool": lambda: load.execute_rate(kernel, "add", count),
            "MCP SDK over HTTP": lambda: load.rate(load.mcp_peer(mcp, count)),
            "process tool": lambda: load.execute_rate(kernel, "add_in_process", count),
            "batches of 32": lambda: load.batch_rate(kernel, 32, count),
        }
        for warm_up in contenders.values():
            warm_up()
        figures = interleave(scale, contenders)
    yield from rows("calls/s", figures)
    yield rows("calls/s", {name: figures[name] for name in ("MCP SDK over HTTP", "async tool")})[1]


def latency(scale: Scale) -> Iterator[Row]:
    def microseconds(run: Measurement) -> float:
        return median(run.latencies) * 1e6

    count = scale.of(1000)
    with servers.echo() as echo, servers.syncing_echo() as floor, servers.kernel() as kernel:
        yield from compare(
            scale,
            "µs",
            {
                "bare echo": lambda: microseconds(load.echo(echo, count, 1)),
                "echo with two syncs": lambda: microseconds(load.echo(floor, count, 1)),
                "async tool": lambda: microseconds(load.execute(kernel, "add", count, 1)),
            },
        )


def documents(scale: Scale) -> Iterator[Row]:
    count, scale = scale.of(2000), replace(scale, rounds=2 * scale.rounds)
    with servers.kernel() as kernel:
        yield from compare(
            scale,
            "calls/s",
            {
                "add": lambda: load.execute_rate(kernel, "add", count),
                "2 KB in and 8 KB out": lambda: load.document_rate(kernel, count),
            },
        )


def cpu(scale: Scale) -> Iterator[Row]:
    """Where a call's processor time goes, under load and alone."""
    count = scale.of(2000)
    with servers.echo() as echo, servers.kernel() as kernel:
        contenders = {
            "bare echo": (echo, partial(load.echo, echo, count)),
            "async tool": (kernel, partial(load.execute, kernel, "add", count)),
        }
        for in_flight in (load.IN_FLIGHT, 1):
            before = {name: server.cpu_seconds() for name, (server, _) in contenders.items()}
            for _ in range(scale.rounds):
                for _, run in contenders.values():
                    run(in_flight)
            for name, (server, _) in contenders.items():
                spent = map(sub, server.cpu_seconds(), before[name])
                shown = ", ".join(f"{each * 1e6 / count / scale.rounds:.0f}" for each in spent)
                yield Row(f"{name}, {in_flight} in flight: loop, others", f"{shown} µs")


def dbos(scale: Scale) -> Iterator[Row]:
    def peer() -> float:
        arguments = [f"sqlite:///{directory}/dbos.db", str(scale.of(300)), str(load.IN_FLIGHT)]
        command = [sys.executable, str(servers.HERE / "dbos_peer.py"), *arguments]
        return float(subprocess.check_output(command, text=True).split()[-1])

    with TemporaryDirectory(dir=servers.scratch()) as directory, servers.kernel() as kernel:
        ours = partial(load.execute_rate, kernel, "add", scale.of(4000))
        yield from compare(scale, "calls/s", {"DBOS on SQLite": peer, "async tool": ours})


def policy(scale: Scale) -> Iterator[Row]:
    count, config = scale.of(6000), f'[[tokens]]\nname = "bench"\ntoken = "{load.TOKEN}"\n'
    for number in range(10):  # None matches, and each has to read the input to know.
        when = f'tool == "add" && input.a > {100 + number} && context.caller_id != "admin"'
        config += f"[[rules]]\nwhen = '{when}'\neffect = \"deny\"\n"
    with servers.kernel() as plain, servers.kernel(config) as guarded:
        with toolkernel.Client(guarded.address, token=load.TOKEN) as client:
            denied = client.execute("add", {"a": 101, "b": 0})
        require("denied by policy" in denied.content, "the rules are not in force")
        yield from compare(
            scale,
            "calls/s",
            {
                "no credentials or rules": lambda: load.execute_rate(plain, "add", count),
                "a token and ten rules": lambda: load.execute_rate(guarded, "add", count),
            },
        )


def mcp_tool(scale: Scale) -> Iterator[Row]:
    count, command = scale.of(1500), [sys.executable, str(servers.HERE / "mcp_peer.py")]
    config = f'[[executors]]\nkind = "mcp"\nprefix = "mcp."\ncommand = {json.dumps(command)}'
    with servers.kernel(config) as kernel:
        yield from compare(
            scale,
            "calls/s",
            {
                "MCP server called directly": lambda: uvloop.run(_direct_rate(command, count)),
                "the same through the kernel": lambda: load.execute_rate(kernel, "mcp.add", count),
            },
        )


async def _direct_rate(command: list[str], count: int) -> float:
    server = StdioServerParameters(command=command[0], args=command[1:])
    async with Client(server, validate_tool_results=False) as client:

        async def lane(calls: Iterator[int]) -> None:
            for _ in calls:
                result = await client.call_tool("add", {"a": 2, "b": 3})
                require(result.structured_content == {"result": 5}, "the MCP server is wrong")

        await lane(iter(range(100)))
        calls, began = iter(range(count)), time.perf_counter()
        await asyncio.gather(*(lane(calls) for _ in range(load.IN_FLIGHT)))
        return count / (time.perf_counter() - began)
