"""Refuses the system calls by which a process could get round Landlock.

Landlock limits only TCP, and does not keep a process from a Unix socket's file, so sockets are
refused when they are made. io_uring could make one unseen. `prlimit` could have the server killed,
and the key rings are shared by all of a user's processes.
"""

import ctypes
import errno
import os
import socket
import struct
from typing import NamedTuple

from toolkernel_server.processes.sandbox import linux


class _Numbers(NamedTuple):
    architecture: int
    socket: int
    socketpair: int
    prlimit: int
    key_rings: tuple[int, ...]


_MACHINES = {
    "x86_64": _Numbers(0xC000003E, 41, 53, 302, (248, 249, 250)),
    "aarch64": _Numbers(0xC00000B7, 198, 199, 261, (217, 218, 219)),
}
_IO_URING_SETUP = 425
_X32_CALL = 0x40000000
_SOCKET_TYPE_MASK = 0xF
_MODE_FILTER = 2

# These are classic BPF's opcodes, and the offsets in `struct seccomp_data`.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24

_Code = list[tuple[int, int, int, int]]
"""An instruction has an opcode, how many others to skip if true and if false, and an operand."""

_ALLOW: _Code = [(_RETURN, 0, 0, 0x7FFF0000)]
_REFUSE: _Code = [(_RETURN, 0, 0, 0x00050000 | errno.EPERM)]


def install(network: bool) -> None:
    """This raises OSError."""
    if not (numbers := _MACHINES.get(machine := os.uname().machine)):
        raise OSError(f"there is no filter of system calls for {machine}")
    code = _program(numbers, network)
    packed = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    program = struct.pack("HP", len(code), ctypes.addressof(packed))
    linux.prctl(linux.PR_SET_SECCOMP, _MODE_FILTER, program)


def _program(numbers: _Numbers, network: bool) -> _Code:
    families = (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK) if network else ()
    # One of a pair of datagram sockets could still send to any address.
    connected = _allow_only(socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
    rules = {
        numbers.socket: _load(_FIRST_ARGUMENT) + _allow_only(*families),
        numbers.socketpair: [*_load(_SECOND_ARGUMENT), (_AND, 0, 0, _SOCKET_TYPE_MASK), *connected],
        numbers.prlimit: _load(_FIRST_ARGUMENT) + _allow_only(0),
        **dict.fromkeys((_IO_URING_SETUP, *numbers.key_rings), _REFUSE),
    }
    # The calls of another architecture, such as 32-bit x86, have other numbers.
    code = [*_load(_ARCHITECTURE), (_IF_EQUAL, 1, 0, numbers.architecture), *_REFUSE]
    code += [*_load(_NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALL), *_REFUSE]
    for number, rule in rules.items():
        code += _if_equal(number, rule)
    return code + _ALLOW


def _load(offset: int) -> _Code:
    return [(_LOAD, 0, 0, offset)]


def _if_equal(value: int, then: _Code) -> _Code:
    return [(_IF_EQUAL, 0, len(then), value), *then]


def _allow_only(*values: int) -> _Code:
    return [each for value in values for each in _if_equal(value, _ALLOW)] + _REFUSE
