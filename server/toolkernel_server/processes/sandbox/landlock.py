"""Confines this process with Landlock, which needs no privilege and no namespace.

Landlock keeps a process to some paths, and from signalling or tracing any process outside its
sandbox. `seccomp.py` covers what it does not.
"""

import os
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress

from toolkernel_server.processes.sandbox import linux, seccomp

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = _PATH_BENEATH = 1
_FIRST_VERSION_WITH_SIGNALS = 6
_SIGNALS_AND_ABSTRACT_SOCKETS = 0b11

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV = 1 << 6, 1 << 11, 1 << 14, 1 << 15
_ALL = (1 << 16) - 1
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_WRITE = _ALL & ~(_MAKE_CHAR | _MAKE_BLOCK)
_FOR_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV

_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom")]
# The rest of /proc has other processes' command lines, and so other tenants' input.
_IN_PROC = [
    f"/proc/{name}"
    for name in ("self", "cpuinfo", "filesystems", "loadavg", "meminfo", "stat", "sys/vm", "uptime")
]


def confine(read: Iterable[int], write: Iterable[int], network: bool) -> None:
    """The paths are given as open descriptors. This raises OSError."""
    version = 0
    with suppress(OSError):
        version = linux.call("syscall", _CREATE_RULESET, None, 0, _GET_VERSION)
    if version < _FIRST_VERSION_WITH_SIGNALS:
        raise OSError(
            f"version {version} cannot stop signals" if version else "it is off, or blocked"
        )
    handled = struct.pack("QQQ", _ALL, 0, _SIGNALS_AND_ABSTRACT_SOCKETS)
    ruleset = linux.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    for descriptor in (*read, *_open(_IN_PROC)):
        _allow(ruleset, descriptor, _READ)
    for descriptor in (*write, *_open(_DEVICES)):
        _allow(ruleset, descriptor, _WRITE)
    linux.drop_capabilities()
    linux.call("syscall", _RESTRICT_SELF, ruleset, 0)
    seccomp.install(network)


def _open(paths: Iterable[str]) -> list[int]:
    return [os.open(path, os.O_PATH) for path in paths if os.path.exists(path)]


def _allow(ruleset: int, descriptor: int, access: int) -> None:
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        access &= _FOR_A_FILE
    rule = struct.pack("=Qi", access, descriptor)
    linux.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
