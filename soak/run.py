"""Soaks each store for so many calls and faults. The seed fixes the choices, not the timing."""

import argparse
import asyncio
import gc
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, aclosing
from functools import partial
from itertools import cycle, product
from pathlib import Path

import psutil

from benchmarks.postgres import Cluster
from soak import checkers, endpoints, writers
from soak.checkers.isolation import probes_outside_faults
from soak.checkers.usage import FEWEST_SAMPLES, describe, early_and_late
from soak.deployment import (
    LEASE,
    OUTSIDE_CHARGES,
    PROBING_TENANT,
    QUIET_TENANTS,
    RETENTION,
    Deployment,
)
from soak.faults import Faults
from soak.forks import PROCESSES
from soak.history import History
from soak.noise import NoisyTenant
from soak.operator import Operator
from soak.probes import Prober
from soak.replicas import Replica, is_running
from soak.reports import ReportReader
from soak.tenant import Tenant
from soak.workload import Lane, ModelLane
from toolkernel import ToolReconciling

_LANES, _MODELS = 16, 6
_FULL_SIZE = 20_000
_STEP_TIMEOUT = 120
_FINAL_RETENTION = 0.5
_TIME_TO_PRUNE = 60
# No fault after this share of the run ends a server, so that any growth in one can be seen.
_SERVERS_ARE_SPARED_AFTER = 0.6


class Soak:
    def __init__(
        self, deployment: Deployment, cluster: Cluster | None, history: History, seed: int
    ) -> None:
        self.history = history
        self._deployment = deployment
        self._seed = seed
        self._replicas = [Replica(deployment, name, history) for name in ("ab" if cluster else "a")]
        addresses = [replica.address for replica in self._replicas]
        sockets = [replica.http_socket for replica in self._replicas]
        self._working = [Tenant(name, addresses, history, sockets) for name in QUIET_TENANTS]
        probing = Tenant(PROBING_TENANT, addresses, history)
        self._tenants = [*self._working, probing]
        self._noisy = NoisyTenant(addresses, seed)
        self._operator = Operator(addresses, history, seed)
        self._prober = Prober(probing, self._replicas, deployment.directory, history)
        self._faults = Faults(self._replicas, cluster, history, self._prober.await_recovery, seed)

    async def run(self, calls: int, faults: int) -> None:
        self._deployment.configure()
        os.environ["SOAK_REPORTS"] = str(self._deployment.reports)
        async with AsyncExitStack() as stack:
            reports = stack.enter_context(ReportReader(self._deployment.reports, self.history))
            reports.enlarge()
            for replica in self._replicas:
                for link in replica.links.values():
                    stack.callback(link.close)
                stack.push_async_callback(replica.stop, signal.SIGKILL)
            for tenant in self._tenants:
                await stack.enter_async_context(aclosing(tenant))
            await stack.enter_async_context(aclosing(self._noisy))
            await stack.enter_async_context(aclosing(self._operator))
            await asyncio.gather(*(replica.start() for replica in self._replicas))
            if self._deployment.is_on_postgres:
                writers.start_recording(self._deployment.store)
            await self._load(reports, calls, faults)
            if self._deployment.is_on_postgres:
                self.history.writers = writers.read(self._deployment.store)
            await self._search_and_prune()
        self.history.charges.update(self._deployment.charges())
        descendants = [process for replica in self._replicas for process in replica.descendants]
        self.history.doomed += len(descendants)
        _, left = psutil.wait_procs(descendants, timeout=3)
        self.history.survivors += filter(is_running, (process.pid for process in left))

    async def _load(self, reports: ReportReader, calls: int, faults: int) -> None:
        seeds = (f"{self._seed}/{number}" for number in range(_LANES))
        keeps_state = not self._deployment.is_on_postgres
        lanes: list[Lane | ModelLane] = [
            Lane(self._working, self.history, reports, seed, keeps_state=keeps_state)
            for seed in seeds
        ]
        addresses = [replica.address for replica in self._replicas]
        has_acted = partial(self._has_acted, reports)
        lanes += [
            ModelLane(tenant, addresses, self.history, has_acted, f"{self._seed}/model{number}")
            for number, tenant in zip(range(_MODELS), cycle(self._working))
        ]
        async with asyncio.TaskGroup() as group:
            endless = [group.create_task(replica.supervise()) for replica in self._replicas]
            endless += [group.create_task(replica.measure()) for replica in self._replicas]
            endless += [group.create_task(tenant.watch()) for tenant in self._tenants]
            reader = group.create_task(self._read_back_before_pruning())
            work = [group.create_task(lane.run()) for lane in lanes]
            work += [group.create_task(each.run()) for each in (self._prober, self._operator)]
            await self._disturb(calls, faults)
            self._prober.stopping = self._operator.stopping = True
            for lane in lanes:
                lane.stopping = True
            await asyncio.wait(work, timeout=RETENTION / 2)  # The checkers find what is left.
            for task in (reader, *work):
                task.cancel()
            for tenant in self._tenants:
                await tenant.read_back()
                await tenant.await_watcher(RETENTION / 2)
            await self._await_the_webhook()
            for task in endless:
                task.cancel()

    def _has_acted(self, reports: ReportReader, mark: str) -> bool:
        if self.history.tools[self.history.sent[mark].tool_name].is_silent:
            return mark in self._deployment.charges()
        reports.read()
        return self.history.has_acted(mark)

    async def _await_the_webhook(self) -> None:
        due, deadline = set(self.history.due_posts()), time.time() + RETENTION / 4
        while due.difference(self.history.posts or ()) and time.time() < deadline:
            await asyncio.sleep(0.05)

    async def _disturb(self, calls: int, faults: int) -> None:
        """A fault excuses delays, so each noisy load first runs without any."""
        chance, loads = random.Random(self._seed), self._noisy.loads
        struck, warm_up = 0, list(loads)
        for load in loads:
            async with asyncio.timeout(_STEP_TIMEOUT):
                await self._noisy.send(load)
        life = FEWEST_SAMPLES if calls >= _FULL_SIZE else 0
        while len(self.history.sent) < calls or struck < faults or self._shortest_life() < life:
            async with asyncio.timeout(_STEP_TIMEOUT):
                is_late = struck >= faults * _SERVERS_ARE_SPARED_AFTER
                if is_late and warm_up:
                    # A server keeps some memory from its first load of a kind, which is not growth.
                    noise = [self._noisy.send_to_each_replica(warm_up.pop())]
                else:
                    # A load goes with every third fault, and the rest of it runs after the fault.
                    noise = [self._noisy.send(chance.choice(loads))] if struck % 3 == 2 else []
                await asyncio.gather(self._faults.strike(spares_servers=is_late), *noise)
            struck += 1

    def _shortest_life(self) -> int:
        """Return how many samples have been taken of the youngest server."""
        return min(len(self.history.usage.get(each.process.pid, ())) for each in self._replicas)

    async def _read_back_before_pruning(self) -> None:
        while True:
            await asyncio.sleep(RETENTION / 4)
            for tenant in self._tenants:
                await tenant.read_back()

    async def _search_and_prune(self) -> None:
        """Search the store for secrets, and then read old events while a server prunes them all.

        A soak that lasts longer than the retention has also pruned under load and faults.
        """
        cursors = {tenant: self._recent_cursor(tenant) for tenant in self._working}
        for tenant, cursor in cursors.items():
            await tenant.reread(cursor, RETENTION)
        await asyncio.gather(*(replica.stop(signal.SIGKILL) for replica in self._replicas))
        self.history.places_with_secret += self._deployment.places_with(self.history.secret)
        self._deployment.configure(retention=_FINAL_RETENTION, key_retention=_FINAL_RETENTION)
        await asyncio.gather(*(replica.start() for replica in self._replicas))
        async with asyncio.timeout(_STEP_TIMEOUT):
            for tenant, cursor in cursors.items():
                while await tenant.reread(cursor, _FINAL_RETENTION):
                    await asyncio.sleep(0.05)
        began = time.time()
        while (
            left := self._deployment.expired_rows(began)
        ) and time.time() < began + _TIME_TO_PRUNE:
            await asyncio.sleep(0.2)
        self.history.leftovers = left

    def _recent_cursor(self, tenant: Tenant) -> int:
        """Return a cursor among the events that are recent enough to be kept."""
        events = self.history.stored[tenant.name]
        return events[-min(len(events) // 2, 2000)].sequence


def _summarise(store: str, history: History, seconds: float) -> None:
    outcomes = Counter(str(call.result.outcome) for call in history.calls.values() if call.result)
    ends = Counter(str(ends[-1].state) for ends in history.runs.values() if ends)
    faults = Counter(str(fault.kind) for fault in history.faults)
    probes = probes_outside_faults(history)
    print(f"{store}: {len(history.calls):,} calls in {seconds:.0f} s {dict(outcomes)}")
    print(f"  answers over each transport {dict(history.transports)}")
    print(f"  {len(history.batches):,} batches, {len(history.runs):,} runs {dict(ends)}")
    print(f"  {faults.total()} faults {dict(faults)}")
    payments = [call for call in history.calls.values() if call.tool.is_reconciled]
    asked = sum(any(isinstance(e, ToolReconciling) for e in call.events) for call in payments)
    print(f"  {len(payments):,} payments, {asked} reconciled")
    ordered = [call for call in history.calls.values() if call.sent.order]
    borrowed = sum(call.has_borrowed for call in ordered)
    print(
        f"  {len(history.orders):,} orders in {len(ordered):,} calls, {borrowed} results borrowed"
    )
    print(f"  {len(history.replays):,} operator's rounds, {len(history.posts or ()):,} posts")
    if probes:
        slowest = max(probe.answered - probe.sent - probe.machine_delay for probe in probes)
        print(f"  outside faults, the server took at most {slowest:.2f} s for a probe")
    for early, late in early_and_late(history):
        print(f"  a server that lived long went from {describe(early)} to {describe(late)}")


def _evidence(history: History, violations: str) -> str:
    """Give each named call's events and reports, and every fault. The store is pruned by now."""
    calls = (call for name, call in history.calls.items() if f" {name} " in violations)
    lines = []
    for call in calls:
        lines += [f"{history.writer_of(call, event)} {event!r}" for event in call.events]
        lines += map(repr, call.reports)
    return "\n".join([*lines, *map(repr, history.faults)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=["sqlite", "postgres"], help="both by default")
    parser.add_argument("--seed", type=int, nargs="+", default=[1])
    parser.add_argument("--calls", type=int, default=_FULL_SIZE)
    parser.add_argument("--faults", type=int, default=50)
    options = parser.parse_args()
    gc.set_threshold(100_000)  # The history only grows, and collections would delay the probes.
    PROCESSES.set_forkserver_preload(
        ["soak.preloaded", "soak.operator", "soak.faults", "soak.checkers"]
    )
    stores = [options.store] if options.store else ["sqlite", "postgres"]
    for seed, store in product(options.seed, stores):
        directory = Path(tempfile.mkdtemp(prefix="toolkernel-soak-", dir="/var/tmp"))
        began = time.time()
        with ExitStack() as stack:
            cluster = stack.enter_context(Cluster()) if store == "postgres" else None
            location = cluster.new_database() if cluster else "toolkernel.db"
            posts: list[int] = []
            url = stack.enter_context(endpoints.serving(posts, directory / OUTSIDE_CHARGES))
            deployment = Deployment(directory, location, url)
            history = History(lease=LEASE if cluster else None, posts=posts)
            soak = Soak(deployment, cluster, history, seed)
            asyncio.run(soak.run(options.calls, options.faults))
        _summarise(f"{store}, seed {seed}", history, time.time() - began)
        verdicts = checkers.judge(history)
        for verdict in verdicts:
            print(f"  {verdict}", *verdict.violations[:5], sep="\n    ", flush=True)
        if lines := [f"{v.checker}: {each}\n" for v in verdicts for each in v.violations]:
            (directory / "violations.txt").write_text(text := "".join(lines), "utf-8")
            (directory / "evidence.txt").write_text(_evidence(history, text), "utf-8")
            sys.exit(f"every violation, and the servers' log, are in {directory}")
        shutil.rmtree(directory)


if __name__ == "__main__":
    main()
