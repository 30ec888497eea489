"""The decisions about a call, under any order of outcomes, cancels, crashes and answers."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from tests.support import phase_diagram, sampling
from tests.support.changes import PACKAGING, new_record
from toolkernel import (
    Backoff,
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
from toolkernel_server.calls import decide, steps
from toolkernel_server.calls.after_attempt import after_attempt
from toolkernel_server.calls.after_question import after_question
from toolkernel_server.calls.facts import Clearance, Facts
from toolkernel_server.calls.outcomes import NEVER_RAN, AttemptOutcome, Stop
from toolkernel_server.calls.phases import AttemptSettings
from toolkernel_server.calls.reconciling import Answer
from toolkernel_server.calls.repeats import Terms
from toolkernel_server.calls.residence import Residence

START, TIMEOUT = datetime(2026, 1, 1, tzinfo=UTC), 60
LOST = ToolResult.failure("gone", kind=ErrorKind.WORKER_LOST)
TIMED_OUT = ToolResult.failure("slow", kind=ErrorKind.TIMEOUT)
FOUND = ToolResult.success("found")
RESULTS = st.sampled_from(
    [
        ToolResult.success("ok"),
        ToolResult.failure("busy", retryable=True),
        *(ToolResult.failure("no", kind=kind) for kind in ErrorKind),
    ]
)


class Call:
    """Carries out the decisions as a runner would, up to the next wait or run of a tool."""

    def __init__(self, *, retry=None, asks=False, secrets=False, is_only_server=True, **tool):
        self.now, self.kinds = START, []
        self.status = replace(new_record(ToolCall.of("t"), START).status, needs_secrets=secrets)
        self.retry, self.asks = retry or RetryPolicy(), asks
        self.facts = Facts(
            packaging=PACKAGING,
            tool=AttemptSettings(**{"residence": Residence.ATTEMPT} | tool),
            has_secrets=secrets,
            has_slots=True,
            is_only_server=is_only_server,
        )
        self.go_on()

    def go_on(self):
        reason = "Why?" if self.asks else None
        terms = Terms(self.facts.tool, needs_approval=reason is not None)
        self.facts.verdict = Clearance(terms, TIMEOUT, self.retry, reason, 900)
        while (
            type(action := decide.next_action(self.status, self.facts, self.now)) is decide.Commit
        ):
            self.store(action.change)
        self.action = action
        return self

    def store(self, change):
        assert change.replaces == self.status.revision
        self.status = status = change.status
        self.note = change.note
        self.kinds += filter(None, [change.kind])
        is_start = change.kind is EventKind.TOOL_STARTED
        self.facts.is_dispatched = is_start or bool(getattr(status.phase, "asked_at", None))
        self.facts.inherited_at = None if is_start else self.facts.inherited_at
        return self

    def end_attempt(self, result, stopped_by=None, is_abandoned=False, chance=0):
        outcome = AttemptOutcome(
            result=result,
            files=(),
            stopped_by=stopped_by,
            is_abandoned=is_abandoned,
            has_new_state=False,
            time_left=0 if result.is_timeout else TIMEOUT,
        )
        change = after_attempt(self.status, outcome, self.facts, self.now, chance)
        return self.store(change).go_on()

    def answer(self, answer):
        assert self.is_asking
        return self.store(after_question(self.status, answer, self.facts, self.now)).go_on()

    def crash(self):
        self.facts = replace(
            self.facts, is_dispatched=False, inherited_at=self.now, has_secrets=False
        )
        return self.go_on()

    def reload(self, **changes):
        self.facts.tool = replace(self.facts.tool, **changes)
        return self

    def cancel(self):
        self.status = steps.request_cancel(self.status, "stop")
        return self.go_on()

    def wait(self, seconds=None):
        self.now = self.now + timedelta(seconds=seconds) if seconds else self.action.until
        return self.go_on()

    @property
    def is_running(self):
        return type(self.action) is decide.Start

    @property
    def is_asking(self):
        return type(self.action) is decide.AskReconciler

    @property
    def ending(self):
        return (result := self.status.result) and (result.outcome, result.effect)


class Life(RuleBasedStateMachine):
    @initialize(
        attempts=st.integers(1, 4),
        reconciler=st.sampled_from(["", "find"]),
        residence=st.sampled_from([Residence.ATTEMPT, Residence.SERVER, Residence.REMOTE]),
        flags=st.fixed_dictionaries(
            dict.fromkeys(["idempotent", "asks", "secrets", "is_only_server"], st.booleans())
        ),
    )
    def send(self, attempts, reconciler, residence, flags):
        retry = RetryPolicy(attempts=attempts)
        self.call = Call(retry=retry, reconciler=reconciler, residence=residence, **flags)
        self.results, self.cancelled = {}, False

    @precondition(lambda life: life.call.is_running)
    @rule(result=RESULTS, stopped_by=st.sampled_from([None, Stop.SHUTDOWN]))
    def end_attempt(self, result, stopped_by):
        self.results[self.call.status.attempt] = result
        self.call.end_attempt(result, stopped_by)

    @precondition(lambda life: life.call.is_asking)
    @rule(answer=st.sampled_from([*Answer, FOUND]))
    def hear_from_the_reconciler(self, answer):
        attempt, effect = self.call.status.attempt, self.call.status.effect
        self.call.answer(answer)
        is_settled = not self.call.status.reconciling or self.call.status.attempt > attempt
        if answer is FOUND:
            self.results[attempt] = FOUND
        elif answer is Answer.NEVER_APPLIED or (
            answer is Answer.NOT_APPLIED and is_settled and self.call.status.effect is effect
        ):
            self.results[attempt] = NEVER_RAN

    @rule()
    def crash(self):
        self.call.crash()

    @rule()
    def supply_secrets(self):
        self.call.facts.has_secrets = True
        self.call.go_on()

    @precondition(lambda life: getattr(life.call.action, "until", None))
    @rule()
    def wait(self):
        self.call.wait()

    @rule(decision=st.sampled_from([Decision.APPROVE, Decision.DENY]))
    def decide(self, decision):
        with suppress(RefusedError):
            if change := steps.record_decision(self.call.status, decision, "", "", self.call.now):
                self.call.store(change).go_on()

    @rule(effect=st.sampled_from([Effect.APPLIED, Effect.NONE]))
    def resolve(self, effect):
        before = self.call.status
        with suppress(RefusedError):
            if change := steps.resolve(
                before, Resolution(effect=effect, resolved_by="", resolved_at=START)
            ):
                assert before.result.effect is Effect.POSSIBLE and not before.resolution
                assert (change.status.result, change.kind) == (before.result, "call_resolved")
                self.call.status = change.status

    @rule()
    def cancel(self):
        self.cancelled |= self.call.status.result is None
        self.call.cancel()

    @precondition(lambda life: life.call.status.result)
    @rule()
    def nothing_follows_the_end(self):
        with pytest.raises(steps.IllegalTransitionError):
            steps.start(self.call.status, AttemptSettings(), 1, START)
        with pytest.raises(steps.IllegalTransitionError):
            steps.finish(self.call.status, ToolResult.success(), START, PACKAGING)

    @property
    def attempts(self):
        return [self.results.get(n + 1, LOST) for n in range(self.call.status.attempt)]

    @invariant()
    def once(self):
        assert len(self.attempts) <= self.call.retry.attempts + steps.MAX_RECOVERIES
        for earlier in [] if self.call.facts.tool.idempotent else self.attempts[:-1]:
            assert earlier.effect is Effect.NONE or earlier.error.retryable

    @invariant()
    def approved(self):
        if self.call.asks and self.attempts:
            assert self.call.status.approval.decision is Decision.APPROVE

    @invariant()
    def answered(self):
        kinds, status = self.call.kinds, self.call.status
        assert [k for k in kinds if k in TERMINAL_KINDS] == (kinds[-1:] if status.result else [])
        assert kinds.count(EventKind.TOOL_STARTED) == status.attempt
        assert type(self.call.action) is not decide.Sleep or self.call.action.until

    @invariant()
    def honest(self):
        if result := self.call.status.result:
            assert result.content
            assert not (self.cancelled and result.is_success)
            effects = {Effect.NONE} | {attempt.effect for attempt in self.attempts}
            effects |= {Effect.POSSIBLE} if "secrets" in result.content and self.attempts else set()
            assert result.effect is max(effects, key=list(Effect).index)


TestLife = Life.TestCase
TestLife.settings = settings(
    max_examples=sampling.size(whole=1000, sample=100), stateful_step_count=20
)


@pytest.mark.parametrize(
    ("policy", "chance", "waits"),
    [
        (RetryPolicy(attempts=9, base=1, max=5), 0, [1, 2, 4, 5]),
        (RetryPolicy(attempts=9, base=2, backoff=Backoff.FIXED, jitter=True), 0, [1, 1]),
        (RetryPolicy(attempts=9, base=2, backoff=Backoff.FIXED, jitter=True), 1, [2, 2]),
    ],
)
def test_backoff(policy, chance, waits):
    call = Call(retry=policy)
    for seconds in waits:
        call.end_attempt(NEVER_RAN, chance=chance)
        assert call.action.until - call.now == timedelta(seconds=seconds)
        call.wait()


def lose_its_worker(call):
    return call.end_attempt(LOST)


def shut_down(call):
    return call.end_attempt(LOST, Stop.SHUTDOWN).crash().answer(Answer.NOT_APPLIED)


@pytest.mark.parametrize(
    ("lose", "options"),
    [
        (lose_its_worker, {"is_only_server": False}),
        (lose_its_worker, {"residence": Residence.SERVER}),
        (Call.crash, {}),
        (Call.crash, {"residence": Residence.SERVER}),
    ],
)
def test_a_dead_attempt_is_believed_not_to_have_acted_once_its_deadline_has_passed(lose, options):
    call = lose(Call(reconciler="find", **options))
    call.now += timedelta(seconds=2 * TIMEOUT)  # It is when the question was asked that counts.
    call.answer(Answer.NOT_APPLIED)
    assert (call.is_asking, call.status.attempt) == (True, 1)
    call.answer(Answer.NOT_APPLIED)
    assert (call.is_running, call.status.attempt, call.status.effect) == (True, 2, "none")


def test_a_charge_that_lands_before_the_deadline_is_found():
    call = Call(reconciler="find").crash().answer(Answer.NOT_APPLIED)
    assert call.action.until >= START + timedelta(seconds=TIMEOUT)
    assert f"on its way until {call.action.until:%F %T}" in call.note
    assert call.wait().answer(FOUND).ending == ("success", "applied")


@pytest.mark.parametrize("is_cancelled", [False, True])
@pytest.mark.parametrize(
    ("lose", "options"),
    [
        (Call.crash, {"is_only_server": False}),
        (Call.crash, {"residence": Residence.REMOTE}),
        (lose_its_worker, {"residence": Residence.REMOTE}),
        (lambda call: call.end_attempt(LOST, Stop.SHUTDOWN, is_abandoned=True), {}),
        (lambda call: call.end_attempt(LOST, Stop.SHUTDOWN), {"residence": Residence.SERVER}),
    ],
)
def test_without_proof_of_death_only_a_final_answer_counts(lose, options, is_cancelled):
    def ask(answer):
        call = lose(Call(reconciler="find", **options).wait(2 * TIMEOUT))
        return (call.cancel() if is_cancelled else call).answer(answer)

    assert ask(Answer.NOT_APPLIED).ending == ("unknown", "possible")
    assert ask(Answer.NEVER_APPLIED).ending == (("cancelled", "none") if is_cancelled else None)


def test_an_idempotent_tool_starts_again_at_once_and_is_never_said_not_to_have_acted():
    call = Call(reconciler="find", idempotent=True, is_only_server=False).crash()
    assert call.answer(Answer.NOT_APPLIED).is_running
    assert call.crash().cancel().answer(Answer.NOT_APPLIED).ending == ("unknown", "possible")


def test_a_replica_whose_clock_is_ahead_still_waits_out_the_attempts_timeout():
    call = Call(reconciler="find", is_only_server=False).end_attempt(LOST, Stop.SHUTDOWN)
    call.answer(Answer.INTERRUPTED).now += timedelta(days=1)
    call.crash().wait().answer(Answer.NOT_APPLIED)
    assert call.action.until > call.now + timedelta(seconds=TIMEOUT - 5)


@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        (FOUND, ("success", "applied")),
        (Answer.NEVER_APPLIED, None),
        (Answer.NOT_APPLIED, ("timeout", "possible")),
        (Answer.UNCLEAR, ("timeout", "possible")),
    ],
)
@pytest.mark.parametrize("idempotent", [False, True])
def test_after_a_timeout_only_true_and_final_count(answer, ending, idempotent):
    call = Call(reconciler="find", idempotent=idempotent).end_attempt(TIMED_OUT, Stop.TIMEOUT)
    assert call.answer(answer).ending == ending


def test_a_timeout_that_is_not_settled_is_still_retried_by_the_policy():
    call = Call(reconciler="find", idempotent=True, retry=RetryPolicy(attempts=2))
    assert call.end_attempt(TIMED_OUT, Stop.TIMEOUT).answer(Answer.NOT_APPLIED).wait().is_running


def test_a_reconciler_has_four_tries_of_which_a_graceful_stop_uses_none():
    call = Call(reconciler="find").crash()
    for _ in range(9):
        call.answer(Answer.INTERRUPTED)
    for _ in range(3):
        assert call.crash().wait().is_asking
    assert call.crash().ending == ("unknown", "possible")


@pytest.mark.parametrize(
    ("began", "reloaded"),
    [
        ({}, {"idempotent": True}),
        ({"idempotent": True}, {"idempotent": False}),
        ({}, {"reconciler": "find"}),
        ({}, {"residence": Residence.DURABLE}),
    ],
)
def test_a_reload_does_not_make_a_lost_attempt_safe_to_repeat(began, reloaded):
    assert Call(**began).reload(**reloaded).crash().ending == ("unknown", "possible")


def test_a_retry_that_relied_on_idempotence_does_not_start_without_it():
    call = Call(idempotent=True, retry=RetryPolicy(attempts=2)).end_attempt(TIMED_OUT, Stop.TIMEOUT)
    assert call.reload(idempotent=False).wait().ending == ("unknown", "possible")


def test_a_restart_does_not_lengthen_the_wait_for_secrets():
    call = Call(secrets=True, asks=True).crash()
    call.store(steps.record_decision(call.status, Decision.APPROVE, "", "", call.now)).go_on()
    deadline = call.action.until
    assert call.wait(600).crash().action.until == deadline == START + timedelta(seconds=900)
    assert call.wait().ending == ("failure", "none")


@pytest.mark.parametrize("error", [30, 86400])
def test_a_takeover_waits_a_whole_timeout_since_the_attempt_may_have_begun_late(error):
    call = Call(reconciler="find").wait(error).crash().answer(Answer.NOT_APPLIED)
    assert call.action.until == call.now + timedelta(seconds=TIMEOUT)


def test_the_diagram_of_phases_is_up_to_date():
    assert phase_diagram.PAGE.read_text("utf-8") == phase_diagram.redrawn(), "run `make pin`"
