"""What a coding agent's tools cost: a sandbox, and live output."""

import multiprocessing
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks import servers
from benchmarks.measure import Row, Scale, compare, interleave, require, rows
from benchmarks.postgres import Cluster
from toolkernel import Client, ToolCall

_BACKENDS = ("bubblewrap", "landlock")
_SH = '[[executors]]\nkind = "command"\nname = "sh"\nargv = ["sh", "-c", "{script}"]\n'


def sandbox(scale: Scale) -> Iterator[Row]:
    """The median time of a call to `true`, one at a time."""
    with TemporaryDirectory(dir=servers.scratch()) as workspace:
        config = f'server.workspace_root = "{workspace}"\n'
        for name in ("plain", *_BACKENDS):
            config += f'[[executors]]\nkind = "command"\nname = "{name}"\nargv = ["true"]\n'
            config += f'sandbox.backend = "{name}"\n' * (name in _BACKENDS)
        with servers.kernel(config) as server, Client(server.address) as client:
            timing = partial(_median_call, client, scale.of(100, least=5))
            yield from compare(scale, "ms", {n: partial(timing, n) for n in ("plain", *_BACKENDS)})


def live_output(scale: Scale) -> Iterator[Row]:
    with servers.kernel(_SH) as server, Client(server.address) as client:
        yield Row("a line's delay, SQLite", _delay(client, client, scale))
        size = scale.of(100_000_000)
        calls = {
            "another call's median time, alone": partial(_beside, server, "sleep 1"),
            f"beside {size:,} bytes of output": partial(_beside, server, _print(size)),
        }
        yield from rows("ms", interleave(scale, calls))
        yield Row("the server's peak memory", f"{server.peak_mebibytes():.0f} MiB")
    with Cluster() as cluster, _replica(store := cluster.new_database()) as a, _replica(store) as b:
        yield Row("a line's delay, from another replica", _delay(a, b, scale))


def _median_call(client: Client, count: int, tool_name: str) -> float:
    return statistics.median(_time_a_call(client, tool_name, {}) for _ in range(count))


def _time_a_call(client: Client, tool_name: str, input: dict[str, int]) -> float:
    began = time.perf_counter()
    result = client.execute(tool_name, input)
    require(result.is_success, result.content)
    return 1000 * (time.perf_counter() - began)


@contextmanager
def _replica(store: str) -> Iterator[Client]:
    with (
        servers.kernel(f'server.store = "{store}"\n{_SH}') as server,
        Client(server.address) as client,
    ):
        yield client


def _delay(writer: Client, reader: Client, scale: Scale) -> str:
    """Each line holds the time at which it was written."""
    script = f"for n in $(seq {scale.of(100, least=3)}); do sleep 0.07; date +%s.%N; done"
    call = writer.submit(ToolCall.of("sh", {"script": script}), wait=False).call
    delays = [
        1000 * (time.time() - float(line))
        for piece in reader.stream_output(call.id)
        for line in piece.data.split()
    ]
    return f"{statistics.median(delays):.0f} ms, at most {max(delays):.0f}"


def _print(size: int) -> str:
    return f"yes {'x' * 99} | head -c {size}"


def _beside(server: servers.Server, script: str) -> float:
    """The reader has its own process, so that the timed calls never wait for its GIL."""
    with Client(server.address) as client:
        call = client.submit(ToolCall.of("sh", {"script": script}), wait=False).call
        spawn = multiprocessing.get_context("spawn")
        (reader := spawn.Process(target=_read_all, args=(server.address, call.id))).start()
        times = []
        while reader.is_alive():
            times.append(_time_a_call(client, "add", {"a": 2, "b": 3}))
            time.sleep(0.01)
        result = client.get_call(call.id).result
        require(bool(result and result.is_success and not reader.exitcode), "the command failed")
    return statistics.median(times)


def _read_all(address: str, id: str) -> None:
    with Client(address) as client:
        for _ in client.stream_output(id):
            pass
