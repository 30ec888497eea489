"""Starts the servers that are measured."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

HERE = Path(__file__).parent
# Not the system's temporary directory, which may be in memory and make commits free.
SCRATCH = HERE.parent / ".tools"


class Server(NamedTuple):
    address: str
    pid: int

    def mebibytes(self) -> float:
        return float(psutil.Process(self.pid).memory_info().rss / 2**20)


@contextmanager
def python_server(*arguments: str | Path) -> Iterator[Server]:
    """A Python program that prints `listening on ADDRESS`."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            line = process.stdout.readline().decode() or sys.exit(f"{arguments} did not start")
            yield Server(line.split()[-1], process.pid)
        finally:
            process.terminate()


@contextmanager
def echo() -> Iterator[Server]:
    with python_server(HERE / "echo_server.py") as server:
        yield server


@contextmanager
def kernel(config: str = "") -> Iterator[Server]:
    """A server on the benchmark's tools and a new store, with defaults but for `config`."""
    SCRATCH.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=SCRATCH) as directory:
        file = Path(directory, "toolkernel.toml")
        file.write_text(config, "utf-8")
        command = ["serve", str(HERE / "tools.py"), f"--config={file}", "--listen=127.0.0.1:0"]
        with python_server("-m", "toolkernel_server", *command) as server:
            yield server
