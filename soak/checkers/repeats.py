"""The rules of `docs/repeats.md`, for a model that calls again under a new id.

An order is all the calls with one input, or with one business key. An intent is the calls that the
model made until it was told that the work was done, or gave up. Only two things excuse a second
effect of an intent: an operator's wrong finding, and a success whose loss the kernel cannot know
of. A business key has only the first excuse.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from soak.checkers.attempts import server_faults
from soak.history import Call, CallName, History, Try, time_of
from soak.tools import Step
from toolkernel import Effect, ToolReconciling

_THE_KERNEL = "toolkernel"


def repeats(history: History) -> Iterator[str]:
    for mark, intents in history.orders.items():
        calls = [history.calls[CallName(each.mark)] for tries in intents for each in tries]
        acting = _acting(history, calls)
        if calls[0].tool.is_unique:
            if len(known := [each for each in acting if not _was_misjudged(history, each)]) > 1:
                yield f"{_names(known)} all acted for one business key"
        else:
            yield from _once_for_each_intent(history, intents, acting)
            yield from _lent_once(history, calls)
            done = sum(_is_owed_an_effect(history, tries[-1]) for tries in intents)
            if len(acting) < done:
                yield f"{mark} was ordered {done} times, and only {_names(acting)} acted"
        for call in calls:
            if call.has_borrowed and not _has_the_earlier_result(history, call):
                yield f"{call.name} did not run, and its result is not that of an identical call"
            yield from _is_listed_truly(history, call, calls)


def _is_owed_an_effect(history: History, last: Try) -> bool:
    """An order that follows a call which acted and still failed is taken for its retry."""
    earlier = history.earlier(history.calls[CallName(last.mark)])
    while earlier and not earlier.is_overruled:
        earlier = history.earlier(earlier)
    return last.effect is Effect.APPLIED and not earlier


def _acting(history: History, calls: Sequence[Call]) -> list[Call]:
    """Return the calls that had an effect. An idempotent tool's service acts once for each key."""
    found: dict[str, Call] = {}
    for call in calls:
        if history.charges[call.name.mark]:
            found[call.name.mark] = call
        for report in call.reported(Step.ACTED):
            key = report.idempotency_key if call.tool.is_idempotent else call.name.mark
            found.setdefault(key, call)
    return list(found.values())


def _once_for_each_intent(
    history: History, intents: Iterable[Sequence[Try]], acting: Iterable[Call]
) -> Iterator[str]:
    marks = {call.name.mark for call in acting if not _was_misjudged(history, call)}
    for tries in intents:
        for first, second in pairwise(n for n, each in enumerate(tries) if each.mark in marks):
            if not any(_is_lost_unknowably(history, each) for each in tries[first:second]):
                yield f"{tries[first].mark} and {tries[second].mark} both acted for one intent"


def _was_misjudged(history: History, call: Call) -> bool:
    """The call acted, after the operator had looked and had found that it had not."""
    return _finding_on(history, call) is Effect.NONE


def _finding_on(history: History, call: Call) -> Effect | None:
    finding = history.findings.get(call.name.mark)
    return finding.effect if finding else None


def _is_lost_unknowably(history: History, sent: Try) -> bool:
    """Return whether it was a success whose reply left the kernel, or whose server then died."""
    call = history.calls[CallName(sent.mark)]
    if sent.effect or not call.ending or call.ending.result.effect is not Effect.APPLIED:
        return False
    if (ended := time_of(call.ending)) > sent.noticed:
        return False
    if history.replies is None or sent.mark in history.replies:
        return True
    replica = history.writer_of(call, call.events[0])
    is_its_own = history.writer_of(call, call.ending) == replica
    return is_its_own and bool(server_faults(history, replica, ended, sent.noticed))


def _lent_once(history: History, calls: Iterable[Call]) -> Iterator[str]:
    """Calls share a result only if they waited for its reconciler, or if it was overruled."""
    loans = Counter(
        earlier.name
        for call in calls
        if call.has_borrowed and (earlier := history.earlier(call))
        if not (earlier.is_overruled or _waited_for_the_reconciler(call, earlier))
    )
    yield from (f"{name} gave its result to {n} repeats" for name, n in loans.items() if n > 1)


def _waited_for_the_reconciler(call: Call, earlier: Call) -> bool:
    was_reconciled = any(isinstance(event, ToolReconciling) for event in earlier.events)
    return was_reconciled and call.events[0].sequence < earlier.events[-1].sequence


def _has_the_earlier_result(history: History, call: Call) -> bool:
    earlier, result = history.earlier(call), call.result
    if not (result and earlier and earlier.result and call.has_the_input_of(earlier)):
        return False
    if not earlier.never_reported:
        own, lent = (
            (r.outcome, r.effect, r.output_json, r.error) for r in (result, earlier.result)
        )
        return own == lent
    found = history.resolution_of(earlier)
    is_found = found and found.effect is Effect.APPLIED and found.output == result.output
    return bool(is_found and result.is_success)


def _is_listed_truly(history: History, call: Call, order: Iterable[Call]) -> Iterator[str]:
    if not call.events:
        return
    if not (review := history.reviews.get(call.name.mark)):
        yield f"{call.name} was recorded, and was not listed as ended"
        return
    found, is_unresolved = review
    if is_unresolved != (call.never_reported and not found):
        yield f"{call.name} is {'wrongly' if is_unresolved else 'not'} listed as unresolved"
    settlers = [each for each in order if _settles(history, each, call)]
    if found and found.resolved_by == _THE_KERNEL:
        # A repeat in another session keeps its output to itself.
        outputs = [
            each.name.mark if _session_of(each) == _session_of(call) else None for each in settlers
        ]
        if found.effect is not Effect.APPLIED or found.output not in outputs:
            yield f"{call.name} was resolved by the kernel, and no repeat's success explains that"
    elif (found and found.effect) != _finding_on(history, call):
        yield f"{call.name} has a resolution other than the operator's"
    elif not found and any(history.earlier(each) is call for each in settlers):
        yield f"{call.name} was not resolved by its repeat's success"


def _session_of(call: Call) -> str:
    return call.events[0].call.session_id


def _settles(history: History, repeat: Call, call: Call) -> bool:
    """The repeat has succeeded under the idempotency key of the call, which was in doubt."""
    has_succeeded = repeat.result and repeat.result.is_success and not repeat.has_borrowed
    is_due = has_succeeded and repeat.tool.is_idempotent and call.never_reported
    return bool(is_due) and history.first_with_the_key(repeat) is history.first_with_the_key(call)


def _names(calls: Iterable[Call]) -> str:
    return " and ".join(str(call.name) for call in calls) or "no call"
