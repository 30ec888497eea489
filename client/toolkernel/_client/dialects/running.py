"""Runs the calls of a model's reply as one batch, and pairs each with its result.

The server refuses a whole batch for one bad id or an empty name, so the calls are put right first.
A call that was cut short is sent with an input that is not valid JSON. The server then records it
and answers it with an error, as it does any bad input, and the tool does not run.

What is sent depends only on the reply, its session and its turn, so the same reply replays.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

import msgspec
from msgspec.structs import replace

from toolkernel._client.dialects.formats import Answer, Reply
from toolkernel._client.dialects.media import attachments, unread_media
from toolkernel._client.replies import StoredCall
from toolkernel._shared.artifacts import Artifact
from toolkernel._shared.calls import ToolCall
from toolkernel._shared.errors import Refusal, RefusedError
from toolkernel._shared.model_ids import ReplyIds, substitute_for
from toolkernel._shared.results import ToolResult
from toolkernel._shared.text import utf8_size

# A server's `max_id_bytes` lies between these two.
_SURELY_ACCEPTED_ID_BYTES = 256
_LONGEST_ACCEPTED_ID_BYTES = 1000
_NO_NAME = "(no name)"

_Execute = Callable[[Sequence[ToolCall]], Awaitable[list[ToolResult]]]


class _Reader(Protocol):
    async def get_call(self, id: str, *, session_id: str, turn: int) -> StoredCall: ...
    async def read_artifact(self, artifact: Artifact) -> bytes: ...


async def run_reply(
    reply: Reply, session_id: str, turn: int, execute: _Execute, reader: _Reader
) -> list[Answer]:
    # A turn is preferred to the reply's id, which is lost if only the reply's message is saved.
    anchor = "" if session_id and turn else str(reply.id) if reply.id else None
    ids = ReplyIds(anchor, _LONGEST_ACCEPTED_ID_BYTES)
    calls = []
    for each in reply.calls:
        name = str(each.name or _NO_NAME)
        text = _unclosed(each.input_text) if each.is_cut_short else each.input_text
        call = ToolCall.of(name, text, id=ids.take(each.id), session_id=session_id, turn=turn)
        calls.append(await _with_accepted_id(call, reader))

    results = await execute(calls)
    read = {each: await reader.read_artifact(each) for each in unread_media(results)}
    answers = []
    for place, (each, call, result) in enumerate(zip(reply.calls, calls, results, strict=True), 1):
        # The model can tell a call by its id only if that id was good enough to be a key.
        label = call.id if each.id and call.id == each.id else f"number {place} ({call.tool_name})"
        media, caption = attachments(result, read), f"From the tool call {label}:"
        answers.append(Answer(each, result.content, not result.is_success, media, caption))
    return answers


async def _with_accepted_id(call: ToolCall, reader: _Reader) -> ToolCall:
    """Replace an id that is over this server's limit, or was when the call was first recorded.

    A server with a raised limit must keep the id, because older clients record the call under it.
    """
    if utf8_size(call.id) <= _SURELY_ACCEPTED_ID_BYTES:
        return call
    shortened = replace(call, id=substitute_for(call.id))
    try:
        if await _is_recorded(call, reader):
            return call
    except RefusedError as error:
        if error.code is not Refusal.INVALID_ARGUMENT:
            raise
        return shortened
    return shortened if await _is_recorded(shortened, reader) else call


async def _is_recorded(call: ToolCall, reader: _Reader) -> bool:
    try:
        await reader.get_call(call.id, session_id=call.session_id, turn=call.turn)
    except RefusedError as error:
        if error.code is not Refusal.NOT_FOUND:
            raise
        return False
    return True


def _unclosed(text: str) -> str:
    """Return a text that no tool accepts as its input, and that is as near to `text` as can be."""
    try:
        msgspec.json.decode(text.encode(errors="backslashreplace"))
    except (msgspec.DecodeError, RecursionError):
        return text if text.strip() else "{"
    return text.rstrip()[:-1] if len(text.strip()) > 1 else "{"
