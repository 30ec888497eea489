"""Runs the calls of a model's reply as one batch, and pairs each with its result.

The server refuses a whole batch for one bad id or an empty name, so the calls are put right first.

What is sent depends only on the reply, its session and its turn, so the same reply replays.
"""

from collections.abc import Awaitable, Callable, Sequence

from toolkernel._client.dialects.endings import unclosed
from toolkernel._client.dialects.formats import Answer, Reply
from toolkernel._client.dialects.media import attachments, unread_media
from toolkernel._shared.artifacts import Artifact
from toolkernel._shared.calls import ToolCall
from toolkernel._shared.model_ids import ReplyIds
from toolkernel._shared.results import ToolResult

_NO_NAME = "(no name)"

_Execute = Callable[[Sequence[ToolCall]], Awaitable[list[ToolResult]]]
_ReadArtifact = Callable[[Artifact], Awaitable[bytes]]


async def run_reply(
    reply: Reply, session_id: str, turn: int, execute: _Execute, read_artifact: _ReadArtifact
) -> list[Answer]:
    # A turn is preferred to the reply's id, which is lost if only the reply's message is saved.
    anchor = "" if session_id and turn else str(reply.id) if reply.id else None
    ids = ReplyIds(anchor)
    calls = []
    for each in reply.calls:
        name = str(each.name or _NO_NAME)
        text = unclosed(each.input_text) if each.is_cut_short else each.input_text
        call = ToolCall.of(name, text, id=ids.take(each.id), session_id=session_id, turn=turn)
        calls.append(call)

    results = await execute(calls)
    read = {each: await read_artifact(each) for each in unread_media(results)}
    answers = []
    for place, (each, call, result) in enumerate(zip(reply.calls, calls, results, strict=True), 1):
        # The model can tell a call by its id only if that id was good enough to be a key.
        label = call.id if each.id and call.id == each.id else f"number {place} ({call.tool_name})"
        media, caption = attachments(result, read), f"From the tool call {label}:"
        answers.append(Answer(each, result.content, not result.is_success, media, caption))
    return answers
