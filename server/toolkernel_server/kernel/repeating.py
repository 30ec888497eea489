"""The reads that a ruling of `calls/repeats.py` calls for, beyond its precedents."""

from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from toolkernel import Effect, ToolResult
from toolkernel._shared.text import capped
from toolkernel_server.calls import repeats, steps, wording
from toolkernel_server.calls.business_keys import differences
from toolkernel_server.calls.records import CallRecord, Change
from toolkernel_server.calls.repeats import Course, Ruling, Terms
from toolkernel_server.calls.request import CallKey, Request
from toolkernel_server.calls.settling import settle
from toolkernel_server.calls.status import Status
from toolkernel_server.catalog.redacting import under_current_redact
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.kernel.admission import Permit, Verdict
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.redaction.masking import masked_off_the_loop
from toolkernel_server.redaction.pointers import mask_input
from toolkernel_server.store.writer import until_read

_LONGEST_CHAIN = 20


class Forecast(NamedTuple):
    """What would become of a new call. With none of these set, it would run."""

    failure: ToolResult | None = None
    approval_reason: str | None = None
    note: str = ""
    repeat_of: CallKey | None = None
    can_be_confirmed: bool = False


async def forecast(runtime: Runtime, record: CallRecord, verdict: Verdict) -> Forecast:
    if not isinstance(verdict, Permit):
        return Forecast(verdict)
    status, clearance = record.status, verdict.clearance
    terms, now = clearance.terms, status.created_at
    precedents = await runtime.store.precedents(status, terms, now)
    ruling = repeats.rule(status, terms, precedents, now)
    about = Forecast(repeat_of=ruling.earlier)
    if ruling.course is Course.HOLD:
        return about._replace(failure=wording.hold(ruling), can_be_confirmed=not ruling.cause)
    if ruling.course is Course.REFUSE:
        return about._replace(failure=await _refusal(runtime, record.request, terms, ruling))
    if ruling.cause:
        return about._replace(note=f"It would get the result of {ruling.earlier}, and not run.")
    if ruling.course is Course.ASK or terms.needs_approval:
        twin = repeats.twin_in(precedents)
        reason = wording.approval_reason(clearance.approval_reason, ruling, twin)
        return about._replace(approval_reason=reason)
    return about


async def answer(
    runtime: Runtime, record: CallRecord, permit: Permit, ruling: Ruling
) -> Change | None:
    """End a call that follows another. Return None if that one has just been pruned."""
    (status, request), now, packaging = record, runtime.world.now, runtime.packaging
    if ruling.course is Course.REFUSE:
        refusal = await _refusal(runtime, request, permit.clearance.terms, ruling)
        return steps.finish(status, refusal, now(), packaging)
    if not (earlier := await _earlier(runtime, ruling)):
        return None
    view = CallRecord(earlier.status.as_resolved(), earlier.request).view()
    # A business key reaches across credentials. And others read the copy as this call's `redact`
    # allows, from which a reload may have taken a pointer.
    if earlier.status.sender != status.sender or not {*earlier.request.redact} <= {*request.redact}:
        source = under_current_redact(runtime.catalog, earlier.request, view.result)
        view, _ = await masked_off_the_loop(source, view)
    result, notice, policy = view.result, wording.borrowed(ruling), permit.guards.policy
    assert result
    instead = policy.checks_outputs and await policy.after(request, result, result.artifacts)
    if instead or not result.content:  # A resolution's output has yet to be packaged.
        return steps.finish(status, instead or result, now(), packaging._replace(notice=notice))
    # A result that the earlier call took from yet another already says so.
    content = f"{notice}\n{result.content}" if earlier.status.attempt else result.content
    content = capped(content, runtime.limits.max_content_bytes)
    return steps.take_result(status, replace(result, content=content, duration=0), now())


async def settlements(runtime: Runtime, repeat: Status) -> list[Change]:
    """Return the changes to earlier calls that go with the end of a repeat.

    A repeat that ran may be the last of several that all ended in doubt, under one idempotency key.
    """
    changes, key, seen = [], repeat.repeat_of, {repeat.key}
    while key and key not in seen and len(seen) <= _LONGEST_CHAIN:
        if not (earlier := await until_read(partial(runtime.store.status, key))):
            break
        if change := settle(earlier, repeat, runtime.world.now()):
            changes.append(change)
        seen.add(key)
        key = earlier.repeat_of if repeat.attempt and repeat.effect is Effect.APPLIED else None
    return changes


async def _earlier(runtime: Runtime, ruling: Ruling) -> CallRecord | None:
    assert ruling.earlier
    return await until_read(partial(runtime.store.get, ruling.earlier))


async def _refusal(runtime: Runtime, request: Request, terms: Terms, ruling: Ruling) -> ToolResult:
    earlier, places = await _earlier(runtime, ruling), ""
    assert terms.business_key
    if (
        earlier
        and earlier.status.digest
        and earlier.status.business_key == terms.business_key.digest
    ):
        compare = partial(
            _differences, under_current_redact(runtime.catalog, earlier.request), request
        )
        is_large = earlier.request.is_large or request.is_large
        places = await run_on_thread(request.key.scope, compare) if is_large else compare()
    return wording.taken(ruling, terms, places, bool(earlier and earlier.status.is_unresolved))


def _differences(earlier: Request, request: Request) -> str:
    """The name of a place is made of keys, and those within a redacted place are redacted too."""
    masks = (earlier.redact, earlier.options.carried)
    places = differences(*(mask_input(each.input_json, *masks) for each in (earlier, request)))
    return places or ("a redacted place" if earlier.is_masked else "")
