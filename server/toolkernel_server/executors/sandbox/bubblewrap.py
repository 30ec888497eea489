"""Builds the arguments of bwrap, which gives a program its own mounts, processes and network."""

import os
import stat
from collections.abc import Mapping

from toolkernel_server.executors.sandbox import linux
from toolkernel_server.executors.sandbox.paths import holds
from toolkernel_server.executors.sandbox.request import Request

_SCRATCH = "/tmp"
_MAX_COPIED_BYTES = 128 * 1024
OWN_PROCESSES = 2
"""bwrap waits outside the namespace, and its child is the first process inside."""


def arguments(
    request: Request,
    scratch: str,
    read: Mapping[str, int],
    write: Mapping[str, int],
    links: Mapping[str, str],
) -> list[str]:
    """Each path comes with its open descriptor, which bwrap closes once it has mounted it."""
    argv = ["bwrap", "--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent"]
    argv += ["--share-net"] * request.network
    argv += _setting({"HOME": _SCRATCH, "TMPDIR": _SCRATCH, **request.env})
    argv += ["--proc", "/proc", "--dev", "/dev"]
    argv += ["--bind", scratch, _SCRATCH, "--bind", scratch, "/dev/shm"]
    for path, descriptor in read.items():
        argv += _copy(descriptor, path, request.max_file_bytes) or _passing(
            "--ro-bind-fd", descriptor, path
        )
    for path, descriptor in write.items():
        argv += _passing("--bind-fd", descriptor, path)
    mounted = [*read, *write, "/proc", "/dev"]
    for path, target in links.items():
        if not any(holds(each, path) for each in mounted):
            argv += ["--symlink", target, path]
    cwd = request.cwd or _SCRATCH
    # The root and /dev are in memory, which no limit would count.
    argv += ["--dir", cwd, "--remount-ro", "/", "--remount-ro", "/dev", "--chdir", cwd]
    return [*argv, "--", request.program, *request.argv[1:]]


def _setting(env: Mapping[str, str]) -> list[str]:
    """Pass the program's variables in a file.

    On the command line, others could read the secrets. In bwrap's own environment, LD_LIBRARY_PATH
    could have it load a library from the workspace before there is any sandbox.
    """
    words = [os.fsencode(word) for each in env.items() for word in ("--setenv", *each)]
    if any(b"\0" in word for word in words):
        raise ValueError("a variable holds a NUL character")
    descriptor = linux.call("memfd_create", b"arguments", 0)
    os.pwrite(descriptor, b"".join(word + b"\0" for word in words), 0)
    return _passing("--args", descriptor)


def _copy(descriptor: int, path: str, max_file_bytes: int) -> list[str] | None:
    """A small file in /etc is quicker to copy than to mount."""
    if path.startswith("/etc/"):
        status = os.fstat(descriptor)
        is_plain = stat.S_ISREG(status.st_mode) and status.st_mode & 0o777 == 0o644
        if is_plain and status.st_size <= min(_MAX_COPIED_BYTES, max_file_bytes):
            return _passing("--file", os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY), path)
    return None


def _passing(option: str, descriptor: int, *path: str) -> list[str]:
    os.set_inheritable(descriptor, True)
    return [option, str(descriptor), *path]
