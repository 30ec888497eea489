"""Group commit: many writes share one transaction, and so one sync of the disk.

A sync takes far longer than the SQL of a small write, and about as long for a hundred writes as for
one. So the event loop queues work, and one writer thread commits it. Whatever is queued while a
transaction waits for the disk goes into the next one. No timer is involved: an idle store commits
at once, and groups grow only with the load.

The writer needs the GIL for each statement, and a busy event loop would keep it until the loop ran
out of work. So when the loop hands over a large group, it pauses until the group's statements have
run, and then works beside the sync. That gains nothing with a shared database, whose statements
each wait for a round trip.

There are two kinds of work. A write is a list of changes to calls, and a job is any other function
of a transaction.

Invariants:

- The writer thread has at most one group at a time. Only the event loop touches the queues and the
  futures, and only the writer touches `_heads`, so nothing here needs a lock.
- No work is answered before its transaction has committed or failed. Cancelling the future does not
  withdraw the work.
- A scope's work is committed in the order in which it was queued, except that within one
  transaction the jobs go before the writes. A write to a key that an earlier write in its group
  has taken waits for the next transaction.
- Each scope has its own queue, and the queues give a bounded share in turn. So one scope's backlog
  delays another's write by one transaction, whatever its length.
- Answers and announcements are made on the event loop, in commit order.
- If the store is at fault, all the work in the transaction fails with StoreError. If the data is,
  the group is halved until the work to blame is alone, and only that fails.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from cachetools import LRUCache

from toolkernel_server.calls.records import Change
from toolkernel_server.errors import RejectedWriteError, StoreError
from toolkernel_server.store.protocol import Conflicts
from toolkernel_server.store.sql.changes import Log, Written, write_group
from toolkernel_server.store.sql.database import Database, Sql
from toolkernel_server.store.sql.queries import log_bounds
from toolkernel_server.units import KIB, MIB

_log = logging.getLogger("toolkernel")
_T = TypeVar("_T")

# Work is weighed in bytes, plus a fixed amount for each piece. A transaction above these limits
# would take more memory and save few syncs.
ROW_WEIGHT, _JOB_WEIGHT = 4 * KIB, 32 * KIB
_MAX_SCOPE_WEIGHT, _MAX_MERGED_WEIGHT = 4 * MIB, 2 * MIB
# This many turns of the event loop let a quick tool, which the last commit started, join the next.
_TURNS_TO_GATHER = 5
# A group of this weight is large. It waits for no more writes, and the event loop pauses for it.
_LARGE_GROUP, _LONGEST_PAUSE = 4 * ROW_WEIGHT, 0.003
_MOST_HEADS = 1000


class Job(NamedTuple):
    run: Callable[[Sql], Any]
    announce: Callable[[Any], None] | None = None
    """It is given the job's outcome after the commit, even if nobody waits for the answer."""


class _QueuedJob(msgspec.Struct):
    scope: str
    job: Job
    answer: asyncio.Future[Any] | None


class _QueuedWrite(msgspec.Struct):
    scope: str
    changes: Sequence[Change]
    answer: asyncio.Future[Conflicts]


class _Group(msgspec.Struct):
    """Work that is committed together."""

    jobs: list[_QueuedJob] = msgspec.field(default_factory=list)
    writes: list[_QueuedWrite] = msgspec.field(default_factory=list)
    notify_owner: bool = False
    weight: int = 0

    @property
    def work(self) -> list[_QueuedJob | _QueuedWrite]:
        return [*self.jobs, *self.writes]

    def absorb(self, other: "_Group") -> None:
        self.jobs += other.jobs
        self.writes += other.writes
        self.notify_owner |= other.notify_owner
        self.weight += other.weight

    def halves(self) -> list["_Group"]:
        jobs = min(middle := len(self.work) // 2, len(self.jobs))
        return [
            _Group(self.jobs[:jobs], self.writes[: middle - jobs], self.notify_owner),
            _Group(self.jobs[jobs:], self.writes[middle - jobs :], self.notify_owner),
        ]


class Committer:
    def __init__(self, database: Database, on_logged: Callable[[Log], None]) -> None:
        self._database = database
        self._on_logged = on_logged
        self._loop = asyncio.get_running_loop()
        self._queues: dict[str, deque[_Group]] = {}
        """The scope whose turn is next comes first."""
        self._last_served: list[str] = []
        self._retries: deque[_Group] = deque()
        """These were queued before anything in `_queues`, so they go first."""
        self._is_busy = False
        self._on_idle: asyncio.Future[None] | None = None
        self._heads = LRUCache[str, int](_MOST_HEADS)
        """This caches scopes' last sequences. It stays empty if replicas share the log."""
        self._writer = database.start_writer()

    def write(
        self, changes: Sequence[Change], job: Job | None = None, *, notify_owner: bool
    ) -> asyncio.Future[Conflicts]:
        """Queue changes to one scope, and a job that is to share their transaction.

        Set `notify_owner` if they may touch work that another server owns.
        """
        scope = changes[0].status.key.scope
        group = self._open_group(scope, _weight(changes), notify_owner)
        if job:
            group.jobs.append(_QueuedJob(scope, job, None))
        group.writes.append(_QueuedWrite(scope, changes, answer := self._loop.create_future()))
        return answer

    def run(
        self,
        scope: str,
        job: Callable[[Sql], _T],
        announce: Callable[[_T], None] | None = None,
        *,
        notify_owner: bool = False,
        weight: int = 0,
    ) -> asyncio.Future[_T]:
        """Queue a job. `weight` is about how many bytes it writes, if they are many."""
        group = self._open_group(scope, _JOB_WEIGHT + weight, notify_owner)
        answer: asyncio.Future[_T] = self._loop.create_future()
        group.jobs.append(_QueuedJob(scope, Job(job, announce), answer))
        return answer

    async def close(self, timeout: float) -> None:
        self._on_idle = self._loop.create_future()
        if self._is_busy:
            await asyncio.wait([self._on_idle], timeout=timeout)
        self._writer.stop()

    def _open_group(self, scope: str, weight: int, notify_owner: bool) -> _Group:
        if self._on_idle:
            raise StoreError("the store is closed")
        if not self._is_busy:
            self._is_busy = True
            self._loop.call_soon(self._hand_over)
        if not (queue := self._queues.get(scope)):
            queue = self._queues[scope] = deque([_Group()])
        elif queue[-1].weight + weight > _MAX_SCOPE_WEIGHT:
            queue.append(_Group())
        group = queue[-1]
        group.notify_owner |= notify_owner
        group.weight += weight
        return group

    def _hand_over(self, turns_first: int = 0) -> None:
        if turns_first:
            self._loop.call_soon(self._hand_over, turns_first - 1)
        elif self._retries:
            self._writer.submit(partial(self._commit, self._retries.popleft()))
        elif self._queues:
            group = self._take_the_next_shares()
            self._writer.submit(partial(self._commit, group))
            if self._is_large(group.weight):
                self._writer.wait_for_statements(_LONGEST_PAUSE)
        else:
            self._is_busy = False
            if self._on_idle:
                self._on_idle.set_result(None)

    def _is_large(self, weight: int) -> bool:
        return weight >= _LARGE_GROUP and not self._database.is_shared

    def _take_the_next_shares(self) -> _Group:
        """Merge the scopes' next shares while they are light. A heavy one is committed alone."""
        for scope in self._last_served:  # A scope goes behind those that came during its commit.
            if queue := self._queues.pop(scope, None):
                self._queues[scope] = queue
        group, self._last_served = _Group(), []
        for scope, queue in list(self._queues.items()):
            if self._last_served and group.weight + queue[0].weight > _MAX_MERGED_WEIGHT:
                break
            group.absorb(queue.popleft())
            self._last_served.append(scope)
            if not queue:
                del self._queues[scope]
        return group

    def _commit(self, group: _Group) -> Callable[[], None]:
        """This runs on the writer thread, and returns what the event loop is to do next."""
        scopes = {queued.scope for queued in group.work}
        work = partial(self._transact, group)
        try:
            written, outcomes = self._database.write(scopes, work, notify_owner=group.notify_owner)
        except (StoreError, MemoryError) as error:
            self._heads.clear()
            return partial(self._fail, group, StoreError, str(error))
        except Exception as error:  # The same work would raise it again.
            return partial(self._reject, group, error)
        for scope, entries in () if self._database.is_shared else written.log.items():
            self._heads[scope] = entries[-1][0]
        return partial(self._announce, group, written, outcomes)

    def _transact(self, group: _Group, sql: Sql) -> tuple[Written, list[Any]]:
        # Jobs go first, so that a cancel never marks a call that the kernel has yet to hear of.
        outcomes = [queued.job.run(sql) for queued in group.jobs]
        scopes = {write.scope for write in group.writes}
        heads = {scope: self._heads.get(scope) or log_bounds(sql, scope)[0] for scope in scopes}
        writes = [write.changes for write in group.writes]
        written = write_group(sql, writes, heads, self._database)
        self._writer.note_statements_done()
        return written, outcomes

    def _announce(self, group: _Group, written: Written, outcomes: list[Any]) -> None:
        again = []
        try:
            for queued, outcome in zip(group.jobs, outcomes, strict=True):
                if queued.answer and not queued.answer.cancelled():
                    queued.answer.set_result(outcome)
                if queued.job.announce:
                    queued.job.announce(outcome)
            for write, conflicts in zip(group.writes, written.conflicts, strict=True):
                if conflicts is None:
                    again.append(write)
                elif not write.answer.cancelled():
                    write.answer.set_result(conflicts)
            if again:
                self._retries.appendleft(_Group(writes=again, notify_owner=group.notify_owner))
            self._on_logged(written.log)
        finally:
            weight = sum(queue[0].weight for queue in self._queues.values())
            self._hand_over(_TURNS_TO_GATHER if weight and not self._is_large(weight) else 0)

    def _reject(self, group: _Group, error: Exception) -> None:
        if len(group.work) > 1:
            self._retries.extendleft(reversed(group.halves()))
            self._hand_over()
        else:
            _log.error("the store has rejected a write", exc_info=error)
            self._fail(group, RejectedWriteError, str(error))

    def _fail(self, group: _Group, kind: type[Exception], cause: str) -> None:
        for queued in group.work:
            if queued.answer and not queued.answer.cancelled():
                queued.answer.set_exception(kind(cause))
        self._hand_over()


def _weight(changes: Sequence[Change]) -> int:
    weight = 0
    for change in changes:
        weight += ROW_WEIGHT if change.replaces else ROW_WEIGHT + change.status.request_size
        if result := change.status.result:
            weight += len(result.output_json) + len(result.content)
            for media in result.media:
                weight += len(media.data)
    return weight
