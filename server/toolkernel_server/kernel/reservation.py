"""Records a request's new calls in one transaction, and attaches it to those already recorded.

Most calls are new, so a reservation does not read the store first. It decides each call's first
step and writes them all. If a key turns out to be taken, or to have been cancelled in advance, the
store writes nothing and says so, and the reservation decides again with that knowledge.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from toolkernel import RefusedError, ToolSwitch, UnavailableError
from toolkernel_server.calls import states
from toolkernel_server.calls.identity import check_same
from toolkernel_server.calls.records import BatchMember, CallKey, CallRecord, Change
from toolkernel_server.clock import now
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.errors import RejectedWriteError, StoreError
from toolkernel_server.kernel.admission import Permit, Verdict
from toolkernel_server.kernel.registry import ActiveCalls
from toolkernel_server.kernel.runner import LiveCall
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.kernel.scheduling.batch_tracker import BatchTracker
from toolkernel_server.kernel.scheduling.batches import Batch, fail_fast_reason
from toolkernel_server.kernel.scheduling.slots import Slots, first_step
from toolkernel_server.kernel.secrets import SecretsHandover
from toolkernel_server.store.operating import SwitchKey
from toolkernel_server.store.protocol import Conflicts, RememberedCancel


class Receipt(msgspec.Struct, frozen=True):
    record: CallRecord
    replayed: bool
    handover: SecretsHandover | None = None


class _Draft(msgspec.Struct, frozen=True):
    """One try at recording the new calls."""

    changes: list[Change]
    unfinished: dict[CallKey, tuple[Permit, Slots]]
    batch: Batch | None
    workspace: str


class Reservation:
    """One request's way from judged calls to recorded ones.

    Invariants:

    - All of the request's new calls are recorded, or none is. It never changes a recorded call.
    - It claims a new call's `Slots` before the write, so that a call which can start at once is
      recorded as running. If the write fails, it releases them.
    - If the write succeeds, it hands each record and its slots to a new `LiveCall`, even if the
      caller has gone, and has no more to do with either.
    """

    def __init__(
        self,
        runtime: Runtime,
        active: ActiveCalls,
        batches: BatchTracker,
        verdicts: Sequence[Verdict],
        secrets: Mapping[str, str],
    ) -> None:
        self._runtime = runtime
        self._active = active
        self._batches = batches
        self._store = runtime.store
        self._verdicts = {verdict.record.key: verdict for verdict in verdicts}
        self._secrets = secrets
        self._first = verdicts[0].record
        self._unchecked: dict[CallKey, CallRecord] = {}
        """The store has these keys, and it is not yet known whether for the same calls."""
        self._existing: dict[CallKey, CallRecord] = {}
        self._created: dict[CallKey, CallRecord] = {}
        self._cancelled: dict[CallKey, str] = {}

    def cancel_session(self, session_id: str, reason: str) -> None:
        """Have the session's new calls recorded as cancelled."""
        self._cancelled |= {key: reason for key in self._verdicts if key.session_id == session_id}

    async def make(self) -> list[Receipt]:
        """Return a receipt for each call, or raise RefusedError or UnavailableError."""
        while new := await self._not_yet_recorded():
            try:
                workspace = self._check_room(len(new))
            except (RefusedError, UnavailableError):
                # What stands in the way of new calls does not stand in the way of a replay.
                if not await self._look_up(new):
                    raise
                continue
            if await self._try_to_record(workspace):
                break
        handover = self._handover() if self._secrets and self._existing else None
        if handover:
            await handover.hand_over()
        return [
            Receipt(self._existing[key], True, handover)
            if key in self._existing
            else Receipt(self._created[key], False)
            for key in self._verdicts
        ]

    def _handover(self) -> SecretsHandover:
        owners = {
            key: record.owner
            for key in self._verdicts
            if (record := self._existing.get(key))
            and record.options.needs_secrets
            and not record.result
            and record.options.grant.is_same(self._first.options.grant)
        }
        return SecretsHandover(self._runtime, self._active, self._batches, owners, self._secrets)

    async def _not_yet_recorded(self) -> list[CallKey]:
        """Attach to the calls that are known to be recorded, and return the others."""
        new = []
        for key, verdict in self._verdicts.items():
            if key in self._existing:
                continue
            live = self._active.calls.get(key)
            stored = self._unchecked.pop(key, live.record if live else None)
            if stored and stored.is_summary:
                stored = await self._store.get(key)
            if stored:
                if len(stored.call.input_json) > QUICK_BYTES:
                    await self._runtime.pacer.wait_for_slice(key.scope)
                check_same(stored, verdict.record, self._runtime.limits)
                self._existing[key] = stored
            else:
                new.append(key)
        return new

    async def _look_up(self, keys: Sequence[CallKey]) -> bool:
        """Return whether any of these turned out to be recorded."""
        for key in keys:
            if stored := await self._store.get(key, whole=False):
                self._unchecked[key] = stored
        return bool(self._unchecked)

    def _check_room(self, count: int) -> str:
        """Raise if new calls cannot be taken, and otherwise return their workspace."""
        runtime = self._runtime
        workspace = runtime.admission.workspace(self._first)
        if runtime.draining:
            raise UnavailableError("it is shutting down")
        if runtime.writer.fault:
            raise UnavailableError(f"the store cannot commit: {runtime.writer.fault}")
        self._active.check_room(self._first.key.scope, count, runtime.limits.max_unfinished_calls)
        runtime.secrets_budget.check_room(self._first.key.scope, self._secrets)
        return workspace

    def _try_to_record(self, workspace: str) -> Awaitable[bool]:
        """The answer is False if the store reported conflicts instead of writing."""
        draft = self._draft(workspace)
        written = self._store.write(draft.changes)
        self._active.count(self._first.key.scope, len(draft.changes))
        if self._secrets:  # They count during the write, or concurrent requests would all fit.
            self._runtime.secrets_budget.hold(self._first.key.scope, self._secrets)
        return self._active.run_detached(written, partial(self._conclude, draft))

    def _conclude(self, draft: _Draft, outcome: Callable[[], Conflicts]) -> bool:
        self._active.count(self._first.key.scope, -len(draft.changes))
        if self._secrets:
            self._runtime.secrets_budget.release(self._first.key.scope, self._secrets)
        is_recorded = False
        try:
            conflicts = outcome()
            is_recorded = not conflicts
        except (StoreError, RejectedWriteError) as error:
            raise self._runtime.writer.refusal(error) from None
        finally:
            if not is_recorded:
                for _, slots in reversed(draft.unfinished.values()):
                    slots.release()
        for key, conflict in conflicts.items():
            if isinstance(conflict, RememberedCancel):
                self._cancelled[key] = conflict.reason
            elif isinstance(conflict, ToolSwitch):
                self._deny(key, conflict)
            elif conflict:
                self._unchecked[key] = conflict
        if is_recorded:
            self._launch(draft)
        return is_recorded

    def _deny(self, key: CallKey, switch: ToolSwitch) -> None:
        """Another replica has switched the call's tool off, and this one had yet to hear of it."""
        record, switches = self._verdicts[key].record, self._runtime.admission.switches
        switches.learn(SwitchKey(record.call.tool_name, key.scope), switch)
        self._verdicts[key] = Verdict(record, switches.denial(record) or states.NEVER_RAN)

    def _launch(self, draft: _Draft) -> None:
        for change in draft.changes:
            record = self._created[change.record.key] = change.record
            if record.key in draft.unfinished:
                permit, slots = draft.unfinished[record.key]
                self._active.launch(
                    LiveCall(self._runtime, record, slots, permit, self._secrets, draft.workspace)
                )
            else:
                self._active.note_ended(record)
        if draft.batch:
            self._batches.track(draft.batch, draft.unfinished)

    def _draft(self, workspace: str) -> _Draft:
        options = self._first.options.batch
        failed = self._first_failure() if options and options.fail_fast else None
        batch = Batch(options, self._members()) if options and not failed else None
        changes, unfinished = [], {}
        for key, verdict in self._verdicts.items():
            record, outcome = verdict.record, verdict.outcome
            if key in self._existing:
                continue
            reason = self._cancelled.get(key)
            if reason is None and failed and isinstance(outcome, Permit):
                reason = fail_fast_reason(failed)
            if reason is None and isinstance(outcome, Permit):
                slots = Slots(self._runtime, batch)
                unfinished[key] = outcome, slots
                changes.append(first_step(record, outcome, slots, self._runtime.limits))
            else:
                record = record if reason is None else states.request_cancel(record, reason)
                result = states.NEVER_RAN if isinstance(outcome, Permit) else outcome
                changes.append(states.finish(record, result, now(), self._runtime.limits))
        if batch and unfinished:
            changes[0] = replace(changes[0], members=batch.members)
        return _Draft(changes, unfinished, batch, workspace)

    def _members(self) -> list[BatchMember]:
        """Return the batch's calls, less those that have ended or end as they are recorded."""
        members = []
        for key, verdict in self._verdicts.items():
            if stored := self._existing.get(key):
                if not stored.result:
                    members.append(BatchMember(key, is_attached=True))
            elif key not in self._cancelled and isinstance(verdict.outcome, Permit):
                members.append(BatchMember(key))
        return members

    def _first_failure(self) -> CallKey | None:
        for key, verdict in self._verdicts.items():
            if stored := self._existing.get(key):
                if stored.result and not stored.result.is_success:
                    return key
            elif key in self._cancelled or not isinstance(verdict.outcome, Permit):
                return key
        return None


def keep_offering_secrets(receipts: Iterable[Receipt]) -> asyncio.Task[None] | None:
    """A request that goes on to wait calls this, and cancels the task when it stops waiting."""
    for receipt in receipts:
        if receipt.handover:
            return asyncio.create_task(receipt.handover.repeat_after_takeovers())
    return None
