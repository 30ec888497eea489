"""Shapes an attempt's result for the caller: text for the model, and artifacts for what is big."""

import msgspec
from msgspec.structs import replace

from toolkernel import Effect, Media, ToolResult
from toolkernel._artifacts import describe
from toolkernel._text import capped, utf8_size, well_formed
from toolkernel_server.model.outputs import within_limit
from toolkernel_server.model.records import Blob, CallKey
from toolkernel_server.model.settings import KIB, Limits

_MAX_INLINE_MEDIA_BYTES = 512 * KIB

_EFFECT_SENTENCES = {
    Effect.NONE: "The tool did not run.",
    Effect.POSSIBLE: "The tool had started, so it may have taken effect.",
    Effect.APPLIED: "The tool did run, and took effect.",
}


def package(
    key: CallKey, result: ToolResult, effect: Effect, files: tuple[Blob, ...], limits: Limits
) -> tuple[ToolResult, tuple[Blob, ...]]:
    """The result as it is stored and sent, and the bytes of each artifact that it names."""
    is_plain = not (result.error or result.content or result.media or files)
    if is_plain and utf8_size(result.output_json) <= min(
        limits.max_content_bytes, limits.max_inline_output_bytes, limits.max_output_bytes
    ):
        text = _as_text(result.output_json)
        return replace(result, effect=effect, content=text, output_artifact=None, artifacts=()), ()

    result = within_limit(result, limits.max_output_bytes)
    output_json = result.output_json
    text = well_formed(result.content) or _as_text(output_json)
    account = ""
    if result.error:
        account = f"{result.error.message}\n{_EFFECT_SENTENCES[effect]}"
        account += "\nIts output:\n" if text else ""
        account = capped(account, limits.max_content_bytes * 3 // 4)

    blobs = list(files)
    output_artifact = None
    room = limits.max_content_bytes - utf8_size(account)
    cut = utf8_size(text) > room
    inline = utf8_size(output_json) <= limits.max_inline_output_bytes
    if cut or not inline:
        data = output_json.encode() or msgspec.json.encode(text)
        output_artifact = describe(data, "output.json", "application/json")
        # Packaging is done again when a cancel wins a race, and must not store a second copy.
        id = f"art_{key.digest()[:16]}{output_artifact.sha256[:16]}"
        output_artifact = replace(output_artifact, id=id)
        blobs.append((output_artifact, data))
        if cut:
            text = _head_and_tail(text, room, id)
    blobs += [(media.artifact, media.data) for media in result.media]

    packaged = replace(
        result,
        effect=effect,
        output_json=output_json if inline else "",
        content=account + text,
        media=_inline_while_small(result.media) if result.media else (),
        output_artifact=output_artifact,
        artifacts=tuple([artifact for artifact, _ in files]),
    )
    return packaged, tuple(blobs)


def _as_text(output_json: str) -> str:
    return msgspec.json.decode(output_json, type=str) if output_json[:1] == '"' else output_json


def _head_and_tail(text: str, max_bytes: int, artifact_id: str) -> str:
    marker = f"\n[... cut from {utf8_size(text):,} bytes; artifact {artifact_id} has it all ...]\n"
    half = (max_bytes - len(marker)) // 2
    head, tail = text[:half].encode()[:half], text[-half:].encode()[-half:]
    return head.decode(errors="ignore") + marker + tail.decode(errors="ignore")


def _inline_while_small(all_media: tuple[Media, ...]) -> tuple[Media, ...]:
    room = _MAX_INLINE_MEDIA_BYTES
    kept = []
    for media in all_media:
        fits = len(media.data) <= room
        room -= len(media.data) if fits else 0
        kept.append(media if fits else Media(artifact=media.artifact))
    return tuple(kept)
