"""The promise Scoped, and the rules for approvals and secrets."""

import math
import re
from collections.abc import Iterator
from itertools import chain

from soak.history import CallName, History
from soak.tools import own_mark
from toolkernel import Decision, ToolStarted


def scoped(history: History) -> Iterator[str]:
    for tenant, events in history.watched.items():
        for event in events:
            mark = own_mark(event.call.input["mark"], event.call.turn)
            if mark != f"{tenant}:{event.call.id}" or mark not in history.sent:
                yield f"{tenant} saw the call {mark}, which it did not send"
    for mark, result in history.answers:
        words = re.findall(r"[\w:#]+", result.output_json)
        call = history.calls.get(CallName(mark))
        if call and call.has_borrowed:  # `repeats` checks which of its order's outputs it has.
            is_its_own = any(word.startswith(call.sent.order) for word in words)
        else:
            is_its_own = mark in words
        if result.is_success and not is_its_own:
            yield f"{mark} was given the output of {' '.join(words)}"


def approved(history: History) -> Iterator[str]:
    for name, call in history.calls.items():
        if not call.tool.needs_approval:
            continue
        approved_at = history.approvals.get(name.mark, math.inf)
        if any(report.at < approved_at for report in call.reports):
            yield f"{name} ran before anyone had approved it"
        starts = (event.call.approval for event in call.events if isinstance(event, ToolStarted))
        if not all(approval and approval.decision is Decision.APPROVE for approval in starts):
            yield f"{name} started without a recorded approval"


def secrets(history: History) -> Iterator[str]:
    for event in chain(*history.stored.values(), *history.watched.values()):
        if history.secret and history.secret in repr(event):
            yield f"a secret is in the event {event.kind} of {event.call.input['mark']}"
    for mark, result in history.answers:
        if history.secret and history.secret in repr(result):
            yield f"a secret is in the result of {mark}"
    yield from (f"a secret is in {place}" for place in history.places_with_secret)
