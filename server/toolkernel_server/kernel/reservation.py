"""Records a submission's new calls in one transaction, and attaches it to those already recorded.

Most calls are new, so a reservation does not read the store first. It decides each call's first
step and writes them all. If a key turns out to be taken, a cancel has come first, a tool has
been switched off, or a call repeats an earlier one, the store writes nothing and says so, and the
reservation decides again.

Invariants:

- All of the submission's new calls are recorded, or none is. It never changes a recorded call.
- A new call's runner claims its slots before the write, so that a call which can start at once is
  recorded as running. If the write fails, the runner is released.
- If the write succeeds, the runners are launched, even if the caller has gone.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

import msgspec

from toolkernel import RefusedError, ToolSwitch, UnavailableError
from toolkernel_server.calls import steps
from toolkernel_server.calls.identity import check_same
from toolkernel_server.calls.records import CallRecord, Change
from toolkernel_server.calls.repeats import NO_PRECEDENTS, Precedents
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import BatchMember, Status
from toolkernel_server.calls.submissions import Submission
from toolkernel_server.calls.tombstones import Tombstone, replay
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.errors import RejectedWriteError, StoreError
from toolkernel_server.kernel.admission import Permit, Verdict
from toolkernel_server.kernel.registry import Registry
from toolkernel_server.kernel.runner import CallRunner
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.kernel.scheduling.batch_tracker import BatchTracker
from toolkernel_server.kernel.scheduling.batches import Batch, fail_fast_reason
from toolkernel_server.kernel.secrets import SecretsHandover
from toolkernel_server.store.protocol import Conflicts, RememberedCancel

_PAUSE = 0.1


class Receipt(msgspec.Struct, frozen=True):
    record: CallRecord
    replayed: bool
    handover: SecretsHandover | None = None


class Reservation:
    def __init__(
        self,
        runtime: Runtime,
        registry: Registry,
        batches: BatchTracker,
        judged: Iterable[tuple[CallRecord, Verdict]],
        submission: Submission,
        arrived_at: float,
    ) -> None:
        self.written: asyncio.Future[Conflicts] | None = None
        """This is the latest write, which goes on even if `make` is cancelled."""
        self._runtime = runtime
        self._registry = registry
        self._batches = batches
        self._secrets = submission.secrets
        self._is_awaited = submission.is_awaited
        self._arrived_at = arrived_at
        self._sent: dict[CallKey, CallRecord] = {}
        self._verdicts: dict[CallKey, Verdict] = {}
        for record, verdict in judged:
            self._sent[record.status.key], self._verdicts[record.status.key] = record, verdict
        self._first = next(iter(self._sent.values()))
        self._scope = self._first.status.key.scope
        self._to_look_up: set[CallKey] = set()
        self._existing: dict[CallKey, CallRecord] = {}
        self._cancelled: dict[CallKey, str] = {}
        self._precedents: dict[CallKey, Precedents] = {}
        self._must_pause = False

    async def make(self) -> list[Receipt]:
        """Return a receipt for each call, or raise RefusedError or UnavailableError."""
        while new := await self._not_yet_recorded():
            try:
                workspace = self._check_room(len(new))
            except (RefusedError, UnavailableError):
                # What stands in the way of new calls does not stand in the way of a replay.
                self._to_look_up.update(new)
                if await self._not_yet_recorded() == new:
                    raise
                continue
            if await self._try_to_record(new, workspace):
                break
            if self._must_pause:
                self._must_pause = False
                await asyncio.sleep(_PAUSE)
        handover = self._handover() if self._secrets and self._existing else None
        if handover:
            await handover.hand_over()
        return [
            Receipt(self._existing[key], True, handover)
            if key in self._existing
            else Receipt(record, False)
            for key, record in self._sent.items()
        ]

    def _handover(self) -> SecretsHandover:
        owners = {
            status.key: status.owner
            for status, _ in self._existing.values()
            if status.needs_secrets and not status.result
            if status.sender == self._first.status.sender
        }
        return SecretsHandover(self._runtime, self._registry, self._batches, owners, self._secrets)

    async def _not_yet_recorded(self) -> list[CallKey]:
        """Attach to the calls that are known to be recorded, and return the others."""
        new = []
        for key, sent in self._sent.items():
            if key in self._existing:
                continue
            runner, stored = self._registry.runners.get(key), None
            if runner and runner.journal.request:
                stored = CallRecord(runner.status, runner.journal.request)
            elif runner or key in self._to_look_up:
                stored = await self._runtime.store.get(key)
            if stored:
                if len(stored.request.input_json) > QUICK_BYTES:
                    await self._runtime.pacer.wait_for_slice(key.scope)
                check_same(stored, sent.request, self._runtime.limits)
                self._existing[key] = stored
            else:
                new.append(key)
        self._to_look_up.clear()
        return new

    def _check_room(self, count: int) -> str:
        """Raise if new calls cannot be taken, and otherwise return their workspace."""
        runtime = self._runtime
        workspace = runtime.workspaces.find(self._first.request)
        if runtime.draining:
            raise UnavailableError("it is shutting down")
        if runtime.writer.fault:
            raise UnavailableError(f"the store cannot commit: {runtime.writer.fault}")
        self._registry.check_room(self._scope, count, runtime.limits.max_unfinished_calls)
        runtime.secrets_budget.check_room(self._scope, self._secrets)
        return workspace

    def _try_to_record(self, new: Sequence[CallKey], workspace: str) -> Awaitable[bool]:
        """The answer is False if the store reported conflicts instead of writing."""
        for key in new:  # The tool may have been switched off while the policy was asked.
            if type(verdict := self._verdicts[key]) is Permit:
                denial = self._runtime.switches.denial(verdict.tool.spec.name, self._scope)
                self._verdicts[key] = denial or verdict
        options = self._first.status.batch
        failed = self._first_failure() if options and options.fail_fast else None
        batch = Batch(options, self._members()) if options and not failed else None
        drafts: list[tuple[CallRunner, Change]] = []
        # The store's check cannot see the other calls of the same write.
        claimed: set[int] = set()
        asking: dict[int, Status] = {}
        for key in new:
            (status, request), verdict = self._sent[key], self._verdicts[key]
            reason = self._cancelled.get(key)
            if reason is None and failed and type(verdict) is Permit:
                reason = fail_fast_reason(failed)
            if reason is not None:
                status = steps.request_cancel(status, reason)
            runner = CallRunner(self._runtime, status, batch, request, self._secrets, workspace)
            precedents = self._precedents.get(key)
            if asking and (twin := asking.get(status.fingerprint)):
                known = precedents or NO_PRECEDENTS
                precedents = known._replace(identical=[*known.identical, twin])
            unique = verdict.clearance.terms.business_key if type(verdict) is Permit else None
            may_start = not (unique and unique.digest in claimed)
            drafts.append((runner, change := runner.first_step(verdict, precedents, may_start)))
            change.arrived_at, change.is_awaited = self._arrived_at, self._is_awaited
            change.siblings = (len(drafts) - 1, len(new) - len(drafts))
            claimed.add(change.status.business_key)
            if change.status.approval:
                asking[status.fingerprint] = change.status
        if batch and not all(change.status.result for _, change in drafts):
            drafts[0][1].members = batch.members
        self._registry.count(self._scope, len(drafts))
        self.written = written = self._runtime.store.write([change for _, change in drafts])
        conclude = partial(self._conclude, drafts, batch, self._runtime.switches.changes)
        return self._registry.run_detached(written, conclude)

    def _conclude(
        self,
        drafts: list[tuple[CallRunner, Change]],
        batch: Batch | None,
        switch_changes: int,
        outcome: Callable[[], Conflicts],
    ) -> bool:
        self._registry.count(self._scope, -len(drafts))
        is_recorded = False
        try:
            conflicts = outcome()
            is_recorded = not conflicts
        except (StoreError, RejectedWriteError) as error:
            raise self._runtime.writer.refusal(error) from None
        finally:
            for runner, _ in () if is_recorded else reversed(drafts):
                runner.release()
        knows_no_better = switch_changes == self._runtime.switches.changes
        for key, conflict in conflicts.items():
            if isinstance(conflict, RememberedCancel):
                self._cancelled[key] = conflict.reason
            elif isinstance(conflict, ToolSwitch) and knows_no_better:
                self._runtime.switches.learn(self._sent[key].status.tool_name, key.scope, conflict)
            elif isinstance(conflict, Status):
                self._to_look_up.add(key)
            elif isinstance(conflict, Precedents):
                self._precedents[key] = conflict._replace(is_unsure=False)
                self._must_pause |= conflict.is_unsure
            elif isinstance(conflict, Tombstone):
                status, request = self._sent[key]
                self._existing[key] = CallRecord(replay(status, conflict), request)
        if is_recorded:
            for runner, change in drafts:
                key = change.status.key
                self._sent[key] = CallRecord(change.status, self._sent[key].request)
                runner.journal.note_stored(change)
                self._registry.launch(runner)
            if batch:
                self._batches.track(batch, [c.status.key for _, c in drafts if not c.status.result])
        return is_recorded

    def _members(self) -> list[BatchMember]:
        """Return the batch's calls, less those that have ended or end as they are recorded."""
        members = []
        for key, verdict in self._verdicts.items():
            if stored := self._existing.get(key):
                if not stored.status.result:
                    members.append(BatchMember(key, is_attached=True))
            elif key not in self._cancelled and type(verdict) is Permit:
                members.append(BatchMember(key))
        return members

    def _first_failure(self) -> CallKey | None:
        for key, verdict in self._verdicts.items():
            if stored := self._existing.get(key):
                if (result := stored.status.result) and not result.is_success:
                    return key
            elif key in self._cancelled or type(verdict) is not Permit:
                return key
        return None


def keep_offering_secrets(receipts: Iterable[Receipt]) -> asyncio.Task[None] | None:
    """A request that goes on to wait calls this, and cancels the task when it stops waiting."""
    for receipt in receipts:
        if receipt.handover:
            return asyncio.create_task(receipt.handover.repeat_after_takeovers())
    return None
