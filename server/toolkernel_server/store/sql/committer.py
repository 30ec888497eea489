"""Group commit: while one commit waits for the disk, the next gathers, and shares one sync."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from toolkernel_server.model.records import Change
from toolkernel_server.store.protocol import Conflicts, StoreError
from toolkernel_server.store.sql.changes import Log, Written, tabulate, write_group
from toolkernel_server.store.sql.database import Database, Sql
from toolkernel_server.store.sql.queries import log_bounds

_T = TypeVar("_T")

_MAX_WRITES = 512  # In one group. A larger one saves no more syncs worth having, and takes memory.
# Of the event loop: enough for a quick tool, which the last commit started, to join the next.
_TURNS_TO_GATHER = 5


class _Job(NamedTuple):
    scope: str
    run: Callable[[Sql], Any]
    done: asyncio.Future[Any]
    announce: Callable[[Any], None] | None


@dataclass(slots=True)
class _Group:
    """What one transaction holds."""

    writes: list[Sequence[Change]] = field(default_factory=list)
    answers: list[asyncio.Future[Conflicts]] = field(default_factory=list)
    """One for each write."""
    jobs: list[_Job] = field(default_factory=list)
    poke: bool = False


class Committer:
    def __init__(self, database: Database, on_logged: Callable[[Log], None]) -> None:
        self._database = database
        self._on_logged = on_logged
        self._loop = asyncio.get_running_loop()
        self._queued: deque[_Group] = deque()
        self._is_busy = False
        self._on_idle: asyncio.Future[None] | None = None
        self._heads: dict[str, int] = {}
        """Each scope's last sequence, where nobody else can add to the log."""
        # Not an executor, whose futures cost as much as a small commit's own Python.
        self._for_the_writer: SimpleQueue[_Group | None] = SimpleQueue()
        threading.Thread(target=self._write_groups, name="store-writer", daemon=True).start()

    def write(self, changes: Sequence[Change], *, poke: bool) -> asyncio.Future[Conflicts]:
        """`poke` is for a write that may touch work which another server owns."""
        group = self._open_group(poke)
        group.writes.append(changes)
        group.answers.append(answer := self._loop.create_future())
        return answer

    def run(
        self,
        scope: str,
        job: Callable[[Sql], _T],
        announce: Callable[[_T], None] | None = None,
        *,
        poke: bool = False,
    ) -> asyncio.Future[_T]:
        """Any other write. `announce` is called in commit order, even if nobody waits."""
        group = self._open_group(poke)
        group.jobs.append(_Job(scope, job, done := self._loop.create_future(), announce))
        return done

    async def close(self, patience: float) -> None:
        self._on_idle = self._loop.create_future()
        if self._is_busy:
            await asyncio.wait([self._on_idle], timeout=patience)
        self._for_the_writer.put(None)

    def _open_group(self, poke: bool) -> _Group:
        if self._on_idle:
            raise StoreError("the store is closed")
        if not self._is_busy:
            self._is_busy = True
            self._loop.call_soon(self._hand_over)
        if not self._queued or len(self._queued[-1].writes) >= _MAX_WRITES:
            self._queued.append(_Group())
        group = self._queued[-1]
        group.poke |= poke
        return group

    def _hand_over(self, turns_first: int = 0) -> None:
        if turns_first:
            self._loop.call_soon(self._hand_over, turns_first - 1)
        elif self._queued:
            self._for_the_writer.put(self._queued.popleft())
        else:
            self._is_busy = False
            if self._on_idle:
                self._on_idle.set_result(None)

    def _write_groups(self) -> None:
        while group := self._for_the_writer.get():
            try:
                report = partial(self._announce, group, *self._commit(group))
            except Exception as error:
                self._heads.clear()
                report = partial(self._fail, group, str(error))
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(report)
            del group, report  # Or an idle server would hold its last inputs and outputs.

    def _commit(self, group: _Group) -> tuple[Written, list[Any]]:
        scopes = {changes[0].record.key.scope for changes in group.writes}
        written = None
        outcomes: list[Any] = []
        if not group.jobs and scopes <= self._heads.keys():
            written = self._take_the_shortcut(group)
        if written is None:
            locked = scopes.union(job.scope for job in group.jobs)
            work = partial(self._transact, group, scopes)
            written, outcomes = self._database.write(locked, work, poke=group.poke)
        for scope, entries in () if self._database.is_shared else written.log.items():
            self._heads[scope] = entries[-1][0]
        return written, outcomes

    def _take_the_shortcut(self, group: _Group) -> Written | None:
        log, table = tabulate(group.writes, self._heads, self._database.epoch)
        is_written = self._database.try_shortcut(table)
        return Written([{} for _ in group.writes], log) if is_written else None

    def _transact(self, group: _Group, scopes: set[str], sql: Sql) -> tuple[Written, list[Any]]:
        # Cancels go first, so that one never marks a call that the kernel has yet to hear of.
        outcomes = [job.run(sql) for job in group.jobs]
        heads = {scope: self._heads.get(scope) or log_bounds(sql, scope)[0] for scope in scopes}
        return write_group(sql, group.writes, heads, self._database.epoch), outcomes

    def _announce(self, group: _Group, written: Written, outcomes: list[Any]) -> None:
        again = _Group(poke=group.poke)
        try:
            for job, outcome in zip(group.jobs, outcomes, strict=True):
                if not job.done.cancelled():
                    job.done.set_result(outcome)
                if job.announce:
                    job.announce(outcome)
            for changes, answer, conflicts in zip(
                group.writes, group.answers, written.conflicts, strict=True
            ):
                if conflicts is None:
                    again.writes.append(changes)
                    again.answers.append(answer)
                elif not answer.cancelled():
                    answer.set_result(conflicts)
            if again.writes:
                self._queued.appendleft(again)
            self._on_logged(written.log)
        finally:
            self._hand_over(_TURNS_TO_GATHER if self._queued else 0)

    def _fail(self, group: _Group, cause: str) -> None:
        for waiting in (*group.answers, *(job.done for job in group.jobs)):
            if not waiting.cancelled():
                waiting.set_exception(StoreError(cause))
        self._hand_over()
