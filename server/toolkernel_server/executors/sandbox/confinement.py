"""Turns a newly forked process into the confined program."""

import os
import resource
import signal
from contextlib import suppress
from typing import NoReturn

from toolkernel_server.executors.sandbox import bubblewrap, landlock, linux, paths
from toolkernel_server.executors.sandbox.request import Request

_IGNORED_SO_FAR = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ)


def prepare() -> None:
    """Do what needs no request."""
    os.setsid()
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in _IGNORED_SO_FAR:
        signal.signal(number, signal.SIG_DFL)
    linux.suspend_capabilities()  # bwrap would fail on a path that only they can reach.
    _limit(resource.RLIMIT_CORE, 0)


def become(request: Request, scratch: str) -> NoReturn:
    """This raises OSError, and then the program has not run."""
    os.mkdir(scratch, 0o700)
    write = {path: paths.open_exactly(path) for path in paths.outermost(request.write)}
    read, links = _open_readable(request)
    if request.bubblewrap:
        program, env = request.bubblewrap, {}
        argv = bubblewrap.arguments(request, scratch, read, write, links)
    else:
        program, argv = request.program, list(request.argv)
        env = {"HOME": scratch, "TMPDIR": scratch, **request.env}
        os.chdir(request.cwd or scratch)
        writable = [*write.values(), os.open(scratch, os.O_PATH)]
        landlock.confine(read.values(), writable, request.network)
    # RLIMIT_AS would break Node, Go and Java, which reserve far more than they use.
    _limit(resource.RLIMIT_DATA, request.memory_bytes)
    _limit(resource.RLIMIT_FSIZE, request.max_file_bytes)
    os.execve(program, argv, env)


def _open_readable(request: Request) -> tuple[dict[str, int], dict[str, str]]:
    """A path that cannot be opened is left out, which only takes rights away."""
    read, links = {}, dict(request.links)
    for wanted in request.read:
        for path in paths.without(wanted, request.hidden.get(wanted, ())):
            with suppress(OSError):
                if os.path.islink(path):
                    links[path] = os.readlink(path)
                elif not any(paths.holds(each, path) for each in request.write):
                    read[path] = paths.open_exactly(path)
    return read, links


def _limit(kind: int, value: int) -> None:
    if (most := resource.getrlimit(kind)[1]) != resource.RLIM_INFINITY:
        value = min(value, most)
    resource.setrlimit(kind, (value, value))
