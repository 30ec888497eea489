"""Root runs `unprivileged.py COMMAND...` to have it run as the user nobody.

Python, the project or the test's folder may lie below a folder that only root can enter. In a mount
namespace of the command's own, each such folder is replaced by one that has only those paths.
"""

import ctypes
import os
import sys
from pathlib import Path

NOBODY = 65534
_NEW_MOUNT_NAMESPACE, _BIND, _RECURSIVE, _PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000


def _call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name} failed")


def _is_closed(folder):
    return not folder.stat().st_mode & 0o001


if __name__ == "__main__":
    here = Path.cwd()
    needed = sorted(Path(p).resolve() for p in (Path(__file__).parents[2], sys.base_prefix, here))
    _call("unshare", _NEW_MOUNT_NAMESPACE)
    _call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
    for path, descriptor in [(path, os.open(path, os.O_PATH)) for path in needed]:
        if closed := next(filter(_is_closed, reversed(path.parents)), None):
            _call("mount", b"tmpfs", bytes(closed), b"tmpfs", 0, b"mode=755")
        if not path.exists():
            path.mkdir(parents=True)
            _call("mount", b"/proc/self/fd/%d" % descriptor, bytes(path), None, _BIND, None)
    os.chdir(here)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.execve(sys.argv[1], sys.argv[1:], os.environ | {"HOME": str(here)})
