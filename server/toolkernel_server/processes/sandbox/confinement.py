"""Starts a program in its sandbox, as a child of this process."""

import json
import os
import resource
import select
import shutil
import signal
import socket
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import NoReturn

from toolkernel_server.processes.sandbox import bubblewrap, landlock, linux, paths
from toolkernel_server.processes.sandbox.request import Request

_IGNORED_HERE = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ)
_MAX_TRIES = 8
_TRIES_WITH_EVERY_PATH = 3


def start(request: Request, descriptors: Mapping[int, int], scratch: str, server: int) -> int:
    """Return the child's id. After an OSError or a ValueError, the caller must kill what is left.

    The program has not run then, unless the cause was that the socket `server` had closed.
    Descriptor 2 must be a pipe, which nothing reads until this has returned.

    bwrap mounts by name, so it fails if a path is removed or replaced while it sets up. It is then
    tried again with the paths opened anew, and in the end without those that keep changing.
    """
    # A link may have been pointed elsewhere since the config was read, as when a secret is rotated.
    secrets = [glob for path in request.secrets for glob in paths.hiding(path)]
    readable = [
        path
        for wanted in request.read
        for path in paths.without(wanted, [*request.hidden.get(wanted, ()), *secrets])
    ]
    tries = 0
    while True:
        tries += 1
        with ExitStack() as opened:
            granted = _open(request, readable, opened)
            if not request.bubblewrap:
                return _fork_with_landlock(request, granted, descriptors, scratch)
            arguments = bubblewrap.arguments(request, scratch, granted, opened)
            if child := _spawn_bubblewrap(request, arguments, descriptors, server):
                return child
            cause = _take_from(descriptors[2]) or "bwrap exited without saying why"
            if tries == _MAX_TRIES:
                raise OSError(cause)
            if tries >= _TRIES_WITH_EVERY_PATH:
                changed = {path for path, own in granted.read.items() if not paths.is_at(own, path)}
                readable = [path for path in readable if path not in changed]
        # A mount point that this try made in /tmp would show as an empty file in the next.
        shutil.rmtree(scratch)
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
    request: Request, arguments: list[str], descriptors: Mapping[int, int], server: int
) -> int | None:
    """Return bwrap's id once the sandbox is set up, or None if it exited before it ran the program.

    A spawn is quicker than a fork. The limits are set while bwrap waits for its variables.

    bwrap reads one byte from --block-fd after its last mount and before it runs the program, and
    then closes that socket. Linux resets the connection if the socket closes with the byte unread.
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
        with suppress(BrokenPipeError), to_bwrap:  # It has failed, as the socket will show.
            to_bwrap.write(variables)
        closing = select.poll()
        for each in (ours.fileno(), server):
            closing.register(each, select.POLLIN)
        if server in dict(closing.poll()):
            raise InterruptedError("it was stopped")
        with suppress(ConnectionResetError):
            ours.recv(1)
            return child
    os.waitpid(child, 0)
    return None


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
