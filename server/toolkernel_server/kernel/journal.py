"""Keeps one call's status in step with the store, for the runner that owns the call.

A step is written against the revision of the status that it was decided from. A cancel or an
approver's decision raises that revision, so a step that raced with one fails to be written, and is
decided again. That is why a cancelled call never succeeds.

Once the call is recorded, `status` is always a version that the store has, and only this class
assigns it. Others write a cancel or a decision to the store, and then report it through `cancel` or
`refresh`.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from toolkernel import ErrorKind, ToolResult, ToolSwitch
from toolkernel_server.calls import steps
from toolkernel_server.calls.chunks import Chunk
from toolkernel_server.calls.phases import Running
from toolkernel_server.calls.records import Change
from toolkernel_server.calls.repeats import Precedents
from toolkernel_server.calls.request import Request
from toolkernel_server.calls.status import Status
from toolkernel_server.errors import RejectedWriteError
from toolkernel_server.kernel.attempts.progress import Report
from toolkernel_server.kernel.repeating import settlements
from toolkernel_server.kernel.runtime import Follower, Runtime
from toolkernel_server.kernel.scheduling.batches import Batch
from toolkernel_server.store.writer import until_read

_log = logging.getLogger("toolkernel")

_NARRATIVE_LENGTH = 20
_UNSTORABLE = ToolResult.failure(
    "The call's result cannot be stored. The server's log has the cause.",
    kind=ErrorKind.OUTPUT_ERROR,
)


class Journal:
    def __init__(
        self,
        runtime: Runtime,
        status: Status,
        request: Request | None,
        batch: Batch | None,
        on_change: Callable[[Change | None], None],
    ) -> None:
        """`on_change` gets each step that was stored from here, and None for another's write."""
        self.status = status
        self.request = request
        self.followers: dict[Follower, None] = {}
        self.precedents: Precedents | None = None
        """The store gives these when they upset a step's premise."""
        self._runtime = runtime
        self._batch = batch
        self._on_change = on_change
        self._narrative = status.narrative
        self._cancel_reason: str | None = None
        self._next_write: asyncio.Future[None] | None = None

    @property
    def is_open(self) -> bool:
        """The call has not ended, and is still this server's."""
        return self.status.result is None and self._runtime.store.owns(self.status)

    async def load_request(self) -> Request:
        """Read the request from the store if it is not held, however long that takes."""
        if self.request is None:
            runtime, key = self._runtime, self.status.key
            async with runtime.loading_bytes.slot(key.scope, self.status.request_size):
                record = await until_read(partial(runtime.store.get, key))
            assert record, "a call is not pruned as it ends"
            self.request = record.request
        return self.request

    def drop_large_request(self) -> None:
        if self.request and self.request.is_large:
            self.request = None

    def cancel(self, reason: str) -> None:
        """Take note of a cancel that the store has just recorded."""
        self._cancel_reason = reason
        self._adopt(self.status, None)

    def refresh(self, stored: Status) -> None:
        """Take note of a decision or a cancel that somebody else has written."""
        if stored.revision > self.status.revision:
            self._adopt(stored, None)

    def note_stored(self, change: Change) -> None:
        self._adopt(change.status, change)

    def next_write(self) -> asyncio.Future[None]:
        """Return a future for when more output is stored, or this server is done with the call."""
        self._next_write = self._next_write or self._runtime.loop.create_future()
        return self._next_write

    def close(self) -> None:
        for follower in tuple(self.followers):
            follower(self.status, True)
        self.followers.clear()
        self._announce_write()
        self._on_change = lambda _: None  # The runner and its journal would be a cycle.

    async def store_output(self, chunk: Chunk | None) -> None:
        if chunk and self.is_open and type(phase := self.status.phase) is Running:
            put = partial(self._runtime.store.put_output, self.status.key, phase.attempt, chunk)
            await self._runtime.writer.write_until_stored(put)
            self._announce_write()

    async def try_to_commit(self, change: Change) -> bool:
        """Return False if another write got in first."""
        try:
            return await self._write([change])
        except RejectedWriteError:  # The call ends without it, and still says what the tool did.
            await self.end_with(replace(_UNSTORABLE, effect=change.status.effect))
            return True

    async def commit(
        self, step: Callable[[Status], Change | None], reports: Sequence[Report] = ()
    ) -> None:
        """Store the reports and a step, and decide afresh if another write got in first."""
        if reports and self.status.parent:
            told = (*self._narrative, *(message for message, _ in reports if message))
            self._narrative = told[-_NARRATIVE_LENGTH:]
        while self.is_open:
            status = self.status
            change = step(replace(status, narrative=self._narrative) if self._narrative else status)
            if not reports:
                if not change or await self.try_to_commit(change):
                    return
                continue
            progress = [
                steps.progress(status, *each, self._runtime.world.now()) for each in reports
            ]
            try:
                if await self._write([*progress, change] if change else progress):
                    return
            except RejectedWriteError:  # They are dropped first, in case the step itself is sound.
                reports, self._narrative = (), ()

    async def end_with(self, result: ToolResult) -> None:
        end, runtime = steps.end if result.is_unknown else steps.finish, self._runtime
        while self.is_open:
            await self._write([end(self.status, result, runtime.world.now(), runtime.packaging)])

    async def _write(self, changes: list[Change]) -> bool:
        for change in changes:
            change.request = self.request
        after, cancel = changes[-1].status, None
        if self._batch and after.result and not after.result.is_success:
            cancel = self._batch.note_failure(after.key)
        switches, known = self._runtime.switches, self._runtime.switches.changes
        # The earlier calls' changes go first, since the writer stores the last change's artifacts.
        others = await settlements(self._runtime, after) if after.repeat_of and after.result else []
        if not (conflicts := await self._runtime.writer.commit(others + changes, cancel)):
            self.note_stored(changes[-1])
            if after.result and after.result.is_unknown:
                _warn_of_unknown(after)
        elif isinstance(stored := conflicts.get(after.key), ToolSwitch):
            if known == switches.changes:  # Otherwise the start is tried again.
                switches.learn(after.tool_name, after.key.scope, stored)
        elif isinstance(stored, Precedents):
            self.precedents = stored
        elif isinstance(stored, Status):
            self._adopt(stored, None)
        else:
            assert others, "a stored, unfinished call meets no other conflict"
        return not conflicts

    def _adopt(self, status: Status, own_step: Change | None) -> None:
        before = self.status
        if status.revision >= before.revision:  # A later one may have been announced meanwhile.
            reason = self._cancel_reason
            self.status = status if reason is None else steps.request_cancel(status, reason)
        self._on_change(own_step)
        if self.status.approval != before.approval:
            for follower in tuple(self.followers):
                follower(self.status, False)

    def _announce_write(self) -> None:
        if self._next_write:
            self._next_write.set_result(None)
            self._next_write = None


def _warn_of_unknown(status: Status) -> None:
    _log.warning(
        "the outcome of %s to %r in the scope %r is unknown; its idempotency key is %s",
        *(status.key, status.tool_name, status.key.scope, status.idempotency_key),
    )
