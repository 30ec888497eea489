"""The rules for cancels, for an operator's actions, and for webhooks."""

from collections import Counter
from collections.abc import Iterator

from soak.checkers.log import is_told_as_resolved
from soak.history import Call, Cancel, History, Operated, time_of
from soak.tools import Step
from toolkernel import ErrorKind, ToolCompleted, ToolResult, ToolStarted


def cancelled(history: History) -> Iterator[str]:
    for name, call in history.calls.items():
        for cancel in history.cancels.get(name, ()):
            if cancel.has_reached and call.result and call.result.is_success:
                yield f"{name} was cancelled, and is a success"
            for event in call.events if _binds(history, cancel, call) else ():
                is_late = time_of(event) > cancel.answered
                if is_late and isinstance(event, ToolStarted | ToolCompleted):
                    yield f"{name} has {event.kind} after its cancel was answered"


def _binds(history: History, cancel: Cancel, call: Call) -> bool:
    """A session's cancel binds a call if whichever request recorded it had arrived by then."""
    if cancel.is_remembered or not call.events:
        return cancel.is_remembered
    recorded = time_of(call.events[0])
    arrivals = (at for at in history.arrivals.get(call.name.mark, ()) if at <= recorded)
    return max(arrivals, default=recorded) < cancel.sent


def switched(history: History) -> Iterator[str]:
    for outage in history.outages:
        for event in history.stored[outage.tenant]:
            is_off = outage.disable_answered < time_of(event) < outage.enable_sent
            if (
                is_off
                and isinstance(event, ToolStarted)
                and event.call.tool_name == outage.tool_name
            ):
                yield f"{outage.tenant}:{event.call.id} started after DisableTool had returned"
    runs = {report.mark for report in history.reports}
    for mark, is_disabled, result in history.switched:
        is_denied = result.error is not None and result.error.kind is ErrorKind.DENIED
        if is_denied != is_disabled or (is_disabled and mark in runs):
            yield f"{mark} {'was let through' if is_disabled else 'was denied'} against its switch"


def operated(history: History) -> Iterator[str]:
    runs = Counter(report.mark for report in history.reports if report.step is Step.ACTED)
    for operated, again, call, output in history.replays:
        mark, first, resolution, is_erased, followed = operated
        if runs[mark] > 1:
            yield f"{mark} ran again when it was replayed"
        if (call.resolution and call.resolution.effect) != resolution:
            yield f"{mark} was resolved as {resolution}, and has {call.resolution}"
        if bool(call.erasure) != is_erased or (mark in call.input_json) == is_erased:
            yield f"{mark} {'is not erased' if is_erased else 'was erased unasked'}"
        if not (again and _is_replayed_truly(operated, again)):
            yield f"{mark} was replayed with another result"
        # A crash may lose what had not been stored, but then nobody has read it either.
        is_whole = followed == f"{mark}\n".encode() or (first.is_unknown and not followed)
        if output != (b"" if is_erased else followed) or (runs[mark] and not is_whole):
            yield f"{mark} had the live output {followed!r}, and later {output!r}"


def _is_replayed_truly(operated: Operated, again: ToolResult) -> bool:
    _, first, resolution, is_erased, _ = operated
    if is_erased:
        return (again.outcome, again.effect) == (first.outcome, first.effect)
    return is_told_as_resolved(first, resolution, again) if resolution else again == first


def posted(history: History) -> Iterator[str]:
    if list(dict.fromkeys(history.posts or ())) != history.due_posts():
        yield "the webhook did not get each event at least once and in order"
