"""Waits for recorded calls to end, or to pause for approval.

A caller may wait for long, so only statuses are held meanwhile, and nothing is left once it goes.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from itertools import islice

from toolkernel import EventKind, KernelError, UnavailableError
from toolkernel._shared.events import TERMINAL_KINDS
from toolkernel_server.calls.status import Status
from toolkernel_server.errors import StoreError
from toolkernel_server.events.feed import Feed
from toolkernel_server.kernel.registry import Registry
from toolkernel_server.kernel.runtime import Follower, Runtime
from toolkernel_server.store.filters import Filter

_STEPS = TERMINAL_KINDS | {EventKind.APPROVAL_REQUESTED, EventKind.APPROVAL_DECIDED}

_Ready = list[tuple[int, Status]]


class Waiting:
    def __init__(self, runtime: Runtime, registry: Registry, feed: Feed) -> None:
        self._runtime = runtime
        self._registry = registry
        self._feed = feed

    async def for_one(
        self,
        status: Status,
        through_approvals: bool,
        on_approval: Callable[[Status], None] | None = None,
    ) -> Status:
        if status.result:
            return status
        answer: asyncio.Future[Status] = self._runtime.loop.create_future()
        follower = partial(_answer, answer, through_approvals, on_approval)
        unsubscribe = self.follow(status, follower)
        try:
            status = await answer
        finally:
            unsubscribe()
        if status.result is None and (through_approvals or not status.is_paused):
            raise _left_behind(status)
        return status

    async def for_many(
        self, statuses: Sequence[Status], through_approvals: bool
    ) -> AsyncGenerator[_Ready, None]:
        """Yield the calls' positions and statuses, in groups as they become ready."""
        unfinished = dict(enumerate(statuses))
        paused: set[int] = set()
        ready: _Ready = []
        left: list[Status] = []
        changed = asyncio.Event()

        def take(index: int, latest: Status, last: bool) -> None:
            (paused.add if latest.is_paused else paused.discard)(index)
            if not last:
                unfinished[index] = latest
            elif latest.result:
                ready.append((index, latest))
            else:
                left.append(latest)
            if last:
                del unfinished[index]
                paused.discard(index)
            changed.set()

        subscriptions = [self.follow(each, partial(take, n)) for n, each in enumerate(statuses)]
        unsent = set(range(len(statuses)))
        try:
            while unsent:
                await changed.wait()
                changed.clear()
                if paused and not through_approvals:
                    ready += [(index, unfinished[index]) for index in _held_up(unfinished, paused)]
                group = {index: status for index, status in ready if index in unsent}
                ready.clear()
                unsent -= group.keys()
                if group:
                    yield list(group.items())
                if left and unsent and unsent.isdisjoint(unfinished) and not ready:
                    raise _left_behind(left[0])
        finally:
            for unsubscribe in subscriptions:
                unsubscribe()

    def follow(self, status: Status, follower: Follower) -> Callable[[], object]:
        """Tell the follower how the call stands, and then of its steps. Return how to stop that."""
        if status.result:
            follower(status, True)
            return _do_nothing
        if runner := self._registry.runners.get(status.key):
            followers = runner.journal.followers  # Holding the runner would keep it alive.
            followers[follower] = None
            follower(runner.status, False)
            return partial(followers.pop, follower, None)
        return asyncio.create_task(self._follow_in_the_log(status, follower)).cancel

    async def _follow_in_the_log(self, status: Status, follower: Follower) -> None:
        """Follow a call that has just ended, or that another server owns."""
        key = status.key
        steps = Filter(session_id=key.session_id, call_id=key.id, kinds=_STEPS)
        with suppress(StoreError, KernelError):
            async with aclosing(self._feed.watch(key.scope, steps, None, False)) as batches:
                async for _ in batches:  # An event is only a cue to read the present status.
                    stored = await self._runtime.store.status(key)
                    status = stored or status
                    if not stored or status.result or self._runtime.draining:
                        break
                    follower(status, False)
        follower(status, True)


def _do_nothing() -> None:
    pass


def _answer(
    answer: asyncio.Future[Status],
    through_approvals: bool,
    on_approval: Callable[[Status], None] | None,
    latest: Status,
    last: bool,
) -> None:
    if answer.done():
        return
    if last or (not through_approvals and latest.is_paused):
        answer.set_result(latest)
    elif on_approval and latest.approval and not latest.result:
        on_approval(latest)


def _held_up(unfinished: dict[int, Status], paused: set[int]) -> set[int]:
    """Return the paused calls, or all the calls if the paused ones fill their batch's slots."""
    options = unfinished[min(paused)].batch
    slots = options.max_concurrency if options else 0
    blocked = slots and all(index in paused for index in islice(unfinished, slots))
    return set(unfinished) if blocked else paused


def _left_behind(status: Status) -> UnavailableError:
    return UnavailableError(f"it is no longer working on {status.key}; send the call again")
