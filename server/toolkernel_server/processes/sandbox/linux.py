"""The few system calls that Python's standard library does not have."""

import ctypes
import os
import struct

PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 22, 36, 38
_CAPABILITY_VERSION_3 = 0x20080522
_THIS_PROCESS = struct.pack("Ii", _CAPABILITY_VERSION_3, 0)

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | bytes | None) -> int:
    """Call a function of the C library. Bytes are passed as a pointer. This raises OSError."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if (result := int(getattr(_libc, name)(*words))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int, pointer: bytes | None = None) -> None:
    call("prctl", option, value, pointer, 0, 0)


def suspend_capabilities() -> None:
    """Root has them again in the next program that it starts."""
    sets = ctypes.create_string_buffer(24)  # Effective, permitted and inheritable, in two halves.
    call("capget", _THIS_PROCESS, ctypes.addressof(sets))
    call("capset", _THIS_PROCESS, bytes(4) + sets.raw[4:12] + bytes(4) + sets.raw[16:])


def drop_capabilities() -> None:
    """With no new privileges, not even root gets them back by starting a program."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    call("capset", _THIS_PROCESS, bytes(24))
