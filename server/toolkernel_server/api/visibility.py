"""Decides what a caller may see of a call. The kernel and the store mask nothing."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from toolkernel import Event, ToolCall
from toolkernel._shared.events import make_event
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.records import CallRecord, CallView, LoggedEvent
from toolkernel_server.calls.request import CallKey
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.redaction.masking import masked, masked_off_the_loop, size_to_mask
from toolkernel_server.redaction.sensitivity import MASK_EVERYTHING, show_call
from toolkernel_server.store.protocol import ListedCall


async def shown_to(caller: Caller, record: CallRecord) -> CallView:
    """The credential that made a call sees all of it, and an approver sees its exact input."""
    view = record.view()
    if not record.request.is_masked or caller.has_made(record.status):
        return view
    shown, _ = await masked_off_the_loop(record.request, view)
    if not ("approve" in caller.roles and view.call.approval):
        return shown
    exact = view.call
    call = replace(
        shown.call, input_json=exact.input_json, metadata=exact.metadata, approval=exact.approval
    )
    return shown._replace(call=call)


async def shown_in_a_list(kernel: Kernel, scope: str, listed: ListedCall) -> ToolCall | None:
    """A list is masked for everybody. Return None if the call has just been pruned."""
    call = listed.call
    if not listed.is_masked or show_call(MASK_EVERYTHING, call) == call:  # All of it is public.
        return _without_texts(call) if call.resolution else call
    if not (record := await kernel.find(CallKey(scope, call.session_id, call.turn, call.id))):
        return None
    shown, _ = await masked_off_the_loop(record.request, record.view()._replace(call=call))
    return _without_texts(shown.call)


def _without_texts(call: ToolCall) -> ToolCall:
    resolution = call.resolution and replace(call.resolution, output_json="")
    return replace(call, input_json="", resolution=resolution)


async def shown_events(scope: str, events: Sequence[LoggedEvent]) -> list[Event]:
    """Events are masked for everybody."""
    sizes = [size_to_mask(event.request, event.view.result) for event in events if not event.shown]
    if sum(sizes) <= QUICK_BYTES:
        return _mask_events(events)
    return await run_on_thread(scope, partial(_mask_events, events))


def _mask_events(events: Sequence[LoggedEvent]) -> list[Event]:
    return [event.shown or _mask_event(event) for event in events]


def _mask_event(event: LoggedEvent) -> Event:
    shown, scrubber = masked(event.request, event.view)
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
