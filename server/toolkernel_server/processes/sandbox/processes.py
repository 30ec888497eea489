"""Finds and measures the descendants of this process, through /proc."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def can_be_listed() -> bool:
    return os.path.exists("/proc/thread-self/children")


def descendants() -> Iterator[int]:
    """Yield each generation before the next. A process's children are read after it is yielded."""
    found = _children(os.getpid())
    for process in found:
        yield process
        found += _children(process)


def use_more_memory_than(processes: Iterable[int], limit: int) -> bool:
    """The quick measure counts a page once for each process that shares it, so it is confirmed."""
    resident = {process: _resident_bytes(process) for process in processes}
    return sum(resident.values()) > limit and sum(map(_share, resident, resident.values())) > limit


def _children(process: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):  # It has exited.
        for thread in os.listdir(f"/proc/{process}/task"):
            children += map(int, _words_in(f"/proc/{process}/task/{thread}/children"))
    return children


def _resident_bytes(process: int) -> int:
    words = _words_in(f"/proc/{process}/statm")
    return int(words[1]) * _PAGE_BYTES if words else 0


def _share(process: int, resident: int) -> int:
    """A process can make this file unreadable, and then all of its pages count."""
    words = _words_in(f"/proc/{process}/smaps_rollup")
    return int(words[words.index(b"Pss:") + 1]) * 1024 if b"Pss:" in words else resident


def _words_in(path: str) -> list[bytes]:
    try:
        with open(path, "rb") as file:
            return file.read().split()
    except OSError:
        return []
