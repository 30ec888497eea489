"""A session's turns in order, and what its model was shown.

A page has whole turns. Only a turn with more calls than a page holds is cut, and then it says so.
"""

from collections.abc import Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from toolkernel import (
    Erasure,
    ModelView,
    Refusal,
    RefusedError,
    RunState,
    RunSummary,
    ToolCall,
)
from toolkernel._shared.text import capped
from toolkernel.v1.kernel_pb2 import ReadArtifactRequest
from toolkernel.v1.plan_pb2 import CancelRunRequest
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console.rendering import Page
from toolkernel_server.transports.http.console.screens.call import (
    UNFINISHED,
    in_doubt_among,
    read_stored,
)
from toolkernel_server.transports.http.console.visit import Form, Visit
from toolkernel_server.units import KIB

_CALLS_PER_PAGE = 50
_TURNS_PER_PAGE = 25
_LISTED = 20
_EXCERPT_BYTES = 600
_VIEW_BYTES = 512 * KIB
_CANCELLABLE_RUNS = (RunState.RUNNING, RunState.AWAITING_APPROVAL)


class Step(NamedTuple):
    call: ToolCall
    input: str
    content: str


@dataclass
class Turn:
    number: int
    call_count: int
    views: list[ModelView] = field(default_factory=list)
    said: str = ""
    steps: list[Step] = field(default_factory=list)
    is_cut: bool = False
    next_page_token: str = ""
    """In a turn that is cut, it goes on in the direction in which the person is reading."""


async def show(visit: Visit) -> Page:
    """A page begins at the turn `from`, or ends at the turn `to`, or else has the latest turns."""
    id, is_forwards = _session_id(visit), bool(visit.text("from"))
    found = await visit.kernel.list_turns(
        id,
        first_turn=visit.number("from") if is_forwards else None,
        last_turn=visit.number("to") if visit.text("to") and not is_forwards else None,
        page_size=_TURNS_PER_PAGE,
    )
    counts = found.call_counts
    turns = {number: Turn(number, counts[number]) for number in _fitting(counts, is_forwards)}
    for turn in turns.values():
        await _read_calls(visit, turn, is_forwards)
    calls = [step.call for turn in turns.values() for step in turn.steps]
    for view in await visit.kernel.list_model_views(id):
        if view.turn in turns:
            turns[view.turn].views.append(view)
    first, last = min(turns, default=0), max(turns, default=0)
    runs = (await visit.kernel.plans.list_runs(session_id=id, page_size=_LISTED)).runs
    busy_runs = await visit.kernel.plans.list_runs(
        session_id=id, states=[*_CANCELLABLE_RUNS, RunState.COMPENSATING], page_size=_LISTED
    )
    return Page(
        "session",
        id=id,
        # The calls of plans have negative turns, which fall each time that a task is run again.
        turns=sorted(turns.values(), key=lambda turn: (turn.number >= 0, abs(turn.number))),
        earlier=str(first - 1) if found.has_earlier or first > min(counts, default=0) else "",
        later=str(last + 1) if found.has_later or last < max(counts, default=0) else "",
        is_forwards=is_forwards,
        in_doubt=await in_doubt_among(visit, calls, session_id=id),
        runs=runs,
        busy_runs=busy_runs.runs,
        unfinished=await visit.kernel.list_calls(
            session_id=id,
            states=UNFINISHED,
            page_size=_LISTED,
            with_count=True,
            with_input_previews=True,
        ),
        erasure=await _erasure(visit, runs),
    )


def _fitting(call_counts: Mapping[int, int], is_forwards: bool) -> list[int]:
    """Take turns from the near end until the page is full. It has room for any one turn."""
    taken, total = [], 0
    for number in sorted(call_counts, reverse=not is_forwards):
        if total and call_counts[number] and total + call_counts[number] > _CALLS_PER_PAGE:
            break
        taken.append(number)
        total += call_counts[number]
    return taken


async def _read_calls(visit: Visit, turn: Turn, is_forwards: bool) -> None:
    turn.is_cut = turn.call_count > _CALLS_PER_PAGE
    calls: list[ToolCall] = []
    token = visit.text("page") if turn.is_cut else ""
    while len(calls) < min(turn.call_count, _CALLS_PER_PAGE):  # A page of a list may be short.
        page = await visit.kernel.list_calls(
            session_id=_session_id(visit),
            turn=turn.number,
            oldest_first=is_forwards,
            page_size=_CALLS_PER_PAGE - len(calls),
            page_token=token,
        )
        calls += page.calls
        if not (token := page.next_page_token):
            break
    turn.next_page_token = token
    for call in calls if is_forwards else reversed(calls):
        with suppress(RefusedError):  # It has just been pruned.
            stored = await read_stored(visit, call)
            texts = (stored.call.input_json, stored.result.content if stored.result else "")
            excerpts = (capped(text, _EXCERPT_BYTES) for text in texts)
            turn.steps.append(Step(call, *excerpts))
            turn.said = turn.said or stored.context.assistant_message


async def _erasure(visit: Visit, runs: tuple[RunSummary, ...]) -> Erasure | None:
    """A session can go on after an erasure, but that has marked at least its oldest call."""
    id = _session_id(visit)
    oldest = await visit.kernel.list_calls(session_id=id, oldest_first=True, page_size=1)
    marks = [call.erasure for call in oldest.calls] + [run.erasure for run in runs]
    return max(filter(None, marks), key=lambda mark: mark.erased_at, default=None)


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
    """A run that is between two tasks has no call through which a cancel could reach it."""
    id, reason = _session_id(visit), visit.signed("")
    await visit.kernel.cancel(session_id=id, reason=reason)
    runs = await visit.kernel.plans.list_runs(
        session_id=id, states=_CANCELLABLE_RUNS, page_size=1000
    )
    for run in runs.runs:
        await visit.transport.unary("CancelRun", CancelRunRequest(run_id=run.run_id, reason=reason))
    return visit.url("session", id=id)


async def erase(visit: Visit, form: Form) -> str:
    if form.get("confirm") != "yes":
        raise invalid("tick the box to confirm that this cannot be undone")
    id = _session_id(visit)
    try:
        deleted = await visit.kernel.delete_session(id, actor=visit.actor)
    except RefusedError as error:
        if error.code is not Refusal.FAILED_PRECONDITION:
            raise
        return visit.url("session", id=id, refused=1)
    return visit.url("session", id=id, erased=1, vacuum=int(deleted.needs_vacuum))


def _session_id(visit: Visit) -> str:
    if not (id := visit.text("id")):
        raise invalid("the address names no session")
    return id
