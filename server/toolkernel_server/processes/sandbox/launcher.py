"""The server's end of `dispatcher.py` and `supervisor.py`."""

import asyncio
import errno
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

from toolkernel_server.processes.sandbox.request import Request
from toolkernel_server.processes.spawner import Child, describe_exit, kill_all

_BOOTSTRAP = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from toolkernel_server.processes.sandbox.dispatcher import main; main(sys.argv[2])"
)
_TRIAL_TIMEOUT = 30.0

_open_sockets: WeakSet[socket.socket] = WeakSet()


def temporary_directory() -> str:
    """Each sandbox's own temporary folder is made in this one."""
    return os.path.realpath(tempfile.gettempdir())


class SandboxedChild(Child):
    """A program and all of its descendants."""

    def __init__(self, request: Request, control: socket.socket, pipes: Mapping[int, IO[bytes]]):
        super().__init__(pipes.get(0), pipes.get(1), pipes.get(2))
        self._request = request
        self._control = control
        self._unread = b""
        self._limit = ""

    async def start(self) -> None:
        """If this is cancelled, it ends only once every process of the sandbox is gone."""
        try:
            await self._loop.sock_sendall(self._control, pickle.dumps(self._request))
            failure = await self._next_report([errno.EIO, "its supervisor has died"])
        except asyncio.CancelledError:
            self.kill()
            while await self._receive():
                pass
            raise
        if failure:
            raise OSError(*failure)
        self._waiting = asyncio.create_task(self._wait_for_exit())

    def terminate(self) -> None:
        with suppress(OSError):  # It has ended.
            self._control.send(b"\0")

    def kill(self) -> None:
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def describe_exit(self) -> str:
        code = self.exited.result()
        if code == 128 + signal.SIGXFSZ:  # A shell or bwrap reports the signal in this way.
            cause = f"its sandbox, whose max_file_bytes is {self._request.max_file_bytes:,}"
            return f"{describe_exit(code)}, probably because of {cause}"
        limit = self._limit or ("max_file_bytes" if code == -signal.SIGXFSZ else "")
        if not limit:
            return describe_exit(code)
        return f"was stopped by its sandbox, whose {limit} is {getattr(self._request, limit):,}"

    async def _wait_for_exit(self) -> None:
        with self._control:
            code, self._limit = await self._next_report([-signal.SIGKILL, ""])
        code = -signal.SIGKILL if self._limit and not code else code
        self.exited.set_result(code)
        self.gone.set_result(code)

    async def _next_report(self, otherwise: list[Any]) -> list[Any]:
        while b"\n" not in self._unread and (data := await self._receive()):
            self._unread += data
        line, is_whole, self._unread = self._unread.partition(b"\n")
        return json.loads(line) if is_whole else otherwise

    async def _receive(self) -> bytes:
        """Return no bytes once the supervisor has closed its end, or has died."""
        with suppress(OSError):
            return await self._loop.sock_recv(self._control, 4096)
        return b""


class Launcher:
    """Its process starts when the first sandbox is needed, and again if it has died."""

    def __init__(self) -> None:
        self.passed_trials: set[object] = set()
        self._process: subprocess.Popen[bytes] | None = None
        self._requests: socket.socket | None = None
        self._children: set[Child] = set()

    async def start(self, request: Request, piped: Sequence[int], passed: Sequence[int]) -> Child:
        """The standard streams in `piped` become pipes. This raises OSError."""
        with ExitStack() as on_failure:
            ours: dict[int, IO[bytes]] = {}
            with ExitStack() as once_sent:
                theirs = dict(enumerate(passed, start=3))
                for number in piped:
                    reader, writer = os.pipe()
                    own, theirs[number] = (reader, writer) if number else (writer, reader)
                    once_sent.callback(os.close, theirs[number])
                    pipe = open(own, "rb" if number else "wb", buffering=0)  # noqa: SIM115
                    ours[number] = on_failure.enter_context(pipe)
                control = on_failure.enter_context(self._connect(list(theirs.values())))
            control.setblocking(False)
            child = SandboxedChild(request._replace(descriptors=list(theirs)), control, ours)
            await child.start()
            on_failure.pop_all()
        self._children.add(child)
        child.gone.add_done_callback(lambda _: self._children.discard(child))
        return child

    def try_out(self, request: Request) -> str | None:
        """Run a short program to its end, blocking meanwhile. Return why it failed, if it did."""
        ours, theirs = os.pipe()
        with open(ours, "rb") as errors:
            try:
                with open(theirs, "wb"):
                    control = self._connect([theirs])
                with control, control.makefile("rb") as reports:
                    control.settimeout(_TRIAL_TIMEOUT)
                    control.sendall(pickle.dumps(request._replace(descriptors=[2])))
                    if failure := json.loads(reports.readline()):
                        return str(failure[1])
                    code, _ = json.loads(reports.readline())
            except (OSError, ValueError) as error:
                return f"its supervisor does not answer ({error})"
            said = errors.read().decode(errors="replace").strip()
            return (said or f"it {describe_exit(code)}") if code else None

    async def close(self) -> None:
        await kill_all(self._children)
        if self._process and self._requests:
            self._requests.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)

    def _connect(self, descriptors: Sequence[int]) -> socket.socket:
        """Return a socket to a supervisor, which has been sent these descriptors."""
        if not (self._process and self._requests) or self._process.poll() is not None:
            self._requests = self._start_process()
        ours, theirs = socket.socketpair()
        _open_sockets.add(ours)
        with theirs:
            socket.send_fds(self._requests, [b"\0"], [theirs.fileno(), *descriptors])
        return ours

    def _start_process(self) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        _open_sockets.add(ours)
        packages = Path(__file__).parents[3]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, packages, temporary_directory()],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        return ours


def _close_sockets() -> None:
    """Close the sockets in a fork, or the supervisors would not see the real server exit."""
    for each in list(_open_sockets):
        if (descriptor := each.detach()) >= 0:
            os.close(descriptor)


os.register_at_fork(after_in_child=_close_sockets)
