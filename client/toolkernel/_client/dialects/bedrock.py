"""Amazon Bedrock's Converse API, as boto3 gives and takes it."""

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
_MAX_IMAGES_IN_A_MESSAGE = 20


def _define_tools(specs: Sequence[ToolSpec]) -> list[Json]:
    return [{"toolSpec": _tool_spec(spec)} for spec in specs]


def _tool_spec(spec: ToolSpec) -> Json:
    tool = {"name": spec.alias, "inputSchema": {"json": portable_schema(spec.input_schema)}}
    # An empty description is refused.
    return {**tool, "description": spec.description} if spec.description else tool


def _read_reply(reply: Any, stop_reason: str | None) -> Reply:
    reply = {"content": reply} if isinstance(reply, list) else reply
    message = reply["output"]["message"] if "output" in reply else reply
    refuse_other_dialects(message, "tool_calls")
    blocks, calls = message["content"], []
    reason = reply.get("stopReason") or stop_reason
    for block in blocks:
        refuse_other_dialects(block, "type", "function_call", "functionCall")
        use = block.get("toolUse")
        if use is not None and use.get("type") != "server_tool_use":  # Bedrock runs those itself.
            id, name, input = use.get("toolUseId", ""), use.get("name"), use.get("input")
            is_cut_short = block is blocks[-1] and is_last_call_cut(input, reason)
            calls.append(ModelCall(id, name, input, is_cut_short))
    return Reply(calls, reply.get("ResponseMetadata", {}).get("RequestId"))


def _write_answers(answers: Sequence[Answer]) -> list[Json]:
    results: list[Json] = []
    # Claude takes only text in an error, so an error's images follow all of the results.
    attached: list[Json] = []
    room = _MAX_IMAGES_IN_A_MESSAGE
    for answer in answers:
        content: list[Json] = [{"text": answer.text}] if answer.text.strip() else []
        pictures = [
            {"image": {"format": each.subtype, "source": {"bytes": each.data}}}
            for each in images(answer.media, _MAX_IMAGE_SIDE)[:room]
        ]
        room -= len(pictures)
        if answer.is_error and pictures:
            attached += [{"text": answer.caption}, *pictures]
        else:
            content += pictures
        # Not every model supports `status`, so a success goes without it.
        status = {"status": "error"} if answer.is_error else {}
        results.append({"toolResult": {"toolUseId": answer.call.id, "content": content, **status}})
    return [{"role": "user", "content": results + attached}]


FORMAT = Format(_define_tools, _read_reply, _write_answers)
