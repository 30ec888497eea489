"""Server processes, and the faults that befall them."""

import asyncio
import json
import os
import random
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.postgres import Cluster

TENANTS = ("acme", "rival")
LEASE = 3.0


def is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return False


class Replica:
    def __init__(self, directory: Path, name: str, store: str) -> None:
        self.address = f"unix:{directory}/{name}.sock"
        self.directory = directory
        self.process: subprocess.Popen[bytes]
        self.descendants: list[psutil.Process] = []
        self._effects = str(directory / "effects.sock")
        tools = json.dumps(str(Path(__file__).with_name("tools.py")))
        config = f'[server]\nstore = "{store}"\nlease = {LEASE}\nkill_grace = 0.1\n'
        config += f'[[executors]]\nkind = "python"\nmodule = {tools}\nmax_workers = 4\n'
        config += f'env = {{ SOAK_EFFECTS = "{self._effects}" }}\n'
        config += "".join(
            f'[[tokens]]\nname = "{t}"\ntoken = "{t}"\nscope = "{t}"\n' for t in TENANTS
        )
        (directory / "toolkernel.toml").write_text(config, "utf-8")

    async def start(self) -> None:
        with (self.directory / "servers.log").open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "toolkernel_server", "serve", "--listen", self.address],
                cwd=self.directory,
                env=os.environ | {"SOAK_EFFECTS": self._effects},
                stdout=subprocess.PIPE,
                stderr=log,
            )
        assert self.process.stdout
        with self.process.stdout as output:
            if not await asyncio.to_thread(output.readline):
                raise RuntimeError(f"a server did not start; see {log.name}")

    async def stop(self, number: signal.Signals) -> None:
        if self.process.poll() is None:
            self.descendants += psutil.Process(self.process.pid).children(recursive=True)
            self.process.send_signal(number)
        await asyncio.to_thread(self.process.wait)


class Faults:
    """Each method is one fault, and returns when its cause has been taken away."""

    def __init__(self, replicas: list[Replica], cluster: Cluster | None, seed: int) -> None:
        self._replicas = replicas
        self._cluster = cluster
        self._random = random.Random(seed)
        self._due: list[str] = []

    async def strike(self) -> str:
        own = ["freeze", "crash_postgres"] if self._cluster else ["fill_the_disk"]
        kinds = ["kill_server", "restart_server", "kill_worker", "kill_worker", *own]
        self._due = self._due or self._random.sample(kinds, len(kinds))
        await asyncio.sleep(self._random.uniform(0.2, 1))
        kind = self._due.pop()
        await getattr(self, kind)(self._random.choice(self._replicas))
        return kind

    async def kill_server(self, replica: Replica) -> None:
        await replica.stop(signal.SIGKILL)
        await replica.start()

    async def restart_server(self, replica: Replica) -> None:
        await replica.stop(signal.SIGTERM)
        await replica.start()

    async def kill_worker(self, replica: Replica) -> None:
        while True:
            for child in psutil.Process(replica.process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    if "python.worker" in " ".join(child.cmdline()):
                        return child.kill()
            await asyncio.sleep(0.05)

    async def freeze(self, replica: Replica) -> None:
        replica.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE * self._random.uniform(0.5, 1.6))
        replica.process.send_signal(signal.SIGCONT)

    async def crash_postgres(self, replica: Replica) -> None:
        assert self._cluster
        await asyncio.to_thread(self._cluster.crash)
        await asyncio.to_thread(self._cluster.start)

    async def fill_the_disk(self, replica: Replica) -> None:
        """As the server sees it: no file takes another byte."""
        pid, limit = replica.process.pid, resource.RLIMIT_FSIZE
        before = resource.prlimit(pid, limit, (1, resource.RLIM_INFINITY))
        await asyncio.sleep(self._random.uniform(0.1, 0.8))
        resource.prlimit(pid, limit, before)
