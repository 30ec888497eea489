"""Waits for recorded calls to end, or to pause for approval."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from functools import partial
from itertools import islice

from toolkernel import CallState, UnavailableError
from toolkernel_server.kernel.live import Follower
from toolkernel_server.kernel.roster import Roster
from toolkernel_server.model.records import CallKey, CallRecord

_Ready = list[tuple[int, CallRecord]]


class Waiting:
    def __init__(self, roster: Roster, read: Callable[[CallKey], Awaitable[CallRecord]]) -> None:
        self._roster = roster
        self._read = read

    async def for_one(self, record: CallRecord, through_approvals: bool) -> CallRecord:
        if record.result:
            return record
        answer: asyncio.Future[CallRecord] = asyncio.get_running_loop().create_future()

        def take(latest: CallRecord, last: bool) -> None:
            if (last or (not through_approvals and _is_paused(latest))) and not answer.done():
                answer.set_result(latest)

        await self._follow(record, take)
        record = await answer
        if record.result is None and (through_approvals or not _is_paused(record)):
            raise _left_behind(record)
        return record

    async def for_many(
        self, records: Sequence[CallRecord], through_approvals: bool
    ) -> AsyncGenerator[_Ready, None]:
        """The calls' positions and records, in groups as they become ready."""
        unfinished = dict(enumerate(records))
        paused: set[int] = set()
        ready: _Ready = []
        left: list[CallRecord] = []
        stirred = asyncio.Event()

        def take(index: int, latest: CallRecord, last: bool) -> None:
            (paused.add if _is_paused(latest) else paused.discard)(index)
            if not last:
                unfinished[index] = latest
            elif latest.result:
                ready.append((index, latest))
            else:
                left.append(latest)
            if last:
                del unfinished[index]
                paused.discard(index)
            stirred.set()

        for index, record in enumerate(records):
            await self._follow(record, partial(take, index))
        unsent = set(range(len(records)))
        while unsent:
            await stirred.wait()
            stirred.clear()
            if paused and not through_approvals:
                ready += [(index, unfinished[index]) for index in _held_up(unfinished, paused)]
            group = {index: record for index, record in ready if index in unsent}
            ready.clear()
            unsent -= group.keys()
            if group:
                yield list(group.items())
            if left and unsent and unsent.isdisjoint(unfinished) and not ready:
                raise _left_behind(left[0])

    async def _follow(self, record: CallRecord, follower: Follower) -> None:
        """Tell the follower how the call stands now, and then of its steps."""
        if record.result:
            follower(record, True)
        elif live := self._roster.calls.get(record.key):
            live.followers.append(follower)
            follower(live.record, False)
        else:
            follower(await self._read(record.key), True)


def _is_paused(record: CallRecord) -> bool:
    return record.call.state is CallState.AWAITING_APPROVAL and record.cancel_reason is None


def _held_up(unfinished: dict[int, CallRecord], paused: set[int]) -> set[int]:
    """The paused calls and, if those fill every seat of their batch, all that are behind them."""
    terms = unfinished[min(paused)].terms.batch
    seats = terms.max_concurrency if terms else 0
    blocked = seats and all(index in paused for index in islice(unfinished, seats))
    return set(unfinished) if blocked else paused


def _left_behind(record: CallRecord) -> UnavailableError:
    return UnavailableError(f"it is shutting down, and leaves {record.key} to the next server")
