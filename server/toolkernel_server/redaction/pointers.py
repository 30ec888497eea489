"""Masks the places that JSON pointers name, and finds the values that were there.

Evaluator processes import this, so it must not import protobuf, which would slow their start.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

import msgspec

from toolkernel._shared import exact_json
from toolkernel._shared.text import pointer_steps
from toolkernel_server.calls.request import NOTHING_CARRIED, Carried, Request
from toolkernel_server.redaction.growth import MASK_JSON, has_outgrown, scrub_json
from toolkernel_server.redaction.scrubbing import (
    MASK,
    MOST_SOUGHT,
    Found,
    as_json,
    scrubber_of_redacted,
)

WHOLE_RESULT = "/output"
"""Among a call's carried pointers, this one masks all that the tool says, errors included."""

_BETWEEN_PUNCTUATION = re.compile(r"""(?:\\u\w{4}|\\.)|([^\\"',:=\[\]{}]+)""")


def redacts_output(request: Request) -> bool:
    return any(pointer.startswith("/output") for pointer in request.redact)


def redacted_inputs(request: Request) -> Found:
    """Return the values in a call's input that others must not see."""
    return masked_input(request)[1] if request.is_masked else []


def mask_input(text: str, pointers: Sequence[str], carried: Carried) -> str:
    """Return a task's input as the ledger may show it."""
    if not pointers and carried == NOTHING_CARRIED:
        return text
    shown, found = mask_json(text, "input", (*pointers, *carried.pointers))
    return scrub_json(scrubber_of_redacted(list(carried.values), found), shown)


def mask_json(text: str, root: str, pointers: Sequence[str]) -> tuple[str, Found]:
    """Return the JSON with the pointers' places masked, and the scalars that were there."""
    paths = [steps for steps in map(pointer_steps, pointers) if steps[0] == root]
    if not paths or not text:
        return text, []
    try:
        document = {root: exact_json.decode(text)}
        if not (taken := [value for path in paths for value in _take(document, path)]):
            return text, []
        found, shown = scalars(taken), as_json(document[root])
        if has_outgrown(shown, text):  # Each list or object that a * ranges over becomes one mask.
            for path in paths:
                _take(document, list(takewhile(lambda step: step != "*", path)))
            shown = as_json(document[root])
    except (msgspec.DecodeError, RecursionError):
        return MASK_JSON, _fragments(text)
    return MASK_JSON if has_outgrown(shown, text) else shown, found


def masked_input(request: Request) -> tuple[str, Found]:
    if not request.input_json and request.sent_digest:  # It was too large to store.
        return "", None
    carried = request.options.carried
    shown, found = mask_json(request.input_json, "input", request.redact + carried.pointers)
    return shown, None if found is None else [*carried.values, *found]


def places(document: Any, path: Sequence[str]) -> list[tuple[Any, Any]]:
    """Return the list or object, and the index or key, of each place that the path names."""
    parents = [document]
    for step in path[:-1]:
        parents = [parent[key] for parent in parents for key in _keys(parent, step)]
    return [(parent, key) for parent in parents for key in _keys(parent, path[-1])]


def _fragments(text: str) -> Found:
    """In text that cannot be decoded, any part may be a redacted value, or a piece of one."""
    found = list(islice(_BETWEEN_PUNCTUATION.finditer(text), MOST_SOUGHT + 1))
    return None if len(found) > MOST_SOUGHT else [each[1] for each in found if each[1]]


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
            if type(value) is exact_json.ExactFloat:  # A tool may repeat it rounded.
                yield str(float(value))
