"""Keeps redacted values out of what others are shown.

A tool's `redact` setting names places in its input and output. Each place is masked, and the values
that were there are then scrubbed from the call's other text. A plan passes such values on to later
tasks, whose calls carry them and mask them too (see `taint`).

The mask is longer than many values, so masking can make a text grow. A text that would grow by more
than `_MAX_GROWTH` is masked more coarsely instead. That keeps every message under gRPC's limit.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from toolkernel import ErrorKind, ToolResult
from toolkernel._shared.text import pointer_steps, utf8_size
from toolkernel_server.calls.records import CallView
from toolkernel_server.calls.request import NOTHING_CARRIED, Carried, Request
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.redaction.scrubbing import (
    MASK,
    NOTHING_TO_SCRUB,
    Scrubber,
    as_json,
)
from toolkernel_server.units import KIB

WHOLE_RESULT = "/output"
"""Among a call's carried pointers, this one masks all that the tool says, errors included."""

_MAX_GROWTH = 16 * KIB
_MASK_JSON = as_json(MASK)
_MASKED_ERROR = f"{MASK} (the message may repeat a redacted value from an earlier task)"


class _MaskEverything(Scrubber):
    def text(self, text: str) -> str:
        return text and MASK


def redacted_inputs(request: Request) -> list[str]:
    """Return the values in a call's input that others must not see."""
    return _masked_input(request)[1] if request.is_masked else []


def mask_input(text: str, pointers: Sequence[str], carried: Carried) -> str:
    """Return a task's input as the ledger may show it."""
    if not pointers and carried == NOTHING_CARRIED:
        return text
    shown, found = mask_json(text, "input", (*pointers, *carried.pointers))
    return _scrub_json(Scrubber([*carried.values, *found]), shown)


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
    input_json, values = _masked_input(request)
    if result and any(pointer.startswith("/output") for pointer in request.redact):
        result, found = _mask_output(result, request.redact)
        values += found
    if resolution := call.resolution:
        output_json, found = mask_json(resolution.output_json, "output", request.redact)
        values += found
    scrubber = Scrubber(values)
    is_result_masked_whole = WHOLE_RESULT in request.options.carried.pointers
    if resolution:
        output_json = _MASK_JSON if is_result_masked_whole else _scrub_json(scrubber, output_json)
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
        input_json=_scrub_json(scrubber, input_json),
        metadata=scrubber.map(call.metadata),
        approval=approval,
        resolution=resolution,
    )
    context = replace(
        context,
        assistant_message=_scrub_text(scrubber, context.assistant_message),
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


def mask_json(text: str, root: str, pointers: Sequence[str]) -> tuple[str, list[str]]:
    """Return the JSON with the pointers' places masked, and the scalars that were there."""
    paths = [steps for steps in map(pointer_steps, pointers) if steps[0] == root]
    if not paths or not text:
        return text, []
    try:
        document = {root: msgspec.json.decode(text)}
        if not (taken := [value for path in paths for value in _take(document, path)]):
            return text, []
        found, shown = scalars(taken), as_json(document[root])
        if _has_outgrown(shown, text):  # Each list or object that a * ranges over becomes one mask.
            for path in paths:
                _take(document, list(takewhile(lambda step: step != "*", path)))
            shown = as_json(document[root])
    except (msgspec.DecodeError, RecursionError):
        return _MASK_JSON, []
    return _MASK_JSON if _has_outgrown(shown, text) else shown, found


def _masked_input(request: Request) -> tuple[str, list[str]]:
    carried = request.options.carried
    shown, found = mask_json(request.input_json, "input", request.redact + carried.pointers)
    return shown, [*carried.values, *found]


def _mask_output(result: ToolResult, pointers: Sequence[str]) -> tuple[ToolResult, list[str]]:
    output_json, found = mask_json(result.output_json, "output", pointers)
    if result.error and output_json:  # A failure's output has a shape of its own.
        output_json = _MASK_JSON
    elif output_json == result.output_json and not result.output_artifact:
        return result, found
    text = "\n".join(filter(None, [result.error.message if result.error else "", output_json]))
    return replace(result, output_json=output_json, content=text or MASK, media=()), found


def _mask_whole(result: ToolResult) -> ToolResult:
    error = result.error
    if error and error.kind is not ErrorKind.DENIED:  # Later guards read a denial's reason.
        error = replace(error, message=_MASKED_ERROR)
    output_json = result.output_json and _MASK_JSON
    return replace(result, output_json=output_json, content=MASK, media=(), error=error)


def _scrub_result(scrubber: Scrubber, result: ToolResult) -> ToolResult:
    content = _scrub_text(scrubber, result.content)
    if result.output_artifact:  # It holds the whole output, unmasked.
        content = content.replace(result.output_artifact.id, MASK)
    return replace(
        result,
        output_json=_scrub_json(scrubber, result.output_json),
        content=content,
        error=result.error and replace(result.error, message=scrubber.text(result.error.message)),
        output_artifact=None,
    )


def _scrub_text(scrubber: Scrubber, text: str) -> str:
    return MASK if _has_outgrown(shown := scrubber.text(text), text) else shown


def _scrub_json(scrubber: Scrubber, text: str) -> str:
    return _MASK_JSON if _has_outgrown(shown := scrubber.json(text), text) else shown


def _has_outgrown(shown: str, original: str) -> bool:
    return utf8_size(shown) > utf8_size(original) + _MAX_GROWTH


def places(document: Any, path: Sequence[str]) -> list[tuple[Any, Any]]:
    """Return the list or object, and the index or key, of each place that the path names."""
    parents = [document]
    for step in path[:-1]:
        parents = [parent[key] for parent in parents for key in _keys(parent, step)]
    return [(parent, key) for parent in parents for key in _keys(parent, path[-1])]


def _take(document: Any, path: Sequence[str]) -> list[Any]:
    """Put the mask in each place that the path names, and return the values that were there."""
    taken = []
    for parent, key in places(document, path):
        taken.append(parent[key])
        parent[key] = MASK
    return taken


def _keys(parent: Any, step: str) -> Iterable[Any]:
    """A step of * stands for every key or index."""
    if type(parent) is dict:
        return parent if step == "*" else [step] if step in parent else ()
    if type(parent) is not list:
        return ()
    if step == "*":
        return range(len(parent))
    is_index = step.isdecimal() and str(int(step)) == step and int(step) < len(parent)
    return [int(step)] if is_index else ()


def scalars(values: Iterable[Any], *, with_keys: bool = False) -> list[str]:
    """Return the strings and numbers in these values, as text. A search cannot find the rest."""
    found = dict.fromkeys(_leaves(values, with_keys))
    found.pop(MASK, None)
    return list(found)


def _leaves(values: Iterable[Any], with_keys: bool) -> Iterator[str]:
    for value in values:
        if type(value) is dict:
            yield from value if with_keys else ()
            yield from _leaves(value.values(), with_keys)
        elif type(value) is list:
            yield from _leaves(value, with_keys)
        elif value is not None and type(value) is not bool:
            yield str(value)
