"""One tenant's slowest call, and the server's peak memory, while another does its worst."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import erasing, floods, servers
from benchmarks.measure import Row, Scale, require
from benchmarks.postgres import Cluster
from toolkernel import CallState, Client, ExecutionContext, RunState, ToolCall, ToolFinished

_CONFIG = f"""
[[tokens]]
token = "noisy"
name = "noisy"
scope = "noisy"
roles = ["execute", "watch", "operate"]

[[tokens]]
token = "quiet"
name = "quiet"
scope = "quiet"

[jwt]
issuer = "bench"
audience = "bench"
scope_claim = "sub"
secret = "{floods.JWT_SECRET}"

[[rules]]
when = 'tool == "add" && context.tags.exists(name, name == "forbidden")'
effect = "deny"

[[executors]]
kind = "python"
module = "{servers.HERE / "noisy_tools.py"}"

[[executors]]
kind = "command"
name = "print"
argv = ["sh", "-c", "yes | head -c $0", "{{size}}"]
"""
_Load = Callable[[Client, Scale], None]
_RawLoad = Callable[[servers.Server, Scale], None]


def isolation(scale: Scale) -> Iterator[Row]:
    """Each load has one round, on a server of its own."""
    with Cluster() as cluster:
        for name, load in _LOADS.items():
            loads = [partial(_through_a_client, load)]
            stores = "store.db", cluster.new_database()
            figures = [figure for store in stores for figure in _under(loads, scale, store)]
            yield Row(name, "SQLite {}; PostgreSQL {}".format(*figures))
    yield Row("restart with 400 waiting calls of 2 MB", _restart(scale))


def floods_on_sqlite(scale: Scale) -> Iterator[Row]:
    return _floods(scale, lambda: "store.db")


def floods_on_postgres(scale: Scale) -> Iterator[Row]:
    with Cluster() as cluster:
        yield from _floods(scale, cluster.new_database)


def _floods(scale: Scale, new_store: Callable[[], str]) -> Iterator[Row]:
    """Each load has its own server, unless the launches would take longer than the loads."""
    loads = erasing.LOADS | floods.LOADS
    for names in [list(loads)] if scale.fraction < 0.1 else [[name] for name in loads]:
        yield from map(Row, names, _under([loads[name] for name in names], scale, new_store()))


def _through_a_client(load: _Load, server: servers.Server, scale: Scale) -> None:
    with Client(server.address, token="noisy", reconnect_timeout=600) as noisy:
        load(noisy, scale)


def _under(loads: Sequence[_RawLoad], scale: Scale, store: str) -> list[str]:
    """Return a figure for each load, all from one server."""
    with (
        TemporaryDirectory(dir=servers.scratch()) as directory,
        _serve(directory, store, http=floods.parsing in loads) as server,
    ):
        ours, theirs = multiprocessing.Pipe()
        # The quiet tenant has its own process, so that it never waits for the noisy client's GIL.
        probe = multiprocessing.get_context("spawn").Process(
            target=_probe, args=(server.address, theirs, len(loads)), daemon=True
        )
        probe.start()
        theirs.close()
        ours.recv()
        figures = []
        for load in loads:
            load(server, scale)
            ours.send(None)
            figures.append(f"{ours.recv():.2f} s, {server.peak_mebibytes():.0f} MiB")
        return figures


def _restart(scale: Scale) -> str:
    with TemporaryDirectory(dir=servers.scratch()) as folder:
        with _serve(folder, "store.db") as server, Client(server.address, token="noisy") as noisy:
            for call in _large_calls(scale):
                noisy.submit(call, wait=False)
        began = time.perf_counter()
        with _serve(folder, "store.db") as server, Client(server.address, token="quiet") as quiet:
            _add(quiet)
            return f"SQLite {time.perf_counter() - began:.2f} s, {server.peak_mebibytes():.0f} MiB"


@contextmanager
def _serve(directory: str, store: str, http: bool = False) -> Iterator[servers.Server]:
    file = Path(directory, "toolkernel.toml")
    file.write_text(f'[server]\nstore = "{store}"\ndrain_timeout = 0\n{_CONFIG}', "utf-8")
    command = ["serve", f"--config={file}", "--listen=127.0.0.1:0"]
    command += ["--http=127.0.0.1:0"] if http else []
    with servers.python_server("-m", "toolkernel_server", *command, http=http) as server:
        yield server


def _probe(address: str, harness: Connection, loads: int) -> None:
    with Client(address, token="quiet") as quiet:
        _add(quiet)
        harness.send(None)
        for _ in range(loads):
            slowest = 0.0
            while not harness.poll(0.02):
                began = time.perf_counter()
                _add(quiet)
                slowest = max(slowest, time.perf_counter() - began)
            harness.recv()
            harness.send(slowest)


def _add(quiet: Client) -> None:
    """Its context is large enough that the rule is not evaluated on the event loop."""
    context = ExecutionContext(tags={"note": "x" * 1000})
    result = quiet.execute("add", {"a": 2, "b": 3}, context=context)
    require(result.output == 5, f"the quiet tenant was told: {result.content}")


def _task(id: str, tool_name: str, **fields: Any) -> dict[str, Any]:
    return {"id": id, "tool_name": tool_name, **fields}


def _fail(noisy: Client, plans: list[dict[str, Any]], **options: Any) -> None:
    with ThreadPoolExecutor(len(plans)) as threads:
        runs = list(threads.map(lambda plan: noisy.plans.run(plan, **options), plans))
    require(all(run.state is RunState.FAILED for run in runs), "a run passed its bounds")


def _repeated_output(noisy: Client, scale: Scale) -> None:
    first = _task("a", "produce", input={"size": scale.of(15_000_000)})
    second = _task("b", "ignore", input_from={f"n{n}": "outputs.a" for n in range(68)})
    _fail(noisy, [{"tasks": [first, second], "edges": [{"from": "a", "to": "b"}]}])


def _growing_string(noisy: Client, scale: Scale) -> None:
    text = '"a"' + '.replace("a", "aaaaaaaaaa")' * 12
    _fail(noisy, [{"tasks": [_task("a", "ignore", input_from={"text": text})]}])


def _slow_expressions(noisy: Client, scale: Scale) -> None:
    slow = "context.n.all(a, context.text.lowerAscii().split('').size() > 0)"
    plan = {"tasks": [_task("a", "ignore", verify=slow)]}
    _fail(noisy, [plan] * scale.of(40, 1), facts={"n": [0] * 5000, "text": "x" * 500_000})


def _masking(noisy: Client, scale: Scale) -> None:
    calls = [
        ToolCall.of("hide", {"hidden": "x" * scale.of(200_000)}),
        ToolCall.of("hide", {"items": [1] * scale.of(330_000)}),
    ]
    context = ExecutionContext(assistant_message="x" * 200_000 + "y…")
    events = noisy.watch()
    noisy.execute_batch(calls, context=context)
    endings = (event for event in events if isinstance(event, ToolFinished))
    require(all(next(endings).result.is_success for _ in calls), "a masked call failed")
    result = noisy.execute("produce", {"size": scale.of(36_000_000)}, secrets={"key": "hush-hush"})
    require(result.content.endswith("x[redacted]"), "the secret was not masked")


def _large_calls(scale: Scale) -> list[ToolCall]:
    call = ToolCall.of("block", {"pad": "x" * 2_000_000}, session_id="s")
    return [call] * scale.of(400, 4)


def _waiting_inputs(noisy: Client, scale: Scale) -> None:
    calls = _large_calls(scale)
    with ThreadPoolExecutor(len(calls)) as threads:
        events = noisy.watch(kinds=["tool_queued"])  # type: ignore[list-item]
        replies = [threads.submit(noisy.submit, call) for call in calls]
        for _ in calls[1:]:
            next(events)
        noisy.cancel(session_id="s")
        require(all(each.result().result for each in replies), "a call has no result")


def _large_outputs(tool_name: str, size: Callable[[int], object]) -> _Load:
    def load(noisy: Client, scale: Scale) -> None:
        call = ToolCall.of(tool_name, {"size": size(scale.of(200_000_000))})
        results = noisy.execute_batch([call] * 3)
        require(all(each.is_success and each.output_artifact for each in results), "one failed")

    return load


def _at_the_limit(noisy: Client, scale: Scale) -> None:
    """The batches fill the scope, so that the plans' tasks must wait for room."""
    size = scale.of(1000, 2)
    plan = {"tasks": [_task(f"t{n}", "block") for n in range(size)]}
    batch = [ToolCall.of("block", session_id="s")] * size
    with ThreadPoolExecutor(18) as threads:
        list(threads.map(lambda _: noisy.submit_batch(batch, wait=False), range(18)))
    ids = [noisy.plans.run(plan, wait=False).run_id for _ in range(2)]
    noisy.cancel(session_id="s")
    for id in ids:
        noisy.plans.cancel(id)
    while noisy.list_calls(states=[CallState.PENDING], page_size=1).calls:
        time.sleep(0.2)


_LOADS: dict[str, _Load] = {
    "a 15 MB output, named 68 times": _repeated_output,
    "a string that grows to gigabytes": _growing_string,
    "40 plans with slow expressions": _slow_expressions,
    "large values to mask, and a watcher": _masking,
    "400 waiting calls of 2 MB, then cancelled": _waiting_inputs,
    "three 200 MB outputs from workers": _large_outputs("produce", int),
    "three 200 MB outputs from commands": _large_outputs("print", lambda n: str(n * 2 // 3)),
    "20,000 waiting calls, then cancelled": _at_the_limit,
}
