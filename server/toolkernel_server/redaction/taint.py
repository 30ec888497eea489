"""Follows redacted values from the outputs that a task reads into the task's input.

Most values can be found by searching for their text. Those that turn up in the input are carried
with the task's call, and are masked wherever they appear in what is shown of it.

A search cannot find a boolean or a very short value inside a word, and it looks for only so many
values. For those, each expression is evaluated a second time, on a decoy of the output in which
they have been changed. If the two results differ, the argument depends on such a value and is
masked whole. The tool may repeat the value anywhere, so the call's result is then masked whole too.
"""

from collections.abc import Mapping, Sequence, Set
from itertools import islice
from typing import Any

import msgspec

from toolkernel._shared import exact_json
from toolkernel._shared.text import pointer_step, pointer_steps
from toolkernel_server.calls.request import Carried, Request
from toolkernel_server.redaction.pointers import WHOLE_RESULT, places, redacted_inputs, scalars
from toolkernel_server.redaction.scrubbing import MASK, MOST_SOUGHT, SHORT_REDACTED, occurring_in


class RedactedOutput:
    """The values that one task's output may hold and that others must not see."""

    def __init__(self, request: Request, output_json: bytes | bytearray) -> None:
        paths = map(pointer_steps, request.redact + request.options.carried.pointers)
        paths_in_output = [path for path in paths if path[0] == "output"]
        document = {"output": exact_json.decode(output_json)} if paths_in_output else {}
        redacted = [place for path in paths_in_output for place in places(document, path)]
        held = [parent[key] for parent, key in redacted]
        # Keys come last, so that the values which the call's own mask seeks are sought here too.
        in_input = redacted_inputs(request)
        found = [*(in_input or ()), *scalars(held), *scalars(held, with_keys=True)]
        self.values = list(dict.fromkeys(found))
        searchable = [value for value in self.values if len(value) > SHORT_REDACTED]
        self.sought = searchable[:MOST_SOUGHT]
        self.short = [value for value in self.values[:MOST_SOUGHT] if len(value) <= SHORT_REDACTED]
        changes = [
            (parent, key, not value if type(value) is bool else MASK)
            for (parent, key), value in zip(redacted, held, strict=True)
            if not _is_searchable(value)
        ]
        for parent, key, replacement in changes:
            parent[key] = replacement
        # CEL takes only plain floats.
        self.decoy = msgspec.json.decode(exact_json.encode(document["output"])) if changes else None
        """This is the output with each redacted place changed that a search could miss, if any."""
        if in_input is None or len(self.values) > MOST_SOUGHT:  # They may be anywhere in it.
            self.decoy = MASK


def carried_into(
    arguments: Mapping[str, Any], outputs: Sequence[RedactedOutput], dependent: Set[str]
) -> Carried:
    """Return what a task's call must mask. The `dependent` arguments differed on the decoys."""
    sought: dict[str, None] = {}
    unsought: set[str] = set()
    for output in outputs:
        sought |= dict.fromkeys(output.sought)
        unsought.update(output.values)
    unsought.difference_update(sought)
    sought |= dict.fromkeys(value for output in outputs for value in output.short)
    texts = {name: scalars([value], with_keys=True) for name, value in arguments.items()}
    whole = [name for name in texts if name in dependent or not unsought.isdisjoint(texts[name])]
    text = "\n".join(each for name in texts.keys() - whole for each in texts[name])
    if len(values := tuple(islice(occurring_in(text, sought), MOST_SOUGHT + 1))) > MOST_SOUGHT:
        values, whole = (), list(arguments)
    pointers = [f"/input{pointer_step(name)}" for name in whole]
    return Carried(values, (*pointers, WHOLE_RESULT) if pointers else ())


def _is_searchable(value: Any) -> bool:
    """A null counts as searchable, because it has nothing to hide."""
    if type(value) is dict:
        return all(map(_is_searchable, [*value, *value.values()]))
    if type(value) is list:
        return all(map(_is_searchable, value))
    return value is None or (type(value) is not bool and len(str(value)) > SHORT_REDACTED)
