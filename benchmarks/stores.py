"""What the store costs: on PostgreSQL, when it is large, and while it is pruned."""

import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

import psutil
import psycopg

from benchmarks import load, servers
from benchmarks.measure import Row, Scale, compare, require
from benchmarks.postgres import Cluster
from toolkernel import Client, Refusal, RefusedError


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


def postgres(scale: Scale) -> Iterator[Row]:
    count = scale.of(6000)
    with Cluster() as cluster:
        url = cluster.new_database()
        with servers.kernel() as embedded, servers.kernel(f'[server]\nstore = "{url}"') as shared:
            load.execute_rate(shared, "add", scale.of(1000))
            before = _costs(cluster, url)
            rates = {"SQLite": embedded, "PostgreSQL": shared}
            yield from compare(
                scale,
                "calls/s",
                {n: partial(load.execute_rate, s, "add", count) for n, s in rates.items()},
            )
            spent = [
                (b - a) / (count * scale.rounds)
                for a, b in zip(before, _costs(cluster, url), strict=True)
            ]
    yield Row("the database's CPU", f"{spent[0] * 1e6:,.0f} µs/call")
    yield Row("its write-ahead log", f"{spent[1]:,.0f} B/call")
    yield Row("its tables and indexes", f"{spent[2]:,.0f} B/call")
    yield Row("its commits", f"{spent[3]:.2f} /call")


def _costs(cluster: Cluster, url: str) -> list[float]:
    postmaster = psutil.Process(
        int((cluster.directory / "data/postmaster.pid").read_text().split()[0])
    )
    seconds = 0.0
    for process in (postmaster, *postmaster.children()):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    with psycopg.connect(url) as connection:
        [figures] = connection.execute(
            "SELECT pg_current_wal_lsn() - '0/0', pg_database_size(current_database()), "
            "(SELECT sum(last_commit) FROM owners)"
        )
    return [seconds, *map(float, figures)]


def large_store(scale: Scale) -> Iterator[Row]:
    count, sizes = scale.of(6000), (scale.of(100_000), scale.of(1_000_000))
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
        rates = {name: partial(load.execute_rate, k, "add", count) for name, k in kernels.items()}
        yield from compare(scale, "calls/s", rates)
        yield from compare(
            scale, "MiB", {f"{name}: memory": k.mebibytes for name, k in kernels.items()}
        )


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
        yield Row(f"the file, after {more:,} new calls", f"{store.stat().st_size / size:.3f} x")


def _is_pruned(client: Client) -> bool:
    try:
        client.get_call("last")
    except RefusedError as error:
        return error.code is Refusal.NOT_FOUND
    return False


def _filled(store: Path, count: int, age: int = 0) -> str:
    """A config whose store has copies of one real call, with keys like those of the load."""
    config = f'[server]\nstore = "{store}"'
    with servers.kernel(config) as kernel, Client(kernel.address) as client:
        require(client.execute("add", {"a": 2, "b": 3}, id="last").is_success, "the call failed")
    with closing(sqlite3.connect(store)) as sql:
        sql.executescript(f"""
            PRAGMA cache_size = -1000000; BEGIN;
            CREATE TEMP TABLE copies AS
                WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n LIMIT {count - 1})
                SELECT i, 'session-' || (i % {len(load.SESSIONS)}) AS session,
                    'call_' || lower(hex(randomblob(12))) AS new_id FROM n;
            UPDATE events SET sequence = sequence + {2 * count}, at = at - {age * 10**6};
            UPDATE calls SET position = position + {2 * count};
            CREATE TEMP TABLE call AS SELECT * FROM calls;
            CREATE TEMP TABLE steps AS SELECT * FROM events;
            INSERT INTO calls
                SELECT scope, session, turn, new_id, 2 * i - 1, tool_name, created_at, state,
                    finished, owner, inherited, revision, cancel_reason, status, result, request,
                    unresolved
                FROM copies, call;
            INSERT INTO events
                SELECT scope, sequence - {2 * count} + 2 * i - 2, session, turn, new_id, kind, at,
                    fraction, decided, step, note
                FROM copies CROSS JOIN steps;
            COMMIT;
        """)
    return config
