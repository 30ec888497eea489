"""Finds the tools, calls and results in a request body for a model, in any of the dialects."""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from toolkernel._shared.gemini_names import alias_of
from toolkernel._shared.model_ids import ReplyIds
from toolkernel._shared.text import well_formed
from toolkernel_server.errors import invalid
from toolkernel_server.parsing.json_values import has_more_values

_MAX_VALUES = 500_000
_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*+[\[{]")


@dataclass
class Exchange:
    """A tool call and its result. A body may hold either without the other."""

    id: str
    """This is the id under which a client records the call, which is not always the model's."""
    tool_name: str | None = None
    input_json: str = ""
    result: str | None = None


class Transcript:
    def __init__(self, max_id_bytes: int) -> None:
        self.schemas: dict[str, Any] = {}
        self.exchanges: list[Exchange] = []
        self._max_id_bytes = max_id_bytes
        self._unanswered: dict[str, deque[Exchange]] = {}
        self.start_reply()

    def start_reply(self) -> None:
        """Note that the calls which follow belong to another reply of the model."""
        self._ids = ReplyIds("", self._max_id_bytes)
        self._in_reply: dict[str, deque[Exchange]] = {}

    def add_call(self, id: object, name: object, input: object) -> None:
        text = well_formed(input) if isinstance(input, str) else json.dumps(input or {})
        self.exchanges.append(
            exchange := Exchange(self._ids.take(id), well_formed(str(name)), text)
        )
        # A reply's calls that share an id are answered in order. A later reply takes the id over.
        sharing = self._in_reply.setdefault(str(id or ""), deque())
        sharing.append(exchange)
        self._unanswered[str(id or "")] = sharing

    def add_result(self, id: object, content: object) -> None:
        if waiting := self._unanswered.get(str(id or "")):
            exchange = waiting.popleft()
        else:
            self.exchanges.append(exchange := Exchange(ReplyIds(None, self._max_id_bytes).take(id)))
        texts = [block["text"] for block in _objects(content) if type(block.get("text")) is str]
        exchange.result = content if isinstance(content, str) else "".join(texts)
        self.start_reply()


def read_transcript(payload: bytes, max_id_bytes: int) -> Transcript:
    """Read a whole body, or its list of tools or of messages. Other bytes hold nothing."""
    transcript = Transcript(max_id_bytes)
    if not _OPENING.match(payload):
        return transcript
    if has_more_values(payload, _MAX_VALUES):
        raise invalid(f"payload has over {_MAX_VALUES:,} JSON values, where a string counts as one")
    try:  # Unlike msgspec, this takes an emoji that was cut in half.
        body = json.loads(payload.decode("utf-8-sig", "surrogatepass"))
    except (ValueError, RecursionError):
        return transcript
    lists = [body]
    if type(body) is dict:
        lists = [body.get(key) for key in ("tools", "messages", "input", "contents")]
        # Bedrock has its tools in `toolConfig`, and the arguments of Gemini's SDK in `config`.
        configs = _objects([body.get("toolConfig"), body.get("config")])
        lists += [config.get("tools") for config in configs]
    for entry in (entry for each in lists for entry in _objects(each)):
        # In the Responses API, the model's text is an item between the calls of the same reply.
        if "role" in entry and (entry.get("type"), entry["role"]) != ("message", "assistant"):
            transcript.start_reply()
        _read_entry(entry, transcript)
        for block in _objects(entry.get("content") or entry.get("parts")):
            _read_entry(block, transcript)
    return transcript


def _read_entry(entry: dict[str, Any], transcript: Transcript) -> None:
    match entry:
        # Anthropic
        case {"type": "tool_use"}:
            transcript.add_call(entry.get("id"), entry.get("name"), entry.get("input"))
        case {"type": "tool_result"}:
            transcript.add_result(entry.get("tool_use_id"), entry.get("content"))
        case {"name": str(name), "input_schema": schema}:
            transcript.schemas[name] = schema
        # OpenAI
        case {"type": "function_call" | "custom_tool_call"}:
            transcript.add_call(entry.get("call_id"), entry.get("name"), _arguments(entry))
        case {"type": "function_call_output" | "custom_tool_call_output"}:
            transcript.add_result(entry.get("call_id"), entry.get("output"))
        case {"role": "tool", **rest} if "parts" not in rest:
            transcript.add_result(entry.get("tool_call_id"), entry.get("content"))
        case {"tool_calls": calls}:
            for call in _objects(calls):
                if type(function := call.get("function") or call.get("custom")) is dict:
                    transcript.add_call(call.get("id"), function.get("name"), _arguments(function))
        case {"type": "function"} if type(function := entry.get("function", entry)) is dict:
            transcript.schemas[str(function.get("name"))] = function.get("parameters") or {}
        # Bedrock
        case {"toolUse": dict(use)} if use.get("type") != "server_tool_use":
            transcript.add_call(use.get("toolUseId"), use.get("name"), use.get("input"))
        case {"toolResult": dict(result)} if not result.get("type"):
            transcript.add_result(result.get("toolUseId"), result.get("content"))
        case {"toolSpec": {"name": str(name), "inputSchema": {"json": schema}}}:
            transcript.schemas[name] = schema
        case _:
            _read_gemini_entry(entry, transcript)


def _read_gemini_entry(entry: dict[str, Any], transcript: Transcript) -> None:
    match entry:
        case {"functionCall": dict(call)} | {"function_call": dict(call)} if "role" not in entry:
            transcript.add_call(call.get("id"), alias_of(str(call.get("name"))), call.get("args"))
        case {"functionResponse": dict(result)} | {"function_response": dict(result)}:
            match result.get("response"):
                case {"output": str(text)} | {"error": str(text)}:
                    transcript.add_result(result.get("id"), text)
                case other:
                    transcript.add_result(result.get("id"), json.dumps(other))
        case {"functionDeclarations": functions} | {"function_declarations": functions}:
            for each in _objects(functions):
                if schema := each.get("parametersJsonSchema") or each.get("parameters_json_schema"):
                    transcript.schemas[alias_of(str(each.get("name")))] = schema


def _arguments(call: dict[str, Any]) -> object:
    return call.get("arguments", call.get("input"))


def _objects(value: object) -> Iterator[dict[str, Any]]:
    return (each for each in (value if type(value) is list else ()) if type(each) is dict)
