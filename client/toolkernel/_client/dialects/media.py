"""Picks the images and sounds that a model can be shown.

A provider refuses a whole request for one image that is too large, is of a type that it does not
know, or is not of the type that its label gives. That image would stay in the history and end the
conversation. So a type is read from the bytes, never from the tool's label, and what does not fit
is left out. The result's text still names it.
"""

import base64
import re
import struct
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from toolkernel._shared.artifacts import Artifact
from toolkernel._shared.results import ToolResult

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
AUDIO_TYPES = ("audio/wav", "audio/mp3")

_MAX_BYTES = 3_500_000
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class Attachment(NamedTuple):
    media_type: str
    data: bytes
    longest_side: int
    """It is in pixels, and is 0 for a sound."""

    @property
    def subtype(self) -> str:
        return self.media_type.partition("/")[2]

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


def unread_media(results: Iterable[ToolResult]) -> list[Artifact]:
    """Return the images and sounds that a model can take, but that were too large to be inline."""
    media = [each for result in results for each in result.media]
    return [m.artifact for m in media if not m.data and m.artifact.size <= _MAX_BYTES]


def attachments(result: ToolResult, read: Mapping[Artifact, bytes]) -> list[Attachment]:
    """`read` has the bytes of the result's `unread_media`."""
    found = [_identify(each.data or read.get(each.artifact, b"")) for each in result.media]
    return [each for each in found if each]


def images(media: Iterable[Attachment], max_side: int | None = None) -> list[Attachment]:
    return [
        each
        for each in media
        if each.media_type in IMAGE_TYPES and (max_side is None or each.longest_side <= max_side)
    ]


def _identify(data: bytes) -> Attachment | None:
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            try:
                return Attachment(media_type, data, max(_dimensions(media_type, data)))
            except struct.error:  # The file ends within its header.
                return None
    return None


def _dimensions(media_type: str, data: bytes) -> tuple[int, ...]:
    match media_type:
        case "image/png":
            return struct.unpack_from(">II", data, 16)
        case "image/gif":
            return struct.unpack_from("<HH", data, 6)
        case "image/jpeg":
            return _jpeg_dimensions(data)
        case "image/webp":
            return _webp_dimensions(data)
    return 0, 0


def _jpeg_dimensions(data: bytes) -> tuple[int, ...]:
    offset = 2
    while True:
        marker, length = struct.unpack_from(">xBH", data, offset)
        if marker in _JPEG_FRAME_MARKERS:
            return struct.unpack_from(">HH", data, offset + 5)
        offset += 1 if marker == 0xFF else 2 + length  # A marker may be padded with 0xFF.


def _webp_dimensions(data: bytes) -> tuple[int, ...]:
    match data[12:16]:
        case b"VP8X":
            sides = struct.unpack_from("3s3s", data, 24)
            return tuple(int.from_bytes(side, "little") + 1 for side in sides)
        case b"VP8L":
            [bits] = struct.unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
