"""Waits for recorded calls to end, or to pause for approval.

A caller may wait for long, so only summaries are held meanwhile, and nothing is left once it goes.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from itertools import islice

from toolkernel import CallState, EventKind, KernelError, UnavailableError
from toolkernel._shared.events import TERMINAL_KINDS
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.errors import StoreError
from toolkernel_server.events.feed import Feed
from toolkernel_server.kernel.registry import ActiveCalls
from toolkernel_server.kernel.runner import Follower
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.store.protocol import Filter

_STEPS = TERMINAL_KINDS | {EventKind.APPROVAL_REQUESTED, EventKind.APPROVAL_DECIDED}

_Ready = list[tuple[int, CallRecord]]


class Waiting:
    def __init__(self, runtime: Runtime, active: ActiveCalls, feed: Feed) -> None:
        self._runtime = runtime
        self._active = active
        self._feed = feed

    async def for_one(
        self,
        record: CallRecord,
        through_approvals: bool,
        on_approval: Callable[[CallRecord], None] | None = None,
    ) -> CallRecord:
        """Wait for one call. If `record` is a summary, so may the records that follow be."""
        if record.result:
            return record
        answer: asyncio.Future[CallRecord] = self._runtime.loop.create_future()
        follower = partial(_answer, answer, record, through_approvals, on_approval)
        unsubscribe = self.follow(record, follower)
        try:
            record = await answer
        finally:
            unsubscribe()
        if record.result is None and (through_approvals or not _is_paused(record)):
            raise _left_behind(record)
        return record

    async def for_many(
        self, records: Sequence[CallRecord], through_approvals: bool
    ) -> AsyncGenerator[_Ready, None]:
        """Yield the calls' positions and records, or summaries, in groups as they become ready."""
        unfinished = dict(enumerate(records))
        paused: set[int] = set()
        ready: _Ready = []
        left: list[CallRecord] = []
        changed = asyncio.Event()

        def take(index: int, latest: CallRecord, last: bool) -> None:
            (paused.add if _is_paused(latest) else paused.discard)(index)
            if not last:
                unfinished[index] = latest.summary()
            elif latest.result:
                ready.append((index, latest))
            else:
                left.append(latest.summary())
            if last:
                del unfinished[index]
                paused.discard(index)
            changed.set()

        subscriptions = [self.follow(each, partial(take, n)) for n, each in enumerate(records)]
        unsent = set(range(len(records)))
        try:
            while unsent:
                await changed.wait()
                changed.clear()
                if paused and not through_approvals:
                    ready += [(index, unfinished[index]) for index in _held_up(unfinished, paused)]
                group = {index: record for index, record in ready if index in unsent}
                ready.clear()
                unsent -= group.keys()
                if group:
                    yield list(group.items())
                if left and unsent and unsent.isdisjoint(unfinished) and not ready:
                    raise _left_behind(left[0])
        finally:
            for unsubscribe in subscriptions:
                unsubscribe()

    def follow(self, record: CallRecord, follower: Follower) -> Callable[[], object]:
        """Tell the follower how the call stands, and then of its steps. Return how to stop that."""
        if record.result:
            follower(record, True)
            return _do_nothing
        if live := self._active.calls.get(record.key):
            followers = live.followers  # Holding the call itself would keep its last record alive.
            followers[follower] = None
            follower(live.record, False)
            return partial(followers.pop, follower, None)
        return asyncio.create_task(self._follow_in_the_log(record, follower)).cancel

    async def _follow_in_the_log(self, record: CallRecord, follower: Follower) -> None:
        """Follow a call that has just ended, or that another server owns."""
        key = record.key
        steps = Filter(session_id=key.session_id, call_id=key.id, kinds=_STEPS)
        with suppress(StoreError, KernelError):
            async with aclosing(self._feed.watch(key.scope, steps, None, False)) as batches:
                async for _ in batches:  # An event is only a cue to read the present record.
                    stored = await self._runtime.store.get(key, whole=False)
                    record = stored or record
                    if not stored or record.result or self._runtime.draining:
                        break
                    follower(record, False)
        follower(record, True)


def _do_nothing() -> None:
    pass


def _answer(
    answer: asyncio.Future[CallRecord],
    sent: CallRecord,
    through_approvals: bool,
    on_approval: Callable[[CallRecord], None] | None,
    latest: CallRecord,
    last: bool,
) -> None:
    if answer.done():
        return
    if last or (not through_approvals and _is_paused(latest)):
        answer.set_result(latest.with_request_of(sent))
    elif on_approval and latest.call.approval and not latest.result:
        on_approval(latest.with_request_of(sent))


def _is_paused(record: CallRecord) -> bool:
    return record.call.state is CallState.AWAITING_APPROVAL and record.cancel_reason is None


def _held_up(unfinished: dict[int, CallRecord], paused: set[int]) -> set[int]:
    """Return the paused calls, or all the calls if the paused ones fill their batch's slots."""
    options = unfinished[min(paused)].options.batch
    slots = options.max_concurrency if options else 0
    blocked = slots and all(index in paused for index in islice(unfinished, slots))
    return set(unfinished) if blocked else paused


def _left_behind(record: CallRecord) -> UnavailableError:
    return UnavailableError(f"it is no longer working on {record.key}; send the call again")
