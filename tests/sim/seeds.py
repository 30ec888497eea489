"""Runs seeds of the simulation, and explains those that fail."""

import argparse
import hashlib
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from traceback import format_exception
from typing import NamedTuple

from tests.sim.simulation import simulate
from tests.sim.workload import seeded

SEEDS_IN_MAKE_TEST = 500


class Outcome(NamedTuple):
    seed: int
    violations: list[str]
    trace: str
    digest: str
    """This is a hash of the trace and of every event, answer and report."""

    def __str__(self):
        command = f".venv/bin/python -m tests.sim.seeds --first {self.seed} --count 1 --trace"
        verdict = [f"seed {self.seed} has {len(self.violations)} violations:", *self.violations]
        return "\n".join([self.trace, *verdict, f"to repeat it: {command}"])


def has_orders(seed):
    return seed % 6 == 5


def run_seed(seed):
    """Two seeds in five have an exclusive store."""

    async def script(sim):
        found, history = await seeded(sim, has_orders=has_orders(seed)), sim.history
        seen = repr((sim.trace.entries, history.stored, history.answers, history.reports))
        return Outcome(seed, found, str(sim.trace), hashlib.sha256(seen.encode()).hexdigest())

    try:
        return simulate(script, is_shared=seed % 5 >= 2, seed=seed)
    except Exception as error:
        trace = error.__notes__.pop() if hasattr(error, "__notes__") else ""
        return Outcome(seed, ["".join(format_exception(error))], trace, "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--trace", action="store_true", help="also print the seeds that pass")
    options = parser.parse_args()
    seeds, failures = range(options.first, options.first + options.count), []
    with ProcessPoolExecutor(options.jobs) as pool:
        for outcome in pool.map(run_seed, seeds, chunksize=25):
            if options.trace or (outcome.violations and not failures):
                print(outcome, flush=True)
            elif outcome.violations:
                print(f"seed {outcome.seed}: {outcome.violations[0].splitlines()[0]}", flush=True)
            failures += [outcome.seed] if outcome.violations else []
    print(f"{len(failures)} of {len(seeds):,} seeds have violations")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
