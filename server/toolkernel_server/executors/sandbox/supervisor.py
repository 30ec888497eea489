"""The process that starts sandboxed programs, and its forks, each of which supervises one.

A process must confine itself between fork and exec. The server cannot fork safely, and a new Python
for each call would take too long. So one small process, with no threads, forks a supervisor when
the server asks. That forks again, and its child waits for the request, so that the server can have
both ready before a call comes.

A supervisor stays outside its sandbox, which cannot signal it. It is a subreaper, so every process
that the program starts stays its descendant, even after `setsid` or a double fork. It kills them
all when the program exits, when they pass a limit, and when the server asks or is gone.

This module and those that it imports use only the standard library.
"""

import fcntl
import json
import os
import pickle
import select
import shutil
import signal
import socket
import threading
import time
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, NoReturn

from toolkernel_server.executors.sandbox import bubblewrap, confinement, linux, processes
from toolkernel_server.executors.sandbox.request import SCRATCH_PREFIX, Request

_MAX_DESCRIPTORS = 8
_CHECK_EVERY = 0.1


class _Terms(NamedTuple):
    """What a supervisor needs to know of the request, which its child has read."""

    helpers: int
    max_processes: int
    memory_bytes: int


def main(temporary_directory: str) -> None:
    # A signal to the whole service must not end these processes before the server.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        # If the fork fails, the server sees this socket close.
        with socket.socket(fileno=descriptors[0]) as server, suppress(OSError):
            if os.fork() == 0:
                try:
                    requests.close()
                    scratch = f"{temporary_directory}/{SCRATCH_PREFIX}{os.urandom(8).hex()}"
                    _Supervisor(server, scratch).run()
                finally:
                    os._exit(0)


class _Supervisor:
    def __init__(self, server: socket.socket, scratch: str) -> None:
        self._server = server
        self._scratch = scratch
        self._terms = _Terms(0, 0, 0)
        self._program = 0
        self._exit_code: int | None = None
        self._relay: threading.Thread | None = None
        self._child_exited, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)

    def run(self) -> None:
        limit = ""
        try:
            self._start()
            self._report()
            limit = self._watch()
        except OSError as error:
            self._report(error.errno, error.strerror or str(error))
        finally:
            self._kill_all()
            if self._relay:
                self._relay.join(_CHECK_EVERY)
            self._report(self._exit_code, limit)
            with suppress(ChildProcessError):
                os.wait()
            _remove(self._scratch)

    def _start(self) -> None:
        """Return once the child has been given its request, and has become the program."""
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        # Given the server's own standard error, a program could reopen the log and read it.
        (log, to_log), (answers, to_answers) = os.pipe(), os.pipe()
        if not (child := os.fork()):
            _await_request(self._server, self._scratch, to_log, to_answers)
        self._program = child
        os.close(to_log)
        os.close(to_answers)
        self._relay = threading.Thread(target=_copy_to_log, args=[log], daemon=True)
        self._relay.start()
        with open(answers, "rb") as lines:
            last = json.loads(lines.readlines()[-1])
        if isinstance(last, dict):
            raise OSError(last["errno"], last["cause"])
        self._terms = _Terms(*last)

    def _watch(self) -> str:
        """Return when all must be killed, with the name of the limit if that is why."""
        next_check = time.monotonic() + _CHECK_EVERY
        while self._reap() and self._exit_code is None:
            if (wait := next_check - time.monotonic()) <= 0:
                if limit := self._limit_passed():
                    return limit
                next_check = time.monotonic() + _CHECK_EVERY
            elif self._wait_for_server(wait):
                if not self._server.recv(64):
                    break
                # bwrap would die of SIGTERM without passing it on.
                for process in list(processes.descendants())[self._terms.helpers :]:
                    with suppress(OSError):
                        os.kill(process, signal.SIGTERM)
        return ""

    def _wait_for_server(self, seconds: float) -> bool:
        """A child's exit ends the wait too."""
        ready = select.select([self._server.fileno(), self._child_exited], [], [], seconds)[0]
        if self._child_exited in ready:
            os.read(self._child_exited, 4096)
        return self._server.fileno() in ready

    def _limit_passed(self) -> str:
        most = self._terms.max_processes + self._terms.helpers
        if len(running := list(islice(processes.descendants(), most + 1))) > most:
            return "max_processes"
        if processes.use_more_memory_than(running, self._terms.memory_bytes):
            return "memory_bytes"
        return ""

    def _kill_all(self) -> None:
        while self._reap():
            killed = 0
            for process in processes.descendants():
                killed += 1
                with suppress(OSError):
                    os.kill(process, signal.SIGKILL)
            # The first process of a namespace takes milliseconds to die, but is no longer a danger
            # once it has no children.
            if killed == 1 and self._terms.helpers and self._exit_code is not None:
                return
            if select.select([self._child_exited], [], [], 0.002)[0]:
                os.read(self._child_exited, 4096)

    def _reap(self) -> bool:
        """Return whether any descendant is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._program:
                    self._exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _report(self, *values: object) -> None:
        with suppress(OSError):  # The server is gone.
            self._server.sendall(json.dumps(values).encode() + b"\n")


def _await_request(server: socket.socket, scratch: str, log: int, answers: int) -> NoReturn:
    """Write the terms to `answers`, and after them an error if the program cannot start."""
    try:
        confinement.prepare()
        descriptors = socket.recv_fds(server, 1, _MAX_DESCRIPTORS)[1]
        with server, server.makefile("rb") as file:
            request: Request = pickle.load(file)
        if not processes.can_be_listed():
            raise OSError("Linux was built without CONFIG_PROC_CHILDREN")
        numbered = {1: log, 2: log} | dict(zip(request.descriptors, descriptors, strict=True))
        answers = _above(answers, numbered)
        _renumber(numbered)
        helpers = bubblewrap.OWN_PROCESSES if request.bubblewrap else 0
        os.write(
            answers, b"[%d, %d, %d]\n" % (helpers, request.max_processes, request.memory_bytes)
        )
        confinement.become(request, scratch)
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error)
        failure = {"errno": getattr(error, "errno", None), "cause": cause}
        os.write(answers, json.dumps(failure).encode())
    finally:
        os._exit(1)


def _above(descriptor: int, numbers: dict[int, int]) -> int:
    """Return a copy that `_renumber` will not overwrite."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, max([2, *numbers]) + 1)


def _renumber(descriptors: dict[int, int]) -> None:
    copies = {number: _above(each, descriptors) for number, each in descriptors.items()}
    for descriptor in set(descriptors.values()):
        os.close(descriptor)
    for number, copy in copies.items():
        os.dup2(copy, number)


def _copy_to_log(source: int) -> None:
    while data := os.read(source, 65536):
        with suppress(OSError):
            os.write(2, data)


def _remove(scratch: str) -> None:
    """Some programs, such as Go, leave folders that cannot be written."""
    with suppress(OSError, RecursionError):
        os.chmod(scratch, 0o700)
        for parent, folders, _ in os.walk(scratch):
            for path in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(scratch, ignore_errors=True)
