"""Crashes and drains a server after each commit of a scenario in turn, and checks every promise."""

import asyncio
import time
from contextlib import aclosing
from itertools import count

import psycopg
import pytest

from soak.checkers import violations
from soak.deployment import Deployment
from soak.history import Fault, FaultKind, History
from soak.reports import ReportReader
from soak.tenant import Tenant
from tests.crash.scenarios import (
    FEWEST_COMMITS,
    SURE_TO_SUCCEED,
    a_batch_in_order,
    a_payment_with_a_reconciler,
)
from tests.support import commit_switch, sampling
from tests.support.servers import Server
from toolkernel import RunState

# The simulation sweeps every scenario whole, so `make test` needs only a few on real processes.
SCENARIOS = sampling.size(
    whole=list(FEWEST_COMMITS), sample=[a_payment_with_a_reconciler, a_batch_in_order]
)
STRIDE = sampling.size(whole=1, sample=7)
FAULTS = {"SIGKILL": (FaultKind.KILL_SERVER, -9), "SIGTERM": (FaultKind.RESTART_SERVER, 0)}


class Sweep:
    """Runs a scenario once for each of its commits, on one store and with one history."""

    def __init__(self, directory, signal_name):
        store = Server.cluster.new_database() if Server.cluster else "toolkernel.db"
        self.history = History(lease=60 if Server.cluster else None)
        self._deployment = Deployment(directory, store)
        self._signal_name = signal_name
        self._tenant = Tenant("acme", [self._deployment.address("a")], self.history)
        config = self._deployment.configure(retention=3600, lease=60)
        # No scenario needs a worker process, and a server starts sooner without one.
        config.write_text(f'{config.read_text()}[tools."*"]\nisolation = "inline"\n')

    async def run(self, scenario):
        fewest, seed = FEWEST_COMMITS[scenario], f"{scenario.__name__} {self._signal_name}"
        first = 1 + sampling.skipped(seed, at_most=min(STRIDE, fewest) - 1)
        self.fewest_faults = len(range(first, fewest + 1, STRIDE))
        with ReportReader(self._deployment.reports, self.history):
            self._server = commit_switch.start_server(self._deployment)
            try:
                async with aclosing(self._tenant), asyncio.TaskGroup() as group:
                    watcher = group.create_task(self._tenant.watch())
                    for commit in count(first, STRIDE):
                        restart = group.create_task(self._restart_after_exit())
                        if not await self._is_signalled(scenario, commit):
                            break
                        await restart
                    await self._tenant.read_back()
                    await self._tenant.await_watcher(30)
                    watcher.cancel()
                    restart.cancel()
            finally:
                self._server.kill()
                self._server.join()
        self.history.charges.update(self._deployment.charges())
        self.history.places_with_secret += self._deployment.places_with(self.history.secret)

    def violations(self):
        found = violations(self.history).items()
        return [f"{self._signal_name}, {name}: {each}" for name, some in found for each in some]

    async def _is_signalled(self, scenario, commit):
        """False means that the scenario has fewer commits, and ran without a fault."""
        await self._tenant.clients[0].list_tools()  # The server must have opened its store.
        switch = self._deployment.directory / "switch"
        (draft := switch.with_suffix(".new")).write_text(f"{self._signal_name} {commit}")
        draft.rename(switch)
        await scenario(self._tenant, self._tenant.clients[0])
        try:
            switch.unlink()
        except FileNotFoundError:
            return True
        return False

    async def _restart_after_exit(self):
        loop, exited = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._server.sentinel, exited.set)
        try:
            await exited.wait()
        finally:
            loop.remove_reader(self._server.sentinel)
        kind, exit_code = FAULTS[self._signal_name]
        self._server.join()
        assert self._server.exitcode == exit_code, self._deployment.log.read_text()
        began, now = float((self._deployment.directory / "signalled").read_text()), time.time()
        self.history.faults.append(Fault(kind, began, now, now))
        if self._deployment.is_on_postgres:  # The next server need not wait for the lease to end.
            with psycopg.connect(self._deployment.store) as connection:
                connection.execute("DELETE FROM owners")
        self._server = commit_switch.start_server(self._deployment)


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_a_crash_and_a_drain_after_each_commit(tmp_path_factory, scenario):
    # Each has its own server. They run side by side, because a client waits before it reconnects.
    sweeps = [Sweep(tmp_path_factory.mktemp("commits"), signal_name) for signal_name in FAULTS]
    async with asyncio.TaskGroup() as group:
        for sweep in sweeps:
            group.create_task(sweep.run(scenario))

    found = [each for sweep in sweeps for each in sweep.violations()]
    assert not found, "\n".join(found)
    for sweep in sweeps:
        history = sweep.history
        assert len(history.faults) >= sweep.fewest_faults
        if scenario in SURE_TO_SUCCEED:
            assert {ends[-1].state for ends in history.runs.values()} == {RunState.SUCCEEDED}
