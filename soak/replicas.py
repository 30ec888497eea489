"""The server processes, and the links by which clients reach them and they reach the database."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import IO
from urllib.parse import urlsplit

import psutil

from soak import relay, writers
from soak.deployment import Deployment
from soak.forks import Fork
from soak.history import History, Usage


def is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return False


class Link:
    """A relay, which has a process of its own so that the harness's pauses do not reach it."""

    def __init__(self, *addresses: object) -> None:
        command = [sys.executable, "-P", relay.__file__, *map(str, addresses)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    async def tell(self, command: str) -> None:
        assert self._process.stdin and self._process.stdout
        os.write(self._process.stdin.fileno(), f"{command}\n".encode())
        if not await asyncio.to_thread(self._process.stdout.readline):
            raise RuntimeError("a relay has exited")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


class Replica:
    def __init__(self, deployment: Deployment, name: str, history: History) -> None:
        grpc, http = (f"{deployment.directory}/{name}.{kind}" for kind in ("grpc", "http"))
        self.address, self.http_socket = f"unix:{grpc}-link", f"{http}-link"
        self.name = name
        self.process: Fork
        self.descendants: list[psutil.Process] = []
        """These processes were alive when their server was stopped, and must not outlive it."""
        self.lock = asyncio.Lock()
        """Whoever signals or replaces the process holds this."""
        self.links = {"clients": Link(f"{grpc}-link", grpc, self.http_socket, http)}
        self._arguments = ["serve", f"--listen=unix:{grpc}", f"--http=unix:{http}"]
        if deployment.is_on_postgres:
            url, sockets = urlsplit(deployment.store), deployment.directory / name
            sockets.mkdir()
            self.links["database"] = Link(sockets / ".s.PGSQL.5432", url.port)
            query = f"host={sockets}&{writers.url_parameter(name)}"
            self._arguments.append(f"--store=postgresql://postgres@{url.path}?{query}")
        self._deployment = deployment
        self._history = history
        self._stdout: IO[bytes] | None = None

    async def start(self) -> None:
        for link in self.links.values():
            await link.tell("mend")  # The answer shows that it listens.
        if self._stdout:
            self._stdout.close()
        reader, writer = os.pipe()
        self._stdout = os.fdopen(reader, "rb")
        with self._deployment.log.open("ab") as log, os.fdopen(writer, "wb") as stdout:
            self.process = Fork(self._arguments, self._deployment.directory, stdout, log)
        self._history.servers[self.process.pid] = self.name
        if not await asyncio.to_thread(self._stdout.readline):
            raise RuntimeError(f"a server did not start; see {log.name}")

    async def stop(self, number: signal.Signals) -> None:
        if self.process.poll() is not None:
            self._history.exits.append(self._describe_exit("unasked"))
            return
        self.descendants += psutil.Process(self.process.pid).children(recursive=True)
        self.process.send_signal(number)
        while (code := self.process.poll()) is None:
            await asyncio.sleep(0.005)
        if code and number is signal.SIGTERM:
            self._history.exits.append(self._describe_exit("from a drain"))

    async def supervise(self) -> None:
        """Record each exit that nobody asked for, and start the server again."""
        while True:
            async with self.lock:
                if self.process.poll() is not None:
                    self._history.exits.append(self._describe_exit("unasked"))
                    await self.start()
            await asyncio.sleep(0.1)

    async def measure(self) -> None:
        """Record what the server holds, once a second."""
        while True:
            await asyncio.sleep(1)
            with suppress(psutil.NoSuchProcess):
                server = psutil.Process(self.process.pid)
                held = (server.memory_info().rss / 2**20, server.num_fds())
                usage = Usage(time.time(), *held, len(server.children(recursive=True)))
                self._history.usage.setdefault(server.pid, []).append(usage)

    def _describe_exit(self, how: str) -> str:
        return f"the server {self.name} exited {how} with the code {self.process.returncode}"
