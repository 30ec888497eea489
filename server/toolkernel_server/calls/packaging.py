"""Shapes an attempt's result for the caller: text for the model, and artifacts for what is big."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from toolkernel import Effect, ToolResult
from toolkernel._shared.artifacts import describe
from toolkernel._shared.text import capped, utf8_size
from toolkernel_server.calls.records import Blob
from toolkernel_server.calls.request import CallKey
from toolkernel_server.config.settings import Limits
from toolkernel_server.results.outputs import (
    Excerpt,
    OutputLimits,
    Summarized,
    output_pieces,
    summarize,
    within_limit,
)

EFFECT_SENTENCES = {
    Effect.NONE: "The tool did not run.",
    Effect.POSSIBLE: "The tool had started, so it may have taken effect.",
    Effect.APPLIED: "The tool did run, and took effect.",
}
_FINDING_SENTENCES = {
    **EFFECT_SENTENCES,
    Effect.NONE: "The tool had no effect.",
    Effect.POSSIBLE: "The tool may have taken effect.",
}


class Packaging(NamedTuple):
    """What the server that ends a call needs for its result, besides the result itself."""

    limits: Limits
    notice: str = ""
    """The content begins with this."""
    result_reader: str = ""
    """This is the tool with which the model can read the rest of an output that is cut."""
    sentences: Mapping[Effect, str] = EFFECT_SENTENCES

    def for_a_finding(self) -> "Packaging":
        """Word a result that says nothing of whether the tool started."""
        return self._replace(sentences=_FINDING_SENTENCES)

    def advising(self, advice: str) -> "Packaging":
        """Add to what the model reads of a call that did not succeed."""
        sentences = {effect: f"{text} {advice}" for effect, text in self.sentences.items()}
        return self._replace(sentences=sentences)


def package(
    key: CallKey, result: ToolResult, effect: Effect, files: tuple[Blob, ...], packaging: Packaging
) -> tuple[ToolResult, tuple[Blob, ...]]:
    """Return the result as it is stored and sent, and the bytes of each artifact that it names."""
    limits, notice, reader, sentences = packaging
    is_plain = not (result.error or result.content or result.media or files or notice)
    if is_plain and utf8_size(result.output_json) <= min(
        limits.max_content_bytes, limits.max_inline_output_bytes, limits.max_output_bytes
    ):
        text = as_text(result.output_json)
        return replace(result, effect=effect, content=text, output_artifact=None, artifacts=()), ()

    if isinstance(files, Summarized):
        summary, (*blobs, output) = files.summary, files
    else:
        result = within_limit(result, limits.max_output_bytes)
        summary = summarize(result, [artifact for artifact, _ in files], output_limits(limits))
        blobs, output = [*files, *((media.artifact, media.data) for media in result.media)], None
    account = notice and f"{notice}\n"
    if result.error:
        account += f"{result.error.message}\n{sentences[effect]}"
        account += "\nIts output:\n" if summary.text.size else ""
        account = capped(account, limits.max_content_bytes * 3 // 4)

    text, output_artifact = summary.text.head, None
    room = limits.max_content_bytes - utf8_size(account)
    cut = summary.text.size > room
    if cut or summary.inline_json is None:
        described, data = output or _output_in_memory(result)
        # Packaging is done again when a cancel wins a race, and must not store a second copy.
        id = f"art_{key.digest()[:16]}{described.sha256[:16]}"
        output_artifact = replace(
            described, id=id, name="output.json", media_type="application/json"
        )
        blobs.append((output_artifact, data))
        if cut:
            text = _head_and_tail(summary.text, room, id, _how_to_read(key, reader))

    packaged = replace(
        result,
        effect=effect,
        output_json=summary.inline_json or "",
        content=account + text,
        media=summary.media,
        output_artifact=output_artifact,
        artifacts=summary.files,
    )
    return packaged, tuple(blobs)


def output_limits(limits: Limits) -> OutputLimits:
    return OutputLimits(
        limits.max_content_bytes, limits.max_inline_output_bytes, limits.max_output_bytes
    )


def _output_in_memory(result: ToolResult) -> Blob:
    data = b"".join(output_pieces(result))
    return describe(data, "", ""), data


def as_text(output_json: str) -> str:
    """Return the content of a plain output. Stores rely on it, so it must never change."""
    return msgspec.json.decode(output_json, type=str) if output_json[:1] == '"' else output_json


def _how_to_read(key: CallKey, reader: str) -> str:
    arguments = msgspec.json.encode({"call_id": key.id, "turn": key.turn}).decode()
    return reader and f"; to read or search it, call {reader} with {arguments}"


def _head_and_tail(text: Excerpt, max_bytes: int, artifact_id: str, advice: str) -> str:
    advice = advice if 3 * utf8_size(advice) < max_bytes else ""
    marker = (
        f"\n[... cut from {text.size:,} bytes; artifact {artifact_id} has it all{advice} ...]\n"
    )
    half = max(1, (max_bytes - utf8_size(marker)) // 2)
    head, tail = text.head[:half].encode()[:half], text.tail[-half:].encode()[-half:]
    return head.decode(errors="ignore") + marker + tail.decode(errors="ignore")
