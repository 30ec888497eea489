"""OpenAI's Responses API."""

from collections.abc import Sequence
from typing import Any

from toolkernel._client.dialects.endings import is_last_call_cut, shows_its_end
from toolkernel._client.dialects.formats import (
    Answer,
    Format,
    Json,
    ModelCall,
    Reply,
    refuse_other_dialects,
)
from toolkernel._client.dialects.media import images
from toolkernel._client.dialects.openai_chat import function_definition
from toolkernel._shared.calls import ToolSpec

_INPUT_KEYS = {"function_call": "arguments", "custom_tool_call": "input"}


def _define_tools(specs: Sequence[ToolSpec]) -> list[Json]:
    # Strict mode takes only a subset of JSON Schema, and the kernel validates anyway.
    return [{"type": "function", **function_definition(spec), "strict": False} for spec in specs]


def _read_reply(reply: Any, stop_reason: str | None) -> Reply:
    response: Json = {"output": reply} if isinstance(reply, list) else reply
    items, calls = response["output"], []
    reason = response.get("status") or stop_reason
    is_filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
    for item in items:
        refuse_other_dialects(item, "toolUse", "function_call", "functionCall")
        if item.get("type") == "tool_use":
            raise TypeError("the reply is in Anthropic's dialect")
        if (key := _INPUT_KEYS.get(item.get("type"))) is None:
            continue
        input, status = item.get(key), item.get("status")
        is_cut_short = (
            status == "incomplete"
            or (status == "in_progress" and not shows_its_end(input))
            or (item is items[-1] and (is_filtered or is_last_call_cut(input, reason or status)))
        )
        id, name = item.get("call_id", ""), item.get("name")
        calls.append(ModelCall(id, name, input, is_cut_short, item))
    return Reply(calls, response.get("id"))


def _write_answers(answers: Sequence[Answer]) -> list[Json]:
    return [_output_item(answer) for answer in answers]


def _output_item(answer: Answer) -> Json:
    call = answer.call
    item = {"type": f"{call.source['type']}_output", "call_id": call.id, "output": answer.text}
    if pictures := images(answer.media):
        # A custom tool's output requires `detail`.
        detail = {"detail": "auto"} if call.source["type"] == "custom_tool_call" else {}
        parts = [{"type": "input_image", "image_url": each.data_url, **detail} for each in pictures]
        item["output"] = [{"type": "input_text", "text": answer.text}, *parts]
    if caller := call.source.get("caller"):
        item["caller"] = caller
    return item


FORMAT = Format(_define_tools, _read_reply, _write_answers)
