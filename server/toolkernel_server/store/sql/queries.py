"""The store's reads. Each runs in one transaction, so it sees one snapshot."""

from collections.abc import Sequence
from typing import Any

import msgspec

from toolkernel import CallState
from toolkernel._shared.times import from_microseconds
from toolkernel_server.calls import chunks
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import Status
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.protocol import ArtifactChunk, Backlog, EventPage, Need, Waiting
from toolkernel_server.store.sql import rows
from toolkernel_server.store.sql.database import Sql
from toolkernel_server.store.sql.dialects import POSTGRES
from toolkernel_server.store.sql.rows import BY_KEY
from toolkernel_server.units import MIB

_PAGE_BYTES = MIB
_PAGE_EVENTS = 500
_PAGE_SPAN = 20_000  # A watch with a narrow filter must not hold a reader for a whole long log.


def get(sql: Sql, key: CallKey) -> CallRecord | None:
    row = sql.execute(f"SELECT {rows.RECORD_COLUMNS} FROM calls WHERE {BY_KEY}", key).fetchone()
    return rows.read_record(row) if row else None


def status(sql: Sql, key: CallKey) -> Status | None:
    row = sql.execute(f"SELECT {rows.STATUS_COLUMNS} FROM calls WHERE {BY_KEY}", key).fetchone()
    return rows.read_status(row) if row else None


def ended_calls(sql: Sql, scope: str, session_id: str, ids: Sequence[str]) -> list[Status]:
    query = f"""
        SELECT {rows.STATUS_COLUMNS} FROM calls
        WHERE scope = ? AND session_id = ? AND id IN ({",".join("?" * len(ids))}) AND finished = 1
    """
    return [rows.read_status(row) for row in sql.execute(query, (scope, session_id, *ids))]


def log_bounds(sql: Sql, scope: str) -> tuple[int, int]:
    """Return the sequence at which a scope's log ends, and its oldest cursor that has no gap."""
    query = f"""
        SELECT coalesce((SELECT max(sequence) FROM events WHERE scope = ?), 0),
               coalesce((SELECT pruned_through FROM watermarks WHERE scope = ?), 0),
               {rows.LOG_START}
    """
    last_kept, pruned_through, log_start = sql.execute(query, (scope, scope)).fetchone()
    return max(last_kept, pruned_through, log_start), max(pruned_through, log_start)


def backlog(sql: Sql, scope: str) -> Backlog:
    in_scope, values = ("AND scope = ?", (scope, scope)) if scope else ("", ())
    query = f"""
        SELECT tool_name, '{Need.UNRESOLVED}', count(*), min(created_at)
        FROM {sql.dialect.indexed("calls", "calls_unresolved")}
        WHERE unresolved = 1 {in_scope} GROUP BY tool_name
        UNION ALL
        SELECT tool_name, '{Need.AWAITING_APPROVAL}', count(*), min(created_at)
        FROM {sql.dialect.indexed("calls", "calls_unfinished")}
        WHERE finished = 0 AND state = '{CallState.AWAITING_APPROVAL}' {in_scope} GROUP BY tool_name
    """
    waiting = [
        Waiting(tool, Need(need), calls, from_microseconds(since))
        for tool, need, calls, since in sql.execute(query, values).fetchall()
    ]
    return Backlog(waiting, is_shared=sql.dialect is POSTGRES)


def read_events(sql: Sql, scope: str, filter: Filter, after: int | None) -> EventPage:
    head, oldest = log_bounds(sql, scope)
    if after is None or after >= head:
        return EventPage([], head, head, oldest)
    if filter.turn is not None:  # A call's position is the sequence of its first event.
        key = CallKey(scope, filter.session_id, filter.turn, filter.call_id)
        found = sql.execute(f"SELECT position FROM calls WHERE {BY_KEY}", key).fetchone()
        after = max(after, found[0] - 1) if found else head
    end = min(head, max(after, oldest) + _PAGE_SPAN)
    conditions, values = conditions_of(filter, "events")
    matching = f"""
        FROM events {sql.dialect.join_in_order} calls USING (scope, session_id, turn, id)
        WHERE events.scope = ? AND sequence > ? AND sequence <= ? {conditions}
        ORDER BY sequence LIMIT {_PAGE_EVENTS}
    """
    # The sizes come first, because PostgreSQL sends a query's rows whether or not they are read.
    measure = f"SELECT sequence, {rows.RECORD_BYTES} {matching}"
    sizes, total = sql.execute(measure, (scope, after, end, *values)).fetchall(), 0
    for count, (sequence, size) in enumerate(sizes, start=1):
        if (total := total + size) > _PAGE_BYTES or count == _PAGE_EVENTS:
            end = sequence
            break
    matches = (
        sql.execute(f"SELECT {rows.EVENT_COLUMNS} {matching}", (scope, after, end, *values))
        if sizes
        else ()
    )
    events = [rows.read_event(row) for row in matches]
    return EventPage(events, end, head, oldest)


def read_artifact(sql: Sql, scope: str, id: str, offset: int) -> ArtifactChunk | None:
    row = None if id.startswith(chunks.ID_PREFIX) else _chunk_at(sql, scope, id, offset)
    if row is None:
        return None
    start, data, size, *owner = row
    return ArtifactChunk(data[offset - start :], size, CallKey(scope, *owner))


def read_output(sql: Sql, key: CallKey, attempt: int, offset: int | None) -> chunks.Chunk | None:
    place = 2**62 if offset is None else offset
    row = _chunk_at(sql, key.scope, chunks.artifact_id(key, attempt), place)
    return msgspec.msgpack.decode(row[1], type=chunks.Chunk) if row else None


def _chunk_at(sql: Sql, scope: str, id: str, offset: int) -> Any:
    query = """
        SELECT start, data, artifact_size, session_id, turn, id FROM artifact_chunks
        WHERE scope = ? AND artifact_id = ? AND start <= ? ORDER BY start DESC LIMIT 1
    """
    return sql.execute(query, (scope, id, offset)).fetchone()


def conditions_of(filter: Filter, table: str) -> tuple[str, list[Any]]:
    """Return what a query of `calls` or of `events` adds to its WHERE, and the values for that."""
    text = ""
    values: list[Any] = []
    for column, allowed in (
        (f"{table}.session_id", [filter.session_id]),
        (f"{table}.id", [filter.call_id]),
        ("calls.tool_name", [filter.tool_name]),
        ("calls.state", sorted(filter.states)),
        ("events.kind", sorted(filter.kinds)),
    ):
        if any(allowed):
            text += f" AND {column} IN ({','.join('?' * len(allowed))})"
            values += map(str, allowed)
    if filter.turn is not None:
        text += " AND calls.session_id = ? AND calls.turn = ?"
        values += (filter.session_id, filter.turn)
    return text, values
