"""Anthropic's Messages API."""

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
from toolkernel._client.dialects.media import images
from toolkernel._shared.calls import ToolSpec
from toolkernel._shared.model_schemas import portable_schema

_MAX_IMAGE_SIDE = 8000


def _define_tools(specs: Sequence[ToolSpec]) -> list[Json]:
    return [
        {
            "name": spec.alias,
            "description": spec.description,
            "input_schema": portable_schema(spec.input_schema),
        }
        for spec in specs
    ]


def _read_reply(reply: Any, stop_reason: str | None) -> Reply:
    message: Json = {"content": reply} if isinstance(reply, list) else reply
    refuse_other_dialects(message, "tool_calls")
    blocks = [] if isinstance(message["content"], str) else message["content"]
    reason, calls = message.get("stop_reason") or stop_reason, []
    is_void = reason == "schema_enforcement_failed"  # The API says to run none of these calls.
    for block in blocks:
        refuse_other_dialects(block, "call_id")
        if block["type"] == "tool_use":
            id, name, input = block.get("id", ""), block.get("name"), block.get("input")
            is_cut_short = is_void or (block is blocks[-1] and is_last_call_cut(input, reason))
            calls.append(ModelCall(id, name, input, is_cut_short))
    return Reply(calls, message.get("id"))


def _write_answers(answers: Sequence[Answer]) -> list[Json]:
    results: list[Json] = []
    attached: list[Json] = []  # An error holds only text, so its images follow all of the results.
    for answer in answers:
        content = [_text(answer.text)] if answer.text.strip() else []
        pictures: list[Json] = [
            {
                "type": "image",
                "source": {"type": "base64", "media_type": each.media_type, "data": each.base64},
            }
            for each in images(answer.media, _MAX_IMAGE_SIDE)
        ]
        if answer.is_error and pictures:
            attached += [_text(answer.caption), *pictures]
        else:
            content += pictures
        results.append(
            {
                "type": "tool_result",
                "tool_use_id": answer.call.id,
                "content": content,
                "is_error": answer.is_error,
            }
        )
    return [{"role": "user", "content": results + attached}]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


FORMAT = Format(_define_tools, _read_reply, _write_answers)
