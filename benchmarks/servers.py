"""Starts the servers that are measured."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from benchmarks.measure import require
from toolkernel import Client

HERE = Path(__file__).parent


def scratch() -> Path:
    """Not the system's temporary directory, which may be in memory and make commits free."""
    (directory := HERE.parent / ".tools").mkdir(exist_ok=True)
    return directory


class Server(NamedTuple):
    address: str
    pid: int
    http_address: str = ""

    def mebibytes(self) -> float:
        return float(psutil.Process(self.pid).memory_info().rss / 2**20)

    def peak_mebibytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text("ascii")
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def cpu_seconds(self) -> tuple[float, float]:
        """Those of the event loop's thread, and of all the others."""
        process = psutil.Process(self.pid)
        [loop] = (t.user_time + t.system_time for t in process.threads() if t.id == self.pid)
        return loop, sum(process.cpu_times()[:2]) - loop


@contextmanager
def python_server(
    *arguments: str | Path, http: bool = False, env: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """A Python program that prints `listening on ADDRESS`, and with `http` a line with a URL."""
    command, env = [sys.executable, *arguments], {**os.environ, **(env or {})}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as process:
        try:
            assert process.stdout
            line = process.stdout.readline().decode() or sys.exit(f"{arguments} did not start")
            url = process.stdout.readline().decode() if http else ""
            yield Server(line.split()[-1], process.pid, url.partition("://")[2].strip())
        finally:
            process.terminate()


@contextmanager
def echo() -> Iterator[Server]:
    with python_server(HERE / "echo_server.py") as server:
        yield server


@contextmanager
def syncing_echo() -> Iterator[Server]:
    with (
        TemporaryDirectory(dir=scratch()) as directory,
        python_server(HERE / "echo_server.py", directory) as server,
    ):
        yield server


@contextmanager
def kernel(
    config: str = "",
    *,
    http: bool = False,
    env: Mapping[str, str] | None = None,
    program: tuple[str, str] = ("-m", "toolkernel_server"),
) -> Iterator[Server]:
    """A server on the benchmark's tools and a new store, with defaults but for `config`."""
    with TemporaryDirectory(dir=scratch()) as directory:
        file = Path(directory, "toolkernel.toml")
        file.write_text(config, "utf-8")
        command = ["serve", str(HERE / "tools.py"), f"--config={file}", "--listen=127.0.0.1:0"]
        command += ["--http=127.0.0.1:0"] if http else []
        with python_server(*program, *command, http=http, env=env) as server:
            yield server


def seconds_to_answer(config: str = "", *, http: bool = False) -> float:
    began = time.perf_counter()
    with kernel(config, http=http) as server, Client(server.address) as client:
        require(client.execute("add", {"a": 2, "b": 3}).output == 5, "the kernel is wrong")
        return time.perf_counter() - began
