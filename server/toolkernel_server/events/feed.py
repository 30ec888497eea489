"""Streams the log to watchers: from memory while they keep up, and from the store when not.

Each scope has a log of events with rising sequence numbers. A watcher has a cursor, the sequence up
to which it has been given every event that matches its filter. It first reads pages from the store.
When it reaches the end of the log it goes live: each commit's events are put in its buffer, and it
takes them from there with no read. If the buffer grows past its bound, the buffer is dropped and
the watcher goes back to the store, from its cursor.

This server's own commits arrive through `Feed.logged`. Another replica's do not, so when one may
have committed, or `logged` shows a gap, one read of the store fills all of the scope's buffers.

These invariants hold:

- The store is the truth. A buffer holds only committed events, so dropping one loses nothing.
- A cursor never goes back, and events at or before it are discarded. So a watcher gets each event
  once and in order, even if the event is both in a page and in its buffer.
- A watcher's buffer exists before it reads a page, so no commit falls between the two.
- `_ScopeWatchers.head` never passes an event that has not been offered to the scope's buffers.
- A writer never waits for a watcher, and a slow watcher holds one bounded buffer and one page.
  A scope's buffers are also bounded together, and so is the work of filling them from one commit.
- A watcher that would miss an event gets OUT_OF_RANGE, never a silent gap.

The events are not masked here. `api.visibility` does that.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from toolkernel import Refusal, RefusedError, UnavailableError
from toolkernel_server.calls.records import LoggedEvent, reply_size
from toolkernel_server.concurrency.coalescing import CoalescingTask
from toolkernel_server.errors import StoreError
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.protocol import EventPage, Store
from toolkernel_server.units import KIB, MIB

_HEARTBEAT = 10.0
_MAX_BUFFER_BYTES = 2 * MIB
_EVENT_OVERHEAD_BYTES = KIB
# A buffer that is not emptied while its scope logs this much, or at most twice this, is dropped.
_SWEEP_EVERY_BYTES = 16 * MIB
# One commit makes this many offers of an event to a buffer. The store serves the other watchers.
_MAX_OFFERS = 100_000
# Sending a message costs more than the events in it do. So after a burst, a watcher's messages are
# spaced by an interval that grows with the number of watchers in its scope, and each holds more.
_BURST = 4
_INTERVAL_PER_WATCHER, _MAX_INTERVAL = 0.0025, 0.25


class EventBatch(NamedTuple):
    events: list[LoggedEvent]
    cursor: int
    """Every matching event up to here has been given."""
    own_bytes: int = 0
    """A page from the store takes this much memory. Live events are shared between watchers."""


class _WatcherBuffer:
    """The events that one watcher has yet to take. Past its bound it forgets them all."""

    def __init__(self, filter: Filter) -> None:
        self.events: list[LoggedEvent] = []
        self.overflowed = False
        self.is_heartbeat_due = False
        self._was_swept = False
        self.changed = asyncio.Event()
        self._filter = filter
        self._bytes = 0
        self._budget_full_at = 0.0

    def offer(self, event: LoggedEvent, weight: int) -> None:
        if self.overflowed or not self._filter.passes(event):
            return
        self.events.append(event)
        self._bytes += weight
        if self._bytes > _MAX_BUFFER_BYTES:
            self.overflow()
        self.changed.set()

    def overflow(self) -> None:
        self.events, self.overflowed = [], True
        self.changed.set()

    def sweep(self) -> None:
        """Drop events that have lain here since the last sweep."""
        if self._was_swept:
            self.overflow()
        self._was_swept = bool(self.events)

    async def throttle(self, watchers: int) -> None:
        seconds = min(watchers * _INTERVAL_PER_WATCHER, _MAX_INTERVAL)
        moment = asyncio.get_running_loop().time()
        self._budget_full_at = min(
            max(self._budget_full_at, moment) + seconds, moment + _BURST * seconds
        )
        if self._budget_full_at - moment > (_BURST - 0.5) * seconds:
            # The watchers wake at the same instant, so that their messages are sent together.
            await asyncio.sleep(seconds - moment % seconds)

    def take(self, after: int) -> list[LoggedEvent]:
        events, self.events, self._bytes = self.events, [], 0
        self._was_swept = False
        self.changed.clear()
        return [event for event in events if event.sequence > after]


def _weight(event: LoggedEvent) -> int:
    return _EVENT_OVERHEAD_BYTES + reply_size(event.request, event.view.result)


class _ScopeWatchers:
    """A scope's watchers. One read of what other servers wrote serves them all."""

    def __init__(self, store: Store, scope: str, head: int) -> None:
        self.head = head
        """The buffers have been offered every event up to this sequence."""
        # The key is the watched session, or "" for all, so an event skips other sessions' watchers.
        self.buffers: dict[str, dict[_WatcherBuffer, None]] = {}
        self.size = 0
        self.catching_up = CoalescingTask(self._catch_up)
        self._store = store
        self._scope = scope
        self._unswept_bytes = 0

    def offer(self, events: Iterable[LoggedEvent], head: int) -> None:
        offers, passed_over = 0, set()
        for event in (each for each in events if each.sequence > self.head):
            self._unswept_bytes += (weight := _weight(event))
            for session in {"", event.request.key.session_id} & self.buffers.keys():
                if offers > _MAX_OFFERS:
                    passed_over.add(session)
                    continue
                offers += len(self.buffers[session])
                for buffer in self.buffers[session]:
                    buffer.offer(event, weight)
        for buffer in (each for session in passed_over for each in self.buffers[session]):
            buffer.overflow()
        if self._unswept_bytes > _SWEEP_EVERY_BYTES:
            self._unswept_bytes = 0
            for buffer in self.all_buffers():
                buffer.sweep()
        self.head = max(self.head, head)

    def all_buffers(self) -> list[_WatcherBuffer]:
        return [buffer for buffers in self.buffers.values() for buffer in buffers]

    async def _catch_up(self) -> None:
        page = None
        with suppress(StoreError):
            page = await self._store.read_events(self._scope, Filter(), self.head)
        # Each watcher then reads for itself, and gets the error.
        for buffer in self.all_buffers() if not page or self.head < page.oldest_cursor else ():
            buffer.overflow()
        if page:
            self.offer(page.events, page.cursor)
            if page.cursor < page.head:
                self.catching_up.ask()


class Feed:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watchers: dict[str, _ScopeWatchers] = {}
        self._closed = False

    def logged(
        self, scope: str, after: int, head: int, events: Iterable[LoggedEvent] | None
    ) -> None:
        """Take the events of a commit that moved the scope's log from `after` to `head`."""
        if watchers := self._watchers.get(scope):
            if events is not None and after <= watchers.head:
                watchers.offer(events, head)
            else:
                watchers.catching_up.ask()

    def on_other_writes(self) -> None:
        for watchers in self._watchers.values():
            watchers.catching_up.ask()

    def beat(self) -> None:
        """Have every live watcher get a heartbeat now."""
        for watchers in self._watchers.values():
            for buffer in watchers.all_buffers():
                buffer.is_heartbeat_due = True
                buffer.changed.set()

    def close(self) -> None:
        self._closed = True
        for watchers in self._watchers.values():
            for buffer in watchers.all_buffers():
                buffer.changed.set()

    async def watch(
        self, scope: str, filter: Filter, after: int | None, stop_at_end: bool
    ) -> AsyncGenerator[EventBatch, None]:
        start = await self._store.read_events(scope, filter, None)
        cursor = start.head if after is None else after
        if cursor > start.head:
            message = f"sequence {cursor} is past the end of the log, which is {start.head}"
            raise RefusedError(Refusal.OUT_OF_RANGE, message)
        # A cursor of 0 asks for whatever is still kept, so earlier pruning is no gap for it.
        kept_from = start.oldest_cursor if after == 0 else 0
        _check_kept(start, max(cursor, kept_from))
        yield EventBatch([], cursor)

        while not stop_at_end or cursor < start.head:
            # We subscribe before we read, so that no commit falls between the two.
            with self._subscribe(scope, filter, start.head) as buffer:
                page = await self._store.read_events(scope, filter, cursor)
                _check_kept(page, max(cursor, kept_from))
                events, page = page.events, page._replace(events=[])
                start = start if stop_at_end else page
                end = min(page.cursor, start.head) if stop_at_end else page.cursor
                if end > cursor:
                    events = [event for event in events if event.sequence <= end]
                    yield EventBatch(events, end, sum(map(_weight, events)))
                    cursor = end
                del events  # An idle watcher holds none.
                if not stop_at_end and cursor >= page.head:
                    while batch := await self._next_live(scope, buffer, cursor):
                        yield batch
                        cursor = batch.cursor
                        del batch
                        await buffer.throttle(self._watchers[scope].size)

    async def _next_live(
        self, scope: str, buffer: _WatcherBuffer, cursor: int
    ) -> EventBatch | None:
        """Return new events, or none as a heartbeat. Return None if the buffer has overflowed."""
        now = asyncio.get_running_loop().time
        due = now() + _HEARTBEAT
        while not buffer.overflowed:
            events = buffer.take(cursor)
            if events or buffer.is_heartbeat_due or now() >= due:
                buffer.is_heartbeat_due = False
                return EventBatch(events, max(cursor, self._watchers[scope].head))
            if self._closed:
                raise UnavailableError("it is shutting down")
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due):
                    await buffer.changed.wait()
        return None

    @contextmanager
    def _subscribe(self, scope: str, filter: Filter, head: int) -> Iterator[_WatcherBuffer]:
        buffer = _WatcherBuffer(filter)
        watchers = self._watchers.setdefault(scope, _ScopeWatchers(self._store, scope, head))
        watchers.buffers.setdefault(filter.session_id, {})[buffer] = None
        watchers.size += 1
        try:
            yield buffer
        finally:
            watchers.size -= 1
            del watchers.buffers[filter.session_id][buffer]
            if not watchers.buffers[filter.session_id]:
                del watchers.buffers[filter.session_id]
            if not watchers.buffers:
                del self._watchers[scope]


def _check_kept(page: EventPage, cursor: int) -> None:
    if cursor < page.oldest_cursor:
        message = (
            f"events up to sequence {page.oldest_cursor} were pruned, or lost when the store was "
            "restored; start from ListCalls"
        )
        raise RefusedError(Refusal.OUT_OF_RANGE, message)
