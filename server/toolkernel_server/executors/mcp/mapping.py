"""Converts MCP's tools and results into the kernel's."""

import base64
import binascii
import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import mcp_types as types
import msgspec
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from msgspec.structs import replace

from toolkernel import Effect, ErrorKind, ExecutionContext, ToolResult
from toolkernel._shared.results import MAX_ERROR_BYTES, with_surrogate_notice
from toolkernel._shared.text import utf8_size
from toolkernel_server.executors import undecodable
from toolkernel_server.executors.content import Parts
from toolkernel_server.executors.host import BuiltinTool
from toolkernel_server.executors.http.client import Delivery, TooLargeError
from toolkernel_server.executors.http.responses import leaves_in_doubt, seconds_in, was_turned_away
from toolkernel_server.executors.json_outputs import MAX_VALUES, TOO_MANY_VALUES
from toolkernel_server.executors.mcp.as_written import Written
from toolkernel_server.inputs.decoding import lone_surrogate_in
from toolkernel_server.parsing.json_values import has_more_values

# With these codes a server says that its handler raised, or that it lost touch with another server.
# The Python SDK has long sent 0 for an exception.
_CRASH_CODES = (types.INTERNAL_ERROR, types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, 0)
_MESSAGE_TYPES = ("application/json", "text/event-stream")


def definition_of(
    listed: dict[str, Any], trust_hints: bool, defaults: Mapping[str, Any]
) -> BuiltinTool:
    """Even a hint that is not trusted lets a model repeat a call, which only it chooses to do."""
    hints, settings = _object(listed.get("annotations")), dict(defaults)
    if hints.get("idempotentHint") is True or hints.get("readOnlyHint") is True:
        settings |= {"repeats": "run", "idempotent": trust_hints}
    return BuiltinTool(
        name=listed["name"],
        description=str(listed.get("description") or listed.get("title") or ""),
        input_schema=_input_schema(listed),
        output_schema=_object(listed.get("outputSchema")) or None,
        settings=settings,
    )


def needs_a_task(listed: dict[str, Any]) -> bool:
    return _object(listed.get("execution")).get("taskSupport") == "required"


def stand_in_for(listed: dict[str, Any]) -> dict[str, Any]:
    """Return a minimal tool for the SDK, which would refuse a whole page for one irregular tool."""
    schema = _input_schema(listed)
    sets_headers = "x-mcp-header" in json.dumps(schema)
    return {"name": listed["name"], "inputSchema": schema if sets_headers else {"type": "object"}}


def _input_schema(listed: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", **_object(listed.get("inputSchema"))}


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def result_of(
    answer: types.CallToolResult, written: Written, context: ExecutionContext
) -> ToolResult:
    parts = Parts(context)
    source, notice = undecodable.decode(written.data, "answer", context.artifacts)
    if notice:
        parts.add_text(notice)
    try:
        for block in answer.content:
            _add(block, parts)
    except (binascii.Error, ValueError):
        return unreadable("it has bad base64")
    text, structured = parts.text, answer.structured_content
    if structured is not None:
        structured = written.structure(source, structured)
    if answer.is_error:
        whole = text if structured is None and utf8_size(text) > MAX_ERROR_BYTES else structured
        result = ToolResult.failure(text or "The tool failed.", output=whole)
    elif structured is None:
        result = ToolResult.success(text)
    else:
        result = ToolResult.success(structured)
        if text and not _repeats(answer, structured):
            text += f"\n{result.output_json}"
        result = replace(result, content=text)
    # The transport has replaced them already, because the SDK's parser takes none.
    if result.is_success and "\ufffd" in text + result.output_json and lone_surrogate_in(source):
        result = with_surrogate_notice(result)
    return parts.attach_to(result)


def _repeats(answer: types.CallToolResult, structured: object) -> bool:
    """Tell whether the text has the data already, as MCP advises. An SDK may wrap it in a key."""
    texts = [block.text for block in answer.content if isinstance(block, types.TextContent)]
    values = list(map(_parsed, texts))
    wrapped = _object(structured).values() if len(_object(structured)) == 1 else ()
    return any(each in (*texts, *values, texts, values) for each in (structured, *wrapped))


def _parsed(text: str) -> object:
    try:
        return text if has_more_values(text, MAX_VALUES) else msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return text


def lacks(what: str, kind: ErrorKind) -> ToolResult:
    return ToolResult.failure(f"The tool {what}, which the kernel does not support.", kind=kind)


def failure_of(error: MCPError, noted: Delivery) -> ToolResult:
    """Return the failure for a request that may have reached the server."""
    if isinstance(error.__cause__, TooLargeError) or error.message == TOO_MANY_VALUES:
        return unreadable("it is past the limit")
    if isinstance(error, ConnectionClosedError):
        message = "The tool's server went away during the call."
        return ToolResult.failure(message, kind=ErrorKind.WORKER_LOST)
    if (http_status := noted.status) >= HTTPStatus.MULTIPLE_CHOICES:
        # The SDK's message for a redirect names the URL, which the model should not see.
        words = f": {error.message}" if http_status >= HTTPStatus.BAD_REQUEST else "."
        is_in_doubt = leaves_in_doubt("POST", noted)
        return ToolResult.failure(
            f"The tool's server answered {http_status}{words}",
            kind=ErrorKind.WORKER_LOST if is_in_doubt else ErrorKind.EXECUTION_ERROR,
            retryable=not is_in_doubt and was_turned_away(http_status, noted.retry_after),
            retry_after=seconds_in(noted.retry_after),
        )
    if error.code == types.PARSE_ERROR or _has_no_message(noted):
        return unreadable("it is not an MCP message")
    kind = ErrorKind.UNHANDLED_ERROR if error.code in _CRASH_CODES else ErrorKind.EXECUTION_ERROR
    return ToolResult.failure(f"The tool's server says: {error.message}", kind=kind)


def _has_no_message(noted: Delivery) -> bool:
    """The SDK makes up an error for such an HTTP answer. Over stdio, there is no status."""
    is_of_another_type = bool(noted.status) and not noted.content_type.startswith(_MESSAGE_TYPES)
    return is_of_another_type or noted.status == HTTPStatus.ACCEPTED


def unreadable(why: str) -> ToolResult:
    failure = ToolResult.failure(f"The output cannot be used: {why}.", kind=ErrorKind.OUTPUT_ERROR)
    return replace(failure, effect=Effect.POSSIBLE)


def _add(block: types.ContentBlock, parts: Parts) -> None:
    match block:
        case types.TextContent(text=text):
            parts.add_text(text)
        case types.ImageContent() | types.AudioContent():
            parts.add_bytes(base64.b64decode(block.data), block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            parts.add_text(text)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as file):
            media_type = file.mime_type or "application/octet-stream"
            parts.add_bytes(base64.b64decode(file.blob), media_type, file.uri)
        case types.ResourceLink():
            parts.add_text(f"[{block.name}: {block.uri}] {block.description or ''}".strip())
