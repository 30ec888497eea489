"""A session's turns in order, and what its model was shown."""

from collections import defaultdict
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from toolkernel import ModelView, Refusal, RefusedError, ToolCall
from toolkernel._shared.text import capped
from toolkernel.v1.kernel_pb2 import ReadArtifactRequest
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console.rendering import Page
from toolkernel_server.transports.http.console.screens.call import read_stored
from toolkernel_server.transports.http.console.visit import Form, Visit
from toolkernel_server.units import KIB

_CALLS_PER_PAGE = 50
_TASKS = -1  # The calls of plans have negative turns, and are shown together.
_EXCERPT_BYTES = 600
_VIEW_BYTES = 512 * KIB


class Step(NamedTuple):
    call: ToolCall
    input: str
    content: str


@dataclass
class Turn:
    views: list[ModelView] = field(default_factory=list)
    said: str = ""
    steps: list[Step] = field(default_factory=list)


async def show(visit: Visit) -> Page:
    """The first page has the latest calls, since that is where a live session goes on."""
    session_id, token = _session_id(visit), visit.text("page")
    page = await visit.kernel.list_calls(
        session_id=session_id, page_size=_CALLS_PER_PAGE, page_token=token
    )
    turns: defaultdict[int, Turn] = defaultdict(Turn)
    for call in reversed(page.calls):
        with suppress(RefusedError):  # It has just been pruned.
            stored = await read_stored(visit, call)
            turn = turns[_TASKS if call.turn < 0 else call.turn]
            texts = (stored.call.input_json, stored.result.content if stored.result else "")
            turn.steps.append(Step(call, *(capped(text, _EXCERPT_BYTES) for text in texts)))
            turn.said = turn.said or stored.context.assistant_message
    first, last = min(turns, default=0), max(turns, default=0)
    for view in await visit.kernel.list_model_views(session_id):
        # A page also has the turn after its last, which may have made no call.
        if (view.turn >= first or not page.next_page_token) and (
            view.turn <= last + 1 or not token
        ):
            turns[view.turn].views.append(view)
    runs = await visit.kernel.plans.list_runs(session_id=session_id, page_size=20)
    in_order = sorted(turns.items(), key=lambda each: (each[0] < 0, each[0]))
    return Page("session", id=session_id, page=page, turns=in_order, runs=runs.runs)


async def show_view(visit: Visit) -> Page:
    session_id, place = _session_id(visit), (visit.number("turn"), visit.text("part"))
    views = await visit.kernel.list_model_views(session_id, part=place[1])
    if not (view := next((each for each in views if (each.turn, each.part) == place), None)):
        raise RefusedError(Refusal.NOT_FOUND, "the session has no such model view")
    request = ReadArtifactRequest(id=view.artifact.id)
    async with aclosing(visit.transport.stream("ReadArtifact", request)) as chunks:
        first = await anext(chunks, None)
    data = first.data[:_VIEW_BYTES] if first else b""
    text, is_whole = data.decode(errors="replace"), len(data) == view.artifact.size
    return Page("view", id=session_id, view=view, text=text, is_whole=is_whole)


async def cancel(visit: Visit, form: Form) -> str:
    await visit.kernel.cancel(session_id=_session_id(visit), reason=visit.signed(""))
    return visit.url("session", id=visit.text("id"))


async def erase(visit: Visit, form: Form) -> str:
    if form.get("confirm") != "yes":
        raise invalid("tick the box to confirm that this cannot be undone")
    deleted = await visit.kernel.delete_session(_session_id(visit), actor=visit.actor)
    return visit.url("session", id=visit.text("id"), vacuum=int(deleted.needs_vacuum))


def _session_id(visit: Visit) -> str:
    if not (id := visit.text("id")):
        raise invalid("the address names no session")
    return id
