"""Plants histories for the tests of the soak's checkers."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from soak.checkers import violations
from soak.history import (
    CallName,
    Cancel,
    Fault,
    FaultKind,
    History,
    Report,
    Resume,
    Sent,
    SentBatch,
)
from soak.tools import TOOLS, Step, Traits
from toolkernel import (
    Approval,
    CallRef,
    Decision,
    Effect,
    ErrorKind,
    EventKind,
    ExecutionContext,
    Run,
    RunState,
    TaskState,
    TaskStatus,
    ToolCall,
    ToolResult,
)
from toolkernel._shared.events import make_event

# A story is a string of these words. Each is an event, or what the tool reported.
EVENTS = {
    "queued": EventKind.TOOL_QUEUED,
    "asked": EventKind.APPROVAL_REQUESTED,
    "approved": EventKind.APPROVAL_DECIDED,
    "refused": EventKind.APPROVAL_DECIDED,
    "started": EventKind.TOOL_STARTED,
    "progress": EventKind.TOOL_PROGRESS,
    "reconciling": EventKind.TOOL_RECONCILING,
    "retrying": EventKind.TOOL_RETRYING,
}
ENDINGS = {
    "completed": (EventKind.TOOL_COMPLETED, None),
    "failed": (EventKind.TOOL_FAILED, ErrorKind.EXECUTION_ERROR),
    "crashed": (EventKind.TOOL_FAILED, ErrorKind.UNHANDLED_ERROR),
    "denied": (EventKind.TOOL_FAILED, ErrorKind.DENIED),
    "unavailable": (EventKind.TOOL_FAILED, ErrorKind.UNAVAILABLE),
    "cancelled": (EventKind.TOOL_CANCELLED, ErrorKind.CANCELLED),
    "timed_out": (EventKind.TOOL_TIMED_OUT, ErrorKind.TIMEOUT),
    "lost": (EventKind.TOOL_LOST, ErrorKind.WORKER_LOST),
}
SUCCESS = "started acted returned completed"
DECLINED = "started declined failed"
HUNG = "started acted timed_out"
LATE = "started acted returned timed_out:applied"
NEVER_RAN = "queued cancelled:none"
_TOOLS = TOOLS | {
    "pay_remotely": TOOLS["pay"]._replace(is_remote=True),
    "pay_in_process": TOOLS["pay"]._replace(is_in_a_worker=True),
    "upload": Traits(is_idempotent=True, is_reloaded=True),
    "put": Traits(is_idempotent=True, is_silent=True, is_reconciled=True),
}


class Planter:
    """Builds a history for the tenant acme. Each word of a story takes one second.

    The replica `a` writes each event and suffers each fault, unless the word ends in `@b`. A fault
    lasts for most of its second. The word `cancel` is a cancel that is answered within its own.
    """

    def __init__(self):
        self.events = []
        self.history = History(
            tools=_TOOLS, lease=1, stored={"acme": self.events}, watched={"acme": self.events}
        )
        self.now = 0
        self._latest = {}
        self._approvals = {}

    def call(self, story, id="1", tool="charge", *, turn=0, key=None, run="", **options):
        """A story may be told in parts. An ending can name its effect, as in `lost:none`."""
        mark = f"acme:{id}"
        self.history.sent.setdefault(mark, Sent(tool, run=run, **options))
        for word in story.split():
            self.now += 1
            word, _, replica = word.partition("@")
            word, _, effect = word.partition(":")
            if word in EVENTS or word in ENDINGS:
                self._log(word, effect, id, turn)
                self.history.writers["acme", self.now] = replica or "a"
            elif word == "cancel":
                self.cancel(id, turn=turn)
            elif word in list(Step):
                pid = 8 if replica == "b" else 7
                report = Report(mark, turn, Step(word), key or f"{id}{turn}", pid, self.now)
                self.history.reports.append(report)
            else:
                self.fault(FaultKind(word), replica or "a")
        return self

    def fault(self, kind, replica):
        # A server that drains writes for a moment after it is signalled.
        lasts = 2.4 if kind is FaultKind.RESTART_SERVER else 0.4
        began, ended = self.now - 0.4, self.now + lasts
        self.history.faults.append(Fault(kind, began, ended, ended + 0.1, replica))
        return self

    def cancel(self, id="1", *, turn=0, at=None, **options):
        sent = (self.now if at is None else at) - 0.1
        cancel = Cancel(sent, answered=sent + 0.2, **options)
        self.history.cancels[CallName(f"acme:{id}", turn)].append(cancel)
        return self

    def set(self, **fields):
        vars(self.history).update(fields)
        return self

    def batch(self, ids, max_concurrency=0, fail_fast=False, attached=""):
        marks, earlier = ([f"acme:{id}" for id in each] for each in (ids, attached))
        return self.add(batches=[SentBatch(marks, max_concurrency, fail_fast, frozenset(earlier))])

    def task(self, story, turn=-1, key=None, *, id="r/charge", tool="charge"):
        self.history.runs.setdefault("acme:r", [])
        self._latest[id.split("/")[1]] = CallRef(id=id, turn=turn)
        return self.call(story, id, tool, turn=turn, key=key, run="acme:r", timeout=1)

    def undo(self, story, turn=-1, key=None):
        return self.task(story, turn, key, id="r/charge/undo", tool="refund")

    def end(self, task_state, run_state=RunState.CANCELLED):
        tasks = tuple(
            TaskStatus(task_id=id, state=TaskState(task_state), call=call)
            for id, call in self._latest.items()
        )
        ends = self.history.runs["acme:r"]
        ends.append(Run(run_id="r", state=RunState(run_state), tasks=tasks, resumes=len(ends)))
        return self

    def resume(self, *, retry_lost=False, refused=False):
        before = self.history.runs["acme:r"][-1]
        return self.add(resumes=[Resume("acme:r", before, retry_lost, refused, self.now + 0.5)])

    def add(self, **fields):
        for name, more in fields.items():
            field = getattr(self.history, name)
            (field.extend if isinstance(field, list) else field.update)(more)
        return self

    def edit(self, change):
        change(self)
        return self

    def _success(self, mark):
        return ToolResult.success(mark)

    def _describe(self, id, turn):
        """Return the call as its events show it."""
        mark = f"acme:{id}"
        return ToolCall.of(self.history.sent[mark].tool_name, {"mark": mark}, id=id, turn=turn)

    def _log(self, word, effect, id, turn):
        mark, at, result = f"acme:{id}", datetime.fromtimestamp(self.now, UTC), None
        kind, error = ENDINGS.get(word) or (EVENTS[word], None)
        if word in ENDINGS:
            result = ToolResult.failure(word, kind=error) if error else self._success(mark)
            result = replace(result, effect=Effect(effect or result.effect))
            if not turn:
                self.history.answers.append((mark, result))
        if kind is EventKind.APPROVAL_DECIDED:
            decision = Decision.APPROVE if word == "approved" else Decision.DENY
            self._approvals[id] = Approval(reason="", expires_at=at, decision=decision)
        call = replace(self._describe(id, turn), approval=self._approvals.get(id))
        event = make_event(kind, self.now, at, call, ExecutionContext(), result, "", None)
        self.events.append(event)


def call(*arguments, **options):
    return Planter().call(*arguments, **options)


def task(*arguments, **options):
    return Planter().task(*arguments, **options)


def check(checker, sign, planted, sound):
    false_alarms = {name: found for name, found in violations(sound.history).items() if found}
    assert false_alarms == {}, false_alarms
    found = violations(planted.history)[checker]
    assert any(sign in each for each in found), found


def rules(*cases):
    """Each case has a part of the expected violation, a planted history, and a sound one."""
    return pytest.mark.parametrize(("sign", "planted", "sound"), cases, ids=[c[0] for c in cases])
