"""How live output is stored: as the chunks of an artifact, one artifact for each attempt.

So it is pruned, erased and copied with its call like any other. ReadArtifact refuses these ids.
"""

import msgspec

from toolkernel import OutputStream
from toolkernel_server.calls.request import CallKey

ID_PREFIX = "out_"


class Chunk(msgspec.Struct, frozen=True):
    """The flags of an attempt's last chunk stand for all of its output."""

    start: int
    pieces: list[tuple[OutputStream, bytes]]
    is_held: bool = False
    """The policy has a say in the attempt's output, and has not allowed it."""
    was_allowed: bool = False
    is_truncated: bool = False

    @property
    def end(self) -> int:
        return self.start + sum(len(data) for _, data in self.pieces)


def artifact_id(key: CallKey, attempt: int) -> str:
    return f"{ID_PREFIX}{key.digest()}_{attempt}"
