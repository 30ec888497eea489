"""Measures the kernel beside a bare gRPC echo, in interleaved rounds."""

import argparse
import shutil
import sys
from collections.abc import Callable
from statistics import median

from benchmarks import load, servers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--calls", type=int, default=10_000, help="in each round, for each row")
    options = parser.parse_args()
    if not shutil.which("h2load"):
        sys.exit("the benchmark needs h2load; on Debian it is in nghttp2-client")

    with servers.echo() as echo, servers.kernel() as kernel:
        idle = kernel.mebibytes()
        rows: dict[str, Callable[[int], float]] = {
            "bare echo": lambda count: load.echo_rate(echo, count),
            "async tool": lambda count: load.execute_rate(kernel, "add", count),
            "process tool": lambda count: load.execute_rate(kernel, "add_in_process", count),
        }
        for measure in rows.values():
            measure(1000)
        rounds = [
            [measure(options.calls) for measure in rows.values()] for _ in range(options.rounds)
        ]

    print(f"{'':<14}{'calls/s':>8}  of the echo (lowest to highest)")
    for place, name in enumerate(rows):
        ratios = [rates[place] / rates[0] for rates in rounds]
        rate = median(rates[place] for rates in rounds)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{name:<14}{rate:>8,.0f}  {median(ratios):.2f} ({spread})")
    print(f"idle server: {idle:.0f} MiB")


if __name__ == "__main__":
    main()
