"""Decides what a caller may see of a call. The kernel and the store mask nothing."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from toolkernel import Event, ToolCall
from toolkernel._shared.events import make_event
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.records import CallKey, CallRecord, LoggedEvent
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.redaction.masking import masked, masked_off_the_loop, size_to_mask
from toolkernel_server.store.protocol import ListedCall


async def shown_record(kernel: Kernel, caller: Caller, record: CallRecord) -> CallRecord:
    """The credential that made a call sees all of it, and an approver sees its exact input."""
    if record.is_summary:
        record = await kernel.whole(record)
    if caller.has_made(record) or not record.is_masked:
        return record
    shown, _ = await masked_off_the_loop(record)
    is_approver = "approve" in caller.roles and record.call.approval
    if not is_approver:
        return shown
    return replace(shown, call=replace(record.call, resolution=shown.call.resolution))


async def shown_in_a_list(kernel: Kernel, scope: str, listed: ListedCall) -> ToolCall | None:
    """A list is masked for everybody. Return None if the call has just been pruned."""
    call = listed.call
    if not (listed.is_masked and (call.metadata or call.approval or call.resolution)):
        return _without_texts(call) if call.resolution else call
    if not (record := await kernel.find(CallKey(scope, call.session_id, call.turn, call.id))):
        return None
    as_listed = replace(record, call=replace(call, input_json=record.call.input_json))
    shown, _ = await masked_off_the_loop(as_listed)
    return _without_texts(shown.call)


def _without_texts(call: ToolCall) -> ToolCall:
    resolution = call.resolution and replace(call.resolution, output_json="")
    return replace(call, input_json="", resolution=resolution)


async def shown_events(scope: str, events: Sequence[LoggedEvent]) -> list[Event]:
    """Events are masked for everybody."""
    if sum([size_to_mask(event.record) for event in events if not event.shown]) <= QUICK_BYTES:
        return _mask_events(events)
    return await run_on_thread(scope, partial(_mask_events, events))


def _mask_events(events: Sequence[LoggedEvent]) -> list[Event]:
    return [event.shown or _mask_event(event) for event in events]


def _mask_event(event: LoggedEvent) -> Event:
    shown, scrubber = masked(event.record)
    event.shown = make_event(
        event.kind,
        event.sequence,
        event.at,
        shown.call,
        shown.context,
        shown.result,
        scrubber.text(event.note),
        event.fraction,
    )
    return event.shown
