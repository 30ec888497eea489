"""Stores the runs of plans, with their ledgers and checkpoints."""

from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime
from functools import partial

import msgspec

from toolkernel import Checkpoint, Erasure, LedgerEntry, LedgerEntryType, RunState, RunSummary
from toolkernel._shared.times import from_microseconds, microseconds
from toolkernel_server.calls.request import NOTHING_CARRIED, CallKey, Carried
from toolkernel_server.calls.status import Parent, ParentKind
from toolkernel_server.store.runs import (
    RUN_HAS_STOPPED,
    DraftEntry,
    Entry,
    LedgerHead,
    LedgerPage,
    RunFilter,
    RunKey,
    RunRequest,
    chain,
)
from toolkernel_server.store.sql.cancels import cancel_children
from toolkernel_server.store.sql.committer import ROW_WEIGHT, Committer
from toolkernel_server.store.sql.database import Database, Sql, for_rows
from toolkernel_server.store.sql.ownership import ORPHANED, scopes_with_orphans
from toolkernel_server.store.sql.readers import NO_SCOPE, Readers
from toolkernel_server.units import MIB

_BY_KEY = "scope = ? AND run_id = ?"
_PAGE_ENTRIES = 2000

_decode_request = msgspec.json.Decoder(RunRequest).decode
_decode_carried = msgspec.json.Decoder(Carried).decode
_decode_erasure = msgspec.json.Decoder(Erasure).decode
_decode_checkpoint = msgspec.json.Decoder(Checkpoint).decode


class SqlRunStore:
    def __init__(
        self,
        database: Database,
        committer: Committer,
        readers: Readers,
        on_cancelled: Callable[[str, list[CallKey]], None],
    ) -> None:
        self._on_cancelled = on_cancelled
        self._database = database
        self._committer = committer
        self._read = readers.read

    async def create(
        self, key: RunKey, request: RunRequest, first: DraftEntry, now: datetime
    ) -> bool:
        encoded = msgspec.json.encode(request)

        def job(sql: Sql) -> bool:
            if _head(sql, key):
                return False
            row = (*key, request.context.session_id, self._database.epoch, microseconds(now))
            sql.execute(
                "INSERT INTO runs VALUES (?, ?, ?, ?, 0, NULL, 0, '', ?, ?, ?, NULL, NULL)",
                (*row, str(RunState.RUNNING), request.plan.id.encode()),
            )
            sql.execute("INSERT INTO run_requests VALUES (?, ?, ?)", (*key, encoded))
            _append(sql, key, chain(key, LedgerHead(0, "", False), [first], now), None, None)
            return True

        return await self._committer.run(key.scope, job, weight=len(encoded))

    async def append(
        self,
        key: RunKey,
        entries: Sequence[Entry],
        checkpoints: Sequence[Checkpoint],
        state: RunState,
        ended_at: datetime | None,
    ) -> bool:
        def job(sql: Sql) -> bool:
            head = _head(sql, key)
            if head is None or head.is_erased or head.size != entries[0].public.index - 1:
                return False
            _append(sql, key, entries, state, ended_at)
            if head.finished:
                sql.execute(
                    f"UPDATE runs SET owner = ? WHERE {_BY_KEY}", (self._database.epoch, *key)
                )
            table = [(*key, each.ledger_index, msgspec.json.encode(each)) for each in checkpoints]
            for_rows(sql, "INSERT INTO checkpoints VALUES {}", table)
            return True

        weight = sum(ROW_WEIGHT + len(entry.hidden) for entry in entries)
        return await self._committer.run(key.scope, job, weight=weight)

    async def cancel(self, key: RunKey, note: DraftEntry, now: datetime) -> None:
        def job(sql: Sql) -> list[CallKey]:
            if not append_unowned(sql, key, note, now):
                return []
            parent = Parent(ParentKind.RUN, key.run_id)
            return cancel_children(sql, key.scope, parent, RUN_HAS_STOPPED)

        announce = partial(self._on_cancelled, RUN_HAS_STOPPED)
        await self._committer.run(key.scope, job, announce, notify_owner=True)

    async def mark_ended(self, key: RunKey, size: int, state: RunState, now: datetime) -> None:
        statement = f"""
            UPDATE runs SET finished = 1, state = ?, ended_at = ?, kept_from = ?
            WHERE {_BY_KEY} AND size = ?
        """

        def job(sql: Sql) -> None:
            sql.execute(statement, (str(state), microseconds(now), sql.clock.began, *key, size))

        await self._committer.run(key.scope, job)

    async def page(self, scope: str, filter: RunFilter, limit: int) -> list[RunSummary]:
        return await self._read(scope, _page, scope, filter, limit)

    async def to_backfill(self) -> list[RunKey]:
        query = "SELECT scope, run_id FROM runs WHERE plan_id IS NULL"
        return await self._read(NO_SCOPE, lambda sql: [RunKey(*key) for key in sql.execute(query)])

    async def backfill(
        self, key: RunKey, plan_id: str, state: RunState | None, corrections: Sequence[Entry]
    ) -> None:
        def job(sql: Sql) -> None:
            statement = f"""
                UPDATE runs SET plan_id = ?, state = ? WHERE {_BY_KEY} AND plan_id IS NULL
                RETURNING size, ended_at
            """
            values = (plan_id.encode(), state and str(state), *key)
            for size, ended_at in sql.execute(statement, values).fetchall():
                if corrections and corrections[0].public.index == size + 1:
                    _append(sql, key, corrections, None, ended_at and from_microseconds(ended_at))

        await self._committer.run(key.scope, job)

    async def orphans(self) -> AsyncIterator[list[RunKey]]:
        def claim(sql: Sql, scope: str) -> list[RunKey]:
            statement = f"UPDATE runs SET owner = ? WHERE scope = ? AND {ORPHANED} RETURNING run_id"
            return [
                RunKey(scope, id) for (id,) in sql.execute(statement, (self._database.epoch, scope))
            ]

        for scope in await self._read(NO_SCOPE, scopes_with_orphans, "runs"):
            yield await self._committer.run(scope, partial(claim, scope=scope))

    async def sizes(self) -> dict[RunKey, int]:
        query = "SELECT scope, run_id, size FROM runs WHERE finished = 0 AND owner = ?"
        epoch = self._database.epoch
        found = await self._read(NO_SCOPE, lambda sql: sql.execute(query, (epoch,)).fetchall())
        return {RunKey(scope, id): size for scope, id, size in found}

    async def request(self, key: RunKey) -> RunRequest | None:
        def query(sql: Sql) -> RunRequest | None:
            row = sql.execute(f"SELECT request FROM run_requests WHERE {_BY_KEY}", key).fetchone()
            return _decode_request(row[0]) if row else None

        return await self._read(key.scope, query)

    async def read_ledger(self, key: RunKey, after: int) -> LedgerPage | None:
        return await self._read(key.scope, _read_ledger, key, after)

    async def checkpoints(self, key: RunKey) -> list[Checkpoint]:
        query = f"SELECT checkpoint FROM checkpoints WHERE {_BY_KEY} ORDER BY position"
        found = await self._read(key.scope, lambda sql: sql.execute(query, key).fetchall())
        return [_decode_checkpoint(encoded) for (encoded,) in found]

    async def delete_checkpoints(self, key: RunKey, through: int) -> None:
        statement = f"DELETE FROM checkpoints WHERE {_BY_KEY} AND position <= ?"
        await self._committer.run(
            key.scope, lambda sql: bool(sql.execute(statement, (*key, through)))
        )


def append_unowned(sql: Sql, key: RunKey, note: DraftEntry, now: datetime) -> bool:
    """Add to a run's ledger, wherever that ends. Return False if the run has ended."""
    if not (head := _head(sql, key)) or head.finished:
        return False
    _append(sql, key, chain(key, head, [note], now), None, None)
    return True


def _head(sql: Sql, key: RunKey) -> LedgerHead | None:
    query = f"SELECT size, digest, finished, erasure FROM runs WHERE {_BY_KEY}"
    row = sql.execute(query, key).fetchone()
    return LedgerHead(row[0], row[1], bool(row[2]), row[3] is not None) if row else None


def _page(sql: Sql, scope: str, filter: RunFilter, limit: int) -> list[RunSummary]:
    conditions, values = "", list[object]()
    if filter.session_id:
        conditions, values = "AND session_id = ?", [filter.session_id]
    if filter.states:
        conditions += f" AND state IN ({','.join('?' * len(filter.states))})"
        values += map(str, filter.states)
    if filter.before:
        conditions += " AND (created_at, run_id) < (?, ?)"
        values += filter.before
    query = f"""
        SELECT run_id, session_id, state, plan_id, created_at, ended_at, erasure FROM runs
        WHERE scope = ? AND size > 0 {conditions} ORDER BY created_at DESC, run_id DESC LIMIT ?
    """
    found = sql.execute(query, (scope, *values, limit))
    return [
        RunSummary(
            run_id=run_id,
            session_id=session_id,
            state=state and RunState(state),
            plan_id=(plan_id or b"").decode(),
            created_at=from_microseconds(created_at),
            ended_at=ended_at and from_microseconds(ended_at),
            erasure=erasure and _decode_erasure(erasure),
        )
        for run_id, session_id, state, plan_id, created_at, ended_at, erasure in found
    ]


def _append(
    sql: Sql,
    key: RunKey,
    entries: Sequence[Entry],
    state: RunState | None,
    ended_at: datetime | None,
) -> None:
    """Without a state, the stored one stays."""
    table = [
        (
            *key,
            e.index,
            str(e.type),
            microseconds(e.timestamp),
            e.digest,
            e.details_json.encode(),
            hidden.encode(),
            b"" if carried == NOTHING_CARRIED else msgspec.json.encode(carried),
        )
        for e, hidden, carried in entries
    ]
    for_rows(sql, "INSERT INTO ledger VALUES {}", table)
    last = entries[-1].public
    ending = (1, microseconds(ended_at), sql.clock.began) if ended_at else (0, None, None)
    sql.execute(
        f"""UPDATE runs SET size = ?, digest = ?, finished = ?, ended_at = ?, kept_from = ?,
            state = coalesce(?, state) WHERE {_BY_KEY}""",
        (last.index, last.digest, *ending, state and str(state), *key),
    )


def _read_ledger(sql: Sql, key: RunKey, after: int) -> LedgerPage | None:
    if (head := _head(sql, key)) is None or not head.size:  # An empty one is being pruned.
        return None
    if head.is_erased:
        return LedgerPage([], head)
    rest = f"FROM ledger WHERE {_BY_KEY} AND position > ? ORDER BY position LIMIT ?"
    measure = f"SELECT length(details) + length(hidden) + length(carried) {rest}"
    sizes = sql.execute(measure, (*key, after, _PAGE_ENTRIES))
    count = total = 0
    for (size,) in sizes.fetchall():
        count, total = count + (total < MIB), total + size
    found = sql.execute(
        f"SELECT position, type, at, digest, details, hidden, carried {rest}", (*key, after, count)
    )
    entries = [
        Entry(
            LedgerEntry(
                index=index,
                type=LedgerEntryType(type),
                timestamp=from_microseconds(at),
                details_json=details.decode(),
                digest=digest,
            ),
            hidden.decode(),
            _decode_carried(carried) if carried else NOTHING_CARRIED,
        )
        for index, type, at, digest, details, hidden, carried in found
    ]
    return LedgerPage(entries, head)
