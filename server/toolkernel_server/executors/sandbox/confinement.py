"""Starts a program in its sandbox, as a child of this process."""

import json
import os
import resource
import shutil
import signal
import socket
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import NoReturn

from toolkernel_server.executors.sandbox import bubblewrap, landlock, linux, paths
from toolkernel_server.executors.sandbox.request import Request

_IGNORED_HERE = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ)
_MAX_CHANGES = 3
"""A readable path is left out once it has changed under bwrap this many times in one start."""


class _SetupError(OSError):
    """bwrap has exited before it started the program."""


def start(request: Request, descriptors: Mapping[int, int], scratch: str) -> int:
    """Return the child's id. After an OSError or a ValueError, the program has not run.

    Descriptor 2 must be a pipe, which nothing reads until this has returned.
    """
    readable = [
        path
        for wanted in request.read
        for path in paths.without(wanted, request.hidden.get(wanted, ()))
    ]
    changes: Counter[str] = Counter()
    while True:
        with ExitStack() as opened:
            steady = (path for path in readable if changes[path] < _MAX_CHANGES)
            granted = _open(request, steady, opened)
            if not request.bubblewrap:
                return _fork_with_landlock(request, granted, descriptors, scratch)
            try:
                arguments = bubblewrap.arguments(request, scratch, granted, opened)
                return _spawn_bubblewrap(request, arguments, descriptors)
            except _SetupError:
                # bwrap mounts by name, so it fails if a file is removed or replaced meanwhile.
                changed = [path for path, own in granted.read.items() if not paths.is_at(own, path)]
                if not changed:
                    raise
                changes.update(changed)
                shutil.rmtree(scratch)  # It has the mount points of what was readable in /tmp.
                os.mkdir(scratch, 0o700)


def _open(request: Request, readable: Iterable[str], opened: ExitStack) -> paths.Granted:
    """A readable path that cannot be opened is left out, which only takes rights away."""
    granted = paths.Granted({}, {}, dict(request.links))
    for path in paths.outermost(request.write):
        granted.write[path] = _closed_with(opened, paths.open_exactly(path))
    for path in readable:
        with suppress(OSError):
            if os.path.islink(path):
                granted.links[path] = os.readlink(path)
            elif not any(paths.holds(each, path) for each in request.write):
                granted.read[path] = _closed_with(opened, paths.open_exactly(path))
    return granted


def _spawn_bubblewrap(
    request: Request, arguments: list[str], descriptors: Mapping[int, int]
) -> int:
    """Return once the sandbox is set up.

    A spawn is quicker than a fork. The limits are set while bwrap waits for its variables. It reads
    one byte from --block-fd after its last mount, and then closes that socket. If it exits with the
    byte unread, Linux resets the connection instead.
    """
    assert request.bubblewrap
    variables = bubblewrap.variables(request.env)
    reader, writer = os.pipe()
    ours, theirs = socket.socketpair()
    with ours, open(writer, "wb", buffering=0) as to_bwrap:
        with theirs, open(reader, "rb"):
            ours.send(b"\0")
            os.set_inheritable(reader, True)
            theirs.set_inheritable(True)
            child = os.posix_spawn(
                request.bubblewrap,
                ["bwrap", "--args", str(reader), "--block-fd", str(theirs.fileno()), *arguments],
                {},
                file_actions=[(os.POSIX_SPAWN_DUP2, own, n) for n, own in descriptors.items()],
                setpgroup=0,
                setsigdef=_IGNORED_HERE,
            )
        try:
            _set_limits(child, request)
        except OSError:
            os.kill(child, signal.SIGKILL)
            raise
        with suppress(BrokenPipeError), to_bwrap:  # It has failed, and says why itself.
            to_bwrap.write(variables)
        with suppress(ConnectionResetError):
            ours.recv(1)
            return child
    os.waitpid(child, 0)
    raise _SetupError(_take_from(descriptors[2]) or "bwrap exited without saying why")


def _take_from(pipe: int) -> str:
    """Empty a pipe, of which this is the writing end, and return its text."""
    with open(os.open(f"/proc/self/fd/{pipe}", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        return (reader.read() or b"").decode(errors="replace").strip()


def _fork_with_landlock(
    request: Request, granted: paths.Granted, descriptors: Mapping[int, int], scratch: str
) -> int:
    reader, writer = os.pipe()
    with open(reader, "rb") as failures:
        with open(writer, "wb"):
            if not (child := os.fork()):
                try:
                    _become(request, granted, descriptors, scratch)
                except Exception as error:
                    cause = getattr(error, "strerror", None) or str(error)
                    os.write(writer, json.dumps([getattr(error, "errno", None), cause]).encode())
                finally:
                    os._exit(1)
        if failure := failures.read():
            raise OSError(*json.loads(failure))
    return child


def _become(
    request: Request, granted: paths.Granted, descriptors: Mapping[int, int], scratch: str
) -> NoReturn:
    os.setsid()
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    for ignored in _IGNORED_HERE:
        signal.signal(ignored, signal.SIG_DFL)
    for number, descriptor in descriptors.items():
        os.dup2(descriptor, number)
    os.chdir(request.cwd or scratch)
    writable = [*granted.write.values(), os.open(scratch, os.O_PATH)]
    landlock.confine(granted.read.values(), writable, request.network)
    _set_limits(0, request)
    os.execve(
        request.program, list(request.argv), {"HOME": scratch, "TMPDIR": scratch, **request.env}
    )


def _set_limits(process: int, request: Request) -> None:
    # RLIMIT_AS would break Node, Go and Java, which reserve far more than they use.
    for kind, value in (
        (resource.RLIMIT_DATA, request.memory_bytes),
        (resource.RLIMIT_FSIZE, request.max_file_bytes),
        (resource.RLIMIT_CORE, 0),
    ):
        if (most := resource.getrlimit(kind)[1]) != resource.RLIM_INFINITY:
            value = min(value, most)
        resource.prlimit(process, kind, (value, value))


def _closed_with(opened: ExitStack, descriptor: int) -> int:
    opened.callback(os.close, descriptor)
    return descriptor
