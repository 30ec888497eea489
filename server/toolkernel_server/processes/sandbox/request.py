"""What the server and a supervisor say to each other.

Each request has a socket of its own, which the dispatcher passes on with the program's descriptors.
The server sends one pickled `Request` there. The supervisor answers with lines of JSON: `[]` once
the program has started, or else `[errno, text]`, and `[exit code, limit]` once every process is
gone. Meanwhile any byte from the server asks for SIGTERM, and end of file for SIGKILL.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

SCRATCH_PREFIX = "toolkernel-sandbox-"
MAX_DESCRIPTORS = 5
"""A program can be given the descriptors with lower numbers than this."""


class Request(NamedTuple):
    program: str
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None
    """With None, the program starts in its temporary folder."""
    descriptors: Sequence[int]
    """The descriptors that come with the request get these numbers in the program."""
    bubblewrap: str | None
    """This is the path of bwrap, or None for Landlock."""
    read: Sequence[str]
    write: Sequence[str]
    """No path here or in `read` has a symbolic link in it."""
    links: Mapping[str, str]
    """These symbolic links lead to those paths."""
    hidden: Mapping[str, Sequence[str]]
    """For some paths in `read`, these are the globs of what must be left out."""
    secrets: Sequence[str]
    """Whatever these paths lead to as the program starts is left out too."""
    network: bool
    memory_bytes: int
    max_processes: int
    max_file_bytes: int
