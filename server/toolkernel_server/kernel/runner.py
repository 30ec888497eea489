"""Takes one recorded call to its end: it waits, runs attempts, and stores each step.

`calls/states.py` decides what the next step is, and this module carries it out. A step is written
against the revision of the record that it was decided from. A cancel or an approver's decision
raises that revision, so a step that raced with one fails to be written and is decided again. That
is why a cancelled call never succeeds: its result is decided from a record that has the cancel.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from toolkernel import CallState, Decision, Effect, ErrorKind, RefusedError, ToolResult, ToolSwitch
from toolkernel._shared.value import EMPTY_MAP
from toolkernel_server.calls import states
from toolkernel_server.calls.chunks import Chunk
from toolkernel_server.calls.reconciling import Finding
from toolkernel_server.calls.records import NO_REMARKS, CallRecord, Change
from toolkernel_server.calls.residence import Residence
from toolkernel_server.clock import now
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.errors import RejectedWriteError, StoreError
from toolkernel_server.kernel.admission import Permit
from toolkernel_server.kernel.attempts.attempt import Attempt
from toolkernel_server.kernel.attempts.outcome import Stop
from toolkernel_server.kernel.attempts.progress import Report
from toolkernel_server.kernel.attempts.sessions import STATE_WAS_LOST, had_state
from toolkernel_server.kernel.reconciler import checked_finding, for_reconciler
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.kernel.scheduling.slots import Slots, approval_request
from toolkernel_server.kernel.settling import settle
from toolkernel_server.store.operating import SwitchKey

_log = logging.getLogger("toolkernel")

_NARRATIVE_LENGTH = 20
_RETRY_INTERVAL = 0.25
_UNSTORABLE = ToolResult.failure(
    "The call's result cannot be stored. The server's log has the cause.",
    kind=ErrorKind.OUTPUT_ERROR,
)

_Step = Callable[[CallRecord], Change | None]
Follower = Callable[[CallRecord, bool], None]
"""It is called at each step of an approval, and with True when this server is done with a call."""


class LiveCall:
    """The only owner in memory of a recorded, unfinished call.

    Invariants:

    - `record` is a version that the store has, and only this class assigns it. Others write a
      cancel or a decision to the store, and then report it through `cancel` or `refresh`.
    - AWAITING_APPROVAL holds none of the tool's slots, and nor does PENDING during a backoff.
      Otherwise PENDING queues for them, once it has its secrets and its batch's slot. RUNNING holds
      them all, unless it was reattached. A batch's slot, once granted, is kept until the call ends.
    - A lost attempt is reconciled only once nothing of it is alive here. Its reconciler runs while
      the call is PENDING, with its own tool's slots. A cancel does not stop it, because the result
      must say what the attempt did.
    - `ActiveCalls` calls `release` exactly once, which frees the slots and the secrets. An attempt
      that ignores its stop keeps the tool's slots until it ends.
    - A large call holds only its summary while it waits. It reads the rest back for each step,
      within its scope's budget of memory.
    """

    def __init__(
        self,
        runtime: Runtime,
        record: CallRecord,
        slots: Slots,
        permit: Permit | None = None,
        secrets: Mapping[str, str] = EMPTY_MAP,
        workspace: str = "",
    ) -> None:
        """A call that is inherited from another server has no permit, secrets or workspace yet."""
        self.record = record
        self.followers: dict[Follower, None] = {}
        self._runtime = runtime
        self._permit = permit
        self._secrets = secrets
        self._slots = slots
        self._batch = slots.batch
        self._attempt: Attempt | None = None
        self._workspace = workspace
        self._narrative = record.narrative
        self._remarks = NO_REMARKS
        self._next_write: asyncio.Future[None] | None = None
        self._cancel_reason: str | None = None
        self._wakeup: asyncio.Future[None] | None = None
        self._is_question_recorded = False
        """Each start of a reconciler is counted first, since it may be what kills the server."""
        slots.on_granted = self.wake
        if self._batch:
            self._batch.on_slot[record.key] = self.wake
        if secrets:
            runtime.secrets_budget.hold(record.key.scope, secrets)

    async def run(self) -> None:
        """Return once the call has ended, or is waiting while the server drains."""
        if self._permit is None and self.record.call.state is CallState.RUNNING:
            await self._recover()
        while self.record.result is None:
            state = self.record.call.state
            if not self._runtime.store.owns(self.record):
                return
            if state is CallState.RUNNING:
                await self._run_attempt()
            elif not self.record.loss and self._must_not_start(self.record):
                await self._commit(self._end_unstarted)
            elif self._runtime.draining:
                return
            elif self.record.loss:
                await self._reconcile()
            elif state is CallState.AWAITING_APPROVAL:
                await self._await_decision()
            elif await self._wait_for_slots():
                await self._dispatch()

    def release(self) -> None:
        """Tell the followers that this server is done with the call, and give up its slots."""
        # A batch must learn of a failure before one of its calls can get the slot.
        for follower in tuple(self.followers):
            follower(self.record, True)
        self.followers.clear()
        self._announce_write()
        if self._batch:
            self._batch.on_slot.pop(self.record.key, None)
        self._slots.on_granted = None
        self._slots.release()
        if self._secrets:
            self._runtime.secrets_budget.release(self.record.key.scope, self._secrets)

    def cancel(self, reason: str) -> None:
        """Take note of a cancel that the store has just recorded."""
        self._cancel_reason = reason
        self._adopt(self.record)
        self.wake()

    def refresh(self, stored: CallRecord) -> None:
        """Take note of a decision or a cancel that somebody else has written."""
        if stored.revision > self.record.revision:
            self._adopt(stored)
            self.wake()

    def supply(self, secrets: Mapping[str, str]) -> None:
        """Give an inherited call its secrets. Raise RefusedError if its scope has no room."""
        if self._lacks_secrets():
            budget, scope = self._runtime.secrets_budget, self.record.key.scope
            budget.check_room(scope, secrets)
            budget.hold(scope, secrets)
            self._secrets = secrets
            self.wake()

    def interrupt(self, grace: float) -> asyncio.Task[None] | None:
        """Stop the attempt because the server is going away, and return its task."""
        if not self._attempt or (self._permit and self._permit.tool.residence is Residence.DURABLE):
            return None
        self._attempt.stop(Stop.SHUTDOWN, "the server is shutting down", grace)
        return self._attempt.task

    def next_write(self) -> asyncio.Future[None]:
        """Return a future for when more output is stored, or this server is done with the call."""
        self._next_write = self._next_write or self._runtime.loop.create_future()
        return self._next_write

    def wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    async def _sleep(self, seconds: float | None = None) -> None:
        if self._attempt is None:
            self.record = self.record.summary()
        self._wakeup = self._runtime.loop.create_future()
        timer = None if seconds is None else self._runtime.loop.call_later(seconds, self.wake)
        await self._wakeup
        if timer:
            timer.cancel()

    def _lacks_secrets(self) -> bool:
        return self.record.options.needs_secrets and not self._secrets

    async def _wait_for_slots(self) -> bool:
        """Return True if the call may start, or else False once something has changed."""
        not_before = self.record.not_before
        if not_before and (backoff := (not_before - now()).total_seconds()) > 0:
            await self._sleep(backoff)
        elif self._runtime.writer.lease_in_doubt:
            # A start would be stopped at once, and would use up one of the call's recoveries.
            await self._sleep()
        elif not self._lacks_secrets() and self._slots.claim(self.record):
            return True
        else:
            await self._sleep()
        return False

    async def _await_decision(self) -> None:
        self._slots.release()
        assert self.record.call.approval
        if (left := (self.record.call.approval.expires_at - now()).total_seconds()) > 0:
            await self._sleep(left)
        else:
            await self._commit(_expire)

    async def _dispatch(self) -> None:
        """While the call waited, its tool, the policy or a link in its path may have changed."""
        admission, limits = self._runtime.admission, self._runtime.limits
        if self.record.is_summary:
            await self._load()
        if self.record.size > QUICK_BYTES:
            await self._runtime.pacer.wait_for_slice(self.record.key.scope)
        outcome = self._within_workspace(await admission.judge_again(self.record))
        if not isinstance(outcome, Permit):
            await self._commit(lambda record: states.finish(record, outcome, now(), limits))
        elif self._slots.keep_open(outcome):
            self._permit = outcome
            await self._commit(
                lambda record: (
                    self._end_unstarted(record)
                    or approval_request(record, outcome, limits)
                    or states.start(record, now(), limits)
                )
            )

    def _within_workspace(self, outcome: Permit | ToolResult) -> Permit | ToolResult:
        try:
            self._workspace = self._runtime.admission.workspace(self.record)
        except RefusedError as error:
            return ToolResult.failure(f"The call cannot run: {error}.", kind=ErrorKind.DENIED)
        return outcome

    def _must_not_start(self, record: CallRecord) -> ToolResult | None:
        if record.cancel_reason is not None:
            return states.NEVER_RAN
        return states.denial_of(record) or self._runtime.admission.switches.denial(record)

    def _end_unstarted(self, record: CallRecord) -> Change | None:
        result = self._must_not_start(record)
        return states.finish(record, result, now(), self._runtime.limits) if result else None

    async def _run_attempt(self, *, is_reattaching: bool = False) -> None:
        permit = self._permit
        assert permit, "only an admitted call is recorded as running"
        attempt = await self._run_tool(permit, self.record, is_reattaching)
        outcome = attempt.outcome
        assert outcome
        result, files, policy = outcome.result, outcome.files, permit.guards.policy
        if policy.checks_outputs and (
            instead := await policy.after(self.record, result, bool(files))
        ):
            result, files = instead, ()
        if attempt.output:
            # An attempt without an output gave the policy nothing to allow.
            is_allowed = result is outcome.result and bool(result.output_json)
            await self._store_output(attempt.output.last_chunk(is_allowed))
        step = partial(settle, permit, outcome, result, files, self._runtime.limits, self._question)
        await self._commit(step, attempt.take_reports())
        self._attempt = None
        if self.record.result is None:
            self._slots.release()

    async def _run_tool(self, permit: Permit, record: CallRecord, is_reattaching: bool) -> Attempt:
        """Return the attempt once it has a result. It stays in `_attempt` until that is stored."""
        self._slots.start_rate_clock()
        self._attempt = attempt = Attempt(
            self._runtime, permit, record, self._workspace, self._secrets, self.wake, is_reattaching
        )
        self._stop_if_cancelled()
        if self._runtime.writer.lease_in_doubt:
            self.interrupt(0)
        while (outcome := attempt.outcome) is None:
            if (reports := attempt.take_reports()) and not permit.is_for_a_reconciler:
                await self._commit(lambda _: None, reports)
            elif attempt.output and attempt.output.is_due:
                await self._store_output(await attempt.output.take())
            else:
                await self._sleep()
        while attempt.output and not attempt.output.is_empty:
            await self._store_output(await attempt.output.take())
        if reader := self._runtime.admission.result_reader_for(record):
            self._remarks = self._remarks._replace(reader=reader)
        if outcome.has_new_state and await had_state(self._runtime, record, permit.tool.affinity):
            self._remarks = self._remarks._replace(notice=STATE_WAS_LOST)
        if outcome.is_abandoned:
            release = self._slots.detach()
            attempt.task.add_done_callback(lambda _: release())
        return attempt

    async def _store_output(self, chunk: Chunk | None) -> None:
        if chunk and self._runtime.store.owns(record := self.record):
            put = partial(self._runtime.store.put_output, record.key, record.call.attempt, chunk)
            await self._runtime.writer.write_until_stored(put)
            self._announce_write()

    def _announce_write(self) -> None:
        if self._next_write:
            self._next_write.set_result(None)
            self._next_write = None

    async def _recover(self) -> None:
        """Go on from an attempt whose server died."""
        admission, limits = self._runtime.admission, self._runtime.limits
        if (tool := admission.tool_of(self.record)) and tool.residence is Residence.DURABLE:
            await self._load()
            tool = admission.tool_of(self.record)  # There may have been a reload meanwhile.
        if tool and tool.residence is Residence.DURABLE:
            self._permit = Permit(tool, admission.guards)
            self._slots.keep_open(self._permit)
            await self._run_attempt(is_reattaching=True)
        elif tool and tool.reconciler:
            await self._commit(partial(self._question, states.SERVER_STOPPED))
        else:
            idempotent = tool is not None and tool.spec.idempotent
            await self._commit(
                lambda record: states.recover(record, None, idempotent, now(), limits)
            )

    def _question(self, loss: str, record: CallRecord) -> Change:
        self._is_question_recorded = True
        return states.ask_reconciler(record, loss, now(), self._runtime.limits)

    async def _reconcile(self) -> None:
        """Take the next step towards learning what the lost attempt did."""
        finding: ToolResult | Finding
        if self._lacks_secrets() and self.record.cancel_reason is not None:
            finding = Finding.NO_ANSWER  # Nobody will send the secrets of a cancelled call.
        elif not await self._wait_for_slots():
            return
        elif not self._is_question_recorded:
            await self._commit(partial(self._question, self.record.loss))
            return
        else:
            finding = await self._ask_reconciler()
        limits = self._runtime.limits
        await self._commit(lambda record: states.reconciled(record, finding, now(), limits))
        self._attempt = None
        if self.record.result is None:
            self._slots.release()

    async def _ask_reconciler(self) -> ToolResult | Finding:
        await self._load()
        record, admission = self.record, self._runtime.admission
        outcome = self._within_workspace(admission.judge_reconciler(record))
        if isinstance(outcome, Permit):
            self._permit = outcome
            self._slots.keep_open(outcome)
            attempt = await self._run_tool(outcome, for_reconciler(record, outcome), False)
            assert attempt.outcome
            if attempt.outcome.stopped_by is Stop.SHUTDOWN:
                return Finding.ASK_AGAIN
            outcome = attempt.outcome.result
        return await checked_finding(record, outcome, admission.guards.policy)

    async def _commit(self, step: _Step, reports: Sequence[Report] = ()) -> None:
        """Store the reports and the next step, and decide afresh if another write got in first."""
        if self.record.is_summary:
            async with self._runtime.loading_bytes.slot(self.record.key.scope, self.record.size):
                await self._load()
                return await self._commit(step, reports)
        if reports and self.record.key.is_for_a_plan:
            told = (*self._narrative, *(message for message, _ in reports if message))
            self._narrative = told[-_NARRATIVE_LENGTH:]
        while self.record.result is None and self._runtime.store.owns(self.record):
            record = self.record
            changes = [states.progress(record, *each, now()) for each in reports] if reports else []
            if self._narrative or self._remarks is not NO_REMARKS:
                narrative = self._narrative or record.narrative
                record = replace(record, narrative=narrative, remarks=self._remarks)
            if change := step(record):
                changes.append(change)
            if not changes:
                return None
            try:
                if await self._write(changes):
                    return None
            except RejectedWriteError:
                if reports:  # They are dropped first, in case the step itself is sound.
                    reports, self._narrative = (), ()
                else:
                    effect = (change.record if change else record).effect
                    await self._end_as_unstorable(effect)
        return None

    async def _end_as_unstorable(self, effect: Effect) -> None:
        """End the call without what the store has rejected, and still say what the tool did."""
        result = replace(_UNSTORABLE, effect=effect)
        while self.record.result is None and self._runtime.store.owns(self.record):
            await self._write([states.finish(self.record, result, now(), self._runtime.limits)])

    async def _write(self, changes: list[Change]) -> bool:
        """Return False if another write got in first."""
        after, cancel = changes[-1].record, None
        if self._batch and after.result and not after.result.is_success:
            cancel = self._batch.note_failure(after.key)
        conflicts = await self._runtime.writer.commit(changes, cancel)
        stored = conflicts[after.key] if conflicts else after
        if isinstance(stored, ToolSwitch):
            key = SwitchKey(after.call.tool_name, after.key.scope)
            self._runtime.admission.switches.learn(key, stored)
            return False
        assert isinstance(stored, CallRecord), "a stored, unfinished call meets no other conflict"
        self._adopt(stored)
        if not conflicts and after.result and after.result.is_unknown:
            _warn_of_unknown(after)
        return not conflicts

    async def _load(self) -> None:
        """Read the request back from the store, however long that takes."""
        while self.record.is_summary:
            try:
                stored = await self._runtime.store.get(self.record.key)
            except StoreError:
                await asyncio.sleep(_RETRY_INTERVAL)
            else:
                assert stored, "an unfinished call is never pruned"
                self.record = self.record.with_request_of(stored)

    def _adopt(self, record: CallRecord) -> None:
        if record.revision < self.record.revision:
            return  # A later version was announced while this one was on its way.
        if self._cancel_reason is not None:
            record = states.request_cancel(record, self._cancel_reason)
        before, self.record = self.record, record.with_request_of(self.record)
        self._stop_if_cancelled()
        if record.call.approval != before.call.approval:
            for follower in tuple(self.followers):
                follower(self.record, False)

    def _stop_if_cancelled(self) -> None:
        reason = self.record.cancel_reason
        if self._attempt and reason is not None and not self.record.loss:
            self._attempt.stop(Stop.CANCEL, reason or "the call was cancelled")


def _warn_of_unknown(record: CallRecord) -> None:
    _log.warning(
        "the outcome of %s to %r in the scope %r is unknown; its idempotency key is %s",
        *(record.key, record.call.tool_name, record.key.scope, record.idempotency_key),
    )


def _expire(record: CallRecord) -> Change | None:
    if record.call.state is not CallState.AWAITING_APPROVAL or record.cancel_reason is not None:
        return None
    return states.decide(record, Decision.EXPIRED, "", "", now())
