"""Google's generateContent API, for Gemini.

The Python SDK spells its keys in snake_case and the REST API in camelCase, so both are read. What
this module writes is in snake_case, which both accept.
"""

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
from toolkernel._shared.calls import ToolSpec
from toolkernel._shared.gemini_names import alias_of, gemini_name
from toolkernel._shared.model_schemas import portable_schema


def _define_tools(specs: Sequence[ToolSpec]) -> list[Json]:
    declarations = [
        {
            "name": gemini_name(spec.alias),
            "description": spec.description,
            # The older field `parameters` takes only a subset of OpenAPI's schemas.
            "parameters_json_schema": portable_schema(spec.input_schema),
        }
        for spec in specs
    ]
    return [{"function_declarations": declarations}] if declarations else []


def _read_reply(reply: Any, stop_reason: str | None) -> Reply:
    reply = {"parts": reply} if isinstance(reply, list) else reply
    if "parts" in reply:
        candidate = {"content": reply}
    elif reply.get("candidates"):
        candidate = reply["candidates"][0]
    elif "candidates" in reply or _either(reply, "prompt_feedback", "promptFeedback"):
        candidate = {}  # The prompt was blocked.
    else:
        raise TypeError("the reply has no candidates")
    parts = (candidate.get("content") or {}).get("parts") or ()
    parts = [part for part in parts if part.get("text") != ""]  # A stream may end with such a part.
    reason = _either(candidate, "finish_reason", "finishReason")
    if reason in (None, "FINISH_REASON_UNSPECIFIED"):
        reason = stop_reason
    calls = []
    for part in parts:
        refuse_other_dialects(part, "type", "toolUse")
        if "name" in part:
            raise TypeError("it is a list of function calls; pass the response that has them")
        if (call := _either(part, "function_call", "functionCall")) is None:
            continue
        name, input = alias_of(call.get("name") or ""), call.get("args")
        is_cut_short = _is_fragment(call) or (part is parts[-1] and is_last_call_cut(input, reason))
        calls.append(ModelCall(call.get("id"), name, input, is_cut_short, call))
    return Reply(calls, _either(reply, "response_id", "responseId"))


def _is_fragment(call: Json) -> bool:
    """A stream can deliver a call's arguments in pieces, each of which looks like a call."""
    goes_on = _either(call, "will_continue", "willContinue")
    return bool(goes_on or _either(call, "partial_args", "partialArgs"))


def _write_answers(answers: Sequence[Answer]) -> list[Json]:
    responses: list[Json] = []
    # Only Gemini 3 and later take media within a response, and Vertex AI refuses a message that
    # mixes responses with other parts. So media follow in a message of their own.
    attached: list[Json] = []
    for answer in answers:
        response = {
            "name": answer.call.source.get("name") or "unnamed",  # An empty name is refused.
            "response": {"error" if answer.is_error else "output": answer.text},
        }
        if answer.call.id:
            response["id"] = answer.call.id
        responses.append({"function_response": response})
        media = [
            {"inline_data": {"mime_type": each.media_type, "data": each.base64}}
            for each in answer.media
            if each.media_type != "image/gif"
        ]
        if media:
            attached += [{"text": answer.caption}, *media]
    return [{"role": "user", "parts": parts} for parts in (responses, attached) if parts]


def _either(entry: Json, snake_case: str, camel_case: str) -> Any:
    return entry.get(snake_case, entry.get(camel_case))


FORMAT = Format(_define_tools, _read_reply, _write_answers)
