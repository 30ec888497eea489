"""Keeps redacted values out of what others are shown.

A tool's `redact` setting names places in its input and output. Each place is masked, and the values
that were there are then scrubbed from the call's other text. A plan passes such values on to later
tasks, whose calls carry them and mask them too (see `taint`).
"""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from toolkernel import ErrorKind, ToolResult
from toolkernel_server.calls.records import CallView
from toolkernel_server.calls.request import Request
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.redaction.growth import MASK_JSON, scrub_json, scrub_text
from toolkernel_server.redaction.pointers import WHOLE_RESULT, mask_json, masked_input
from toolkernel_server.redaction.scrubbing import MASK, NOTHING_TO_SCRUB, Scrubber

_MASKED_ERROR = f"{MASK} (the message may repeat a redacted value from an earlier task)"


class _MaskEverything(Scrubber):
    def text(self, text: str) -> str:
        return text and MASK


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
    if resolution := call.resolution:
        output_json, found = mask_json(resolution.output_json, "output", request.redact)
        values += found
    scrubber = Scrubber(values)
    is_result_masked_whole = WHOLE_RESULT in request.options.carried.pointers
    if resolution:
        output_json = MASK_JSON if is_result_masked_whole else scrub_json(scrubber, output_json)
        resolution = replace(
            resolution,
            output_json=resolution.output_json and output_json,
            reason=scrubber.text(resolution.reason),
        )
    if approval := call.approval:
        reasons = {"reason": approval.reason, "decision_reason": approval.decision_reason}
        approval = replace(approval, **scrubber.map(reasons))
    call = replace(
        call,
        input_json=scrub_json(scrubber, input_json),
        metadata=scrubber.map(call.metadata),
        approval=approval,
        resolution=resolution,
    )
    context = replace(
        context,
        assistant_message=scrub_text(scrubber, context.assistant_message),
        metadata=scrubber.map(context.metadata),
        tags=scrubber.map(context.tags),
    )
    result = result and _scrub_result(scrubber, result)
    if is_result_masked_whole:
        result, scrubber = result and _mask_whole(result), _MaskEverything(())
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
    error = result.error
    if error and error.kind is not ErrorKind.DENIED:  # Later guards read a denial's reason.
        error = replace(error, message=_MASKED_ERROR)
    output_json = result.output_json and MASK_JSON
    return replace(result, output_json=output_json, content=MASK, media=(), error=error)


def _scrub_result(scrubber: Scrubber, result: ToolResult) -> ToolResult:
    content = scrub_text(scrubber, result.content)
    if result.output_artifact:  # It holds the whole output, unmasked.
        content = content.replace(result.output_artifact.id, MASK)
    return replace(
        result,
        output_json=scrub_json(scrubber, result.output_json),
        content=content,
        error=result.error and replace(result.error, message=scrubber.text(result.error.message)),
        output_artifact=None,
    )
