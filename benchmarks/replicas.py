"""What calls cost on PostgreSQL, with one replica and with several."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from operator import sub

import psutil
import psycopg

from benchmarks import load, servers
from benchmarks.measure import Row, Scale, compare, rows
from benchmarks.postgres import Cluster

_COUNTS = (1, 2, 4)
_TOKENS = "".join(
    f'[[tokens]]\ntoken = "{n}"\nname = "{n}"\nscope = "{n}"\n' for n in range(max(_COUNTS))
)
_COSTS = (("CPU", 1e6, "µs"), ("log", 1, "B"), ("tables", 1, "B"), ("commits", 1, ""))


def postgres(scale: Scale) -> Iterator[Row]:
    count, scale = scale.of(3000), replace(scale, rounds=2 * scale.rounds)
    with (
        Cluster() as cluster,
        servers.kernel() as embedded,
        servers.kernel(f'[server]\nstore = "{cluster.new_database()}"') as shared,
    ):
        load.execute_rate(shared, "add", count)
        kernels = {"SQLite": embedded, "PostgreSQL": shared}
        rates = {name: partial(load.execute_rate, k, "add", count) for name, k in kernels.items()}
        yield from compare(scale, "calls/s", rates)


def replicas(scale: Scale) -> Iterator[Row]:
    """Each number of replicas has a cluster of its own, and each replica is busy with one scope."""
    count = scale.of(4000, least=400)  # With fewer, the clock of the CPU time may not tick.
    with ExitStack() as stack:
        deployments = {}
        for number in _COUNTS:
            url = (cluster := stack.enter_context(Cluster())).new_database()
            config = f'[server]\nstore = "{url}"\n{_TOKENS}'
            kernels = [stack.enter_context(servers.kernel(config)) for _ in range(number)]
            deployments[f"{number} replicas"] = (partial(_costs, cluster, url), kernels)
            _load(kernels, count)
        spent: dict[str, list[list[float]]] = {name: [] for name in deployments}
        for _ in range(scale.rounds):
            for name, (costs, kernels) in deployments.items():
                before = costs()
                _load(kernels, count)
                spent[name].append([each / count for each in map(sub, costs(), before)])
        for place, (cost, factor, unit) in enumerate(_COSTS):
            figures = {f"{n}: {cost}": [factor * r[place] for r in s] for n, s in spent.items()}
            yield from rows(f"{unit}/call", figures)
        before_idling = {name: costs()[0] for name, (costs, _) in deployments.items()}
        time.sleep(seconds := 10 * scale.fraction)
        for name, (costs, _) in deployments.items():
            share = (costs()[0] - before_idling[name]) / seconds
            yield Row(f"{name}: CPU when idle", f"{share:.3f} cores")


def _load(kernels: Sequence[servers.Server], count: int) -> None:
    def send(number: int) -> None:
        load.execute(kernels[number], "add", count // len(kernels), token=str(number))

    with ThreadPoolExecutor(len(kernels)) as threads:
        list(threads.map(send, range(len(kernels))))


def _costs(cluster: Cluster, url: str) -> list[float]:
    """Return the database's totals so far, in the order of `_COSTS`."""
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
