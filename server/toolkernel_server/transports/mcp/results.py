"""Converts the kernel's results and refusals into MCP's."""

import base64
from contextlib import aclosing
from typing import Any

import msgspec
from mcp.shared.exceptions import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST

from toolkernel import KernelError
from toolkernel._shared.exact_json import ExactFloat, read_float
from toolkernel._shared.transport import Transport
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.api.status import status_of
from toolkernel_server.units import MIB

_MAX_MEDIA_BYTES = 16 * MIB  # A result is one message, which is built whole on the event loop.
_MAX_STRUCTURE_DEPTH = 64  # Clients' JSON parsers refuse a message that is nested much deeper.
_JSON_RPC_CODES = {
    "INVALID_ARGUMENT": INVALID_PARAMS,
    "ALREADY_EXISTS": INVALID_PARAMS,
    "NOT_FOUND": INVALID_PARAMS,
    "UNAUTHENTICATED": INVALID_REQUEST,
    "PERMISSION_DENIED": INVALID_REQUEST,
}


async def tool_result(
    kernel: Transport, call: call_pb2.ToolCall, result: call_pb2.ToolResult, *, replayed: bool
) -> dict[str, Any]:
    """Return a CallToolResult, as it goes on the wire."""
    is_success = result.outcome == call_pb2.OUTCOME_SUCCESS
    content = [_text(result.content)] if result.content or not result.media else []
    room = _MAX_MEDIA_BYTES
    for media in result.media:
        fits = media.artifact.size <= room
        room -= media.artifact.size if fits else 0
        too_large = _left_out(media.artifact, "is too large to send")
        content.append(await _media_block(kernel, media) if fits else too_large)
    converted = {
        "resultType": "complete",
        "content": content,
        "isError": not is_success,
        "_meta": {"toolkernel/result": _facts(call, result, replayed)},
    }
    # Claude Code and Codex show the model structuredContent in place of `content`. That would hide
    # the account of a failure, the marker of a cut, and the media.
    if is_success and not result.HasField("output_artifact") and not result.media:
        structure = _structure(result.output_json)
        if structure is not None:
            converted["structuredContent"] = structure
    return converted


def protocol_error(error: KernelError, advice: str = "") -> MCPError:
    """Return the JSON-RPC error for a request that the kernel refused, or did not answer."""
    status = status_of(error)
    data: dict[str, Any] = {"code": status.code}
    if status.retry_delay is not None:
        data["retryDelay"] = status.retry_delay
    code = _JSON_RPC_CODES.get(status.code, INTERNAL_ERROR)
    return MCPError(code, f"{status.code}: {status.message}{advice}", data)


def _facts(call: call_pb2.ToolCall, result: call_pb2.ToolResult, replayed: bool) -> dict[str, Any]:
    facts = {
        "id": call.id,
        "sessionId": call.session_id,
        "turn": call.turn,
        "replayed": replayed,
        "outcome": _word(call_pb2.Outcome, result.outcome, "OUTCOME_"),
        "effect": _word(call_pb2.Effect, result.effect, "EFFECT_"),
    }
    if result.HasField("error"):
        facts["errorKind"] = _word(call_pb2.ErrorKind, result.error.kind, "ERROR_KIND_")
    if result.HasField("output_artifact"):
        facts["outputArtifact"] = result.output_artifact.id
    return facts


def _word(enum: Any, number: int, prefix: str) -> str:
    value = enum.DESCRIPTOR.values_by_number.get(number)  # A later server may have more values.
    return str(value.name).removeprefix(prefix).lower() if value else "unspecified"


def _double(text: str) -> float:
    if type(number := read_float(text)) is ExactFloat:
        raise ValueError("the SDK or the client would round it, and `content` has every digit")
    return number


_decode_doubles = msgspec.json.Decoder(float_hook=_double).decode


def _structure(output_json: str) -> Any:
    """Return the output if it is an object that clients can read, and otherwise None."""
    if not output_json.startswith("{"):
        return None
    try:
        structure = _decode_doubles(output_json)
    except (ValueError, RecursionError):
        return None
    level = [structure]
    for _ in range(_MAX_STRUCTURE_DEPTH):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for some in children for child in some if isinstance(child, dict | list)]
        if not level:
            return structure
    return None


async def _media_block(kernel: Transport, media: call_pb2.Media) -> dict[str, str]:
    artifact, data = media.artifact, media.data
    if len(data) < artifact.size:
        request = pb.ReadArtifactRequest(id=artifact.id)
        try:
            async with aclosing(kernel.stream("ReadArtifact", request)) as chunks:
                data = b"".join([chunk.data async for chunk in chunks])
        except KernelError as error:  # The token may have expired, and the result still stands.
            return _left_out(artifact, f"could not be read: {error}")
    kind = "audio" if artifact.media_type.startswith("audio/") else "image"
    return {"type": kind, "mimeType": artifact.media_type, "data": base64.b64encode(data).decode()}


def _left_out(artifact: call_pb2.Artifact, why: str) -> dict[str, str]:
    what = f"{artifact.media_type} of {artifact.size:,} bytes"
    return _text(f"[{what} {why}; artifact {artifact.id} has it]")


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
