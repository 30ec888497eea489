"""What the store costs: on a slow disk, when it is large, and while it is indexed or pruned."""

import os
import sqlite3
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import load, servers
from benchmarks.measure import Row, Scale, compare, require, rows
from toolkernel import Client, ExecutionContext, Refusal, RefusedError

_TICK = timedelta(microseconds=1)
# Each is given the oldest call and the last of the copies. Most match only the oldest.
_FILTERS: dict[str, Callable[[Any, Any], dict[str, Any]]] = {
    "no filter": lambda oldest, last: {},
    "session_id": lambda oldest, last: {"session_id": oldest.session_id},
    "call_id": lambda oldest, last: {"call_id": oldest.id},
    "tool_name": lambda oldest, last: {"tool_name": oldest.tool_name},
    "states": lambda oldest, last: {"states": ["running", "failed", "timed_out"]},
    "outcomes": lambda oldest, last: {"outcomes": ["timeout"]},
    "effects": lambda oldest, last: {"effects": ["possible"]},
    "unresolved": lambda oldest, last: {"unresolved": True},
    "caller_id": lambda oldest, last: {"caller_id": "first"},
    "created_before": lambda oldest, last: {"created_before": oldest.created_at + _TICK},
    "created_after": lambda oldest, last: {"created_after": last.created_at - _TICK},
}
_LOADS: dict[str, Callable[[servers.Server, int], float]] = {
    "Execute": lambda kernel, count: load.execute_rate(kernel, "add", count),
    "batches of 32": lambda kernel, count: load.batch_rate(kernel, 32, count),
}
# Only a search or an overview then sets the follower going.
_WITHOUT_AN_INDEX = """
import runpy
from toolkernel_server.indexing import index

index.FEW_EVENTS *= 10**9
runpy.run_module("toolkernel_server", run_name="__main__")
"""


def slow_disk(scale: Scale) -> Iterator[Row]:
    def rate(kernel: servers.Server) -> float:
        return load.rate(load.execute(kernel, "add", scale.of(4000, 512), in_flight=256))

    library = servers.scratch() / "slow_syncs.so"
    source = servers.HERE / "slow_syncs.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    with servers.kernel() as fast, servers.kernel(env={"LD_PRELOAD": str(library)}) as slow:
        require(min(load.execute(slow, "add", 5, 1).latencies) > 0.01, "the syncs are not slowed")
        disks = {"this disk": partial(rate, fast), "syncs of 5 ms more": partial(rate, slow)}
        yield from compare(scale, "calls/s", disks)


def indexing(scale: Scale) -> Iterator[Row]:
    """The index gives way to a burst, so each round also counts the time that it needs afterwards.

    That second rate is the one which a server can keep up.
    """

    def seconds_to_catch_up() -> float:
        with Client(indexed.address) as client:
            client.list_calls(page_size=1)  # This connects.
            began = time.perf_counter()
            while client.get_overview().is_incomplete:
                pass
            return time.perf_counter() - began

    count = scale.of(20_000)
    with servers.kernel(program=("-c", _WITHOUT_AN_INDEX)) as bare, servers.kernel() as indexed:
        for name, rate in _LOADS.items():
            without, during, in_all = [], [], []
            for _ in range(scale.rounds):
                without.append(rate(bare, count))
                during.append(rate(indexed, count))
                in_all.append(count / (count / during[-1] + seconds_to_catch_up()))
            rates = {"no index": without, "during the burst": during, "with the catch-up": in_all}
            yield from rows("calls/s", {f"{name}: {label}": own for label, own in rates.items()})


def large_store(scale: Scale) -> Iterator[Row]:
    count, sizes = scale.of(3000), (scale.of(100_000), scale.of(10_000_000))
    with TemporaryDirectory(dir=servers.scratch()) as directory, ExitStack() as stack:
        configs = {f"{n:,} calls": _filled(Path(directory, f"{n}.db"), n) for n in sizes}
        starts = {
            f"{name}: launch": partial(servers.seconds_to_answer, config)
            for name, config in configs.items()
        }
        yield from compare(scale, "s", starts)
        kernels = {
            name: stack.enter_context(servers.kernel(config)) for name, config in configs.items()
        }
        for kernel in kernels.values():  # The copies are indexed first, as their calls would be.
            with Client(kernel.address) as client:
                while client.get_overview().is_incomplete:
                    pass
        rates = {name: partial(load.execute_rate, k, "add", count) for name, k in kernels.items()}
        yield from compare(replace(scale, rounds=2 * scale.rounds), "calls/s", rates)
        largest = list(kernels.values())[-1]
        checks = {
            name: partial(load.execute_rate, largest, tool, count)
            for name, tool in (("repeats run", "add_unchecked"), ("repeats are checked", "add"))
        }
        yield from compare(replace(scale, rounds=2 * scale.rounds), "calls/s", checks)
        clients = {name: stack.enter_context(Client(k.address)) for name, k in kernels.items()}
        for filter in _FILTERS:
            lists = {f"{name}: {filter}": _timer(c, filter) for name, c in clients.items()}
            yield from compare(replace(scale, rounds=5 * scale.rounds), "ms", lists)
        yield from compare(
            scale, "MiB", {f"{name}: memory": k.mebibytes for name, k in kernels.items()}
        )


def _timer(client: Client, name: str) -> Callable[[], float]:
    oldest, last_copy = (client.get_call(id, session_id=id).call for id in ("first", "last"))
    filter = _FILTERS[name](oldest, last_copy)

    def milliseconds() -> float:
        began = time.perf_counter()
        page = client.list_calls(**filter)
        took = time.perf_counter() - began
        require(bool(page.calls or page.next_page_token), f"the filter {name} found nothing")
        return 1000 * took

    return milliseconds


def pruning(scale: Scale) -> Iterator[Row]:
    """One caller goes on, a call at a time, during the pruning and after it."""
    with TemporaryDirectory(dir=servers.scratch()) as directory:
        store = Path(directory, "store.db")
        config = _filled(store, scale.of(500_000), age=30 * 86400)
        size, began = store.stat().st_size, time.perf_counter()
        during: list[float] = []
        with servers.kernel(config) as kernel, Client(kernel.address) as client:
            while not during or not _is_pruned(client):
                during += load.execute(kernel, "add", scale.of(500), 1).latencies
            yield Row("pruned in", f"{time.perf_counter() - began:.0f} s")
            after = load.execute(kernel, "add", scale.of(5000), 1).latencies
            load.batch_rate(kernel, 32, more := scale.of(200_000))
        for name, waits in (("while pruning", during), ("afterwards", after)):
            figures = (median(waits), quantiles(waits, n=100)[-1], max(waits))
            shown = ", ".join(f"{seconds * 1000:.1f}" for seconds in figures)
            yield Row(f"{name}: median, 99%, slowest", f"{shown} ms")
        with closing(sqlite3.connect(store)) as sql:
            pages = "SELECT sum(pgsize) FROM dbstat WHERE name LIKE 'tombstones%'"
            [[each]] = sql.execute(f"SELECT ({pages}) / count(*) FROM tombstones")
        yield Row("a pruned call's tombstone, with its index", f"{each} B")
        yield Row(f"the file, after {more:,} new calls", f"{store.stat().st_size / size:.3f} x")


def _is_pruned(client: Client) -> bool:
    try:
        client.get_call("last", session_id="last")
    except RefusedError as error:
        return error.code is Refusal.NOT_FOUND
    return False


def _filled(store: Path, count: int, age: int = 0) -> str:
    """Return a config whose store has copies of a real call, with keys like those of the load.

    The oldest call is unlike any other, and has timed out. The one that was copied follows its
    copies. The newest keeps its true age, so that a server takes no old store for a wrong clock.
    One in a hundred is in the index that repeats are checked against, as if it were in doubt.
    """
    config = f'[server]\nstore = "{store}"'
    with servers.kernel(config) as kernel, Client(kernel.address) as client:
        context = ExecutionContext(session_id="first", caller_id="first")
        first = client.execute("meet", {"count": 0}, id="first", context=context, timeout=0.01)
        last = client.execute("add", {"a": 2, "b": 3}, id="last", session_id="last")
        client.execute("add", {"a": 2, "b": 3}, id="latest")
        require(first.is_timeout and last.is_success, "a call to fill the store went wrong")
    with closing(sqlite3.connect(store)) as sql:
        query = "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND tbl_name = 'calls'"
        indexes = dict(sql.execute(query))
        # It is far quicker to build the indexes afterwards.
        sql.executescript(f"""
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000;
            {"".join(f"DROP INDEX {name};" for name in indexes)}
            CREATE TEMP TABLE copies AS
                WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n LIMIT {count - 2})
                SELECT i, 'session-' || (i % {len(load.SESSIONS)}) AS session,
                    'call_' || lower(hex(randomblob(12))) AS new_id FROM n;
            UPDATE calls SET kept_from = kept_from - {age * 10**6} WHERE id != 'latest';
            UPDATE events SET sequence = sequence + {2 * count} WHERE id != 'first';
            UPDATE calls SET position = position + {2 * count} WHERE id != 'first';
            CREATE TEMP TABLE call AS SELECT * FROM calls WHERE id = 'last';
            CREATE TEMP TABLE steps AS SELECT * FROM events WHERE id = 'last';
            INSERT INTO calls
                SELECT scope, session, turn, new_id, 2 * i + 2, tool_name, created_at - 1, parent,
                    owner, inherited, state, finished, unresolved, revision, kept_from,
                    cancel_reason, 2 * i + 2, 2 * i + 2, awaited, caller_lost, random(),
                    CASE i % 100 WHEN 0 THEN {2**57} ELSE 0 END, status, labels, result, request,
                    stopped_repeat
                FROM copies, call;
            INSERT INTO events
                SELECT scope, sequence - {2 * count} + 2 * i - 2, session, turn, new_id, kind, at,
                    fraction, decided, step, note
                FROM copies CROSS JOIN steps;
            {";".join(indexes.values())};
            PRAGMA journal_mode = WAL;
        """)
    os.sync()
    return config
