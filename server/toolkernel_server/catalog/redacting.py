"""Applies a `redact` that a reload or a restart has added to the calls recorded before it."""

from msgspec.structs import replace

from toolkernel import Effect, ErrorKind, ToolResult
from toolkernel_server.calls.request import Request
from toolkernel_server.catalog.tools import Catalog

_NO_SUCH_TOOL = (ErrorKind.UNKNOWN_TOOL, ErrorKind.UNAVAILABLE)


def is_open(catalog: Catalog, tool_name: str, was_masked: bool) -> bool:
    """Return whether a call is sure to have nothing to mask, without reading its request."""
    is_unsure = not catalog.find(tool_name) and catalog.redact_for_unknown()
    return not (was_masked or is_unsure or catalog.redact_of(tool_name))


def under_current_redact(
    catalog: Catalog, request: Request, result: ToolResult | None = None
) -> Request:
    """Return the request to mask a call by. No config takes a pointer away from a recorded call."""
    current = catalog.redact_of(request.tool_name)
    if result and result.error and result.effect is Effect.NONE and not request.redact:
        # It never ran, so its input may not fit the pointers, or may be meant for another tool.
        is_unknown = result.error.kind in _NO_SUCH_TOOL and not catalog.find(request.tool_name)
        if current or (is_unknown and catalog.redact_for_unknown()):
            current = ("/input",)
    if not current or current == request.redact:
        return request
    pointers = tuple(dict.fromkeys(request.redact + current))
    return replace(request, redact=pointers)
