"""Reads a tool's answer again from the bytes that its server wrote.

The SDK's parser rounds a long number, and keeps none of the text. So each transport keeps it: stdio
puts the line in the result's `_meta`, and HTTP leaves the body in the call's `Delivery`.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import httpx2
import mcp_types as types
import msgspec

from toolkernel._shared import exact_json
from toolkernel_server.executors.http.client import Delivery

_LINE = "toolkernel/line"
_EVENT_STREAM = "text/event-stream"


class _Result(msgspec.Struct, rename="camel"):
    structured_content: msgspec.Raw


class _Response(msgspec.Struct):
    result: _Result


def keep_line(message: types.JSONRPCMessage, line: bytes) -> None:
    if isinstance(message, types.JSONRPCResponse) and (
        message.result.keys() & {"content", "structuredContent"}
    ):
        meta = message.result.get("_meta") or {}
        # The SDK passes on only JSON's values, and Latin-1 has a character for each byte.
        kept = {_LINE: line[line.index(b"{") :].decode("latin-1")}
        message.result["_meta"] = meta | kept if isinstance(meta, dict) else meta


class Written(NamedTuple):
    data: bytes
    is_event_stream: bool

    @classmethod
    def of(cls, answer: types.CallToolResult, noted: Delivery) -> "Written":
        if noted.status:
            return cls(b"".join(noted.body or ()), noted.content_type.startswith(_EVENT_STREAM))
        return cls((answer.meta or {}).get(_LINE, "").encode("latin-1"), is_event_stream=False)

    def structure(self, text: str, parsed: Any) -> Any:
        """Return the structured content in `text`, which is `data` decoded, or else the SDK's."""
        for message in reversed(_events_in(text) if self.is_event_stream else [text]):
            with suppress(ValueError, RecursionError):
                result = msgspec.json.decode(message, type=_Response).result
                return exact_json.decode(result.structured_content)
        return parsed


def _events_in(text: str) -> list[str]:
    headers, request = {"content-type": _EVENT_STREAM}, httpx2.Request("POST", "/")
    response = httpx2.Response(200, headers=headers, text=text, request=request)
    return [event.data for event in httpx2.EventSource(response, max_event_size=None)]
