"""Deletes what is past its retention.

Live calls share the writer, so this works in steps that are each bounded in rows and in bytes.
Every step leaves the store consistent, so a server can die between any two.

A scope's log is in the order in which calls ended, so it serves as the index for retention. The
watermark moves along it, and a call goes with its events when the watermark passes its last, which
is its resolution if it has one. A plan's call loses its events then too, but itself stays for as
long as its run, which may need it.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate, takewhile
from typing import Any

from toolkernel import EventKind
from toolkernel._shared.events import TERMINAL_KINDS
from toolkernel._shared.times import microseconds
from toolkernel_server.calls.turns import FIRST_CALLER_TURN
from toolkernel_server.store.sql.database import Sql
from toolkernel_server.store.sql.queries import log_bounds
from toolkernel_server.store.sql.rows import RECORD_BYTES
from toolkernel_server.units import MIB

_FEWEST_CALLS_PER_STEP, _MOST_CALLS_PER_STEP = 100, 5000
_ROWS_PER_STEP = 1000
_BYTES_PER_STEP = 16 * MIB
_VIEWS_PER_STEP = _RUNS_PER_STEP = 20
_KEY = "scope, session_id, turn, id"
_ENDINGS = ", ".join(f"'{kind}'" for kind in sorted({*TERMINAL_KINDS, EventKind.CALL_RESOLVED}))
_HAS_NO_LATER_RESOLUTION = f"""
    NOT EXISTS (
        SELECT 1 FROM {{}}
        WHERE later.kind = '{EventKind.CALL_RESOLVED}' AND later.sequence > events.sequence
            AND {" AND ".join(f"later.{name} = events.{name}" for name in _KEY.split(", "))})
"""

# Without this pause, every call would wait behind a step at each of its commits.
PAUSE_BETWEEN_STEPS = 0.01


def scopes(sql: Sql) -> list[str]:
    found = set()
    for table in ("events", "runs"):
        scope, next_scope = "", f"SELECT min(scope) FROM {table} WHERE scope > ?"
        while scope := sql.execute(next_scope, (scope,)).fetchone()[0]:
            found.add(scope)
    return sorted(found)


def prune(sql: Sql, scope: str, before: datetime, new_events: int) -> bool:
    """Take one step, and return whether there may be more.

    The empty scope stands for what is pruned by time alone. A step grows with the events since the
    last, or a busy scope would outrun its pruning.
    """
    cutoff = microseconds(before)
    if not scope:
        return _prune_cancels(sql, cutoff) or delete_views(sql, "at < ?", (cutoff,))
    count = min(max(new_events, _FEWEST_CALLS_PER_STEP), _MOST_CALLS_PER_STEP)
    return _prune_calls(sql, scope, cutoff, count) or _prune_runs(sql, scope, cutoff)


def _prune_cancels(sql: Sql, cutoff: int) -> bool:
    expired = f"SELECT {_KEY} FROM cancels WHERE at < ? ORDER BY at LIMIT {_ROWS_PER_STEP}"
    statement = f"DELETE FROM cancels WHERE ({_KEY}) IN ({expired}) RETURNING 1"
    return len(sql.execute(statement, (cutoff,)).fetchall()) == _ROWS_PER_STEP


def delete_views(sql: Sql, condition: str, values: Sequence[Any]) -> bool:
    """Delete a few of these model views, and return whether there were any."""
    query = f"SELECT scope, artifact_id, at FROM model_views WHERE {condition} LIMIT ?"
    expired, size = sql.execute(query, (*values, _VIEWS_PER_STEP)).fetchall(), 0
    for scope, id, at in expired:
        chunks = "DELETE FROM artifact_chunks WHERE scope = ? AND artifact_id = ? RETURNING start"
        size += max((start for (start,) in sql.execute(chunks, (scope, id))), default=0)
        sql.execute("DELETE FROM model_views WHERE at = ? AND artifact_id = ?", (at, id))
        if size > _BYTES_PER_STEP:
            break
    return bool(expired)


def _prune_calls(sql: Sql, scope: str, cutoff: int, count: int) -> bool:
    _, watermark = log_bounds(sql, scope)
    query = f"""
        SELECT sequence, at, position, {RECORD_BYTES}
        FROM events {sql.dialect.join_in_order} calls USING ({_KEY})
        WHERE events.scope = ? AND sequence > ? AND kind IN ({_ENDINGS}) ORDER BY sequence LIMIT ?
    """
    endings = sql.execute(query, (scope, watermark, count)).fetchall()
    if not (expired := first_few(list(takewhile(lambda ending: ending[1] < cutoff, endings)))):
        return False
    through, first = expired[-1][0], min(position for _, _, position, _ in expired)
    resolutions = sql.dialect.indexed("events AS later", "events_of_resolutions")
    ended = f"""
        SELECT {_KEY} FROM events
        WHERE scope = ? AND sequence > ? AND sequence <= ? AND kind IN ({_ENDINGS})
            AND {_HAS_NO_LATER_RESOLUTION.format(resolutions)}
    """
    span = (scope, watermark, through)
    if _delete_calls(sql, f"({_KEY}) IN ({ended} AND turn >= {FIRST_CALLER_TURN})", span):
        # IS TRUE makes PostgreSQL hash the keys once, where a join would search for each in turn.
        events = f"scope = ? AND sequence BETWEEN ? AND ? AND (({_KEY}) IN ({ended})) IS TRUE"
        sql.execute(f"DELETE FROM events WHERE {events}", (scope, first, through, *span))
        sql.execute(
            """INSERT INTO watermarks VALUES (?, ?)
               ON CONFLICT (scope) DO UPDATE SET pruned_through = excluded.pruned_through""",
            (scope, through),
        )
    return True


def _prune_runs(sql: Sql, scope: str, cutoff: int) -> bool:
    """The watermark has passed these runs' calls, because they ended first."""
    query = "SELECT run_id, session_id, size FROM runs WHERE scope = ? AND ended_at < ? LIMIT ?"
    expired, entries = sql.execute(query, (scope, cutoff, _RUNS_PER_STEP)).fetchall(), 0
    for run_id, session_id, size in expired:
        entries += size
        if not _prune_a_run(sql, scope, run_id, session_id) or entries > _ROWS_PER_STEP:
            break
    return bool(expired)


def _prune_a_run(sql: Sql, scope: str, run_id: str, session_id: str) -> bool:
    """Return whether it is all gone."""
    key, by_key = (scope, run_id), "scope = ? AND run_id = ?"
    # A run of size 0 cannot be read or resumed, so nobody finds one with only some of its calls.
    sql.execute(f"UPDATE runs SET size = 0 WHERE {by_key}", key)

    # Its calls' ids start with "RUN/", and "0" is the character after "/".
    its_calls = "calls.scope = ? AND session_id = ? AND turn = ? AND id >= ? AND id < ?"
    earlier_turn = "SELECT max(turn) FROM calls WHERE scope = ? AND session_id = ? AND turn < ?"
    turn = FIRST_CALLER_TURN
    while turn := sql.execute(earlier_turn, (scope, session_id, turn)).fetchone()[0]:
        span = (scope, session_id, turn, f"{run_id}/", f"{run_id}0")
        query = f"SELECT id, {RECORD_BYTES} FROM calls WHERE {its_calls} ORDER BY id LIMIT ?"
        if found := sql.execute(query, (*span, _ROWS_PER_STEP + 1)).fetchall():
            some = first_few(found[:_ROWS_PER_STEP])
            condition = f"{its_calls.removeprefix('calls.')} AND id <= ?"
            if not _delete_calls(sql, condition, (*span, some[-1][0])) or some != found:
                return False

    if not delete_contents_of_run(sql, scope, run_id):
        return False
    sql.execute(f"DELETE FROM runs WHERE {by_key}", key)
    return True


def delete_contents_of_run(sql: Sql, scope: str, run_id: str) -> bool:
    """Delete some of a run's ledger, and with the last of it, its plan. Return whether all."""
    key, by_key = (scope, run_id), "scope = ? AND run_id = ?"
    query = f"""
        SELECT position, length(details) + length(hidden) + length(carried) FROM ledger
        WHERE {by_key} ORDER BY position LIMIT ?
    """
    if found := sql.execute(query, (*key, _ROWS_PER_STEP + 1)).fetchall():
        some = first_few(found[:_ROWS_PER_STEP])
        sql.execute(f"DELETE FROM ledger WHERE {by_key} AND position <= ?", (*key, some[-1][0]))
        if some != found:
            return False
    for table in ("checkpoints", "run_requests"):
        sql.execute(f"DELETE FROM {table} WHERE {by_key}", key)
    return True


def _delete_calls(sql: Sql, condition: str, values: Sequence[Any]) -> bool:
    """Return False if their artifacts are too large for one step, and only some were deleted."""
    if not delete_artifacts(sql, condition, values):
        return False
    for table in ("batch_members", "large_requests", "calls"):
        sql.execute(f"DELETE FROM {table} WHERE {condition}", values)
    return True


def delete_artifacts(sql: Sql, condition: str, values: Sequence[Any]) -> bool:
    """Delete these calls' artifacts, or as much of them as one step may. Return whether all."""
    query = f"""
        SELECT scope, artifact_id, start, length(data) FROM artifact_chunks WHERE {condition}
        LIMIT {_MOST_CALLS_PER_STEP}
    """
    found = sql.execute(query, values).fetchall()
    if (some := first_few(found)) != found or len(found) == _MOST_CALLS_PER_STEP:
        # An artifact goes from its start, so that a reader finds it missing and never cut short.
        for scope, id, start in {row[1]: row[:3] for row in some}.values():
            statement = """
                DELETE FROM artifact_chunks WHERE scope = ? AND artifact_id = ? AND start <= ?
            """
            sql.execute(statement, (scope, id, start))
        return False
    sql.execute(f"DELETE FROM artifact_chunks WHERE {condition}", values)
    return True


def first_few(rows: list[Any]) -> list[Any]:
    """Return as many rows as one step may delete, and at least one. Each ends with its size."""
    totals = accumulate(row[-1] for row in rows)
    return rows[: max(1, sum(total <= _BYTES_PER_STEP for total in totals))]
