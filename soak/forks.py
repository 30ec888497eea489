"""Runs `toolkernel` as a fork of a process that has already imported its modules.

Imports take most of a command's time to start. A fork is still a process of its own, which parses
the real command line and dies of real signals. Whoever uses this sets the modules to preload.
"""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.reduction import DupFd
from pathlib import Path
from typing import IO, Any

PROCESSES = multiprocessing.get_context("forkserver")


class Fork:
    """It has as much of Popen's interface as the soak and the tests use."""

    def __init__(
        self, arguments: Sequence[object], directory: Path, stdout: IO[Any], stderr: IO[Any]
    ) -> None:
        self.args = list(map(str, arguments))
        outputs = [_Inherited(stdout), _Inherited(stderr)]
        self._process = PROCESSES.Process(
            target=_main, args=[self.args, directory, dict(os.environ), outputs]
        )
        self._process.start()
        assert self._process.pid
        self.pid = self._process.pid

    @property
    def returncode(self) -> int | None:
        return self._process.exitcode

    def poll(self) -> int | None:
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def wait(self, timeout: float | None = None) -> int:
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return self.returncode


class _Inherited:
    """An open file, which reaches the fork as a descriptor."""

    def __init__(self, file: IO[Any]) -> None:
        self._file = file

    def __reduce__(self) -> tuple[Any, ...]:
        return _detach, (DupFd(self._file.fileno()),)


def _detach(duplicate: Any) -> Any:
    return duplicate.detach()


def _main(
    arguments: list[str], directory: Path, environment: dict[str, str], outputs: list[int]
) -> None:
    from toolkernel_server.cli import main

    gc.freeze()  # A collection would copy every page that the fork shares with its parent.
    multiprocessing.set_start_method(None, force=True)  # A tool gets Python's default.
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    for number, descriptor in enumerate(outputs, 1):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    sys.argv = ["toolkernel", *arguments]
    main()
