"""The process that watches over one sandbox at a time.

It stays outside the sandbox, which cannot signal it. It is a subreaper, so every process that the
program starts stays its descendant, even after `setsid` or a double fork. It kills them all when
the program exits, when they pass a limit, and when the server asks or is gone. It takes another
request only once it has no descendant and no thread left.
"""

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

from toolkernel_server.processes.sandbox import bubblewrap, confinement, linux, processes
from toolkernel_server.processes.sandbox.request import MAX_DESCRIPTORS, SCRATCH_PREFIX, Request

_CHECK_EVERY = 0.1


def serve(link: socket.socket, temporary_directory: str) -> None:
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    linux.suspend_capabilities()  # bwrap could not mount a path that needs root's powers.
    child_exited, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    while descriptors := socket.recv_fds(link, 1, MAX_DESCRIPTORS + 1)[1]:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        scratch = f"{temporary_directory}/{SCRATCH_PREFIX}{os.urandom(8).hex()}"
        with socket.socket(fileno=descriptors[0]) as server:
            _Supervision(server, child_exited).run(descriptors[1:], scratch)
        _remove(scratch)
        link.send(b"\0")


class _Supervision:
    def __init__(self, server: socket.socket, child_exited: int) -> None:
        with server.makefile("rb") as file:
            self._request: Request = pickle.load(file)
        self._server = server
        self._child_exited = child_exited
        self._helpers = bubblewrap.OWN_PROCESSES if self._request.bubblewrap else 0
        self._program = 0
        self._exit_code: int | None = None
        self._relay: threading.Thread | None = None

    def run(self, descriptors: list[int], scratch: str) -> None:
        limit = ""
        try:
            self._start(dict(zip(self._request.descriptors, descriptors, strict=True)), scratch)
            self._report()
            limit = self._watch()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            self._report(getattr(error, "errno", None), cause)
        finally:
            self._kill_all()
            self._report(self._exit_code, limit)
            with suppress(ChildProcessError):
                os.wait()
            if self._relay:
                self._relay.join()

    def _start(self, descriptors: dict[int, int], scratch: str) -> None:
        log = None
        try:
            if not processes.can_be_listed():
                raise OSError("Linux was built without CONFIG_PROC_CHILDREN")
            if not descriptors.keys() >= {1, 2}:
                # Given the server's own standard error, a program could reopen the log and read it.
                log, to_log = os.pipe()
                descriptors = {1: to_log, 2: to_log} | descriptors
            os.mkdir(scratch, 0o700)
            self._program = confinement.start(
                self._request, descriptors, scratch, self._server.fileno()
            )
        finally:
            for descriptor in set(descriptors.values()):
                os.close(descriptor)
            if log is not None:
                self._relay = threading.Thread(target=_copy_to_log, args=[log])
                self._relay.start()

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
                for process in list(processes.descendants())[self._helpers :]:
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
        most = self._request.max_processes + self._helpers
        if len(running := list(islice(processes.descendants(), most + 1))) > most:
            return "max_processes"
        if processes.use_more_memory_than(running, self._request.memory_bytes):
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
            if killed == 1 and self._helpers and self._exit_code is not None:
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


def _copy_to_log(source: int) -> None:
    while data := os.read(source, 65536):
        with suppress(OSError):
            os.write(2, data)
    os.close(source)


def _remove(scratch: str) -> None:
    """Some programs, such as Go, leave folders that cannot be written."""
    with suppress(OSError, RecursionError):
        os.chmod(scratch, 0o700)
        for parent, folders, _ in os.walk(scratch):
            for path in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(scratch, ignore_errors=True)
