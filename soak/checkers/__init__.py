"""Each checker yields the violations that it finds in a history.

The rules come from the docs, and import nothing of the server. A checker that shared the server's
state table would also share its mistakes.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from soak.checkers.batches import batches
from soak.checkers.calls import answered, honest, once, stopped
from soak.checkers.isolation import isolated, probes_outside_faults, prompt
from soak.checkers.log import logged, resumable
from soak.checkers.operations import cancelled, operated, posted, switched
from soak.checkers.plans import plans
from soak.checkers.reconcilers import reconciled
from soak.checkers.repeats import repeats
from soak.checkers.security import approved, scoped, secrets
from soak.checkers.usage import early_and_late, flat, pruned
from soak.history import Call, History
from toolkernel import ToolReconciling


class Verdict(NamedTuple):
    checker: str
    violations: list[str]
    checked: int
    subjects: str
    """The checker had `checked` of these to judge."""

    def __str__(self) -> str:
        if not self.checked and not self.violations:
            return f"{self.checker}: SKIPPED, because there were no {self.subjects}"
        found = f"{len(self.violations)} violations"
        return f"{self.checker}: {found} in {self.checked:,} {self.subjects}"


def _calls(which: Callable[[Call], object] = bool) -> Callable[[History], int]:
    return lambda history: sum(bool(which(call)) for call in history.calls.values())


def _was_reconciled(call: Call) -> bool:
    return any(isinstance(event, ToolReconciling) for event in call.events)


_CHECKERS: dict[Callable[[History], Iterator[str]], tuple[str, Callable[[History], int]]] = {
    once: ("calls", _calls()),
    repeats: ("orders of a model", lambda history: len(history.orders)),
    answered: ("calls", _calls()),
    honest: ("results", _calls(lambda call: call.result)),
    stopped: ("processes that had to end", lambda history: history.doomed),
    logged: ("answers", lambda history: len(history.answers) + len(history.mcp_answers)),
    resumable: ("events", lambda history: sum(map(len, history.stored.values()))),
    scoped: ("watched events", lambda history: sum(map(len, history.watched.values()))),
    isolated: ("results", _calls(lambda call: call.result)),
    prompt: ("probes outside faults", lambda history: len(probes_outside_faults(history))),
    approved: ("calls that needed approval", _calls(lambda call: call.tool.needs_approval)),
    secrets: ("calls with a secret", _calls(lambda call: call.tool.needs_a_secret)),
    batches: ("batches", lambda history: len(history.batches)),
    plans: ("runs", lambda history: len(history.runs)),
    reconciled: ("reconciled calls", _calls(_was_reconciled)),
    cancelled: ("calls and runs with a cancel", lambda history: len(history.cancels)),
    switched: ("tries of a switch", lambda history: len(history.outages) + len(history.switched)),
    operated: ("operator's rounds", lambda history: len(history.replays)),
    posted: ("events due at a webhook", lambda history: len(history.due_posts())),
    flat: ("long lives of a server", lambda history: len(list(early_and_late(history)))),
    pruned: ("stores that were left to prune", lambda history: int(history.leftovers is not None)),
}


def judge(history: History) -> list[Verdict]:
    return [
        Verdict(checker.__name__, list(checker(history)), count(history), subjects)
        for checker, (subjects, count) in _CHECKERS.items()
    ]


def violations(history: History) -> dict[str, list[str]]:
    return {checker.__name__: list(checker(history)) for checker in _CHECKERS}
