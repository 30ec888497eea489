"""The tools: their list, and one tool with its settings, its recent calls and a form to try it."""

import asyncio
import hashlib
import secrets
from functools import partial
from http import HTTPStatus

from toolkernel import CallRef, Refusal, RefusedError, ToolCall, ToolSpec, ToolStatus, Verdict
from toolkernel._shared import wire
from toolkernel.v1.kernel_pb2 import ListToolsRequest
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console.rendering import Page
from toolkernel_server.transports.http.console.screens.call import in_doubt_among, read_stored
from toolkernel_server.transports.http.console.tool_form.drafts import BUTTONS, Draft
from toolkernel_server.transports.http.console.visit import Form, Visit, too_late

_PAGE = 50
_RECENT_CALLS = 10
_SESSION = "console"


async def show_tools(visit: Visit) -> Page:
    text, start = visit.text("find").lower(), max(visit.number("start"), 0)
    specs, disabled = await _listed(visit)
    found = [spec for spec in specs if text in f"{spec.name} {spec.description}".lower()]
    shown = found[start : start + _PAGE]
    # An executor may take seconds to answer, so the page comes first and then asks for health.
    has_health = bool(visit.text("health"))
    statuses = await asyncio.gather(*(_status(visit, spec) for spec in shown if has_health))
    return Page(
        "tools",
        specs=shown,
        disabled=disabled,
        statuses={status.spec.name: status for status in statuses if status},
        found=len(found),
        start=start,
        page_size=_PAGE,
    )


async def show_tool(visit: Visit) -> Page:
    """If the address also names a call, the form is filled in from that call's input."""
    spec, is_disabled = await _named(visit)
    status = await _status(visit, spec)
    recent = await visit.kernel.list_calls(
        tool_name=spec.name, page_size=_RECENT_CALLS, with_input_previews=True
    )
    edited = await read_stored(visit, visit.call_ref()) if visit.text("id") else None
    input = edited.call.input_json if edited else ""
    return Page(
        "tool",
        spec=spec,
        status=status,
        is_disabled=status.disabled if status else is_disabled,
        recent=recent.calls,
        in_doubt=await in_doubt_among(visit, recent.calls, tool_name=spec.name),
        edited=edited,
        draft=await run_on_thread(visit.caller.scope, partial(Draft.of_input, spec, input)),
        nonce=secrets.token_hex(8),
    )


async def try_tool(visit: Visit, form: Form) -> str | tuple[Page, HTTPStatus]:
    """No call is recorded until its input is acceptable. Until then, the form is shown again.

    A repeat that would be held is not sent either. The earlier call's page asks about it instead.
    """
    (spec, _), nonce = await _named(visit), visit.text("nonce")
    draft = await run_on_thread(visit.caller.scope, partial(Draft.of_form, spec, form))
    is_only_checked = form.get("show") == "faults"
    again = partial(Page, "try", spec=spec, draft=draft, nonce=nonce)
    if not BUTTONS.isdisjoint(form) and not is_only_checked:
        return again(is_refused=False), HTTPStatus.OK
    if (input := await run_on_thread(visit.caller.scope, draft.checked_input)) is None:
        return again(is_refused=True), HTTPStatus.BAD_REQUEST
    preview = await visit.kernel.preview(call := _try(visit, spec.name, input))
    if preview.verdict is Verdict.FAIL:
        draft.note_refusal(preview.reason)
        return again(is_refused=True), HTTPStatus.BAD_REQUEST
    if is_only_checked:
        draft.problems.append("Nothing was run, because the form changed after it was sent.")
        return again(is_refused=False), HTTPStatus.OK
    if preview.can_be_confirmed and (earlier := preview.repeat_of) and earlier.id != call.id:
        return visit.call_url(earlier, nonce=nonce)
    await visit.kernel.submit(call, wait=False)
    return visit.call_url(call)


async def try_again(visit: Visit, form: Form) -> str:
    """A repeat has the earlier call's input, which only its sender reads unmasked."""
    stored = await read_stored(visit, ref := visit.call_ref())
    earlier = stored.call
    if (earlier.session_id, stored.sent_by) != (_SESSION, visit.caller.name) or earlier.erasure:
        raise invalid("only a try of your own can be run again here, and not once it is erased")
    call = _try(visit, earlier.tool_name, earlier.input_json, ref)
    await visit.kernel.submit(call, wait=False)
    return visit.call_url(call)


def _try(visit: Visit, tool_name: str, input: str, confirmed: CallRef | None = None) -> ToolCall:
    """The id comes from the page and the input, so a form that is sent twice runs the tool once."""
    digest = hashlib.sha256(repr((visit.text("nonce"), tool_name, input, confirmed)).encode())
    return ToolCall.of(
        tool_name,
        input,
        id=f"try_{digest.hexdigest()[:16]}",
        session_id=_SESSION,
        metadata={"tried_by": visit.signature},
        confirmed_repeat_of=confirmed,
    )


async def disable(visit: Visit, form: Form) -> str:
    name, reason, for_all = visit.text("name"), form.get("reason", ""), "all_scopes" in form
    for switch in (await visit.kernel.get_tool(name)).switches:
        if switch.disabled and switch.all_scopes == for_all:
            raise too_late(f"this tool was already disabled by {switch.switched_by}")
    await visit.kernel.disable_tool(name, reason=reason, actor=visit.actor, all_scopes=for_all)
    return visit.url("tool", name=name)


async def enable(visit: Visit, form: Form) -> str:
    name = visit.text("name")
    await visit.kernel.enable_tool(name, actor=visit.actor, all_scopes="all_scopes" in form)
    return visit.url("tool", name=name)


async def _listed(visit: Visit) -> tuple[list[ToolSpec], set[str]]:
    """Return the tools, and the names of those that are disabled. Any role may know both."""
    request, specs, disabled = ListToolsRequest(), [], set()
    while True:
        page = await visit.transport.unary("ListTools", request)
        specs += [wire.read_spec(each) for each in page.tools]
        disabled.update(page.disabled_tools)
        if not page.next_page_token:
            return specs, disabled
        request.page_token = page.next_page_token


async def _named(visit: Visit) -> tuple[ToolSpec, bool]:
    """Return the tool that the address names, and whether it is disabled."""
    name, (specs, disabled) = visit.text("name"), await _listed(visit)
    for spec in specs:
        if name in (spec.name, spec.alias):
            return spec, spec.name in disabled
    raise RefusedError(Refusal.NOT_FOUND, f"there is no tool named {name[:256]!r}")


async def _status(visit: Visit, spec: ToolSpec) -> ToolStatus | None:
    return await visit.kernel.get_tool(spec.name) if visit.may("GetTool") else None
