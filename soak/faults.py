"""Injects faults, and records the window of time in which each can explain what happened."""

import asyncio
import random
import resource
import signal
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import psutil

from benchmarks.postgres import Cluster
from soak.deployment import LEASE
from soak.history import Fault, FaultKind, History
from soak.replicas import Link, Replica

_ON_EITHER_STORE = (
    FaultKind.KILL_SERVER,
    FaultKind.RESTART_SERVER,
    FaultKind.KILL_WORKER,
    FaultKind.RELOAD,
    FaultKind.CUT_OFF_CLIENTS,
)
_ON_SQLITE = (*_ON_EITHER_STORE, FaultKind.RESTART_SERVER, FaultKind.FILL_THE_DISK)
_ON_POSTGRES = (
    *_ON_EITHER_STORE,
    FaultKind.FREEZE,
    FaultKind.CRASH_POSTGRES,
    FaultKind.CUT_OFF_DATABASE,
)
_ENDING_A_SERVER = (FaultKind.KILL_SERVER, FaultKind.RESTART_SERVER)


class Faults:
    """Each kind of fault has a method of its name, which returns when it has taken the cause away.

    The method returns the time after which the fault can cut no attempt short. It returns None if
    that is known only once every replica has answered a call again.
    """

    def __init__(
        self,
        replicas: Sequence[Replica],
        cluster: Cluster | None,
        history: History,
        await_recovery: Callable[[], Awaitable[None]],
        seed: int,
    ) -> None:
        self._replicas = replicas
        self._cluster = cluster
        self._history = history
        self._await_recovery = await_recovery
        self._random = random.Random(seed)
        self._due: list[FaultKind] = []

    async def strike(self, *, spares_servers: bool) -> None:
        kinds = _ON_POSTGRES if self._cluster else _ON_SQLITE
        while not self._due or (spares_servers and self._due[-1] in _ENDING_A_SERVER):
            self._due = self._due[:-1] or self._random.sample(kinds, len(kinds))
        await asyncio.sleep(self._random.uniform(0.1, 0.6))
        kind, replica = self._due.pop(), self._random.choice(self._replicas)
        async with replica.lock:
            began = time.time()
            ended = await getattr(self, kind)(replica)
        await self._await_recovery()
        recovered = time.time()
        victim = replica.name if self._cluster and kind is not FaultKind.CRASH_POSTGRES else ""
        self._history.faults.append(Fault(kind, began, ended or recovered, recovered, victim))

    async def kill_server(self, replica: Replica) -> float:
        return await _restart(replica, signal.SIGKILL)

    async def restart_server(self, replica: Replica) -> float:
        return await _restart(replica, signal.SIGTERM)

    async def kill_worker(self, replica: Replica) -> None:
        while replica.process.poll() is None:
            for child in psutil.Process(replica.process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    if "python.worker" in " ".join(child.cmdline()):
                        child.kill()
                        # Until the server has reaped the worker, it may still hand it a call.
                        while child.is_running():
                            await asyncio.sleep(0.01)
                        return
            await asyncio.sleep(0.05)

    async def reload(self, replica: Replica) -> None:
        replica.process.send_signal(signal.SIGHUP)

    async def freeze(self, replica: Replica) -> None:
        replica.process.send_signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(LEASE * self._random.uniform(0.5, 1.6))
        finally:
            replica.process.send_signal(signal.SIGCONT)

    async def cut_off_clients(self, replica: Replica) -> None:
        await self._partition(replica.links["clients"], self._random.uniform(0.1, 1))

    async def cut_off_database(self, replica: Replica) -> None:
        await self._partition(replica.links["database"], LEASE * self._random.uniform(0.3, 1.6))

    async def _partition(self, link: Link, seconds: float) -> None:
        await link.tell("cut")
        await asyncio.sleep(seconds)
        await link.tell(self._random.choice(["mend", "reset"]))

    async def crash_postgres(self, replica: Replica) -> None:
        assert self._cluster
        await asyncio.to_thread(self._cluster.crash)
        await asyncio.to_thread(self._cluster.start)

    async def fill_the_disk(self, replica: Replica) -> None:
        """The server sees a full disk: none of its files takes another byte."""
        server, limit = psutil.Process(replica.process.pid), resource.RLIMIT_FSIZE
        before = resource.prlimit(server.pid, limit, (1, resource.RLIM_INFINITY))
        await asyncio.sleep(self._random.uniform(0.1, 0.8))
        resource.prlimit(server.pid, limit, before)
        for child in server.children(recursive=True):  # Those that it started have inherited it.
            with suppress(ProcessLookupError):
                resource.prlimit(child.pid, limit, before)


async def _restart(replica: Replica, number: signal.Signals) -> float:
    await replica.stop(number)
    exited = time.time()
    await replica.start()
    return exited
