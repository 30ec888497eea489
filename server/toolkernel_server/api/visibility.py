"""Decides what a caller may see of a call. The kernel and the store mask nothing that they keep."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from toolkernel import Event, ToolCall
from toolkernel._shared.events import make_event
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.records import CallRecord, CallView, LoggedEvent, ShownEvent
from toolkernel_server.calls.request import CallKey, Request
from toolkernel_server.calls.status import Status
from toolkernel_server.catalog.redacting import is_open, under_current_redact
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.redaction.masking import masked, masked_off_the_loop, size_to_mask
from toolkernel_server.redaction.pointers import redacts_output
from toolkernel_server.redaction.scrubbing import MASK_EVERYTHING, Scrubber
from toolkernel_server.redaction.sensitivity import show_call
from toolkernel_server.store.protocol import ListedCall


async def shown_to(catalog: Catalog, caller: Caller, record: CallRecord) -> CallView:
    """The credential that made a call sees all of it, and an approver sees its exact input."""
    view = record.view()
    if caller.has_made(record.status):
        return view
    request = under_current_redact(catalog, record.request, view.result)
    shown, _ = await masked_off_the_loop(request, view)
    if not ("approve" in caller.roles and view.call.approval):
        return shown
    exact = view.call
    call = replace(
        shown.call, input_json=exact.input_json, metadata=exact.metadata, approval=exact.approval
    )
    return shown._replace(call=call)


def shown_idempotency_key(catalog: Catalog, caller: Caller, status: Status) -> str:
    """A call from before its tool's `redact` has a key that would confirm a guess at its input."""
    is_telling = not status.is_masked and catalog.redact_of(status.tool_name)
    needs_it = caller.has_made(status) or "operate" in caller.roles
    return "" if is_telling and not needs_it else status.idempotency_key


async def may_read_files(kernel: Kernel, caller: Caller, key: CallKey) -> bool:
    """A file may hold a redacted value in any form, so a masked call's are only for its sender."""
    if not (status := await kernel.status(key)):  # They are stored just before their call's end.
        return False
    is_masked = status.is_masked or kernel.catalog.redact_of(status.tool_name)
    return not is_masked or caller.has_made(status)


async def shown_in_a_list(kernel: Kernel, scope: str, listed: ListedCall) -> ToolCall | None:
    """A list is masked for everybody. Return None if the call has just been pruned."""
    call, catalog = listed.call, kernel.catalog
    is_public = is_open(catalog, call.tool_name, listed.is_masked)
    if is_public or show_call(MASK_EVERYTHING, call) == call:
        return _without_texts(call) if call.resolution else call
    if not (record := await kernel.find(CallKey(scope, call.session_id, call.turn, call.id))):
        return None
    request = under_current_redact(catalog, record.request, record.status.result)
    shown, _ = await masked_off_the_loop(request, record.view()._replace(call=call))
    return _without_texts(shown.call)


def _without_texts(call: ToolCall) -> ToolCall:
    resolution = call.resolution and replace(call.resolution, output_json="")
    return replace(call, input_json="", resolution=resolution)


async def shown_events(
    catalog: Catalog, scope: str, events: Sequence[LoggedEvent], caller: Caller | None = None
) -> list[Event]:
    """Events are masked for everybody, but a call's sender need not wait for its progress."""
    unmasked, size = [], 0
    for event in events:
        request = under_current_redact(catalog, event.request, event.view.result)
        if not event.shown or event.shown.redact != request.redact:
            unmasked.append((event, request))
            size += size_to_mask(request, event.view.result or event.later_result)
    if size <= QUICK_BYTES:
        _mask_events(unmasked)
    else:
        await run_on_thread(scope, partial(_mask_events, unmasked))
    return [_shown_event(event, caller) for event in events]


def _shown_event(event: LoggedEvent, caller: Caller | None) -> Event:
    assert event.shown
    _, to_its_sender, to_others = event.shown
    if to_its_sender is to_others or not caller:
        return to_others
    return to_its_sender if caller.is_sender(event.request.options.grant.identity) else to_others


def _mask_events(events: Sequence[tuple[LoggedEvent, Request]]) -> None:
    for event, request in events:
        view, scrubber = masked(request, event.view)
        if not (event.note and redacts_output(request)):
            shown = _event(event, view, scrubber)
            event.shown = ShownEvent(request.redact, shown, shown)
            continue
        if event.later_result:
            _, scrubber = masked(request, event.view._replace(result=event.later_result))
        of_the_input = tuple(each for each in request.redact if each.startswith("/input"))
        _, own = masked(replace(request, redact=of_the_input), event.view)
        to_its_sender, to_others = _event(event, view, own), _event(event, view, scrubber)
        event.shown = ShownEvent(request.redact, to_its_sender, to_others)


def _event(event: LoggedEvent, view: CallView, scrubber: Scrubber) -> Event:
    note = scrubber.text(event.note)
    return make_event(event.kind, event.sequence, event.at, *view, note, event.fraction)
