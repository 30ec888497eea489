"""Builds the arguments of bwrap, which gives a program its own mounts, processes and network."""

import os
from collections.abc import Mapping

from toolkernel_server.executors.sandbox.paths import holds
from toolkernel_server.executors.sandbox.request import Request

SCRATCH = "/tmp"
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
    for option, descriptors in (("--ro-bind-fd", read), ("--bind-fd", write)):
        for path, descriptor in descriptors.items():
            os.set_inheritable(descriptor, True)
            argv += [option, str(descriptor), path]
    mounted = [*read, *write, "/proc", "/dev"]
    for path, target in links.items():
        if not any(holds(each, path) for each in mounted):
            argv += ["--symlink", target, path]
    cwd = request.cwd or SCRATCH
    # The root and /dev are in memory, which no limit would count.
    argv += ["--dir", cwd, "--remount-ro", "/", "--remount-ro", "/dev", "--chdir", cwd]
    return [*argv, "--", request.program, *request.argv[1:]]
