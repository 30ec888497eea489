"""Durable calls over HTTP and MCP, and what it costs to have their port open."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from statistics import mean

from benchmarks import load, servers
from benchmarks.measure import Row, Scale, compare, interleave, rows
from benchmarks.servers import Server
from benchmarks.wire import Measurement

_Load = Callable[[Server, int], Measurement]


def http(scale: Scale) -> Iterator[Row]:
    """The target is 0.6 of gRPC's rate."""
    with servers.kernel(http=True) as kernel:
        contenders: dict[str, tuple[Server, _Load]] = {
            "gRPC": (kernel, lambda server, count: load.execute(server, "add", count)),
            "Connect, JSON": (kernel, load.connect_json),
            "Connect, binary": (kernel, load.connect_binary),
        }
        yield from _rates_and_cpu(scale, contenders)


def mcp(scale: Scale) -> Iterator[Row]:
    """The target is 0.6 of the rate of the SDK's own server, which stores nothing."""
    with (
        servers.python_server(servers.HERE / "mcp_peer.py", "http") as peer,
        servers.kernel(http=True) as kernel,
    ):
        contenders: dict[str, tuple[Server, _Load]] = {
            "MCP SDK": (peer, load.mcp_peer),
            "/mcp, with keys": (kernel, load.mcp),
            "/mcp, asking for progress": (kernel, partial(load.mcp, wants_progress=True)),
        }
        yield from _rates_and_cpu(scale, contenders)


def http_port(scale: Scale) -> Iterator[Row]:
    """The server's own memory, and the time from its launch to its first answer."""

    def mebibytes(*loads: _Load) -> float:
        with servers.kernel(http=bool(loads)) as kernel:
            for run in loads:
                run(kernel, 1)
            return kernel.mebibytes()

    sizes: dict[str, Callable[[], float]] = {
        "port off": mebibytes,
        "port on, after a call over HTTP": partial(mebibytes, load.connect_json),
        "port on, after a call over MCP": partial(mebibytes, load.mcp),
    }
    yield from compare(replace(scale, rounds=1), "MiB", sizes)
    launches: dict[str, Callable[[], float]] = {
        "port off": servers.seconds_to_answer,
        "port on": partial(servers.seconds_to_answer, http=True),
    }
    yield from compare(scale, "s", launches)


def _rates_and_cpu(scale: Scale, contenders: Mapping[str, tuple[Server, _Load]]) -> Iterator[Row]:
    """The server's processor time is steadier than its rate when the machine has other work."""
    count = scale.of(3000)
    cpu: dict[str, list[float]] = {name: [] for name in contenders}

    def rate(name: str) -> float:
        server, run = contenders[name]
        before = sum(server.cpu_seconds())
        measurement = run(server, count)
        cpu[name].append((sum(server.cpu_seconds()) - before) * 1e6 / count)
        return load.rate(measurement)

    for server, warm_up in contenders.values():
        warm_up(server, count)
    # Many short rounds, because the machine's own speed drifts from second to second.
    rates = {name: partial(rate, name) for name in contenders}
    yield from rows("calls/s", interleave(replace(scale, rounds=3 * scale.rounds), rates))
    # These have no ratios, because a very short round can take less than one tick of the clock.
    for name, spent in cpu.items():
        yield Row(f"{name}: CPU for a call", f"{mean(spent):.0f} µs")
