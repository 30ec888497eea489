"""Group commit: while one commit waits for the disk, the next gathers, and shares one sync."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from toolkernel_server.model.records import Change
from toolkernel_server.store.protocol import Conflicts, StoreError
from toolkernel_server.store.sql.changes import Log, Written, write_group
from toolkernel_server.store.sql.database import Database, Sql

_T = TypeVar("_T")


class _Write(NamedTuple):
    changes: Sequence[Change]
    done: asyncio.Future[Conflicts]


class _Job(NamedTuple):
    scope: str
    run: Callable[[Sql], Any]
    done: asyncio.Future[Any]
    announce: Callable[[Any], None] | None


class Committer:
    def __init__(self, database: Database, on_logged: Callable[[Log], None]) -> None:
        self._database = database
        self._on_logged = on_logged
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "store-writer")
        self._writes: list[_Write] = []
        self._jobs: list[_Job] = []
        self._poke = False
        self._committing: asyncio.Task[None] | None = None
        self._heads: dict[str, int] = {}
        self._closed = False

    def write(self, changes: Sequence[Change]) -> asyncio.Future[Conflicts]:
        self._commit_soon()
        self._writes.append(write := _Write(changes, self._loop.create_future()))
        return write.done

    def run(
        self, scope: str, job: Callable[[Sql], _T], announce: Callable[[_T], None] | None = None
    ) -> asyncio.Future[_T]:
        """Any other write. `announce` is called in commit order, even if nobody waits."""
        self._commit_soon()
        self._jobs.append(entry := _Job(scope, job, self._loop.create_future(), announce))
        return entry.done

    def poke(self) -> None:
        """The next commit may touch work that another server owns."""
        self._poke = True

    async def close(self, patience: float) -> None:
        self._closed = True
        if self._committing:
            await asyncio.wait([self._committing], timeout=patience)
        self._thread.shutdown(wait=False)

    def _commit_soon(self) -> None:
        if self._closed:
            raise StoreError("the store is closed")
        if self._committing is None:
            self._committing = self._loop.create_task(self._commit_until_idle())

    async def _commit_until_idle(self) -> None:
        try:
            while self._writes or self._jobs:
                group = writes, jobs, _ = self._writes, self._jobs, self._poke
                self._writes, self._jobs, self._poke = [], [], False
                try:
                    done = await self._loop.run_in_executor(self._thread, self._commit, *group)
                except Exception as error:
                    for waiting in [write.done for write in writes] + [job.done for job in jobs]:
                        if not waiting.cancelled():
                            waiting.set_exception(StoreError(str(error)))
                else:
                    self._announce(writes, jobs, *done)
        finally:
            self._committing = None

    def _commit(
        self, writes: list[_Write], jobs: list[_Job], poke: bool
    ) -> tuple[Written, list[Any]]:
        database = self._database
        # Kept only after a commit, and only if nobody else can add to the log.
        heads, self._heads = self._heads, {}

        def work(sql: Sql) -> tuple[Written, list[Any]]:
            # Cancels go first, so that one never marks a call that the kernel has yet to hear of.
            outcomes = [job.run(sql) for job in jobs]
            return write_group(sql, [w.changes for w in writes], heads, database.epoch), outcomes

        scopes = {w.changes[0].record.key.scope for w in writes} | {job.scope for job in jobs}
        done = database.write(scopes, work, poke=poke)
        self._heads = {} if database.is_shared else heads
        return done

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
        self._on_logged(written.log)
