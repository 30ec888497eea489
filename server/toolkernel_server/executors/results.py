"""The `results` executor: a tool with which a model reads the rest of a result that was cut.

It reads the stored output a piece at a time, so a large one is never whole in memory. Offsets count
the bytes of the output's JSON.
"""

import codecs
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

import msgspec

from toolkernel import ToolCall, ToolError, ToolResult
from toolkernel_server.calls.residence import Residence
from toolkernel_server.config.settings import Section, parse
from toolkernel_server.executors.host import BuiltinTool, Capacity, Host
from toolkernel_server.executors.protocol import AttemptContext, StoredText, ToolDefinition

_DESCRIPTION = (
    "Read the whole output of an earlier tool call whose result was cut. It gives one page from "
    "`offset`. With `search`, it lists the places that have that text instead."
)
_ROOM_FOR_NOTES = 200
_MAX_SEARCH_LENGTH = 200
_CONTEXT_BYTES = 80
_AT_ONCE = 8
_SCHEMA = {
    "type": "object",
    "properties": {
        "call_id": {"type": "string", "description": "The id that the cut result names."},
        "turn": {"type": "integer", "minimum": -(2**31), "maximum": 2**31 - 1},
        "offset": {"type": "integer", "minimum": 0, "description": "The byte to start from."},
        "search": {
            "type": "string",
            "maxLength": _MAX_SEARCH_LENGTH,
            "description": "Plain text, not a pattern. The case of A to Z is ignored.",
        },
    },
    "required": ["call_id"],
    "additionalProperties": False,
}


class _Options(Section):
    name: str = "read_result"


class ResultsExecutor:
    def __init__(self, options: Mapping[str, Any], host: Host) -> None:
        self._page_bytes = host.limits.max_content_bytes - _ROOM_FOR_NOTES
        self._tool = BuiltinTool(
            name=parse(_Options, options).name,
            description=_DESCRIPTION,
            input_schema=_SCHEMA,
            # It may read what only its own credential can see.
            settings={"read_only": True, "redact": ["/output"]},
            capacity=Capacity(_AT_ONCE),
            residence=Residence.ATTEMPT,
            reads_results=True,
        )

    async def list_tools(self) -> Sequence[ToolDefinition]:
        return [self._tool]

    async def execute(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        asked = call.input
        turn, offset = int(asked.get("turn", 0)), int(asked.get("offset", 0))
        text = await context.attempt.result_in_session(asked["call_id"], turn)
        if offset > text.size:
            raise ToolError(f"The output has only {text.size} bytes.")
        if search := asked.get("search"):
            return ToolResult.success(await self._search(text, offset, search, context))
        return ToolResult.success(await self._page(text, offset))

    async def close(self) -> None:
        """It holds nothing open."""

    async def _page(self, text: StoredText, offset: int) -> str:
        data = await _read(text, offset, self._page_bytes)
        page, used = codecs.utf_8_decode(data, "ignore")  # It leaves a character that is cut.
        end = offset + used
        rest = f"go on with offset {end}" if end < text.size else "this is the end"
        return f"[Bytes {offset} to {end} of {text.size}; {rest}.]\n{page}"

    async def _search(
        self, text: StoredText, offset: int, search: str, context: AttemptContext
    ) -> str:
        # The text may be inside a JSON string, or may have been copied from a page.
        forms = {msgspec.json.encode(search)[1:-1].lower(), search.encode().lower()}
        lines, room = [], self._page_bytes
        async for place, length in _places(text, offset, forms, context):
            start = max(0, place - _CONTEXT_BYTES)
            around = await _read(text, start, place - start + length + _CONTEXT_BYTES)
            lines.append(
                f"offset {place}: {around[: self._page_bytes - 32].decode(errors='ignore')}"
            )
            if (room := room - len(lines[-1].encode()) - 1) < 0 and len(lines) > 1:
                return "\n".join([*lines[:-1], f"[There are more; go on with offset {place}.]"])
        return "\n".join([*lines, "[There are no more.]"]) if lines else "[The text is not there.]"


async def _places(
    text: StoredText, offset: int, forms: set[bytes], context: AttemptContext
) -> AsyncIterator[tuple[int, int]]:
    """Yield each match's offset and length. A match just after the last one is skipped."""
    window, overlap = b"", max(map(len, forms)) - 1
    end = searched = offset
    while piece := await text.read_from(end):
        context.canceller.raise_if_cancelled()
        window, end = window[max(0, len(window) - overlap) :] + piece.lower(), end + len(piece)
        base = end - len(window)
        while found := [
            (base + at, len(form))
            for form in forms
            if (at := window.find(form, max(0, searched - base))) >= 0
        ]:
            yield min(found)
            searched = min(found)[0] + _CONTEXT_BYTES


async def _read(text: StoredText, offset: int, count: int) -> bytes:
    data = b""
    while len(data) < count and (piece := await text.read_from(offset + len(data))):
        data += piece[: count - len(data)]
    return data
