"""Hides a run's texts from others when a `redact` has come after its calls.

A ledger is masked as it is written, and its hash chain fixes it. If a tool gains a pointer later,
the value may be in any entry after that tool's, since tasks pass values on. So every text that a
tool or an input could have filled is hidden. The run's sender still reads the ledger as it is.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from toolkernel import LedgerEntry, TaskStatus
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.turns import plan_turns_through
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.plans.loaded import LoadedRun
from toolkernel_server.redaction.growth import MASK_JSON
from toolkernel_server.redaction.scrubbing import MASK, MASK_EVERYTHING, as_json

_TEXTS = {
    "input": MASK,
    "output_json": MASK_JSON,
    "narrative": [MASK],
    **dict.fromkeys(("error", "message", "reason"), MASK),
}


async def is_hidden_from(kernel: Kernel, caller: Caller, run: LoadedRun) -> bool:
    if caller.is_sender(run.request.grant.identity):
        return False
    for key, pointers in _calls_that_redact(kernel.catalog, run):
        if key not in run.recorded_redact and (record := await kernel.find(key)):
            status, request = record
            # An input that its schema refused was masked whole, and has led to no output.
            is_refused = request.redact == ("/input",) and status.result and not status.attempt
            run.recorded_redact[key] = None if is_refused else frozenset(request.redact)
        recorded = run.recorded_redact.get(key)
        if recorded is not None and not recorded.issuperset(pointers):
            return True
    return False


def hidden_task(status: TaskStatus) -> TaskStatus:
    return replace(
        status,
        output_json=MASK_EVERYTHING.json(status.output_json),
        error=MASK_EVERYTHING.text(status.error),
        narrative=tuple(map(MASK_EVERYTHING.text, status.narrative)),
    )


def hidden_entry(entry: LedgerEntry) -> LedgerEntry:
    """An entry that this changes no longer fits its digest, and says why."""
    details = msgspec.json.decode(entry.details_json)
    if not (masks := {name: mask for name, mask in _TEXTS.items() if details.get(name)}):
        return entry
    return replace(entry, details_json=as_json(details | masks | {"masked_on_reading": True}))


def _calls_that_redact(
    catalog: Catalog, run: LoadedRun
) -> Iterator[tuple[CallKey, tuple[str, ...]]]:
    for number, task in enumerate(run.request.plan.tasks):
        for call, undo in ((task, False), (task.compensation, True)):
            if call and (pointers := catalog.redact_of(call.tool_name)):
                latest = run.call_key(number, undo=undo)
                for turn in plan_turns_through(latest.turn):
                    yield latest._replace(turn=turn), pointers
