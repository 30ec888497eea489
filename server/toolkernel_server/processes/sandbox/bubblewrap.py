"""Builds the arguments of bwrap, which gives a program its own mounts, processes and network."""

import os
import stat
from collections.abc import Mapping
from contextlib import ExitStack

from toolkernel_server.processes.sandbox.paths import Granted, holds
from toolkernel_server.processes.sandbox.request import Request

OWN_PROCESSES = 2
"""bwrap waits outside the namespace, and its child is the first process inside."""

_SCRATCH = "/tmp"
_MAX_COPIED_BYTES = 128 * 1024


def arguments(request: Request, scratch: str, granted: Granted, opened: ExitStack) -> list[str]:
    """bwrap inherits each path's descriptor, and closes it once it has mounted it."""
    argv = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent"]
    argv += ["--share-net"] * request.network
    argv += ["--proc", "/proc", "--dev", "/dev"]
    argv += ["--bind", scratch, _SCRATCH, "--bind", scratch, "/dev/shm"]
    for path, descriptor in granted.read.items():
        if _is_quicker_to_copy(path, descriptor, request.max_file_bytes):
            opened.callback(os.close, file := os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY))
            argv += _passing("--file", file, path)
        else:
            argv += _passing("--ro-bind-fd", descriptor, path)
    for path, descriptor in granted.write.items():
        argv += _passing("--bind-fd", descriptor, path)
    mounted = [*granted.read, *granted.write, "/proc", "/dev"]
    for path, target in granted.links.items():
        if not any(holds(each, path) for each in mounted):
            argv += ["--symlink", target, path]
    cwd = request.cwd or _SCRATCH
    # The root and /dev are in memory, which no limit would count.
    argv += ["--dir", cwd, "--remount-ro", "/", "--remount-ro", "/dev", "--chdir", cwd]
    return [*argv, "--", request.program, *request.argv[1:]]


def variables(env: Mapping[str, str]) -> bytes:
    """Return the program's variables, as arguments for bwrap to read from a pipe.

    On the command line, others could read the secrets. In bwrap's own environment, LD_LIBRARY_PATH
    could have it load a library from the workspace before there is any sandbox.
    """
    pairs = {"HOME": _SCRATCH, "TMPDIR": _SCRATCH, **env}.items()
    words = [os.fsencode(word) for pair in pairs for word in ("--setenv", *pair)]
    if any(b"\0" in word for word in words):
        raise ValueError("a variable holds a NUL character")
    return b"".join(word + b"\0" for word in words)


def _is_quicker_to_copy(path: str, descriptor: int, max_file_bytes: int) -> bool:
    if not path.startswith("/etc/"):
        return False
    status = os.fstat(descriptor)
    is_plain = stat.S_ISREG(status.st_mode) and status.st_mode & 0o777 == 0o644
    return is_plain and status.st_size <= min(_MAX_COPIED_BYTES, max_file_bytes)


def _passing(option: str, descriptor: int, path: str) -> list[str]:
    os.set_inheritable(descriptor, True)
    return [option, str(descriptor), path]
