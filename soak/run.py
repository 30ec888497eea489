"""Soaks each store for so many calls and faults. The seed fixes the choices, not the timing."""

import argparse
import asyncio
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.postgres import Cluster
from soak.checkers import CHECKERS
from soak.history import History
from soak.replicas import TENANTS, Faults, Replica, is_running
from soak.workload import Workload

_LANES = 12
_SETTLING_TIME = 120


async def soak(
    directory: Path, cluster: Cluster | None, seed: int, calls: int, faults: int
) -> tuple[History, Counter[str]]:
    store, history = cluster.new_database() if cluster else "toolkernel.db", History()
    replicas = [Replica(directory, name, store) for name in ("ab" if cluster else "a")]
    effects = _listen_for_effects(directory / "effects.sock", history)
    workload, chaos = Workload(replicas, history), Faults(replicas, cluster, seed)
    struck: Counter[str] = Counter()
    await asyncio.gather(*(replica.start() for replica in replicas))
    try:
        async with asyncio.TaskGroup() as tasks:
            watchers = [tasks.create_task(workload.watch(tenant)) for tenant in TENANTS]
            lanes = [tasks.create_task(workload.lane(f"{seed}/{n}")) for n in range(_LANES)]
            while len(history.sent) < calls or struck.total() < faults:
                struck[await chaos.strike()] += 1
            workload.stopping = True
            await asyncio.wait(lanes, timeout=_SETTLING_TIME)  # The checkers find what is left.
            for tenant in TENANTS:
                history.stored[tenant] = await workload.read_back(tenant)
            for _ in range(_SETTLING_TIME * 10):
                if all(len(history.watched[t]) >= len(history.stored[t]) for t in TENANTS):
                    break
                await asyncio.sleep(0.1)
            for task in (*watchers, *lanes):
                task.cancel()
    finally:
        await workload.close()
        for replica in replicas:
            await replica.stop(signal.SIGKILL)
    descendants = [process for replica in replicas for process in replica.descendants]
    _, left = psutil.wait_procs(descendants, timeout=3)
    history.survivors += filter(is_running, (process.pid for process in left))
    effects.close()
    return history, struck


def _listen_for_effects(path: Path, history: History) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    listener.bind(str(path))

    def listen() -> None:
        while True:
            mark, pid = listener.recv(100).decode().split()
            history.effects.append((mark, int(pid)))

    threading.Thread(target=listen, daemon=True).start()
    return listener


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=["sqlite", "postgres"], help="both by default")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calls", type=int, default=50_000)
    parser.add_argument("--faults", type=int, default=100)
    options = parser.parse_args()
    for store in [options.store] if options.store else ["sqlite", "postgres"]:
        directory = Path(tempfile.mkdtemp(prefix="toolkernel-soak-", dir="/var/tmp"))
        with ExitStack() as stack:
            cluster = stack.enter_context(Cluster()) if store == "postgres" else None
            run = soak(directory, cluster, options.seed, options.calls, options.faults)
            history, struck = asyncio.run(run)
        outcomes = Counter(str(result.outcome) for result in dict(history.answers).values())
        print(f"{store}: {len(history.sent):,} calls {dict(outcomes)}")
        print(f"  {struck.total()} faults {dict(struck)}")
        violations = {checker.__name__: list(checker(history)) for checker in CHECKERS}
        for promise, found in violations.items():
            print(f"  {promise}: {len(found)} violations", *found[:5], sep="\n    ", flush=True)
        if any(violations.values()):
            sys.exit(f"the servers' log is in {directory}")
        shutil.rmtree(directory)


if __name__ == "__main__":
    main()
