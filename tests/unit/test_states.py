"""The state table, under any order of starts, results, cancels, crashes and reconcilers."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support import sampling
from toolkernel import (
    Backoff,
    CallState,
    Decision,
    Effect,
    ErrorKind,
    EventKind,
    RefusedError,
    Resolution,
    RetryPolicy,
    ToolCall,
    ToolResult,
)
from toolkernel._shared.events import TERMINAL_KINDS
from toolkernel_server.calls import states
from toolkernel_server.calls.callers import ANONYMOUS
from toolkernel_server.calls.reconciling import Finding
from toolkernel_server.calls.submissions import Submission, draft_records
from toolkernel_server.config.settings import Limits

NOW, LIMITS = datetime(2026, 1, 1, tzinfo=UTC), Limits()
RESULTS = st.sampled_from(
    [
        ToolResult.success("ok"),
        ToolResult.failure("busy", retryable=True),
        *(ToolResult.failure("no", kind=kind) for kind in ErrorKind),
    ]
)


def in_state(*wanted):
    return precondition(lambda life: life.record.call.state in wanted)


class Life(RuleBasedStateMachine):
    @initialize(idempotent=st.booleans(), attempts=st.integers(1, 4))
    def send(self, idempotent, attempts):
        [self.record] = draft_records(ANONYMOUS, Submission([ToolCall.of("t")]), NOW, LIMITS)
        self.idempotent, self.policy = idempotent, RetryPolicy(attempts=attempts)
        self.kinds = []
        self.attempts = []  # What each start gave. None: nobody saw.
        self.cancelled = False

    def apply(self, change):
        assert change.replaces == self.record.revision
        self.record = change.record
        self.kinds.append(change.kind)

    @in_state(None)
    @rule()
    def queue(self):
        self.apply(states.queue(self.record, NOW, LIMITS))

    @precondition(lambda life: not life.record.loss)
    @in_state(None, CallState.PENDING)
    @rule()
    def start(self):
        self.apply(states.start(self.record, NOW, LIMITS))
        if self.record.call.state is CallState.RUNNING:
            assert not self.cancelled
            assert not (asked := self.record.call.approval) or asked.decision is Decision.APPROVE
            self.attempts.append(None)

    @precondition(lambda life: not life.record.call.approval and not life.record.loss)
    @in_state(None, CallState.PENDING)
    @rule()
    def ask(self):
        self.apply(states.ask(self.record, "why", 60, NOW, LIMITS))

    @rule(decision=st.sampled_from(Decision))
    def decide(self, decision):
        before = self.record.call.approval
        with suppress(RefusedError):
            if change := states.decide(self.record, decision, "someone", "", NOW):
                assert before.decision is None
                self.apply(change)

    @in_state(CallState.RUNNING)
    @rule()
    def report(self):
        self.apply(states.progress(self.record, "working", None, NOW))

    @in_state(CallState.RUNNING)
    @rule(result=RESULTS)
    def end_attempt(self, result):
        self.attempts[-1] = result
        again = states.retry(self.record, result, self.policy, self.idempotent, NOW, 0.5)
        self.apply(again or states.finish(self.record, result, NOW, LIMITS))

    @in_state(CallState.RUNNING)
    @rule(seen=st.none() | RESULTS)
    def lose_the_server(self, seen):
        self.attempts[-1] = seen
        self.apply(states.recover(self.record, seen, self.idempotent, NOW, LIMITS))

    @precondition(lambda life: life.record.loss or life.record.call.state is CallState.RUNNING)
    @rule()
    def ask_the_reconciler(self):
        self.apply(states.ask_reconciler(self.record, "lost", NOW, LIMITS))

    @precondition(lambda life: life.record.loss)
    @rule(finding=st.sampled_from([*Finding, ToolResult.success("found")]))
    def hear_from_the_reconciler(self, finding):
        self.apply(states.reconciled(self.record, finding, NOW, LIMITS))
        if isinstance(finding, ToolResult):
            self.attempts[-1] = finding
        elif finding is Finding.NOT_APPLIED and self.record.call.state is not CallState.LOST:
            self.attempts[-1] = states.NEVER_RAN

    @rule(effect=st.sampled_from([Effect.APPLIED, Effect.NONE]))
    def resolve(self, effect):
        before, resolution = self.record, Resolution(effect=effect, resolved_by="", resolved_at=NOW)
        with suppress(RefusedError):
            if change := states.resolve(before, resolution):
                assert before.result.effect is Effect.POSSIBLE and not before.call.resolution
                assert (change.record.result, change.kind) == (before.result, "call_resolved")
                self.record = change.record

    @rule()
    def cancel(self):
        self.cancelled |= self.record.result is None
        self.record = states.request_cancel(self.record, "stop")

    @precondition(lambda life: life.record.result)
    @rule()
    def nothing_follows_the_end(self):
        with pytest.raises(states.IllegalTransitionError):
            states.start(self.record, NOW, LIMITS)
        with pytest.raises(states.IllegalTransitionError):
            states.finish(self.record, ToolResult.success(), NOW, LIMITS)

    @invariant()
    def once(self):
        assert len(self.attempts) <= self.policy.attempts + states.MAX_RECOVERIES
        for earlier in [] if self.idempotent else self.attempts[:-1]:
            assert earlier.effect is Effect.NONE or earlier.error.retryable

    @invariant()
    def answered(self):
        endings = [kind for kind in self.kinds if kind in TERMINAL_KINDS]
        assert endings == (self.kinds[-1:] if self.record.result else [])
        starts = self.kinds.count(EventKind.TOOL_STARTED)
        assert starts == self.record.call.attempt == len(self.attempts)

    @invariant()
    def honest(self):
        if result := self.record.result:
            assert result.content
            assert not (self.cancelled and result.is_success)
            effects = {Effect.NONE} | {a.effect if a else Effect.POSSIBLE for a in self.attempts}
            assert result.effect is max(effects, key=list(Effect).index)


TestLife = Life.TestCase
TestLife.settings = settings(
    max_examples=sampling.size(whole=400, sample=100), stateful_step_count=16
)


def test_backoff():
    growing = RetryPolicy(base=1, max=5)
    assert [states.backoff(growing, failures, 0) for failures in (1, 2, 3, 4)] == [1, 2, 4, 5]
    jittery = RetryPolicy(base=2, backoff=Backoff.FIXED, jitter=True)
    assert [states.backoff(jittery, 9, chance) for chance in (0, 1)] == [1, 2]
