"""The store on a SQL database. One thread commits writes in groups, and a few others read."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from functools import partial
from itertools import starmap
from operator import attrgetter

from toolkernel import ModelView, TurnPage
from toolkernel_server.calls.chunks import Chunk
from toolkernel_server.calls.records import Blob, CallRecord, Change, LoggedEvent
from toolkernel_server.calls.repeats import Precedents, Terms
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import Status
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.protocol import (
    ArtifactChunk,
    Backlog,
    CallListing,
    Cancellation,
    CancelTarget,
    Claim,
    Conflicts,
    Count,
    EventPage,
    InputHead,
    Retention,
    StoreListener,
)
from toolkernel_server.store.sql import (
    artifacts,
    callers,
    cancels,
    listing,
    ownership,
    precedents,
    pruning,
    queries,
    salts,
    turns,
    views,
)
from toolkernel_server.store.sql.changes import Log
from toolkernel_server.store.sql.committer import ROW_WEIGHT, Committer, Job
from toolkernel_server.store.sql.database import Database, Sql
from toolkernel_server.store.sql.erasures import SqlErasureStore
from toolkernel_server.store.sql.index import SqlIndexStore
from toolkernel_server.store.sql.readers import NO_SCOPE, Readers
from toolkernel_server.store.sql.runs import SqlRunStore
from toolkernel_server.store.sql.switches import SqlSwitchStore
from toolkernel_server.store.sql.webhooks import SqlWebhookStore
from toolkernel_server.units import MIB

_CLOSE_TIMEOUT = 5.0


class SqlStore:
    def __init__(self, database: Database) -> None:
        self.listeners: list[StoreListener] = []
        self.is_shared = database.is_shared
        self._database = database
        self._committer = Committer(database, self._announce)
        self._readers = Readers(database)
        self._read = self._readers.read
        self._new_events: Counter[str] = Counter()
        self._clock_readings: pruning.ClockReadings | None = None
        self.runs = SqlRunStore(database, self._committer, self._readers, self._announce_cancel)
        self.switches = SqlSwitchStore(self._committer, self._readers)
        self.erasures = SqlErasureStore(database, self._committer, self._readers)
        self.index = SqlIndexStore(self._committer, self._readers)
        self.webhooks = SqlWebhookStore(database, self._committer, self._readers)

    def listen(self, listener: StoreListener) -> None:
        self.listeners.append(listener)

    def owns(self, status: Status) -> bool:
        return not self.is_shared or status.owner in (0, self._database.epoch)

    def write(
        self,
        changes: Sequence[Change],
        cancel: Cancellation | None = None,
        *,
        notify_owner: bool = False,
    ) -> asyncio.Future[Conflicts]:
        if cancel is None:
            return self._committer.write(changes, notify_owner=notify_owner)
        job = self._cancel_job(changes[0].status.key.scope, cancel)
        return self._committer.write(changes, job, notify_owner=True)

    async def cancel(self, scope: str, targets: Sequence[CancelTarget], reason: str) -> int:
        job = self._cancel_job(scope, Cancellation(targets, reason))
        weight = len(targets) * ROW_WEIGHT
        return len(await self._committer.run(scope, *job, notify_owner=True, weight=weight))

    async def note_loss(self, keys: Sequence[CallKey], at: datetime) -> None:
        job = partial(callers.note_loss, keys=keys, at=at)
        await self._committer.run(keys[0].scope, job, weight=len(keys) * ROW_WEIGHT)

    async def note_return(self, keys: Sequence[CallKey], is_waiting: bool) -> None:
        job = partial(callers.note_return, keys=keys, is_waiting=is_waiting)
        await self._committer.run(keys[0].scope, job, weight=len(keys) * ROW_WEIGHT)

    async def precedents(self, status: Status, terms: Terms, now: datetime) -> Precedents:
        [found] = await self._read(status.key.scope, precedents.find, [(status, terms)], now)
        return found

    async def salt(self, proposal: str) -> str:
        # The read comes first, so that a server can start on a store that cannot commit.
        while not (salt := await self._read(NO_SCOPE, salts.read)):
            await self._committer.run(NO_SCOPE, partial(salts.propose, salt=proposal))
        return salt

    async def put_artifact(self, owner: CallKey, blob: Blob) -> None:
        # Each chunk has a commit of its own, so that a large output holds nobody up for long.
        size = len(blob[1])
        for start in artifacts.chunk_starts(size):
            job = partial(artifacts.put_chunk, owner=owner, blob=blob, start=start)
            await self._committer.run(owner.scope, job, weight=min(size, MIB))

    async def put_output(self, owner: CallKey, attempt: int, chunk: Chunk) -> None:
        job = partial(artifacts.put_output, owner=owner, attempt=attempt, chunk=chunk)
        await self._committer.run(owner.scope, job, weight=chunk.end - chunk.start + ROW_WEIGHT)

    async def put_view(
        self, scope: str, session_id: str, view: ModelView, data: bytes
    ) -> ModelView:
        return await self._committer.run(
            scope, lambda sql: views.put(sql, scope, session_id, view, data), weight=len(data)
        )

    async def probe(self) -> None:
        await self._committer.run(NO_SCOPE, ownership.touch)

    async def prune(self, retention: Retention) -> None:
        if (
            self._clock_readings is None
        ):  # A job, so that it comes before this server's first write.
            self._clock_readings = await self._committer.run(NO_SCOPE, pruning.ClockReadings)
        clock = await self._committer.run(NO_SCOPE, attrgetter("clock"))
        ages = self._clock_readings.ages(clock, retention)
        scopes = deque([NO_SCOPE, *await self._read(NO_SCOPE, pruning.scopes_to_prune, ages)])
        self._new_events.clear()
        while scopes:
            new = self._new_events.pop(scope := scopes.popleft(), 0)
            job = partial(pruning.prune, scope=scope, ages=ages, new_events=new)
            if await self._committer.run(scope, job):
                scopes.append(scope)
                await asyncio.sleep(pruning.PAUSE_BETWEEN_STEPS)

    async def orphans(self) -> AsyncIterator[Claim]:
        for scope in await self._read(NO_SCOPE, ownership.scopes_with_orphans, "calls"):
            yield await self._committer.run(scope, partial(self._claim, scope))

    async def take_waiting(self, keys: Sequence[CallKey]) -> Claim:
        return await self._committer.run(
            keys[0].scope,
            lambda sql: ownership.take_waiting(sql, keys, self._database.epoch),
            notify_owner=True,
        )

    async def revisions(self) -> dict[CallKey, int]:
        return await self._read(NO_SCOPE, ownership.revisions, self._database.epoch)

    async def get(self, key: CallKey) -> CallRecord | None:
        return await self._read(key.scope, queries.get, key)

    async def status(self, key: CallKey) -> Status | None:
        return await self._read(key.scope, queries.status, key)

    async def ended_calls(self, scope: str, session_id: str, ids: Sequence[str]) -> list[Status]:
        return await self._read(scope, queries.ended_calls, scope, session_id, ids)

    async def list_calls(
        self, scope: str, filter: Filter, beyond: int | None, limit: int
    ) -> CallListing:
        return await self._read(scope, listing.list_calls, scope, filter, beyond, limit)

    async def count_calls(self, scope: str, filter: Filter) -> Count:
        return await self._read(scope, listing.count_calls, scope, filter)

    async def list_turns(
        self, scope: str, session_id: str, start: int, limit: int, *, is_upwards: bool
    ) -> TurnPage:
        return await self._read(scope, turns.page, (scope, session_id), start, limit, is_upwards)

    async def input_heads(self, scope: str, positions: Sequence[int]) -> dict[int, InputHead]:
        return await self._read(scope, listing.input_heads, scope, positions)

    async def list_views(
        self, scope: str, session_id: str, part: str, after: tuple[int, str], limit: int
    ) -> list[ModelView]:
        return await self._read(scope, views.page, scope, session_id, part, after, limit)

    async def scopes(self) -> list[str]:
        return await self._read(NO_SCOPE, pruning.scopes)

    async def backlog(self, scope: str = NO_SCOPE) -> Backlog:
        return await self._read(scope, queries.backlog, scope)

    async def read_events(self, scope: str, filter: Filter, after: int | None) -> EventPage:
        return await self._read(scope, queries.read_events, scope, filter, after)

    async def read_artifact(self, scope: str, id: str, offset: int) -> ArtifactChunk | None:
        return await self._read(scope, queries.read_artifact, scope, id, offset)

    async def read_output(self, key: CallKey, attempt: int, offset: int | None) -> Chunk | None:
        return await self._read(key.scope, queries.read_output, key, attempt, offset)

    async def aclose(self) -> None:
        await self._committer.close(_CLOSE_TIMEOUT)
        self._readers.close()
        await asyncio.to_thread(self._database.close)

    def _cancel_job(self, scope: str, request: Cancellation) -> Job:
        run = partial(cancels.cancel, scope=scope, request=request)
        return Job(run, partial(self._announce_cancel, request.reason))

    def _announce_cancel(self, reason: str, keys: list[CallKey]) -> None:
        for listener in self.listeners:
            listener.cancel_requested(keys, reason)

    def _claim(self, scope: str, sql: Sql) -> Claim:
        return ownership.claim(
            sql, scope, self._database.epoch if self._database.is_shared else None
        )

    def _announce(self, log: Log) -> None:
        for scope, entries in log.items():
            self._new_events[scope] += len(entries)
            is_whole = all(change.request for _, change in entries)
            for listener in self.listeners:
                events = starmap(_logged_event, entries) if is_whole else None
                listener.logged(scope, entries[0][0] - 1, entries[-1][0], events)


def _logged_event(sequence: int, change: Change) -> LoggedEvent:
    assert change.kind and change.request
    view, request = CallRecord(change.status, change.request).view(), change.request
    return LoggedEvent(
        sequence, change.kind, change.at, request, view, change.note, change.fraction
    )
