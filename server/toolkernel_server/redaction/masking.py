"""Keeps redacted values out of what others are shown.

A tool's `redact` setting names places in its input and output. Each place is masked (`pointers`).
The call's other fields are then shown, scrubbed of the values that were there, or hidden
(`sensitivity`). A plan passes such values on to later tasks, whose calls carry them and mask them
too (`taint`).

Text can be scrubbed only of values that are known. An output's are not known while the tool runs,
if it fails, or if the output is too large to be inline. All that the tool has said is then hidden.
"""

from functools import partial

from msgspec.structs import replace

from toolkernel import Effect, ErrorKind, Resolution, ToolResult
from toolkernel_server.calls.records import CallView
from toolkernel_server.calls.request import Request
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.redaction.growth import MASK_JSON, scrub_text
from toolkernel_server.redaction.pointers import (
    WHOLE_RESULT,
    mask_json,
    masked_input,
    redacts_output,
)
from toolkernel_server.redaction.scrubbing import (
    MASK,
    MASK_EVERYTHING,
    NOTHING_TO_SCRUB,
    Found,
    Scrubber,
    scrubber_of_redacted,
)
from toolkernel_server.redaction.sensitivity import show_call, show_context, show_result

_MASKED_ERROR = f"{MASK} (the message may repeat a redacted value)"
# The policy or a person gave these reasons, and a plan's later guards read a denial's.
_NOT_THE_TOOLS_WORDS = (ErrorKind.DENIED, ErrorKind.CANCELLED)


def size_to_mask(request: Request, result: ToolResult | None) -> int:
    """Masking can take seconds for each megabyte, so a large call's is kept off the event loop."""
    if not request.is_masked:
        return 0
    return request.size + (len(result.output_json) + len(result.content) if result else 0)


def masked(request: Request, view: CallView) -> tuple[CallView, Scrubber]:
    """Return the call as others may see it, and a scrubber for what its last attempt reported.

    The request must come from `under_current_redact`.
    """
    call, context, result = view
    if not request.is_masked or (call.erasure and not request.input_json):
        return view, NOTHING_TO_SCRUB
    input_json, in_input = masked_input(request)
    resolution, in_resolution = _mask_resolution(request, call.resolution)
    result, in_output = _mask_output(request, view)
    for_the_tool = scrubber = scrubber_of_redacted(in_input, in_resolution, in_output)
    if for_the_tool is MASK_EVERYTHING:  # What its caller wrote cannot repeat the output.
        scrubber = scrubber_of_redacted(in_input, in_resolution)
        result = result and _mask_whole(scrubber, result)
    else:
        result = result and _scrub_result(scrubber, result)
    call = show_call(scrubber, replace(call, input_json=input_json, resolution=resolution))
    # A reconciler, for one, may find a success without the values that the attempt had.
    for_reports = MASK_EVERYTHING if redacts_output(request) and not in_output else for_the_tool
    return CallView(call, show_context(scrubber, context), result), for_reports


async def masked_off_the_loop(request: Request, view: CallView) -> tuple[CallView, Scrubber]:
    """Like `masked`, but on a thread if the call is large."""
    if size_to_mask(request, view.result) <= QUICK_BYTES:
        return masked(request, view)
    return await run_on_thread(request.key.scope, partial(masked, request, view))


def _mask_resolution(request: Request, found: Resolution | None) -> tuple[Resolution | None, Found]:
    if not (found and found.output_json):
        return found, []
    output_json, values = mask_json(found.output_json, "output", request.redact)
    is_whole = WHOLE_RESULT in request.options.carried.pointers
    return replace(found, output_json=MASK_JSON if is_whole else output_json), values


def _mask_output(request: Request, view: CallView) -> tuple[ToolResult | None, Found]:
    result = view.result
    if WHOLE_RESULT in request.options.carried.pointers:
        return result, None
    has_run = view.call.attempt or (result and result.effect is not Effect.NONE)
    if not (has_run and redacts_output(request)):
        return result, []
    if not result or result.error or not result.output_json:  # A failure's has a shape of its own.
        return result, None
    output_json, found = mask_json(result.output_json, "output", request.redact)
    if output_json == result.output_json and not result.output_artifact:
        return result, found
    return replace(result, output_json=output_json, content=output_json), found


def _mask_whole(scrubber: Scrubber, result: ToolResult) -> ToolResult:
    hidden: ToolResult = show_result(MASK_EVERYTHING, result)
    if not (error := result.error):
        return replace(hidden, content=MASK)
    is_readable = error.kind in _NOT_THE_TOOLS_WORDS
    message = scrub_text(scrubber, error.message) if is_readable else _MASKED_ERROR
    assert hidden.error
    return replace(hidden, content=message, error=replace(hidden.error, message=message))


def _scrub_result(scrubber: Scrubber, result: ToolResult) -> ToolResult:
    content = result.content
    if result.error and result.error.message.endswith("…"):  # It may be cut within a value.
        content = content.replace(result.error.message, scrubber.text(result.error.message), 1)
    shown: ToolResult = show_result(scrubber, replace(result, content=content))
    if result.output_artifact and result.output_artifact.id in shown.content:
        content = _widen_the_cut(shown.content, result.output_artifact.id, scrubber.longest)
        return replace(shown, content=content)
    return shown


def _widen_the_cut(content: str, artifact_id: str, margin: int) -> str:
    """Drop what may be part of a value from both sides of the line that marks the cut."""
    before, _, after = content.partition(artifact_id)
    (head, _, marker), (advice, _, tail) = before.rpartition("\n"), after.partition("\n")
    return f"{head[: max(0, len(head) - margin)]}\n{marker}{MASK}{advice}\n{tail[margin:]}"
