"""Keeps redacted values out of what others are shown.

A tool's `redact` setting names places in its input and output. Each place is masked (`pointers`).
The call's other fields are then shown, scrubbed of the values that were there, or hidden
(`sensitivity`). A plan passes such values on to later tasks, whose calls carry them and mask them
too (`taint`).
"""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from toolkernel import ErrorKind, ToolResult
from toolkernel_server.calls.records import CallView
from toolkernel_server.calls.request import Request
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.redaction.growth import MASK_JSON
from toolkernel_server.redaction.pointers import WHOLE_RESULT, mask_json, masked_input
from toolkernel_server.redaction.scrubbing import MASK, NOTHING_TO_SCRUB, Scrubber
from toolkernel_server.redaction.sensitivity import (
    MASK_EVERYTHING,
    show_call,
    show_context,
    show_result,
)

_MASKED_ERROR = f"{MASK} (the message may repeat a redacted value from an earlier task)"


def size_to_mask(request: Request, result: ToolResult | None) -> int:
    """Masking can take seconds for each megabyte, so a large call's is kept off the event loop."""
    if not request.is_masked:
        return 0
    return request.size + (len(result.output_json) + len(result.content) if result else 0)


def masked(request: Request, view: CallView) -> tuple[CallView, Scrubber]:
    """Return the call as others may see it, and a scrubber for any other text about it."""
    if not request.is_masked:
        return view, NOTHING_TO_SCRUB
    call, context, result = view
    input_json, values = masked_input(request)
    if result and any(pointer.startswith("/output") for pointer in request.redact):
        result, found = _mask_output(result, request.redact)
        values += found
    is_result_masked_whole = WHOLE_RESULT in request.options.carried.pointers
    if resolution := call.resolution:
        output_json, found = mask_json(resolution.output_json, "output", request.redact)
        values += found
        if output_json and is_result_masked_whole:
            output_json = MASK_JSON
        resolution = replace(resolution, output_json=output_json)
    scrubber = Scrubber(values)
    call = show_call(scrubber, replace(call, input_json=input_json, resolution=resolution))
    context, result = show_context(scrubber, context), result and _scrub_result(scrubber, result)
    if is_result_masked_whole:
        result, scrubber = result and _mask_whole(result), MASK_EVERYTHING
    return CallView(call, context, result), scrubber


async def masked_off_the_loop(request: Request, view: CallView) -> tuple[CallView, Scrubber]:
    """Like `masked`, but on a thread if the call is large."""
    if size_to_mask(request, view.result) <= QUICK_BYTES:
        return masked(request, view)
    return await run_on_thread(request.key.scope, partial(masked, request, view))


def _mask_output(result: ToolResult, pointers: Sequence[str]) -> tuple[ToolResult, list[str]]:
    output_json, found = mask_json(result.output_json, "output", pointers)
    if result.error and output_json:  # A failure's output has a shape of its own.
        output_json = MASK_JSON
    elif output_json == result.output_json and not result.output_artifact:
        return result, found
    text = "\n".join(filter(None, [result.error.message if result.error else "", output_json]))
    return replace(result, output_json=output_json, content=text or MASK, media=()), found


def _mask_whole(result: ToolResult) -> ToolResult:
    hidden: ToolResult = show_result(MASK_EVERYTHING, result)
    if error := result.error:
        is_denial = error.kind is ErrorKind.DENIED  # Later guards read a denial's reason.
        assert hidden.error
        error = replace(hidden.error, message=error.message if is_denial else _MASKED_ERROR)
    return replace(hidden, content=MASK, media=(), error=error)


def _scrub_result(scrubber: Scrubber, result: ToolResult) -> ToolResult:
    shown: ToolResult = show_result(scrubber, result)
    if artifact := result.output_artifact:  # It holds the whole output, unmasked.
        return replace(shown, content=shown.content.replace(artifact.id, MASK))
    return shown
