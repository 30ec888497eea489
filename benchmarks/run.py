"""Runs the benchmarks that are named, or all."""

import argparse
from pathlib import Path

from benchmarks import (
    chart,
    clients,
    coding,
    isolation,
    planning,
    replicas,
    stores,
    strain,
    tenants,
    throughput,
    transports,
)
from benchmarks.measure import Scale

_ALL = (
    *(throughput.execute, clients.clients, throughput.latency, throughput.documents),
    *(throughput.cpu, throughput.dbos, tenants.fairness),
    *(throughput.policy, throughput.mcp_tool, planning.plans),
    *(transports.http, transports.mcp, transports.http_port),
    *(coding.sandbox, coding.live_output),
    *(replicas.postgres, replicas.replicas, stores.slow_disk, stores.large_store, stores.pruning),
    stores.indexing,
    *(strain.watchers, strain.in_flight, strain.sizes, strain.launch, isolation.isolation),
    *(isolation.floods_on_sqlite, isolation.floods_on_postgres),
)
BENCHMARKS = {each.__name__: each for each in _ALL}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="a fraction of the full sizes")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw `execute` there, as SVG")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark named {unknown.pop()}")
    for name in options.names or BENCHMARKS:
        print(f"\n{name}", flush=True)
        rows = []
        for row in BENCHMARKS[name](Scale(options.rounds, options.scale)):
            print(f"  {row}", flush=True)
            rows.append(row)
        if options.chart and name == "execute":
            shown = [row for row in rows if row.against == "bare echo"]
            title = "Calls a second with 32 in flight, as a share of a bare gRPC echo's"
            options.chart.write_text(chart.svg(title, shown), "utf-8")


if __name__ == "__main__":
    main()
