"""The rules for reconcilers, for an operator's actions, and for webhooks."""

from collections import Counter
from collections.abc import Iterator

from soak.checkers import causes
from soak.history import Call, FaultKind, History
from soak.tools import Step
from toolkernel import Effect, ErrorKind, ToolReconciling

# The reconciler cannot see a charge that a frozen replica has yet to make.
_MAY_LAND_LATE = {FaultKind.FREEZE, FaultKind.STALL}
_GIVES_UP_AFTER = 4


def reconciled(history: History) -> Iterator[str]:
    for name, call in history.calls.items():
        if not (call.is_reconciled and call.result):
            continue
        charges, faults = history.charges[name.mark], set()
        for first, last in causes.attempts(call):
            faults |= (during := causes.faults_during(history, call, first, last))
            if isinstance(last, ToolReconciling) and not during:
                yield f"{name} was reconciled, and no fault explains that"
        if faults & _MAY_LAND_LATE:
            continue
        if charges > 1:
            yield f"{name} was charged {charges} times"
        if call.result.effect not in _honest_effects(call, charges):
            yield f"{name} has the effect {call.result.effect}, and was charged {charges} times"


def _honest_effects(call: Call, charges: int) -> set[Effect]:
    assert call.result
    questions = sum(isinstance(event, ToolReconciling) for event in call.events)
    may_be_in_doubt = call.result.is_cancelled or questions >= _GIVES_UP_AFTER
    exact = {Effect.APPLIED if charges else Effect.NONE}
    return exact | {Effect.POSSIBLE} if may_be_in_doubt else exact


def operated(history: History) -> Iterator[str]:
    runs = Counter(report.mark for report in history.reports if report.step is Step.ACTED)
    for (mark, first, resolution, is_erased, followed), again, call, output in history.replays:
        if runs[mark] > 1:
            yield f"{mark} ran again when it was replayed"
        if (call.resolution and call.resolution.effect) != resolution:
            yield f"{mark} was resolved as {resolution}, and has {call.resolution}"
        if bool(call.erasure) != is_erased or (mark in call.input_json) == is_erased:
            yield f"{mark} {'is not erased' if is_erased else 'was erased unasked'}"
        is_same_end = again and (again.outcome, again.effect) == (first.outcome, first.effect)
        if not (is_same_end if is_erased else again == first):
            yield f"{mark} was replayed with another result"
        # A crash may lose what had not been stored, but then nobody has read it either.
        is_whole = followed == f"{mark}\n".encode() or not (followed or first.is_timeout)
        if output != (b"" if is_erased else followed) or (runs[mark] and not is_whole):
            yield f"{mark} had the live output {followed!r}, and later {output!r}"
    for mark, is_disabled, result in history.switched:
        is_denied = result.error is not None and result.error.kind is ErrorKind.DENIED
        if is_denied != is_disabled or (is_disabled and runs[mark]):
            yield f"{mark} {'was let through' if is_disabled else 'was denied'} against its switch"


def posted(history: History) -> Iterator[str]:
    if history.posts is not None and list(dict.fromkeys(history.posts)) != history.due_posts():
        yield "the webhook did not get each event at least once and in order"
