"""Deletes what is past its retention, in small bites, because live calls share its commits."""

from datetime import datetime
from itertools import takewhile

from toolkernel._events import TERMINAL_KINDS
from toolkernel._times import microseconds
from toolkernel_server.store.sql.database import Sql
from toolkernel_server.store.sql.queries import log_bounds

_FEWEST_CALLS_PER_BITE, _MOST_CALLS_PER_BITE = 100, 5000
_VIEWS_PER_BITE = 20
_TERMINAL = ", ".join(f"'{kind}'" for kind in sorted(TERMINAL_KINDS))
_WITHOUT_A_CALL = """NOT EXISTS (
    SELECT 1 FROM calls WHERE calls.scope = events.scope AND calls.session_id = events.session_id
    AND calls.turn = events.turn AND calls.id = events.id)"""


def scopes(sql: Sql) -> list[str]:
    found = set()
    for table in ("events", "runs"):
        scope, next_scope = "", f"SELECT min(scope) FROM {table} WHERE scope > ?"
        while scope := sql.execute(next_scope, (scope,)).fetchone()[0]:
            found.add(scope)
    return sorted(found)


def prune(sql: Sql, scope: str, before: datetime, new_events: int) -> bool:
    """True if there may be more. The empty scope stands for what is pruned by time alone.

    A bite grows with the events since the last, or a busy scope would outrun its pruning.
    """
    cutoff = microseconds(before)
    if scope:
        count = min(max(new_events, _FEWEST_CALLS_PER_BITE), _MOST_CALLS_PER_BITE)
        return _prune_calls(sql, scope, cutoff, count) or _prune_a_run(sql, scope, cutoff)
    sql.execute("DELETE FROM cancels WHERE at < ?", (cutoff,))
    query = "SELECT scope, artifact_id, at FROM model_views WHERE at < ? ORDER BY at LIMIT ?"
    expired = sql.execute(query, (cutoff, _VIEWS_PER_BITE)).fetchall()
    for owner, id, at in expired:
        sql.execute("DELETE FROM artifact_chunks WHERE scope = ? AND artifact_id = ?", (owner, id))
        sql.execute("DELETE FROM model_views WHERE at = ? AND artifact_id = ?", (at, id))
    return bool(expired)


def _prune_calls(sql: Sql, scope: str, cutoff: int, count: int) -> bool:
    # The log is in the order in which calls ended, so retention needs no index of its own.
    _, watermark = log_bounds(sql, scope)
    endings = sql.execute(
        f"""SELECT sequence, at FROM events WHERE scope = ? AND sequence > ?
            AND kind IN ({_TERMINAL}) ORDER BY sequence LIMIT ?""",
        (scope, watermark, count),
    ).fetchall()
    expired = list(takewhile(lambda ending: ending[1] < cutoff, endings))
    if not expired:
        return False
    through = expired[-1][0]
    # A negative turn is a plan's, and goes with its run.
    is_expired = f"""(scope, session_id, turn, id) IN (
        SELECT scope, session_id, turn, id FROM events
        WHERE scope = ? AND sequence > ? AND sequence <= ? AND turn >= 0 AND kind IN ({_TERMINAL})
    )"""
    _delete_calls(sql, scope, is_expired, (scope, watermark, through), through)
    sql.execute(
        """INSERT INTO watermarks VALUES (?, ?)
           ON CONFLICT (scope) DO UPDATE SET pruned_through = excluded.pruned_through""",
        (scope, through),
    )
    return True


def _prune_a_run(sql: Sql, scope: str, cutoff: int) -> bool:
    """Whole, so that a run which is resumed never finds some of its calls gone."""
    query = "SELECT run_id, session_id FROM runs WHERE scope = ? AND ended_at < ? LIMIT 1"
    if not (found := sql.execute(query, (scope, cutoff)).fetchone()):
        return False
    run_id, session_id = found
    # Their ids start with "RUN/", and "0" is the character after "/".
    its_calls = "scope = ? AND session_id = ? AND turn < 0 AND id >= ? AND id < ?"
    _, watermark = log_bounds(sql, scope)  # It has passed them, because they ended first.
    _delete_calls(sql, scope, its_calls, (scope, session_id, f"{run_id}/", f"{run_id}0"), watermark)
    for table in ("ledger", "checkpoints", "run_requests", "runs"):
        sql.execute(f"DELETE FROM {table} WHERE scope = ? AND run_id = ?", (scope, run_id))
    return True


def _delete_calls(
    sql: Sql, scope: str, condition: str, values: tuple[object, ...], last_event: int
) -> None:
    first = sql.execute(f"SELECT min(position) FROM calls WHERE {condition}", values).fetchone()[0]
    if first is None:
        return
    sql.execute(f"DELETE FROM artifact_chunks WHERE {condition}", values)
    sql.execute(f"DELETE FROM calls WHERE {condition}", values)
    sql.execute(
        f"DELETE FROM events WHERE scope = ? AND sequence BETWEEN ? AND ? AND {_WITHOUT_A_CALL}",
        (scope, first, last_event),
    )
