"""One for each promise. Each gives the violations that it finds in a history."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from soak.history import History
from toolkernel import Effect, Event, ToolFinished, ToolResult

_IDEMPOTENT = {"fetch"}


def once(history: History) -> Iterator[str]:
    for mark, count in Counter(mark for mark, _ in history.effects).items():
        if count > 1 and history.sent[mark] not in _IDEMPOTENT:
            yield f"{mark} ran {count} times"


def answered(history: History) -> Iterator[str]:
    events, told = _by_call(history), {mark for mark, _ in history.answers}
    for mark in history.sent:
        endings = [event for event in events[mark] if isinstance(event, ToolFinished)]
        if not endings or endings != events[mark][-1:] or mark not in told:
            yield f"{mark} does not have exactly one answer, last"


def honest(history: History) -> Iterator[str]:
    acted = {mark for mark, _ in history.effects}
    for mark, result in _results(history).items():
        if result.is_success and mark in history.reached_by_cancel:
            yield f"{mark} was cancelled, and is a success"
        if result.effect is (Effect.NONE if mark in acted else Effect.APPLIED):
            yield f"{mark} wrongly has the effect {result.effect}"


def stopped(history: History) -> Iterator[str]:
    yield from (f"the process {pid} was left running" for pid in history.survivors)


def logged(history: History) -> Iterator[str]:
    results = _results(history)
    for mark, result in history.answers:
        if results.get(mark) != result:
            yield f"{mark} was given a result that the store does not have"


def resumable(history: History) -> Iterator[str]:
    for tenant, stored in history.stored.items():
        sequences = [event.sequence for event in stored]
        if history.watched[tenant] != stored or sequences != sorted(set(sequences)):
            yield f"the watcher of {tenant} did not get each event once and in order"


def scoped(history: History) -> Iterator[str]:
    for tenant, events in history.watched.items():
        for event in events:
            if not event.call.input["mark"].startswith(f"{tenant}:"):
                yield f"{tenant} saw the call {event.call.input['mark']}"
    for mark, result in history.answers:
        if result.is_success and result.output != mark:
            yield f"{mark} was given the output of {result.output}"


CHECKERS = (once, answered, honest, stopped, logged, resumable, scoped)


def _by_call(history: History) -> dict[str, list[Event]]:
    events = defaultdict(list)
    for tenant, stored in history.stored.items():
        for event in stored:
            events[f"{tenant}:{event.call.id}"].append(event)
    return events


def _results(history: History) -> dict[str, ToolResult]:
    last = {mark: events[-1] for mark, events in _by_call(history).items()}
    return {mark: event.result for mark, event in last.items() if isinstance(event, ToolFinished)}
