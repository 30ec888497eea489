"""Builds the arguments of bwrap, which gives a program its own mounts, processes and network."""

import os
import stat
from collections.abc import Mapping

from toolkernel_server.executors.sandbox.paths import holds
from toolkernel_server.executors.sandbox.request import Request

SCRATCH = "/tmp"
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
    argv += ["--proc", "/proc", "--dev", "/dev"]
    argv += ["--bind", scratch, SCRATCH, "--bind", scratch, "/dev/shm"]
    for path, descriptor in read.items():
        argv += _copy(descriptor, path) or _passing("--ro-bind-fd", descriptor, path)
    for path, descriptor in write.items():
        argv += _passing("--bind-fd", descriptor, path)
    mounted = [*read, *write, "/proc", "/dev"]
    for path, target in links.items():
        if not any(holds(each, path) for each in mounted):
            argv += ["--symlink", target, path]
    cwd = request.cwd or SCRATCH
    # The root and /dev are in memory, which no limit would count.
    argv += ["--dir", cwd, "--remount-ro", "/", "--remount-ro", "/dev", "--chdir", cwd]
    return [*argv, "--", request.program, *request.argv[1:]]


def _copy(descriptor: int, path: str) -> list[str] | None:
    """A small file in /etc is quicker to copy than to mount."""
    if path.startswith("/etc/"):
        status = os.fstat(descriptor)
        is_plain = stat.S_ISREG(status.st_mode) and status.st_mode & 0o777 == 0o644
        if is_plain and status.st_size <= _MAX_COPIED_BYTES:
            return _passing("--file", os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY), path)
    return None


def _passing(option: str, descriptor: int, path: str) -> list[str]:
    os.set_inheritable(descriptor, True)
    return [option, str(descriptor), path]
