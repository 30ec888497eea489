"""Records a submission's new calls in one transaction, and attaches it to those already there."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

import msgspec

from toolkernel import Refusal, RefusedError, UnavailableError
from toolkernel_server.kernel.admission import Permit, Verdict
from toolkernel_server.kernel.batches import Batch, fail_fast_reason
from toolkernel_server.kernel.journal import now
from toolkernel_server.kernel.live import LiveCall
from toolkernel_server.kernel.roster import Roster
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.model import states
from toolkernel_server.model.identity import check_same
from toolkernel_server.model.records import CallKey, CallRecord, Change
from toolkernel_server.store.protocol import Conflicts, RememberedCancel, StoreError

_OVERLOAD_DELAY = 1.0


class Receipt(msgspec.Struct, frozen=True):
    record: CallRecord
    replayed: bool


class Reservation:
    """It assumes that each call is new, and learns otherwise from the store's conflicts."""

    def __init__(
        self,
        runtime: Runtime,
        roster: Roster,
        verdicts: Sequence[Verdict],
        secrets: Mapping[str, str],
    ) -> None:
        self._runtime = runtime
        self._roster = roster
        self._store = runtime.store
        self._verdicts = {verdict.record.key: verdict for verdict in verdicts}
        self._secrets = secrets
        self._first = verdicts[0].record
        self._existing: dict[CallKey, CallRecord] = {}
        self._created: dict[CallKey, CallRecord] = {}
        self._cancelled: dict[CallKey, str] = {}

    async def make(self) -> list[Receipt]:
        """Raises RefusedError or UnavailableError, and has then recorded nothing."""
        while new := self._not_yet_recorded():
            try:
                workspace = self._check_room(len(new))
            except (RefusedError, UnavailableError):
                # What stands in the way of new calls does not stand in the way of a replay.
                if not await self._look_up(new):
                    raise
                continue
            if await self._try_to_record(workspace):
                break
        if self._secrets and self._existing:
            await self._roster.outlasting_task(self._hand_over_secrets())
        return [
            Receipt(self._existing[key], True)
            if key in self._existing
            else Receipt(self._created[key], False)
            for key in self._verdicts
        ]

    async def _hand_over_secrets(self) -> None:
        """They are never stored, so a call that another replica has without them moves here."""
        needy = [
            key
            for key in self._verdicts
            if (record := self._existing.get(key))
            and record.terms.needs_secrets
            and not record.result
            and record.terms.grant.is_same(self._first.terms.grant)
        ]
        elsewhere = [key for key in needy if key not in self._roster.calls]
        if elsewhere and not self._runtime.draining:
            take = partial(self._store.take_waiting, elsewhere)
            self._roster.inherit(self._runtime, await self._runtime.journal.try_once(take))
        for key in needy:
            if live := self._roster.calls.get(key):
                live.supply(self._secrets)

    def _not_yet_recorded(self) -> list[CallKey]:
        new = []
        for key in self._verdicts:
            if key in self._existing:
                continue
            if live := self._roster.calls.get(key):
                self._attach(live.record)
            else:
                new.append(key)
        return new

    def _attach(self, stored: CallRecord) -> None:
        check_same(stored, self._verdicts[stored.key].record, self._runtime.limits)
        self._existing[stored.key] = stored

    async def _look_up(self, keys: Sequence[CallKey]) -> bool:
        """Whether any of these turned out to be recorded."""
        found = [stored for key in keys if (stored := await self._store.get(key))]
        for stored in found:
            self._attach(stored)
        return bool(found)

    def _check_room(self, count: int) -> str:
        """Returns the workspace, if new calls can be taken."""
        runtime = self._runtime
        workspace = runtime.admission.workspace(self._first)
        if runtime.draining:
            raise UnavailableError("it is shutting down")
        if runtime.journal.fault:
            raise UnavailableError(f"the store cannot commit: {runtime.journal.fault}")
        limit = runtime.limits.max_unfinished_calls
        if self._roster.unfinished[self._first.key.scope] + count > limit:
            message = f"too many calls are unfinished; the limit is {limit:,}"
            delay = _OVERLOAD_DELAY if count <= limit else None
            raise RefusedError(Refusal.RESOURCE_EXHAUSTED, message, delay)
        return workspace

    def _try_to_record(self, workspace: str) -> Awaitable[bool]:
        """False if the store had something to tell us first."""
        changes, starting = self._plan(workspace)
        written = self._store.write(changes)
        self._roster.unfinished[self._first.key.scope] += len(changes)
        return self._roster.outlasting(written, partial(self._take_up, changes, starting))

    def _take_up(
        self,
        changes: list[Change],
        starting: dict[CallKey, LiveCall],
        outcome: Callable[[], Conflicts],
    ) -> bool:
        self._roster.unfinished[self._first.key.scope] -= len(changes)
        is_recorded = False
        try:
            conflicts = outcome()
            is_recorded = not conflicts
        except StoreError as error:
            raise self._runtime.journal.refusal(error) from None
        finally:
            if not is_recorded:
                for live in reversed(starting.values()):
                    live.release()
        for key, conflict in conflicts.items():
            if isinstance(conflict, RememberedCancel):
                self._cancelled[key] = conflict.reason
            else:
                self._attach(conflict)
        for change in changes if is_recorded else ():
            record = self._created[change.record.key] = change.record
            if record.key in starting:
                starting[record.key].record = record
                self._roster.launch(starting[record.key])
            else:
                self._roster.note_ended(record)
        return is_recorded

    def _plan(self, workspace: str) -> tuple[list[Change], dict[CallKey, LiveCall]]:
        terms = self._first.terms.batch
        batch = Batch(terms) if terms else None
        failed = self._first_failure() if terms and terms.fail_fast else None
        changes, starting = [], {}
        for key, verdict in self._verdicts.items():
            record, outcome = verdict.record, verdict.outcome
            if key in self._existing:
                if batch and (attached := self._roster.calls.get(key)):
                    attached.join(batch)
                continue
            reason = self._cancelled.get(key)
            if reason is None and failed and isinstance(outcome, Permit):
                reason = fail_fast_reason(failed)
            if reason is None and isinstance(outcome, Permit):
                starting[key] = LiveCall(self._runtime, record, batch, outcome, self._secrets)
                changes.append(starting[key].first_step(workspace))
            else:
                record = record if reason is None else states.request_cancel(record, reason)
                result = states.NEVER_RAN if isinstance(outcome, Permit) else outcome
                changes.append(states.finish(record, result, now(), self._runtime.limits))
        return changes, starting

    def _first_failure(self) -> CallKey | None:
        for key, verdict in self._verdicts.items():
            if stored := self._existing.get(key):
                if stored.result and not stored.result.is_success:
                    return key
            elif key in self._cancelled or not isinstance(verdict.outcome, Permit):
                return key
        return None
