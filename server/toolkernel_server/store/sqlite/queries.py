"""The store's reads. Each runs in one transaction, so it sees one moment."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from toolkernel import Event, ToolCall
from toolkernel_server.model.records import CallKey, CallRecord
from toolkernel_server.model.settings import MIB
from toolkernel_server.store import rows
from toolkernel_server.store.protocol import ArtifactChunk, CallListing, EventPage, Filter

_PAGE_BYTES = MIB
_PAGE_EVENTS = 500
_PAGE_SPAN = 20_000  # A watch with a narrow filter must not hold a reader for a whole long log.


def get(connection: sqlite3.Connection, key: CallKey) -> CallRecord | None:
    query = f"""
        SELECT {rows.RECORD_COLUMNS} FROM calls
        WHERE scope = ? AND session_id = ? AND turn = ? AND id = ?
    """
    row = connection.execute(query, key).fetchone()
    return rows.read_record(row) if row else None


def ended_calls(
    connection: sqlite3.Connection, scope: str, session_id: str, ids: Sequence[str]
) -> list[CallRecord]:
    query = f"""
        SELECT {rows.RECORD_COLUMNS} FROM calls
        WHERE scope = ? AND session_id = ? AND id IN ({",".join("?" * len(ids))}) AND finished = 1
    """
    return [rows.read_record(row) for row in connection.execute(query, (scope, session_id, *ids))]


def unfinished(connection: sqlite3.Connection) -> list[CallRecord]:
    query = f"""
        SELECT {rows.RECORD_COLUMNS} FROM calls INDEXED BY calls_unfinished
        WHERE NOT finished ORDER BY scope, position
    """
    return [rows.read_record(row) for row in connection.execute(query)]


def log_bounds(connection: sqlite3.Connection, scope: str) -> tuple[int, int]:
    """The sequences of a scope's last event and of its last pruned one."""
    query = """
        SELECT coalesce((SELECT max(sequence) FROM events WHERE scope = :scope), 0),
               coalesce((SELECT pruned_through FROM watermarks WHERE scope = :scope), 0)
    """
    last_kept, pruned_through = connection.execute(query, {"scope": scope}).fetchone()
    return max(last_kept, pruned_through), pruned_through


def list_calls(
    connection: sqlite3.Connection, scope: str, filter: Filter, before: int | None, limit: int
) -> CallListing:
    head, _ = log_bounds(connection, scope)
    conditions, values = _conditions(filter, "calls")
    # Left alone, SQLite would walk the whole scope in order to save sorting one session.
    index = "calls_by_key" if filter.session_id else "calls_by_position"
    query = f"""
        SELECT position, status FROM calls INDEXED BY {index}
        WHERE scope = ? AND position < ? {conditions} ORDER BY position DESC LIMIT ?
    """
    calls: list[ToolCall] = []
    size = last = 0
    parameters = (scope, before or head + 1, *values, limit + 1)
    for position, status in connection.execute(query, parameters):
        if len(calls) == limit or size > _PAGE_BYTES:
            return CallListing(calls, last, head)
        calls.append(rows.read_call(status))
        size, last = size + len(status), position
    return CallListing(calls, None, head)


def read_events(
    connection: sqlite3.Connection, scope: str, filter: Filter, after: int | None
) -> EventPage:
    head, pruned_through = log_bounds(connection, scope)
    if after is None or after >= head:
        return EventPage([], head, head, pruned_through)
    end = min(head, max(after, pruned_through) + _PAGE_SPAN)
    conditions, values = _conditions(filter, "events")
    query = f"""
        SELECT {rows.EVENT_COLUMNS} FROM events CROSS JOIN calls USING (scope, session_id, turn, id)
        WHERE events.scope = ? AND sequence > ? AND sequence <= ? {conditions} ORDER BY sequence
    """
    events: list[Event] = []
    size = 0
    for row in connection.execute(query, (scope, after, end, *values)):
        events.append(rows.read_event(row))
        size += sum(len(column) for column in row if type(column) is bytes)
        if len(events) == _PAGE_EVENTS or size > _PAGE_BYTES:
            end = events[-1].sequence
            break
    return EventPage(events, end, head, pruned_through)


def read_artifact(
    connection: sqlite3.Connection, scope: str, id: str, offset: int
) -> ArtifactChunk | None:
    query = """
        SELECT start, data, artifact_size FROM artifact_chunks
        WHERE scope = ? AND artifact_id = ? AND start <= ? ORDER BY start DESC LIMIT 1
    """
    row = connection.execute(query, (scope, id, offset)).fetchone()
    return ArtifactChunk(row[1][offset - row[0] :], row[2]) if row else None


def _conditions(filter: Filter, table: str) -> tuple[str, list[Any]]:
    sql = ""
    values: list[Any] = []
    for column, allowed in (
        (f"{table}.session_id", [filter.session_id]),
        (f"{table}.id", [filter.call_id]),
        ("calls.tool_name", [filter.tool_name]),
        ("calls.state", sorted(filter.states)),
        ("events.kind", sorted(filter.kinds)),
    ):
        if any(allowed):
            sql += f" AND {column} IN ({','.join('?' * len(allowed))})"
            values += map(str, allowed)
    if filter.created_after:
        sql += " AND calls.created_at > ?"
        values.append(rows.microseconds(filter.created_after))
    return sql, values
