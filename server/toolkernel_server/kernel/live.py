"""Takes one recorded call to its end. It carries out what `model.states` decides."""

import asyncio
import random
from collections.abc import Callable, Sequence

from toolkernel import CallState, ErrorKind, RefusedError, ToolResult
from toolkernel_server.kernel.attempt import Attempt, Stop
from toolkernel_server.kernel.batches import Batch
from toolkernel_server.kernel.catalog import Tool
from toolkernel_server.kernel.gates import Ticket
from toolkernel_server.kernel.journal import now
from toolkernel_server.kernel.progress import Report
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.model import states
from toolkernel_server.model.records import CallRecord, Change

_Decision = Callable[[CallRecord], Change]


class LiveCall:
    def __init__(
        self, runtime: Runtime, record: CallRecord, tool: Tool | ToolResult, batch: Batch | None
    ) -> None:
        """`tool` is a result for a call that can no longer run. Takes the call's place in line."""
        self.record = record
        """The stored version."""
        self.followers: list[Callable[[CallRecord], None]] = []
        """Each is told once: of the result, or of a record that this server leaves unfinished."""
        self._runtime = runtime
        self._batches = [batch] if batch else []
        self._tool = tool
        self._batch = batch
        self._seat = Ticket(batch.seats, self.wake) if batch else None
        self._turn: Ticket | None = None
        self._attempt: Attempt | None = None
        self._workspace = ""
        self._cancel_reason: str | None = None
        self._wakeup: asyncio.Future[None] | None = None
        if batch:
            batch.unfinished.add(record.key)

    def first_step(self, workspace: str) -> Change:
        """The change that records a new call: as running, if nothing stands in its way."""
        self._workspace = workspace
        step = states.start if self._may_start() else states.queue
        return step(self.record, self.record.call.created_at or now(), self._runtime.limits)

    def join(self, batch: Batch) -> None:
        """A batch that attaches waits for this call and fails with it, but cannot cancel it."""
        seat = Ticket(batch.seats, lambda: None)
        self.followers.append(lambda _: seat.release())
        self._batches.append(batch)

    async def run(self, *, inherited: bool = False) -> None:
        """Return once the call has ended, or is waiting while the server drains."""
        if inherited and self.record.call.state is CallState.RUNNING:
            await self._commit(self._recover)
        while self.record.result is None:
            if self.record.call.state is CallState.RUNNING:
                await self._run_attempt()
            elif await self._wait_for_turn():
                await self._commit(self._dispatch)
            else:
                return

    def release(self) -> None:
        """Give up every place that the call holds or waits for, and tell its followers."""
        self._end_turn()
        if self._batch and self._seat:
            self._batch.unfinished.discard(self.record.key)
            self._seat.release()
        for follower in self.followers:
            follower(self.record)

    def cancel(self, reason: str) -> None:
        """The store has just recorded this request."""
        self._cancel_reason = reason
        self._adopt(self.record)
        self.wake()

    def interrupt(self) -> None:
        """The server can wait no longer."""
        if self._attempt:
            self._attempt.stop(Stop.SHUTDOWN, "the server is shutting down")

    def wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    def _sleep(self) -> asyncio.Future[None]:
        self._wakeup = self._runtime.loop.create_future()
        return self._wakeup

    def _may_start(self) -> bool:
        if not isinstance(self._tool, Tool):
            return True
        if self._seat and not self._seat.admitted:
            return False
        if self._turn is None:
            self._turn = Ticket(self._tool.gates, self.wake)
        return self._turn.admitted

    def _end_turn(self) -> None:
        turn, self._turn = self._turn, None
        if turn:
            turn.release()

    async def _wait_for_turn(self) -> bool:
        """False if the call is to be left for the next server."""
        while self.record.cancel_reason is None:
            if self._runtime.draining:
                return False
            not_before = self.record.not_before
            if not_before and (backoff := (not_before - now()).total_seconds()) > 0:
                timer = self._runtime.loop.call_later(backoff, self.wake)
                await self._sleep()
                timer.cancel()
            elif self._may_start():
                break
            else:
                await self._sleep()
        return True

    def _dispatch(self, record: CallRecord) -> Change:
        limits, admission = self._runtime.limits, self._runtime.admission
        if isinstance(self._tool, Tool) and not admission.is_current(self._tool):
            self._tool = admission.judge_again(record)
        if not isinstance(self._tool, Tool):
            return states.finish(record, self._tool, now(), limits)
        try:  # A link may have been moved while the call waited.
            self._workspace = admission.workspace(record.context)
        except RefusedError as error:
            failure = ToolResult.failure(f"The call cannot run: {error}.", kind=ErrorKind.DENIED)
            return states.finish(record, failure, now(), limits)
        return states.start(record, now(), limits)

    async def _run_attempt(self) -> None:
        tool, turn = self._tool, self._turn
        assert isinstance(tool, Tool) and turn, "only an admitted call is recorded as running"
        turn.use()
        attempt = Attempt(self._runtime, tool, self.record, self._workspace, self.wake)
        self._attempt = attempt
        self._adopt(self.record)
        while attempt.result is None:
            if reports := attempt.take_reports():
                await self._commit(None, reports)
            else:
                await self._sleep()
        if attempt.abandoned:  # It keeps its places for as long as it lives.
            self._turn = None
            attempt.task.add_done_callback(lambda _: turn.release())
        result = attempt.result
        await self._commit(lambda r: self._settle(r, tool, attempt, result), attempt.take_reports())
        self._attempt = None
        if self.record.result is None:
            self._end_turn()

    def _settle(
        self, record: CallRecord, tool: Tool, attempt: Attempt, result: ToolResult
    ) -> Change:
        files, limits = tuple(attempt.artifacts._files), self._runtime.limits
        if attempt.stopped_by is Stop.SHUTDOWN:
            return states.recover(record, result, tool.spec.idempotent, now(), limits, files)
        if result.error and not attempt.abandoned:
            policy, idempotent = record.terms.retry or tool.retry, tool.spec.idempotent
            if again := states.retry(record, result, policy, idempotent, now(), random.random()):
                return again
        return states.finish(record, result, now(), limits, files)

    def _recover(self, record: CallRecord) -> Change:
        idempotent = isinstance(self._tool, Tool) and self._tool.spec.idempotent
        return states.recover(record, None, idempotent, now(), self._runtime.limits)

    async def _commit(self, decide: _Decision | None, reports: Sequence[Report] = ()) -> None:
        """Store the reports and the next step, and decide afresh if a cancel got in first."""
        journal = self._runtime.journal
        while self.record.result is None:
            record = self.record
            changes = [states.progress(record, *report, now()) for report in reports]
            if decide:
                changes.append(decide(record))
            after = changes[-1].record
            if after.result and not after.result.is_success:
                for batch in self._batches:
                    await batch.before_failure(record.key, journal)
            conflicts = await journal.commit(changes)
            if not conflicts:
                return self._adopt(after)
            stored = conflicts[record.key]
            assert isinstance(stored, CallRecord), "only a new call meets a remembered cancel"
            self._adopt(stored)
        return None

    def _adopt(self, record: CallRecord) -> None:
        if self._cancel_reason is not None:  # It may have been announced after `record` was read.
            record = states.request_cancel(record, self._cancel_reason)
        self.record = record
        if self._attempt and record.cancel_reason is not None:
            self._attempt.stop(Stop.CANCEL, record.cancel_reason or "the call was cancelled")
