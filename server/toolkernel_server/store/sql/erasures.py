"""Erases sessions.

A session can hold gigabytes, and live calls share the writer. So one transaction checks that the
session is idle, marks its runs and model views, and records the erasure. Bounded steps then empty
its runs, model views, calls, tombstones and events, in that order, and each stores how far they
have come.

Invariants:

- Once the erasure is recorded, any server can finish it, and two can take steps in turn.
- Each call is emptied in one transaction with its words in the index, after its artifacts are gone.
  Its row and its events stay, so its key is still taken and the log has no gap.
- What the session gains after the erasure was recorded is left alone.
- The record goes last, after the database's files have been cleaned.
- However many erasures are under way, this server takes one step at a time, and they share the
  passes that clean the files. So together they delay a call no more than one does.
"""

import asyncio
from enum import StrEnum, auto
from functools import partial

import msgspec

from toolkernel import DeletedSession, Erasure, Refusal, RefusedError
from toolkernel_server.calls.erasing import erased
from toolkernel_server.concurrency.gates import Gate
from toolkernel_server.errors import StoreError
from toolkernel_server.store.sql import precedents, pruning, rows, tombstones
from toolkernel_server.store.sql.committer import Committer
from toolkernel_server.store.sql.database import Database, Sql, for_rows
from toolkernel_server.store.sql.queries import log_bounds
from toolkernel_server.store.sql.readers import NO_SCOPE, Readers
from toolkernel_server.store.sql.rows import KEY
from toolkernel_server.units import MIB

_ROOM_FOR_A_STEP = pruning.BYTES_PER_STEP + 4 * MIB
_CALLS_PER_STEP, _EVENTS_PER_STEP, _SEQUENCES_PER_STEP = 200, 1000, 20_000
_IN_SESSION = "scope = ? AND session_id = ?"
_ERASED = 0  # A model view that is to be erased has this time, so no two clocks are compared.

_Session = tuple[str, str]
"""This is a scope and a session's id."""


class _Stage(StrEnum):
    RUNS = auto()
    VIEWS = auto()
    CALLS = auto()
    TOMBSTONES = auto()
    EVENTS = auto()
    FILES = auto()


class _Progress(msgspec.Struct):
    erasure: Erasure
    last_position: int
    """The session's calls up to this position are to be erased."""
    event_cursor: int
    last_event: int = 0
    call_cursor: tuple[int, str] = (-(2**31), "")
    tombstone_cursor: int = -(2**63)
    stage: _Stage = _Stage.RUNS


class SqlErasureStore:
    def __init__(self, database: Database, committer: Committer, readers: Readers) -> None:
        self._database = database
        self._committer = committer
        self._read = readers.read
        self._turns = Gate(1)
        self._cleaning = asyncio.Lock()
        self._passes_begun = self._last_pass_done = 0
        self._is_clean = False

    async def begin(self, scope: str, session_id: str, erasure: Erasure) -> DeletedSession | None:
        async with self._turns.slot(scope):
            job = partial(_begin, session=(scope, session_id), erasure=erasure)
            return await self._committer.run(scope, job)

    async def finish(self, scope: str, session_id: str) -> bool:
        session = (scope, session_id)
        while not (last := await self._take_step(session)):
            await asyncio.sleep(pruning.PAUSE_BETWEEN_STEPS)
        is_clean = await self._clean_files()
        # If the session is being erased anew, that record has other progress, and stays.
        statement = f"DELETE FROM erasures WHERE {_IN_SESSION} AND progress = ?"
        await self._committer.run(scope, lambda sql: bool(sql.execute(statement, (*session, last))))
        return is_clean

    async def unfinished(self) -> list[tuple[str, str]]:
        query = "SELECT scope, session_id FROM erasures"
        return await self._read(NO_SCOPE, lambda sql: sql.execute(query).fetchall())

    async def _take_step(self, session: _Session) -> bytes | None:
        """Deleting writes zeros, which go through SQLite's log, so even that can fill a disk."""
        scope, step = session[0], partial(_step, session=session)
        async with self._turns.slot(scope):
            await asyncio.to_thread(self._database.make_room)
            try:
                # With this weight it is committed alone, so no call's write fails with it.
                return await self._committer.run(scope, step, weight=pruning.BYTES_PER_STEP)
            except StoreError:
                if (free := await asyncio.to_thread(self._database.make_room)) is None:
                    raise
        raise RefusedError(
            Refusal.RESOURCE_EXHAUSTED,
            f"the erasure has begun, but the store's disk has only {free // MIB} MiB free; it goes "
            f"on by itself once there are {_ROOM_FOR_A_STEP // MIB} MiB, or room for the session's "
            "largest input if that is more",
        )

    async def _clean_files(self) -> bool:
        """Wait for a pass that begins after this call. One that is under way may be too far on."""
        needed = self._passes_begun + 1
        async with self._cleaning:
            if self._last_pass_done < needed:
                self._passes_begun += 1
                self._is_clean = await asyncio.to_thread(self._database.clean_files)
                self._last_pass_done = self._passes_begun
            return self._is_clean


def _begin(sql: Sql, session: _Session, erasure: Erasure) -> DeletedSession | None:
    for table in (sql.dialect.indexed("calls", "calls_unfinished"), "runs"):
        query = f"SELECT 1 FROM {table} WHERE {_IN_SESSION} AND finished = 0 LIMIT 1"
        if sql.execute(query, session).fetchone():
            return None
    calls, runs, views = (
        sql.execute(f"SELECT count(*) FROM {table} WHERE {_IN_SESSION}", session).fetchone()[0]
        for table in ("calls", "runs", "model_views")
    )
    statement = f"UPDATE runs SET erasure = ?, plan_id = ? WHERE {_IN_SESSION} AND erasure IS NULL"
    sql.execute(statement, (msgspec.json.encode(erasure), b"", *session))
    sql.execute(f"UPDATE cancels SET reason = '' WHERE {_IN_SESSION}", session)
    sql.execute(f"UPDATE model_views SET at = {_ERASED} WHERE {_IN_SESSION}", session)
    precedents.forget_inputs(sql, *session)
    head, _ = log_bounds(sql, session[0])
    sql.execute(
        """INSERT INTO erasures VALUES (?, ?, ?)
           ON CONFLICT (scope, session_id) DO UPDATE SET progress = excluded.progress""",
        (*session, msgspec.json.encode(_Progress(erasure, head, event_cursor=head))),
    )
    return DeletedSession(call_count=calls, run_count=runs, view_count=views)


def _step(sql: Sql, session: _Session) -> bytes | None:
    """Take one step. Once only the files are left to clean, return the record of the progress."""
    row = sql.execute(f"SELECT progress FROM erasures WHERE {_IN_SESSION}", session).fetchone()
    if row is None:  # Another request has finished it.
        return b"finished"
    progress = msgspec.json.decode(row[0], type=_Progress)
    if progress.stage is _Stage.FILES:
        return bytes(row[0])
    erase, following = _STAGES[progress.stage]
    if erase(sql, session, progress):
        progress.stage = following
    statement = f"UPDATE erasures SET progress = ? WHERE {_IN_SESSION}"
    sql.execute(statement, (msgspec.json.encode(progress), *session))
    return None


# Each of these takes a step of its stage, and returns whether the stage is done.


def _erase_runs(sql: Sql, session: _Session, progress: _Progress) -> bool:
    query = f"""
        SELECT run_id FROM runs {sql.dialect.join_in_order} run_requests USING (scope, run_id)
        WHERE runs.scope = ? AND session_id = ? AND erasure IS NOT NULL LIMIT 1
    """
    if run := sql.execute(query, session).fetchone():
        pruning.delete_contents_of_run(sql, session[0], run[0])
    return run is None


def _erase_views(sql: Sql, session: _Session, progress: _Progress) -> bool:
    return not pruning.delete_views(sql, f"{_IN_SESSION} AND at = {_ERASED}", session)


def _erase_calls(sql: Sql, session: _Session, progress: _Progress) -> bool:
    calls = sql.dialect.indexed("calls", "calls_by_key")
    rest = f"FROM {calls} WHERE {_IN_SESSION} AND (turn, id) > (?, ?) AND position <= ?"
    values = [*session, *progress.call_cursor, progress.last_position]
    query = f"SELECT turn, id, position, {rows.RECORD_BYTES} {rest} ORDER BY turn, id LIMIT ?"
    if not (some := pruning.first_few(sql.execute(query, (*values, _CALLS_PER_STEP)).fetchall())):
        # A call may have been resolved meanwhile, so its events can lie past `last_position`.
        progress.last_event, _ = log_bounds(sql, session[0])
        return True
    chosen, values = f"{rest} AND (turn, id) <= (?, ?)", [*values, *some[-1][:2]]
    of_the_chosen = f"({KEY}) IN (SELECT {KEY} {chosen})"
    if not pruning.delete_artifacts(sql, of_the_chosen, values):
        return False
    table = []
    for row in sql.execute(f"SELECT {rows.RECORD_COLUMNS} {chosen}", values).fetchall():
        status, request = erased(rows.read_record(row), progress.erasure)
        table.append((*status.key, *rows.encode_status(status), *rows.encode_request(request)))
    statement = f"""
        WITH new ({KEY}, status, result, labels, request) AS (VALUES {{}})
        UPDATE calls SET status = new.status, result = new.result, labels = new.labels,
            request = new.request, cancel_reason = NULL, revision = revision + 1,
            fingerprint = 0, bears_until = 0, caller_lost = 0
        FROM new WHERE {rows.SAME_CALL.format("new")}
    """
    for_rows(sql, statement, table)
    sql.execute(f"DELETE FROM large_requests WHERE {of_the_chosen}", values)
    entries = f"(scope, position) IN (SELECT scope, position {chosen})"
    sql.execute(f"UPDATE call_words SET words = '' WHERE {entries}", values)
    progress.call_cursor = (some[-1][0], some[-1][1])
    progress.event_cursor = min(progress.event_cursor, *(row[2] - 1 for row in some))
    return False


def _erase_tombstones(sql: Sql, session: _Session, progress: _Progress) -> bool:
    """This follows the calls, since one may be pruned before its own turn comes."""
    cursor = tombstones.forget_inputs(sql, *session, progress.tombstone_cursor)
    progress.tombstone_cursor = cursor or progress.tombstone_cursor
    return cursor is None


def _erase_events(sql: Sql, session: _Session, progress: _Progress) -> bool:
    """No index leads from a call to its events, so this walks the log from the session's first."""
    query = "SELECT min(sequence) FROM events WHERE scope = ? AND sequence > ?"
    [[first]] = sql.execute(query, (session[0], progress.event_cursor))  # The log may have a gap.
    end = min((first or progress.last_event) + _SEQUENCES_PER_STEP, progress.last_event)
    query = f"""
        SELECT sequence, step, note FROM events {sql.dialect.join_in_order} calls USING ({KEY})
        WHERE events.scope = ? AND events.session_id = ? AND sequence > ? AND sequence <= ?
            AND position <= ?
        ORDER BY sequence LIMIT {_EVENTS_PER_STEP}
    """
    values = (*session, progress.event_cursor, end, progress.last_position)
    found = sql.execute(query, values).fetchall()
    table = [
        (session[0], sequence, emptied, b"")
        for sequence, step, note in found
        if (emptied := rows.erased_step(step)) != step or note
    ]
    statement = """
        WITH new (scope, sequence, step, note) AS (VALUES {})
        UPDATE events SET step = new.step, note = new.note
        FROM new WHERE events.scope = new.scope AND events.sequence = new.sequence
    """
    for_rows(sql, statement, table)
    progress.event_cursor = found[-1][0] if len(found) == _EVENTS_PER_STEP else end
    return progress.event_cursor >= progress.last_event


_STAGES = {
    _Stage.RUNS: (_erase_runs, _Stage.VIEWS),
    _Stage.VIEWS: (_erase_views, _Stage.CALLS),
    _Stage.CALLS: (_erase_calls, _Stage.TOMBSTONES),
    _Stage.TOMBSTONES: (_erase_tombstones, _Stage.EVENTS),
    _Stage.EVENTS: (_erase_events, _Stage.FILES),
}
