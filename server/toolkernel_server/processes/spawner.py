"""Starts each child that has no sandbox, in a process group that cannot outlive the server.

It uses subprocess.Popen without preexec_fn, which is vfork and exec. uvloop's own subprocesses
fork, and that runs gRPC's fork handlers, which can crash the child.
"""

import asyncio
import errno
import os
import signal
import socket
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO
from weakref import WeakSet

from toolkernel_server.config.environment import own_environment

_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR")
# A killed group is gone within milliseconds, unless nobody reaps its orphans or one is stuck in
# the operating system. Neither runs any more, so neither is worth waiting for.
_GROUP_EXIT_TIMEOUT = 0.5
_STDERR = 2


class Child(ABC):
    """A process and those that it starts. When it exits, they are killed."""

    def __init__(self, stdin: IO[bytes] | None, stdout: IO[bytes] | None, stderr: IO[bytes] | None):
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int] = self._loop.create_future()
        self.gone: asyncio.Future[int] = self._loop.create_future()
        """Gives the exit code once all the processes are gone. To wait for it, use `wait`."""

    @abstractmethod
    def terminate(self) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...

    async def wait(self) -> int:
        return await asyncio.shield(self.gone)

    def describe_exit(self) -> str:
        return describe_exit(self.exited.result())


Start = Callable[..., Awaitable[Child]]
"""It is `Spawner.start`, or a sandbox's equal of it, which numbers `pass_fds` from 3."""


class _ProcessGroup(Child):
    def __init__(
        self, process: subprocess.Popen[bytes], on_gone: Callable[["_ProcessGroup"], None]
    ) -> None:
        super().__init__(process.stdin, process.stdout, process.stderr)
        self.process = process
        self._on_gone = on_gone
        threading.Thread(target=self._reap, name=f"child-{process.pid}", daemon=True).start()

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> bool:
        """Signal the group, and return whether it still had a member."""
        if self.gone.done():  # The group's id may have been reused by now.
            return False
        try:
            os.killpg(self.process.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def _reap(self) -> None:
        self.process.wait()
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self.exited.set_result, self.process.returncode)
            self._loop.call_soon_threadsafe(self._sweep, _GROUP_EXIT_TIMEOUT)

    def _sweep(self, timeout: float) -> None:
        if self._signal(signal.SIGKILL) and timeout > 0:
            self._loop.call_later(0.005, self._sweep, timeout - 0.005)
        else:
            self.gone.set_result(self.process.returncode)
            self._on_gone(self)


def calling_main(module: str, *arguments: str) -> list[str]:
    """Return a program that calls the module's `main` with its sockets and then the arguments.

    No garbage is collected during the imports, so a `main` that runs for long must enable that.
    """
    return [
        "-c",
        f"import gc, sys; gc.disable(); sys.path[:] = sys.argv[2:]; from {module} import main; "
        f"main(*map(int, sys.argv[1].split()), *{arguments!r})",
    ]


async def start_python(
    start: Start, program: Sequence[str], env: Mapping[str, str], sockets: int
) -> tuple[Child, Sequence[socket.socket]]:
    """Return a Python process, and our ends of that many sockets to it. Raises OSError."""
    ours, theirs = zip(*(socket.socketpair() for _ in range(sockets)), strict=True)
    with ExitStack() as closing, ExitStack() as on_failure:
        fds = [closing.enter_context(end).fileno() for end in theirs]
        ours = tuple(map(on_failure.enter_context, ours))
        # Its environment is minimal, so it is told where the server finds its modules.
        paths = map(os.path.abspath, sys.path)
        argv = [sys.executable, "-u", *program, " ".join(map(str, fds)), *paths]
        child = await start(argv, env=env, stdout=_STDERR, pass_fds=fds)
        on_failure.pop_all()
    return child, ours


async def kill_all(children: Iterable[Child]) -> None:
    if children := list(children):
        for child in children:
            child.kill()
        await asyncio.wait([child.gone for child in children], timeout=5)


def minimal_environment() -> dict[str, str]:
    return own_environment(_INHERITED)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


class Spawner:
    def __init__(self) -> None:
        self._children: set[_ProcessGroup] = set()
        self._guardian: subprocess.Popen[bytes] | None = None
        _spawners.add(self)

    async def start(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str | Path | None = None,
        stdin: int = subprocess.DEVNULL,
        stdout: int | None = None,
        stderr: int | None = None,
        pass_fds: Sequence[int] = (),
    ) -> Child:
        """Start a program, with `env` on top of a minimal environment. Raises OSError."""
        if self._guardian is None or self._guardian.poll() is not None:
            self._start_guardian()
        try:
            process = subprocess.Popen(
                argv,
                bufsize=0,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                env=minimal_environment() | {**env},
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except OSError as error:
            is_there = error.filename == argv[0] and Path(cwd or ".", argv[0]).is_file()
            if is_there and error.errno in (errno.ENOENT, errno.ENOEXEC):
                error.strerror = (
                    "its #! line names no program; it may have CRLF or a byte-order mark"
                )
            raise
        self._tell_guardian(process.pid)
        child = _ProcessGroup(process, self._forget)
        self._children.add(child)
        return child

    async def close(self) -> None:
        await kill_all(self._children)
        if self._guardian:
            guardian, self._guardian = self._guardian, None
            with suppress(subprocess.TimeoutExpired):
                guardian.communicate(timeout=1)

    def _forget(self, child: _ProcessGroup) -> None:
        self._children.discard(child)
        self._tell_guardian(-child.process.pid)

    def _start_guardian(self) -> None:
        script = Path(__file__).with_name("guardian.py")
        self._guardian = subprocess.Popen(
            [sys.executable, "-I", "-S", script],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        for child in self._children:
            self._tell_guardian(child.process.pid)

    def _tell_guardian(self, group: int) -> None:
        if self._guardian and self._guardian.stdin:
            with suppress(BrokenPipeError):  # The next start replaces it.
                self._guardian.stdin.write(b"%+d\n" % group)


_spawners: WeakSet[Spawner] = WeakSet()


def _close_guardian_pipes() -> None:
    """Close the guardians' pipes in a fork, or they would not see the real server exit."""
    for spawner in _spawners:
        if spawner._guardian and spawner._guardian.stdin:
            spawner._guardian.stdin.close()
        spawner._guardian = None


os.register_at_fork(after_in_child=_close_guardian_pipes)
