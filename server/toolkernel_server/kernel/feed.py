"""Streams the log to watchers: from memory while they keep up, and from the store when not."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from toolkernel import Event, Refusal, RefusedError, ToolFinished, UnavailableError
from toolkernel_server.model.settings import KIB, MIB
from toolkernel_server.store.protocol import EventPage, Filter, Store

_HEARTBEAT = 10.0
_TAIL_BYTES = 2 * MIB
_EVENT_OVERHEAD_BYTES = KIB


class Stretch(NamedTuple):
    events: list[Event]
    cursor: int
    """Every matching event up to here has been given."""


class _Tail:
    """The events that one watcher has yet to take. Past its bound it forgets them all."""

    def __init__(self, filter: Filter) -> None:
        self.events: list[Event] = []
        self.overflowed = False
        self.stirred = asyncio.Event()
        self._filter = filter
        self._bytes = 0

    def offer(self, event: Event) -> None:
        if self.overflowed or not self._filter.passes(event):
            return
        self.events.append(event)
        self._bytes += _weight(event)
        if self._bytes > _TAIL_BYTES:
            self.events, self.overflowed = [], True
        self.stirred.set()

    def take(self, after: int) -> list[Event]:
        events, self.events, self._bytes = self.events, [], 0
        self.stirred.clear()
        return [event for event in events if event.sequence > after]


def _weight(event: Event) -> int:
    size = _EVENT_OVERHEAD_BYTES + len(event.call.input_json) + len(event.context.assistant_message)
    if isinstance(event, ToolFinished):
        result = event.result
        size += len(result.output_json) + len(result.content)
        size += sum([len(media.data) for media in result.media])
    return size


class Feed:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._heads: dict[str, int] = {}
        # By scope, then by session, so that an event costs nothing for others' sessions.
        self._tails: dict[str, dict[str, set[_Tail]]] = {}
        self._closed = False

    def logged(self, scope: str, head: int, events: Iterable[Event]) -> None:
        self._heads[scope] = head
        if by_session := self._tails.get(scope):
            for event in events:
                for session in {"", event.call.session_id}:
                    for tail in by_session.get(session, ()):
                        tail.offer(event)

    def close(self) -> None:
        self._closed = True
        for by_session in self._tails.values():
            for tails in by_session.values():
                for tail in tails:
                    tail.stirred.set()

    async def watch(
        self, scope: str, filter: Filter, after: int | None, stop_at_end: bool
    ) -> AsyncGenerator[Stretch, None]:
        start = await self._store.read_events(scope, filter, None)
        cursor = start.head if after is None else after
        if cursor > start.head:
            message = f"sequence {cursor} is past the end of the log, which is {start.head}"
            raise RefusedError(Refusal.OUT_OF_RANGE, message)
        # Whoever asks for all that is kept has missed nothing that was pruned before.
        forgiven = start.pruned_through if after == 0 else 0
        _check_kept(start, max(cursor, forgiven))
        yield Stretch([], cursor)

        while not stop_at_end or cursor < start.head:
            # Subscribed before the read, so that nothing falls between the two.
            with self._subscribe(scope, filter) as tail:
                page = await self._store.read_events(scope, filter, cursor)
                _check_kept(page, max(cursor, forgiven))
                end = min(page.cursor, start.head) if stop_at_end else page.cursor
                if end > cursor:
                    yield Stretch([event for event in page.events if event.sequence <= end], end)
                    cursor = end
                if not stop_at_end and cursor >= page.head:
                    while stretch := await self._next_live(scope, tail, cursor):
                        yield stretch
                        cursor = stretch.cursor

    async def _next_live(self, scope: str, tail: _Tail, cursor: int) -> Stretch | None:
        """None once the watcher has fallen behind."""
        due = time.monotonic() + _HEARTBEAT
        while not tail.overflowed:
            events = tail.take(cursor)
            if events or time.monotonic() >= due:
                return Stretch(events, max(cursor, self._heads.get(scope, 0)))
            if self._closed:
                raise UnavailableError("it is shutting down")
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    await tail.stirred.wait()
        return None

    @contextmanager
    def _subscribe(self, scope: str, filter: Filter) -> Iterator[_Tail]:
        tail = _Tail(filter)
        by_session = self._tails.setdefault(scope, {})
        by_session.setdefault(filter.session_id, set()).add(tail)
        try:
            yield tail
        finally:
            by_session[filter.session_id].discard(tail)
            if not by_session[filter.session_id]:
                del by_session[filter.session_id]


def _check_kept(page: EventPage, cursor: int) -> None:
    if cursor < page.pruned_through:
        message = f"events up to sequence {page.pruned_through} were pruned; start from ListCalls"
        raise RefusedError(Refusal.OUT_OF_RANGE, message)
