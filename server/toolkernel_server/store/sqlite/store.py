"""Group commit on one writer thread, and reads on others."""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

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
from toolkernel_server.store.sqlite import database, queries, upkeep, views
from toolkernel_server.store.sqlite.changes import Written, write_group

_P = ParamSpec("_P")
_T = TypeVar("_T")

_READERS = 3


class _Write(NamedTuple):
    changes: Sequence[Change]
    done: asyncio.Future[Conflicts]


class _Job(NamedTuple):
    run: Callable[[sqlite3.Connection], Any]
    done: asyncio.Future[Any]
    announce: Callable[[Any], None] | None


class SqliteStore:
    """While one commit waits for the disk, the next gathers, so they share the cost of a sync."""

    def __init__(self, path: Path) -> None:
        """Raises ConfigError if the file cannot be this server's store."""
        path = path.resolve()
        self._lock = database.claim(path)
        try:
            self._connection = database.open_for_writing(path, database.bundled_migrations())
        except BaseException:
            os.close(self._lock)
            raise
        self._loop = asyncio.get_running_loop()
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._readers = ThreadPoolExecutor(_READERS, "store-reader")
        self._idle_connections: SimpleQueue[sqlite3.Connection] = SimpleQueue()
        for _ in range(_READERS):
            self._idle_connections.put(database.connect(path))
        self._writes: list[_Write] = []
        self._jobs: list[_Job] = []
        self._committing: asyncio.Task[None] | None = None
        self._heads: dict[str, int] = {}
        self._listeners: list[StoreListener] = []
        self._closed = False

    def listen(self, listener: StoreListener) -> None:
        self._listeners.append(listener)

    def write(self, changes: Sequence[Change]) -> asyncio.Future[Conflicts]:
        self._commit_soon()
        write = _Write(changes, self._loop.create_future())
        self._writes.append(write)
        return write.done

    async def cancel(
        self, scope: str, targets: Sequence[CancelTarget], reason: str, now: datetime
    ) -> int:
        def announce(keys: list[CallKey]) -> None:
            for listener in self._listeners:
                listener.cancel_requested(keys, reason)

        job = partial(upkeep.cancel, scope=scope, targets=targets, reason=reason, now=now)
        return len(await self._in_next_commit(job, announce))

    async def put_artifact(self, owner: CallKey, blob: Blob) -> None:
        # A commit for each chunk, so that a large output holds no other call up for long.
        artifact, data = blob
        for start, chunk in upkeep.chunks(data):
            await self._in_next_commit(
                partial(upkeep.put_chunk, owner=owner, artifact=artifact, start=start, data=chunk)
            )

    async def put_view(
        self, scope: str, session_id: str, view: ModelView, data: bytes, now: datetime
    ) -> ModelView:
        return await self._in_next_commit(
            lambda db: views.put(db, scope, session_id, view, data, now)
        )

    async def list_views(
        self, scope: str, session_id: str, part: str, after: tuple[int, str], limit: int
    ) -> list[ModelView]:
        return await self._read(views.page, scope, session_id, part, after, limit)

    async def ended_calls(
        self, scope: str, session_id: str, ids: Sequence[str]
    ) -> list[CallRecord]:
        return await self._read(queries.ended_calls, scope, session_id, ids)

    async def probe(self) -> None:
        await self._in_next_commit(upkeep.touch)

    async def prune(self, ended_before: datetime) -> bool:
        return await self._in_next_commit(
            lambda db: upkeep.prune(db, ended_before) or views.prune(db, ended_before)
        )

    async def get(self, key: CallKey) -> CallRecord | None:
        return await self._read(queries.get, key)

    async def orphans(self) -> list[CallRecord]:
        # The file has one owner at a time, so all that an earlier one left unfinished is ours.
        return await self._read(queries.unfinished)

    async def list_calls(
        self, scope: str, filter: Filter, before: int | None, limit: int
    ) -> CallListing:
        return await self._read(queries.list_calls, scope, filter, before, limit)

    async def read_events(self, scope: str, filter: Filter, after: int | None) -> EventPage:
        return await self._read(queries.read_events, scope, filter, after)

    async def read_artifact(self, scope: str, id: str, offset: int) -> ArtifactChunk | None:
        return await self._read(queries.read_artifact, scope, id, offset)

    async def close(self) -> None:
        self._closed = True
        if self._committing:
            await self._committing
        self._writer.shutdown()
        self._readers.shutdown()
        for _ in range(_READERS):
            self._idle_connections.get().close()
        self._connection.close()
        os.close(self._lock)

    async def _read(
        self,
        query: Callable[Concatenate[sqlite3.Connection, _P], _T],
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> _T:
        def read() -> _T:
            connection = self._idle_connections.get()
            try:
                with connection:
                    connection.execute("BEGIN")
                    return query(connection, *args, **kwargs)
            except sqlite3.Error as error:
                raise StoreError(str(error)) from error
            finally:
                self._idle_connections.put(connection)

        if self._closed:
            raise StoreError("the store is closed")
        return await self._loop.run_in_executor(self._readers, read)

    def _in_next_commit(
        self, run: Callable[[sqlite3.Connection], _T], announce: Callable[[_T], None] | None = None
    ) -> asyncio.Future[_T]:
        self._commit_soon()
        job = _Job(run, self._loop.create_future(), announce)
        self._jobs.append(job)
        return job.done

    def _commit_soon(self) -> None:
        if self._closed:
            raise StoreError("the store is closed")
        if self._committing is None:
            self._committing = self._loop.create_task(self._commit_until_idle())

    async def _commit_until_idle(self) -> None:
        try:
            while self._writes or self._jobs:
                writes, jobs = self._writes, self._jobs
                self._writes, self._jobs = [], []
                try:
                    done = await self._loop.run_in_executor(
                        self._writer, self._commit, writes, jobs
                    )
                except Exception as error:
                    for waiting in [write.done for write in writes] + [job.done for job in jobs]:
                        if not waiting.cancelled():
                            waiting.set_exception(StoreError(str(error)))
                else:
                    self._announce(writes, jobs, *done)
        finally:
            self._committing = None

    def _commit(self, writes: list[_Write], jobs: list[_Job]) -> tuple[Written, list[Any]]:
        with self._connection as connection:  # Commits, or rolls back if that fails.
            connection.execute("BEGIN IMMEDIATE")
            # Cancels go first, so that one never marks a call that the kernel has yet to hear of.
            outcomes = [job.run(connection) for job in jobs]
            return write_group(connection, [w.changes for w in writes], self._heads), outcomes

    def _announce(
        self, writes: list[_Write], jobs: list[_Job], written: Written, outcomes: list[Any]
    ) -> None:
        for job, outcome in zip(jobs, outcomes, strict=True):
            if not job.done.cancelled():
                job.done.set_result(outcome)
            if job.announce:
                job.announce(outcome)
        for write, conflicts in zip(writes, written.conflicts, strict=True):
            if conflicts is None:
                self._writes.append(write)
            elif not write.done.cancelled():
                write.done.set_result(conflicts)
        for scope, entries in written.log.items():
            for listener in self._listeners:
                events = (
                    event_of(c.record, c.kind, n, c.at, c.note, c.fraction) for n, c in entries
                )
                listener.logged(scope, entries[-1][0], events)
