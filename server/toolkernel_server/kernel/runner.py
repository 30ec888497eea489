"""Carries out what `calls/decide.py` decides for one call, until the call ends or is left.

Invariants:

- The call holds its tool's slots from just before a start or a question is stored until the outcome
  is. An attempt that ignores its stop keeps them until it ends.
- A large request is dropped while the call waits, and is loaded again once the call has its slots.
- Whoever makes a runner has `release` called exactly once, which frees the slots and the secrets.
"""

import asyncio
import logging
from collections.abc import Mapping
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from toolkernel import Effect, ErrorKind, ToolCall, ToolResult
from toolkernel._shared.value import EMPTY_MAP
from toolkernel_server.calls import decide
from toolkernel_server.calls.after_attempt import after_attempt
from toolkernel_server.calls.after_question import after_question
from toolkernel_server.calls.facts import Facts
from toolkernel_server.calls.outcomes import AttemptOutcome, Stop
from toolkernel_server.calls.phases import Reconciling, Running
from toolkernel_server.calls.reconciling import Answer
from toolkernel_server.calls.records import CallRecord, Change
from toolkernel_server.calls.repeats import Precedents, Premise
from toolkernel_server.calls.request import Request
from toolkernel_server.calls.residence import Residence
from toolkernel_server.calls.status import Status
from toolkernel_server.catalog.redacting import under_current_redact
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.kernel import repeating
from toolkernel_server.kernel.admission import Permit, Verdict
from toolkernel_server.kernel.attempts.attempt import Attempt
from toolkernel_server.kernel.attempts.reconciler import checked_answer, reconcilers_call
from toolkernel_server.kernel.attempts.sessions import STATE_WAS_LOST, had_state
from toolkernel_server.kernel.journal import Journal
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.kernel.scheduling.batches import Batch
from toolkernel_server.kernel.scheduling.slots import Slots
from toolkernel_server.store.writer import until_read

_log = logging.getLogger("toolkernel")

_FAULT = "A fault in the server has ended the call. The server's log has the cause."
_FAULT_KINDS = {
    Effect.NONE: ErrorKind.UNAVAILABLE,
    Effect.POSSIBLE: ErrorKind.WORKER_LOST,
    Effect.APPLIED: ErrorKind.OUTPUT_ERROR,
}


class CallRunner:
    """The only owner in memory of an unfinished call."""

    def __init__(
        self,
        runtime: Runtime,
        status: Status,
        batch: Batch | None,
        request: Request | None = None,
        secrets: Mapping[str, str] = EMPTY_MAP,
        workspace: str = "",
    ) -> None:
        """A call that is inherited from another server comes with only its status."""
        self.journal = Journal(runtime, status, request, batch, self._on_change)
        self._runtime = runtime
        self._now = runtime.world.now
        self._slots = Slots(runtime, status.key, batch, self.wake)
        self._secrets = secrets
        self._workspace = workspace
        self._packaging = runtime.packaging
        self._inherited_at = None if request else self._now()
        self._verdict: Verdict | None = None
        self._has_slots: bool | None = None
        self._is_dispatched = False
        self._attempt: Attempt | None = None
        self._lost_outcome: AttemptOutcome | None = None
        self._wakeup: asyncio.Future[None] | None = None
        if secrets:
            runtime.secrets_budget.hold(status.key.scope, secrets)

    @property
    def status(self) -> Status:
        return self.journal.status

    def first_step(
        self, verdict: Verdict, precedents: Precedents | None, may_start: bool
    ) -> Change:
        """Return the step that records a new call: as running, if it can have its slots at once."""
        self._verdict, self.journal.precedents = verdict, precedents
        self._has_slots = None if may_start else False
        action = decide.next_action(self.status, facts := self._facts(), now := self._now())
        if type(action) is decide.ClaimSlots and type(verdict) is Permit:
            facts.has_slots = self._slots.claim(self.status) and self._slots.keep_open(verdict)
            action = decide.next_action(self.status, facts, now)
        assert type(action) is decide.Commit, "a new call is recorded before it does anything else"
        action.change.request = self.journal.request
        return action.change

    async def run(self) -> None:
        try:
            if observer := self._runtime.observer:
                await self.journal.load_request()
                with observer.observe(self._for_the_observer):
                    await self._carry_out()
                    if self.status.result:
                        await self.journal.load_request()
            else:
                await self._carry_out()
        except Exception:
            _log.exception("a fault in the kernel ends %s", self.status.key)
            await self._give_up()

    def release(self) -> None:
        """Tell the followers that this server is done with the call, and give up its slots."""
        # A batch must learn of a failure before one of its calls can get the slot.
        self.journal.close()
        self._slots.close()
        if self._secrets:
            self._runtime.secrets_budget.release(self.status.key.scope, self._secrets)

    def supply(self, secrets: Mapping[str, str]) -> None:
        """Give an inherited call its secrets. Raise RefusedError if its scope has no room."""
        if self.status.needs_secrets and not self._secrets:
            budget, scope = self._runtime.secrets_budget, self.status.key.scope
            budget.check_room(scope, secrets)
            budget.hold(scope, secrets)
            self._secrets = secrets
            self.wake()

    def interrupt(self, grace: float) -> asyncio.Task[None] | None:
        """Stop the attempt because the server is going away, and return its task."""
        if not self._attempt or self._attempt.residence is Residence.DURABLE:
            return None
        self._attempt.stop(Stop.SHUTDOWN, "the server is shutting down", grace)
        return self._attempt.task

    def wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    def _for_the_observer(self) -> tuple[Status, Request | None]:
        status, request, catalog = self.status, self.journal.request, self._runtime.catalog
        return status, request and under_current_redact(catalog, request, status.result)

    async def _carry_out(self) -> None:
        while (status := self.journal.status).result is None:
            match decide.next_action(status, self._facts(), self._now()):
                case decide.Start(is_reattaching):
                    await self._run_attempt(is_reattaching)
                case decide.Commit(change):
                    await self.journal.try_to_commit(change)
                case decide.Sleep(until):
                    await self._rest(until)
                case decide.ClaimSlots():
                    self._has_slots = self._slots.claim(self.status)
                case decide.Judge():
                    await self._judge()
                case decide.LookUp():
                    await self._look_up()
                case decide.Follow(earlier):
                    await self._follow(earlier)
                case decide.TakeAnswer(premise):
                    await self._take_answer(premise)
                case decide.AskReconciler():
                    await self._ask_reconciler()
                case decide.Leave():
                    return

    def _facts(self) -> Facts:
        runtime, status, verdict = self._runtime, self.journal.status, self._verdict
        tool = runtime.catalog.find(status.tool_name)
        return Facts(
            packaging=self._packaging,
            tool=tool.attempt_settings if tool else None,
            switched_off=runtime.switches.denial(status.tool_name, status.key.scope),
            has_secrets=bool(self._secrets),
            has_slots=self._has_slots,
            verdict=verdict.clearance if isinstance(verdict, Permit) else verdict,
            precedents=self.journal.precedents,
            is_dispatched=self._is_dispatched,
            inherited_at=self._inherited_at,
            is_only_server=not runtime.store.is_shared,
            is_owner=runtime.store.owns(status),
            is_draining=runtime.draining,
            is_lease_in_doubt=runtime.writer.lease_in_doubt,
        )

    async def _rest(self, until: datetime | None = None) -> None:
        """Sleep between two steps. What was known before may no longer hold afterwards."""
        self.journal.drop_large_request()
        await self._sleep(until)
        self._verdict = self._has_slots = self.journal.precedents = None

    async def _sleep(self, until: datetime | None = None) -> None:
        loop, timer = self._runtime.loop, None
        self._wakeup = loop.create_future()
        if until:
            timer = loop.call_later((until - self._now()).total_seconds(), self.wake)
        await self._wakeup
        if timer:
            timer.cancel()

    async def _judge(self) -> None:
        request = await self.journal.load_request()
        if request.size > QUICK_BYTES:
            await self._runtime.pacer.wait_for_slice(request.key.scope)
        self._accept(await self._runtime.admission.judge_again(request), request)

    def _accept(self, verdict: Verdict, request: Request) -> None:
        """A permit that a reload has overtaken leaves no verdict, so the call is judged again."""
        if isinstance(workspace := self._runtime.workspaces.find_again(request), ToolResult):
            self._verdict = workspace
        elif isinstance(verdict, ToolResult) or self._slots.keep_open(verdict):
            self._verdict, self._workspace = verdict, workspace

    async def _look_up(self) -> None:
        assert type(self._verdict) is Permit
        arguments = (self.status, self._verdict.clearance.terms, self._now())
        self.journal.precedents = await until_read(
            partial(self._runtime.store.precedents, *arguments)
        )

    async def _follow(self, earlier: Status) -> None:
        self._slots.release()
        unsubscribe = self._runtime.follow(
            earlier, lambda _, is_last: self.wake() if is_last else None
        )
        try:
            await self._rest()
        finally:
            unsubscribe()

    async def _take_answer(self, premise: Premise) -> None:
        permit, request = self._verdict, await self.journal.load_request()
        assert type(permit) is Permit
        record, self.journal.precedents = CallRecord(premise.status, request), None
        if change := await repeating.answer(self._runtime, record, permit, premise.ruling):
            change.premise = premise
            await self.journal.try_to_commit(change)

    async def _run_attempt(self, is_reattaching: bool) -> None:
        request = await self.journal.load_request()
        if is_reattaching:
            if not (reattached := self._runtime.admission.permit_to_reattach(request)):
                return  # A reload has come while the request was loaded.
            self._slots.keep_open(reattached)
            self._verdict = reattached
        permit = self._verdict
        assert type(permit) is Permit, "only a permitted call is started"
        call = CallRecord(self.status, request).view().call
        attempt, outcome = await self._run_tool(permit, request, call, is_reattaching)
        result, policy = outcome.result, permit.guards.policy
        if policy.checks_outputs and (
            instead := await policy.after(request, result, [file for file, _ in outcome.files])
        ):
            outcome = replace(outcome, result=instead, files=())
        if attempt.output:
            # An attempt without an output gave the policy nothing to allow.
            is_allowed = outcome.result is result and bool(result.output_json)
            await self.journal.store_output(await attempt.output.last_chunk(is_allowed))
        if reports := attempt.take_reports():
            reports = await policy.screened(request, reports)
        chance = self._runtime.world.chance()
        await self.journal.commit(
            lambda status: after_attempt(status, outcome, self._facts(), self._now(), chance),
            reports,
        )
        self._lost_outcome = outcome if outcome.result.is_timeout else None

    async def _ask_reconciler(self) -> None:
        request, admission = await self.journal.load_request(), self._runtime.admission
        self._accept(admission.judge_reconciler(self.status, request), request)
        answer: ToolResult | Answer = Answer.INTERRUPTED
        if isinstance(verdict := self._verdict, Permit):
            call = reconcilers_call(CallRecord(self.status, request), verdict, self._now())
            _, outcome = await self._run_tool(verdict, request, call, False)
            verdict = None if outcome.stopped_by is Stop.SHUTDOWN else outcome.result
        if verdict:
            answer = await checked_answer(request, verdict, self._runtime.toolset.guards.policy)
        lost = self._lost_outcome
        await self.journal.commit(
            lambda status: after_question(status, answer, self._facts(), self._now(), lost)
        )

    async def _run_tool(
        self, permit: Permit, request: Request, call: ToolCall, is_reattaching: bool
    ) -> tuple[Attempt, AttemptOutcome]:
        """Store what the tool reports while it runs. The attempt is kept until it is settled."""
        runtime = self._runtime
        self._slots.start_rate_clock()
        self._attempt = attempt = Attempt(
            runtime,
            permit,
            CallRecord(self.status, request),
            call,
            self._workspace,
            self._secrets,
            self.wake,
            is_reattaching,
        )
        self._stop_if_cancelled()
        if runtime.writer.lease_in_doubt:
            self.interrupt(0)
        while (outcome := attempt.outcome) is None:
            if (reports := attempt.take_reports()) and not permit.is_for_a_reconciler:
                reports = await permit.guards.policy.screened(request, reports)
                await self.journal.commit(lambda _: None, reports)
            elif attempt.output and attempt.output.is_due:
                await self.journal.store_output(await attempt.output.take())
            else:
                await self._sleep()
        while attempt.output and not attempt.output.is_empty:
            await self.journal.store_output(await attempt.output.take())
        if reader := runtime.admission.result_reader_for(request):
            self._packaging = self._packaging._replace(result_reader=reader)
        if outcome.has_new_state and await had_state(runtime, self.status, request, permit.tool):
            self._packaging = self._packaging._replace(notice=STATE_WAS_LOST)
        if outcome.is_abandoned:
            release = self._slots.detach()
            attempt.task.add_done_callback(lambda _: release())
        return attempt, outcome

    async def _give_up(self) -> None:
        """End the call after a fault of the kernel's, and still say what its tool may have done."""
        may_have_run = self.status.reconciling or (
            type(self.status.phase) is Running and not self._is_dispatched
        )
        effect = Effect.POSSIBLE if may_have_run else Effect.NONE
        if attempt := self._attempt:
            attempt.stop(Stop.CANCEL, "the server has a fault")
            while attempt.outcome is None:
                await self._sleep()
            effect = effect if self.status.reconciling else attempt.outcome.result.effect
        await self.journal.end_with(ToolResult.failure(_FAULT, kind=_FAULT_KINDS[effect]))

    def _on_change(self, own_step: Change | None) -> None:
        if own_step:
            self._note_own_step(own_step)
        else:
            self.wake()
        self._stop_if_cancelled()

    def _note_own_step(self, change: Change) -> None:
        phase = change.status.phase
        is_asking = type(phase) is Reconciling and phase.asked_at is not None
        self._is_dispatched = type(phase) is Running or is_asking
        if type(phase) is Running:
            self.journal.precedents = self._inherited_at = self._lost_outcome = None
        elif not is_asking:
            self._verdict = self._has_slots = self._attempt = self.journal.precedents = None
            # A new call keeps its place in the queue, and an ended one its slots until `release`.
            if change.replaces and not change.status.result:
                self._slots.release()

    def _stop_if_cancelled(self) -> None:
        """A cancel does not stop a reconciler."""
        status = self.journal.status
        reason = status.cancel_reason
        if self._attempt and reason is not None and type(status.phase) is Running:
            self._attempt.stop(Stop.CANCEL, reason or "the call was cancelled")
