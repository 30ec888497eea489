"""Starts a program in its sandbox, as a child of this process."""

import json
import os
import resource
import signal
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import NoReturn

from toolkernel_server.executors.sandbox import bubblewrap, landlock, linux, paths
from toolkernel_server.executors.sandbox.request import Request

_IGNORED_HERE = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ)


def start(request: Request, descriptors: Mapping[int, int], scratch: str) -> int:
    """Return the child's id. After an OSError or a ValueError, the program has not run."""
    with ExitStack() as opened:
        granted = paths.Granted({}, {}, dict(request.links))
        for path in paths.outermost(request.write):
            granted.write[path] = _closed_with(opened, paths.open_exactly(path))
        _open_readable(request, granted, opened)
        if request.bubblewrap:
            arguments = bubblewrap.arguments(request, scratch, granted, opened)
            return _spawn_bubblewrap(request, arguments, descriptors)
        return _fork_with_landlock(request, granted, descriptors, scratch)


def _open_readable(request: Request, granted: paths.Granted, opened: ExitStack) -> None:
    """A path that cannot be opened is left out, which only takes rights away."""
    for wanted in request.read:
        for path in paths.without(wanted, request.hidden.get(wanted, ())):
            with suppress(OSError):
                if os.path.islink(path):
                    granted.links[path] = os.readlink(path)
                elif not any(paths.holds(each, path) for each in request.write):
                    granted.read[path] = _closed_with(opened, paths.open_exactly(path))


def _spawn_bubblewrap(
    request: Request, arguments: list[str], descriptors: Mapping[int, int]
) -> int:
    """A spawn is quicker than a fork. The limits are set while bwrap waits for its variables."""
    assert request.bubblewrap
    variables = bubblewrap.variables(request.env)
    reader, writer = os.pipe()
    with open(writer, "wb", buffering=0) as to_bwrap, open(reader, "rb") as its_end:
        os.set_inheritable(reader, True)
        child = os.posix_spawn(
            request.bubblewrap,
            ["bwrap", "--args", str(reader), *arguments],
            {},
            file_actions=[(os.POSIX_SPAWN_DUP2, own, n) for n, own in descriptors.items()],
            setpgroup=0,
            setsigdef=_IGNORED_HERE,
        )
        its_end.close()
        try:
            _set_limits(child, request)
        except OSError:
            os.kill(child, signal.SIGKILL)
            raise
        with suppress(BrokenPipeError):  # It has failed, and says why itself.
            to_bwrap.write(variables)
    return child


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
