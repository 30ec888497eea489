"""Runs `toolkernel` as a fork where it can; soak/forks.py says why.

A fork cannot show what the command imports, how much memory it needs, or a variable that is read at
import. So a command starts afresh if its test gives it any variables, such as `FRESH_PROCESS`.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile

from soak.forks import PROCESSES, Fork

FRESH_PROCESS = {"FRESH_PROCESS": "1"}

# multiprocessing runs the main script's imports, which are pytest's, in each fork.
PROCESSES.set_forkserver_preload(
    ["soak.preloaded", "pytest", "opentelemetry.trace", "tests.support.commit_switch"]
)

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
            fork = Fork(command[len(_COMMAND) :], directory, stdout, stderr)
    fork.stdout = os.fdopen(reader, "rb")
    return fork


def run(command, cwd=None, **options):
    """Like subprocess.run, with the output captured as text."""
    if options or not _can_fork(command):
        options = {"capture_output": True, "text": True, "timeout": _TIMEOUT} | options
        return subprocess.run(command, cwd=cwd, **options)
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        fork = Fork(command[len(_COMMAND) :], cwd or Path.cwd(), stdout, stderr)
        try:
            code = fork.wait(_TIMEOUT)
        finally:
            fork.send_signal(signal.SIGKILL)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, code, stdout.read(), stderr.read())


def _can_fork(command):
    return command[: len(_COMMAND)] == _COMMAND
