"""OpenAI's Chat Completions API, which many other providers and gateways also speak."""

from collections.abc import Sequence
from typing import Any

from toolkernel._client.dialects.endings import is_last_call_cut
from toolkernel._client.dialects.formats import (
    Answer,
    Format,
    Json,
    ModelCall,
    Reply,
    refuse_other_dialects,
)
from toolkernel._client.dialects.media import AUDIO_TYPES, Attachment
from toolkernel._shared.calls import ToolSpec
from toolkernel._shared.model_schemas import portable_schema


def function_definition(spec: ToolSpec) -> Json:
    parameters = portable_schema(spec.input_schema)
    return {"name": spec.alias, "description": spec.description, "parameters": parameters}


def _define_tools(specs: Sequence[ToolSpec]) -> list[Json]:
    return [{"type": "function", "function": function_definition(spec)} for spec in specs]


def _read_reply(reply: Any, stop_reason: str | None) -> Reply:
    choice = {"message": reply} if "role" in reply else reply["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason") or stop_reason
    refuse_other_dialects(message, "parts")
    blocks = message.get("content")
    if isinstance(blocks, list) and any(block["type"] == "tool_use" for block in blocks):
        raise TypeError("the reply is in Anthropic's dialect")
    entries, calls = message.get("tool_calls") or [], []
    for entry in entries:
        function = entry.get("function") or entry.get("custom") or {}
        input = function.get("arguments", function.get("input"))
        is_cut_short = entry is entries[-1] and (
            reason == "content_filter" or is_last_call_cut(input, reason)
        )
        calls.append(ModelCall(entry.get("id", ""), function.get("name"), input, is_cut_short))
    return Reply(calls, reply.get("id"))


def _write_answers(answers: Sequence[Answer]) -> list[Json]:
    messages: list[Json] = []
    attached: list[Json] = []  # A tool message holds only text, so media follow in a user message.
    for answer in answers:
        messages.append({"role": "tool", "tool_call_id": answer.call.id, "content": answer.text})
        if answer.media:
            attached += [{"type": "text", "text": answer.caption}, *map(_part, answer.media)]
    return [*messages, {"role": "user", "content": attached}] if attached else messages


def _part(media: Attachment) -> Json:
    if media.media_type in AUDIO_TYPES:
        audio = {"data": media.base64, "format": media.subtype}
        return {"type": "input_audio", "input_audio": audio}
    return {"type": "image_url", "image_url": {"url": media.data_url}}


FORMAT = Format(_define_tools, _read_reply, _write_answers)
