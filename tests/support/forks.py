"""Runs `toolkernel` as a fork of a process that has already imported its modules.

Imports take most of a command's time to start. A fork is still a process of its own, which parses
the real command line and dies of real signals. But it cannot show what the command imports, how
much memory it needs, or a variable that is read at import. So a command starts afresh if its test
gives it any variables, such as `FRESH_PROCESS`.
"""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing.reduction import DupFd
from pathlib import Path
from tempfile import TemporaryFile

FRESH_PROCESS = {"FRESH_PROCESS": "1"}

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.support.preloaded"])

_COMMAND = [sys.executable, "-m", "toolkernel_server"]
_TIMEOUT = 60


def launch(command, directory, env, log):
    """Like Popen, with a pipe for stdout, and with stderr appended to the log."""
    with log.open("ab") as stderr:
        if env or not _can_fork(command):
            env = os.environ | env
            return subprocess.Popen(
                command, cwd=directory, env=env, stdout=subprocess.PIPE, stderr=stderr
            )
        reader, writer = os.pipe()
        with os.fdopen(writer, "wb") as stdout:
            fork = _Fork(command, directory, stdout, stderr)
    fork.stdout = os.fdopen(reader, "rb")
    return fork


def run(command, cwd=None, **options):
    """Like subprocess.run, with the output captured as text."""
    if options or not _can_fork(command):
        options = {"capture_output": True, "text": True, "timeout": _TIMEOUT} | options
        return subprocess.run(command, cwd=cwd, **options)
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        fork = _Fork(command, cwd or Path.cwd(), stdout, stderr)
        try:
            code = fork.wait(_TIMEOUT)
        finally:
            fork.send_signal(signal.SIGKILL)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, code, stdout.read(), stderr.read())


def _can_fork(command):
    return command[: len(_COMMAND)] == _COMMAND


class _Fork:
    """It has as much of Popen's interface as the tests use."""

    def __init__(self, command, directory, stdout, stderr):
        self.args = list(map(str, command))
        outputs = [_Inherited(stdout), _Inherited(stderr)]
        self._process = PROCESSES.Process(
            target=_main, args=[self.args[len(_COMMAND) :], directory, dict(os.environ), outputs]
        )
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode


class _Inherited:
    """An open file, which reaches the fork as a descriptor."""

    def __init__(self, file):
        self._file = file

    def __reduce__(self):
        return _detach, (DupFd(self._file.fileno()),)


def _detach(duplicate):
    return duplicate.detach()


def _main(arguments, directory, environment, outputs):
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
