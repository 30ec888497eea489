"""Bytes that travel beside a result: files for the caller, and media for the model."""

import hashlib
import os
from collections.abc import Iterable

from toolkernel._shared.text import capped, well_formed
from toolkernel._shared.tool_error import ToolError
from toolkernel._shared.value import Value

# These limits keep a result's list of artifacts within one gRPC message.
MAX_ARTIFACTS = 200
_MAX_LABEL_BYTES = 256

DEFAULT_MAX_OUTPUT_BYTES = 256 * 2**20


class Artifact(Value, frozen=True, kw_only=True):
    """Describes bytes that are stored with a call. A client's `read_artifact` fetches them."""

    id: str
    name: str
    media_type: str
    size: int
    sha256: str


class Media(Value, frozen=True, kw_only=True):
    """An image or a sound in a result. If `data` is empty it was too large: read the artifact."""

    artifact: Artifact
    data: bytes = b""


def describe(data: bytes, name: str, media_type: str, *, id: str = "") -> Artifact:
    return Artifact(
        id=id or f"art_{os.urandom(16).hex()}",
        name=capped(name, _MAX_LABEL_BYTES),
        media_type=capped(media_type, _MAX_LABEL_BYTES),
        size=len(data),
        sha256=hashlib.sha256(data).hexdigest(),
    )


def file_id_prefix(owner: str) -> str:
    """Return the prefix that ties a file's id to its call, so that no other call can claim it."""
    return f"art_{hashlib.sha256(owner.encode()).hexdigest()[:8]}"


def file_id(owner: str) -> str:
    return file_id_prefix(owner) + os.urandom(12).hex()


def label(artifact: Artifact) -> str:
    """Return the label that stands for an artifact in the text that a model reads."""
    return f"[{artifact.name}: {artifact.media_type}, {artifact.size} bytes]"


class MediaOutput:
    """The base of Image and Audio.

    It is not a dataclass, because the JSON encoder would convert one without calling our hook.
    """

    def __init__(self, data: bytes, media_type: str, name: str) -> None:
        self.data = bytes(memoryview(data))
        self.media_type = media_type
        self.name = name


class Image(MediaOutput):
    """Return this from a tool, alone or anywhere in its output, to show the model a picture."""

    def __init__(self, data: bytes, media_type: str = "image/png", *, name: str = "image") -> None:
        super().__init__(data, media_type, name)


class Audio(MediaOutput):
    """Like Image, for a sound."""

    def __init__(self, data: bytes, media_type: str = "audio/wav", *, name: str = "audio") -> None:
        super().__init__(data, media_type, name)


class Artifacts:
    """The files that one attempt saves. They are stored with its result."""

    def __init__(self, _max_bytes: int = DEFAULT_MAX_OUTPUT_BYTES, _owner: str = "") -> None:
        self._max_bytes = _max_bytes
        self._owner = _owner
        self._files: list[tuple[Artifact, bytes]] = []

    def add(self, name: str, data: bytes | str, media_type: str | None = None) -> Artifact:
        """Save a file for the caller. Raises ToolError past the limits."""
        if isinstance(data, str):
            data, media_type = well_formed(data).encode(), media_type or "text/plain"
        elif type(data) is not bytes:
            data = bytes(memoryview(data))
        if len(self._files) >= MAX_ARTIFACTS:
            raise ToolError(f"a call can save at most {MAX_ARTIFACTS} artifacts")
        if len(data) + sum(artifact.size for artifact, _ in self._files) > self._max_bytes:
            raise ToolError(f"a call's artifacts can hold at most {self._max_bytes:,} bytes")
        media_type = media_type or "application/octet-stream"
        artifact = describe(data, name, media_type, id=file_id(self._owner))
        self._files.append((artifact, data))
        return artifact


# These two are for the server. They are functions so that a tool's `artifacts` offers only `add`.


def adopt_files(artifacts: Artifacts, files: Iterable[tuple[Artifact, bytes]]) -> None:
    """Add the files that a worker process saved for the same attempt, without checking them."""
    artifacts._files += files


def take_files(artifacts: Artifacts) -> tuple[tuple[Artifact, bytes], ...]:
    """Remove and return the files, so that a context that outlives its call does not keep them."""
    files, artifacts._files = tuple(artifacts._files), []
    return files
