"""Works out which files a set of paths really covers. Every path here is absolute."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import escape
from typing import NamedTuple

_MAX_LINKS = 40
_VERSION = re.compile(r"[0-9](.*[0-9])?")


class Granted(NamedTuple):
    """The paths that a sandbox gets, each with its open descriptor or its link's target."""

    read: dict[str, int]
    write: dict[str, int]
    links: dict[str, str]


def holds(outer: str, inner: str) -> bool:
    return inner == outer or inner.startswith(outer.rstrip("/") + "/")


def outermost(paths: Iterable[str]) -> list[str]:
    """Leave out each path that is inside another."""
    kept: list[str] = []
    for path in sorted(paths, key=lambda each: each.split("/")):
        if not (kept and holds(kept[-1], path)):
            kept.append(path)
    return kept


def resolve(path: str) -> tuple[str, dict[str, str]]:
    """Return the real path, and the target of each symbolic link on the way there."""
    real, ahead, followed = "/", path.split("/")[::-1], 0
    links: dict[str, str] = {}
    while ahead:
        step = os.path.normpath(os.path.join(real, ahead.pop()))
        if followed < _MAX_LINKS and os.path.islink(step):
            links[step], followed = os.readlink(step), followed + 1
            real = "/" if links[step].startswith("/") else real
            ahead += links[step].split("/")[::-1]
        else:
            real = step
    return real, links


def hiding(secret: str) -> list[str]:
    """Return the globs that hide a file, under each name that leads to it.

    SQLite's log, a backup and an editor's copy are named like the file. And a link leads to one of
    several versions, as in `..2026_01_01/token` or `privkey1.pem`. The next is there before the
    link is pointed at it, and the last stays for a while, so a number in a link's target stands
    for any.
    """
    real, links = resolve(secret)
    chosen = {name for target in links.values() for name in target.split("/")}
    versions = "/".join(
        _VERSION.sub("[0-9]*", escape(name)) if name in chosen else escape(name)
        for name in real.split("/")
    )
    names = [versions, *(escape(link) for link in links if not os.path.isdir(link))]
    return [name + ending for name in names for ending in ("", "[-.~]*")]


def overlaps(path: str, glob: str) -> bool:
    """Return whether the path matches the glob, or is above or below a path that does."""
    steps = zip(path.rstrip("/").split("/"), glob.rstrip("/").split("/"), strict=False)
    return all(name == pattern or fnmatchcase(name, pattern) for name, pattern in steps)


def without(path: str, hidden: Sequence[str]) -> Iterator[str]:
    """Yield paths that cover all of `path` but for what is hidden.

    Landlock can only allow, so a folder that holds something hidden is replaced by its entries.
    """
    if not (near := [glob for glob in hidden if overlaps(path, glob)]):
        yield path
    elif all(glob.rstrip("/").count("/") > path.rstrip("/").count("/") for glob in near):
        if os.path.islink(path):  # It gives no right to where it leads.
            yield path
            return
        with suppress(OSError):
            for name in os.listdir(path):
                yield from without(os.path.join(path, name), near)


def open_exactly(path: str) -> int:
    """Open a real path. This fails if a sandboxed program has since put a symbolic link in it."""
    descriptor = os.open(path, os.O_PATH)
    if not is_at(descriptor, path):
        os.close(descriptor)
        raise PermissionError(f"{path} has become a symbolic link")
    return descriptor


def is_at(descriptor: int, path: str) -> bool:
    """Return whether this is the open file's real path. A file that is deleted has none."""
    return os.readlink(f"/proc/self/fd/{descriptor}") == path
