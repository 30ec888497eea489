"""Writes go through one thread, in groups, and reads through a few others."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from toolkernel import ModelView
from toolkernel_server.model.masking import event_of
from toolkernel_server.model.records import Blob, CallKey, CallRecord, Change
from toolkernel_server.store.protocol import (
    ArtifactChunk,
    CallListing,
    CancelTarget,
    Conflicts,
    EventPage,
    Filter,
    StoreError,
    StoreListener,
)
from toolkernel_server.store.sql import ownership, pruning, queries, upkeep, views
from toolkernel_server.store.sql.changes import Log
from toolkernel_server.store.sql.committer import Committer
from toolkernel_server.store.sql.database import Database, Sql
from toolkernel_server.store.sql.runs import SqlRunStore

_P = ParamSpec("_P")
_T = TypeVar("_T")

_READERS = 3
_CLOSE_PATIENCE = 5.0
_NO_SCOPE = ""
_REST_BETWEEN_BITES = 0.01  # Without it, every call would wait behind one at each of its commits.


class SqlStore:
    def __init__(self, database: Database) -> None:
        self.listeners: list[StoreListener] = []
        self._database = database
        self._committer = Committer(database, self._announce)
        self._readers = ThreadPoolExecutor(_READERS, "store-reader")
        self._new_events: Counter[str] = Counter()
        self._closed = False
        self.runs = SqlRunStore(database, self._committer, self._read)

    @property
    def epoch(self) -> int:
        return self._database.epoch

    def listen(self, listener: StoreListener) -> None:
        self.listeners.append(listener)

    def write(self, changes: Sequence[Change], *, poke: bool = False) -> asyncio.Future[Conflicts]:
        return self._committer.write(changes, poke=poke)

    async def cancel(
        self, scope: str, targets: Sequence[CancelTarget], reason: str, now: datetime
    ) -> int:
        def announce(keys: list[CallKey]) -> None:
            for listener in self.listeners:
                listener.cancel_requested(keys, reason)

        job = partial(upkeep.cancel, scope=scope, targets=targets, reason=reason, now=now)
        return len(await self._committer.run(scope, job, announce, poke=True))

    async def put_artifact(self, owner: CallKey, blob: Blob) -> None:
        # A commit for each chunk, so that a large output holds no other call up for long.
        artifact, data = blob
        for start, chunk in upkeep.chunks(data):
            job = partial(upkeep.put_chunk, owner=owner, artifact=artifact, start=start, data=chunk)
            await self._committer.run(_NO_SCOPE, job)

    async def put_view(
        self, scope: str, session_id: str, view: ModelView, data: bytes, now: datetime
    ) -> ModelView:
        return await self._committer.run(
            scope, lambda sql: views.put(sql, scope, session_id, view, data, now)
        )

    async def probe(self) -> None:
        await self._committer.run(_NO_SCOPE, ownership.touch)

    async def prune(self, ended_before: datetime) -> None:
        scopes = deque([_NO_SCOPE, *await self._read(pruning.scopes)])
        self._new_events.clear()
        while scopes:
            new = self._new_events.pop(scope := scopes.popleft(), 0)
            job = partial(pruning.prune, scope=scope, before=ended_before, new_events=new)
            if await self._committer.run(scope, job):
                scopes.append(scope)
                await asyncio.sleep(_REST_BETWEEN_BITES)

    async def orphans(self) -> AsyncIterator[list[CallRecord]]:
        for scope in await self._read(ownership.scopes_with_orphans, "calls"):
            yield await self._committer.run(scope, partial(self._claim, scope))

    async def take_waiting(self, keys: Sequence[CallKey]) -> list[CallRecord]:
        return await self._committer.run(
            keys[0].scope, lambda sql: ownership.take_waiting(sql, keys, self.epoch), poke=True
        )

    async def revisions(self) -> dict[CallKey, int]:
        return await self._read(ownership.revisions, self.epoch)

    async def get(self, key: CallKey) -> CallRecord | None:
        return await self._read(queries.get, key)

    async def ended_calls(
        self, scope: str, session_id: str, ids: Sequence[str]
    ) -> list[CallRecord]:
        return await self._read(queries.ended_calls, scope, session_id, ids)

    async def list_calls(
        self, scope: str, filter: Filter, before: int | None, limit: int
    ) -> CallListing:
        return await self._read(queries.list_calls, scope, filter, before, limit)

    async def list_views(
        self, scope: str, session_id: str, part: str, after: tuple[int, str], limit: int
    ) -> list[ModelView]:
        return await self._read(views.page, scope, session_id, part, after, limit)

    async def read_events(self, scope: str, filter: Filter, after: int | None) -> EventPage:
        return await self._read(queries.read_events, scope, filter, after)

    async def read_artifact(self, scope: str, id: str, offset: int) -> ArtifactChunk | None:
        return await self._read(queries.read_artifact, scope, id, offset)

    async def aclose(self) -> None:
        self._closed = True
        await self._committer.close(_CLOSE_PATIENCE)
        self._readers.shutdown(wait=not self._database.is_shared)
        await asyncio.to_thread(self._database.close)

    async def _read(
        self, query: Callable[Concatenate[Sql, _P], _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        if self._closed:
            raise StoreError("the store is closed")
        return await asyncio.get_running_loop().run_in_executor(
            self._readers, self._database.read, lambda sql: query(sql, *args, **kwargs)
        )

    def _claim(self, scope: str, sql: Sql) -> list[CallRecord]:
        return ownership.claim(sql, scope, self.epoch)

    def _announce(self, log: Log) -> None:
        for scope, entries in log.items():
            self._new_events[scope] += len(entries)
            for listener in self.listeners:
                events = (
                    event_of(c.record, c.kind, n, c.at, c.note, c.fraction) for n, c in entries
                )
                listener.logged(scope, entries[0][0] - 1, entries[-1][0], events)
