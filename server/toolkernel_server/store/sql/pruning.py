"""Deletes what is past its retention.

Live calls share the writer, so this works in steps that are each bounded in rows and in bytes.
Every step leaves the store consistent, so a server can die between any two.

A scope's log is in the order in which calls ended, so it serves as the index for retention. The
watermark moves along it, and a call goes with its events when the watermark passes its last, which
is its resolution if it has one. A call that has a parent loses its events then too, but itself
stays for as long as its parent, which may need it. An unresolved call stays whole until the
`key_retention`. A call that may have acted leaves a tombstone, which lasts until then too.

Ages go by the database's clock, never by a replica's. That clock can be wrong too. A time in the
future may mean that it was ahead then, or that it is behind now, so such a time neither expires
anything nor holds anything up.
"""

from collections import deque
from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

from toolkernel import EventKind
from toolkernel._shared.events import TERMINAL_KINDS
from toolkernel_server.calls.status import FINAL_STATES, Parent, ParentKind
from toolkernel_server.store.protocol import Retention
from toolkernel_server.store.sql import precedents, rows, tombstones
from toolkernel_server.store.sql.database import DatabaseClock, Sql
from toolkernel_server.store.sql.rows import KEY, RECORD_BYTES, parent_column
from toolkernel_server.units import MIB

_FEWEST_CALLS_PER_STEP, _MOST_CALLS_PER_STEP = 100, 5000
_ROWS_PER_STEP = 1000
_FOREVER = 2**62
BYTES_PER_STEP = 16 * MIB
_VIEWS_PER_STEP = _RUNS_PER_STEP = 20
_TIME_TO_SET_A_CLOCK = 3600
_OUTCOMES = {state: outcome for outcome, state in FINAL_STATES.items()}
ENDINGS = ", ".join(f"'{kind}'" for kind in sorted({*TERMINAL_KINDS, EventKind.CALL_RESOLVED}))
_HAS_NO_LATER_RESOLUTION = f"""
    NOT EXISTS (
        SELECT 1 FROM {{}}
        WHERE later.kind = '{EventKind.CALL_RESOLVED}' AND later.sequence > events.sequence
            AND {" AND ".join(f"later.{name} = events.{name}" for name in KEY.split(", "))})
"""

# This leaps from each scope to the next in an index, where DISTINCT would read all of it.
_SCOPES_IN = """
    in_{0} (name) AS (
        SELECT min(scope) FROM {0} UNION ALL
        SELECT (SELECT min(scope) FROM {0} WHERE scope > name) FROM in_{0} WHERE name IS NOT NULL)
"""
LIST_SCOPES = f"""
    WITH RECURSIVE {_SCOPES_IN.format("events")}, {_SCOPES_IN.format("runs")}
    SELECT name FROM (SELECT name FROM in_events UNION SELECT name FROM in_runs) AS listed
    WHERE name > ''
"""

# Without this pause, every call would wait behind a step at each of its commits.
PAUSE_BETWEEN_STEPS = 0.01


class Ages(NamedTuple):
    cutoff: int
    """What is older than this has expired."""
    horizon: int
    """Nothing that was stored within the retention can have a later time than this."""
    retention: Retention

    @property
    def now(self) -> int:
        """It is at least this late."""
        return self.cutoff + round(self.retention.of_calls * 1e6)

    @property
    def key_cutoff(self) -> int:
        return min(self.cutoff, self.now - round(self.retention.of_keys * 1e6))


class ClockReadings:
    """Keeps a clock that leaps from expiring everything at once.

    A leap while the server runs counts only once it has lasted for a whole retention, by the
    monotonic clock. One between the last write and the server's start looks like downtime, so it
    counts after an hour, which is time enough for a machine to set its clock.
    """

    def __init__(self, sql: Sql) -> None:
        self._readings: deque[DatabaseClock] = deque()
        self._last_write = _last_write(sql)
        self._started_at = sql.clock.asked_at

    def ages(self, clock: DatabaseClock, retention: Retention) -> Ages:
        seconds = retention.of_calls
        readings, then = self._readings, clock.asked_at - seconds
        readings.append(clock)
        while len(readings) > 1 and readings[1].asked_at <= then:
            readings.popleft()
        latest = max(reading.at(clock.asked_at + seconds) for reading in readings)
        horizon = latest if readings[0].asked_at <= then else _FOREVER
        cutoff = min(reading.at(then) for reading in readings)
        if self._last_write and clock.asked_at - self._started_at < min(
            seconds, _TIME_TO_SET_A_CLOCK
        ):
            cutoff = min(cutoff, self._last_write + round((then - self._started_at) * 1e6))
        return Ages(cutoff, horizon, retention)


def _last_write(sql: Sql) -> int | None:
    """Return the time of the latest step of any call."""
    query = f"""
        SELECT kept_from FROM events {sql.dialect.join_in_order} calls USING ({KEY})
        WHERE events.scope = ? ORDER BY sequence DESC LIMIT 1
    """
    return max(
        (at for scope in scopes(sql) for (at,) in sql.execute(query, (scope,))), default=None
    )


def scopes(sql: Sql) -> list[str]:
    return sorted(scope for (scope,) in sql.execute(LIST_SCOPES))


def scopes_to_prune(sql: Sql, ages: Ages) -> list[str]:
    """Return the scopes in which a step may find work. The others then need no commit."""
    watermark = "coalesce((SELECT pruned_through FROM watermarks WHERE scope = listed.name), 0)"
    query = f"""
        {LIST_SCOPES} AND ((
            SELECT kept_from {_last_events(sql, "listed.name", watermark)} ORDER BY sequence LIMIT 1
        ) NOT BETWEEN ? AND ?
        OR (SELECT min(kept_from) FROM runs WHERE scope = listed.name AND kept_from IS NOT NULL) < ?
        OR (SELECT max(kept_from) FROM runs WHERE scope = listed.name AND kept_from IS NOT NULL) > ?
        OR EXISTS (
            SELECT 1 FROM {sql.dialect.indexed("calls", "calls_unresolved")}
            WHERE scope = listed.name AND unresolved = 1 AND parent IS NULL AND kept_from < ?))
    """
    values = ages.cutoff, ages.now, ages.cutoff, ages.horizon, ages.key_cutoff
    return [scope for (scope,) in sql.execute(query, values)]


def prune(sql: Sql, scope: str, ages: Ages, new_events: int) -> bool:
    """Take one step, and return whether there may be more.

    The empty scope stands for what is pruned by time alone. A step grows with the events since the
    last, or a busy scope would outrun its pruning.
    """
    cutoff, horizon, _ = ages
    if not scope:
        for table in ("cancels", "model_views"):
            sql.execute(f"UPDATE {table} SET at = ? WHERE at > ?", (sql.clock.began, horizon))
        sql.execute("DELETE FROM tallies WHERE kept_until < ?", (ages.now // 10**6,))
        return (
            _prune_cancels(sql, cutoff)
            or delete_views(sql, "at < ?", (cutoff,))
            or tombstones.prune(sql, ages.key_cutoff)
            or precedents.prune_claims(sql, ages.now)
        )
    statement = "UPDATE runs SET kept_from = ? WHERE scope = ? AND kept_from > ?"
    sql.execute(statement, (sql.clock.began, scope, horizon))
    count = min(max(new_events, _FEWEST_CALLS_PER_STEP), _MOST_CALLS_PER_STEP)
    return (
        _prune_calls(sql, scope, ages, count)
        or _prune_runs(sql, scope, ages)
        or _prune_unresolved(sql, scope, ages)
    )


def _prune_cancels(sql: Sql, cutoff: int) -> bool:
    expired = f"SELECT {KEY} FROM cancels WHERE at < ? ORDER BY at LIMIT {_ROWS_PER_STEP}"
    statement = f"DELETE FROM cancels WHERE ({KEY}) IN ({expired}) RETURNING 1"
    return len(sql.execute(statement, (cutoff,)).fetchall()) == _ROWS_PER_STEP


def delete_views(sql: Sql, condition: str, values: Sequence[Any]) -> bool:
    """Delete a few of these model views, and return whether there were any."""
    query = f"SELECT scope, artifact_id, at FROM model_views WHERE {condition} LIMIT ?"
    expired, size = sql.execute(query, (*values, _VIEWS_PER_STEP)).fetchall(), 0
    for scope, id, at in expired:
        chunks = "DELETE FROM artifact_chunks WHERE scope = ? AND artifact_id = ? RETURNING start"
        size += max((start for (start,) in sql.execute(chunks, (scope, id))), default=0)
        sql.execute("DELETE FROM model_views WHERE at = ? AND artifact_id = ?", (at, id))
        if size > BYTES_PER_STEP:
            break
    return bool(expired)


def _watermark(sql: Sql, scope: str) -> int:
    query = "SELECT coalesce(max(pruned_through), 0) FROM watermarks WHERE scope = ?"
    return int(sql.execute(query, (scope,)).fetchone()[0])


def _last_events(sql: Sql, scope: str, after: str) -> str:
    """Return the clauses that find the last event of each ended call. The arguments are SQL."""
    resolutions = sql.dialect.indexed("events AS later", "events_of_resolutions")
    return f"""
        FROM events {sql.dialect.join_in_order} calls USING ({KEY})
        WHERE events.scope = {scope} AND sequence > {after} AND kind IN ({ENDINGS})
            AND {_HAS_NO_LATER_RESOLUTION.format(resolutions)}
    """


def _prune_calls(sql: Sql, scope: str, ages: Ages, count: int) -> bool:
    cutoff, watermark = ages.cutoff, _watermark(sql, scope)
    resolutions = sql.dialect.indexed("events AS later", "events_of_resolutions")
    last_events = _last_events(sql, "?", "?")
    query = f"SELECT sequence, kept_from, position, {RECORD_BYTES} {last_events} ORDER BY sequence"
    endings = sql.execute(f"{query} LIMIT ?", (scope, watermark, count)).fetchall()
    now = sql.clock.read()
    old = list(takewhile(lambda ending: not cutoff <= ending[1] <= now, endings))
    if not (expired := first_few(_without_the_unproven(sql, scope, old, last_events, cutoff))):
        return False
    through, first = expired[-1][0], min(position for _, _, position, _ in expired)
    ended = f"SELECT {KEY} {last_events} AND sequence <= ?"
    span = (scope, watermark, through)
    # The keys are listed from the log alone, since some of their calls are deleted first.
    logged = f"""
        SELECT {KEY} FROM events LEFT JOIN calls USING ({KEY})
        WHERE scope = ? AND sequence > ? AND sequence <= ? AND kind IN ({ENDINGS})
            AND coalesce(unresolved, 0) = 0
            AND {_HAS_NO_LATER_RESOLUTION.format(resolutions)}
    """
    if _delete_calls(
        sql, f"({KEY}) IN ({ended} AND parent IS NULL AND unresolved = 0)", span, ages
    ):
        # IS TRUE makes PostgreSQL hash the keys once, where a join would search for each in turn.
        events = f"scope = ? AND sequence BETWEEN ? AND ? AND (({KEY}) IN ({logged})) IS TRUE"
        sql.execute(f"DELETE FROM events WHERE {events}", (scope, first, through, *span))
        sql.execute(
            """INSERT INTO watermarks VALUES (?, ?)
               ON CONFLICT (scope) DO UPDATE SET pruned_through = excluded.pruned_through""",
            (scope, through),
        )
    return True


def _without_the_unproven(
    sql: Sql, scope: str, endings: list[Any], last_events: str, cutoff: int
) -> list[Any]:
    """A call from the future has expired only if one that ended after it has."""
    if endings and endings[-1][1] >= cutoff:
        query = f"SELECT kept_from {last_events} AND kept_from <= ? ORDER BY sequence LIMIT 1"
        following = sql.execute(query, (scope, endings[-1][0], sql.clock.read())).fetchone()
        while endings and endings[-1][1] >= cutoff and not (following and following[0] < cutoff):
            endings.pop()
    return endings


def _prune_unresolved(sql: Sql, scope: str, ages: Ages) -> bool:
    """Delete a few of the unresolved calls that the watermark has long since passed."""
    oldest = f"""
        SELECT position, kept_from, {RECORD_BYTES}
        FROM {sql.dialect.indexed("calls", "calls_unresolved")}
        WHERE scope = ? AND unresolved = 1 AND parent IS NULL ORDER BY position LIMIT ?
    """
    found = sql.execute(oldest, (scope, _FEWEST_CALLS_PER_STEP)).fetchall()
    if not (some := first_few([row for row in found if row[1] < ages.key_cutoff])):
        return False
    positions = ", ".join(str(row[0]) for row in some)
    chosen = f"({KEY}) IN (SELECT {KEY} FROM calls WHERE scope = ? AND position IN ({positions}))"
    if delete_artifacts(sql, chosen, (scope,)):
        events = f"scope = ? AND sequence BETWEEN ? AND ? AND ({chosen}) IS TRUE"
        span = (scope, some[0][0], _watermark(sql, scope))
        sql.execute(f"DELETE FROM events WHERE {events}", (*span, scope))
        _delete_calls(sql, chosen, (scope,), ages)
    return True


def _prune_runs(sql: Sql, scope: str, ages: Ages) -> bool:
    """The watermark has passed these runs' calls, because they ended first."""
    query = "SELECT run_id, size FROM runs WHERE scope = ? AND kept_from < ? LIMIT ?"
    expired, entries = sql.execute(query, (scope, ages.cutoff, _RUNS_PER_STEP)).fetchall(), 0
    for run_id, size in expired:
        entries += size
        if not _prune_a_run(sql, scope, run_id, ages) or entries > _ROWS_PER_STEP:
            break
    return bool(expired)


def _prune_a_run(sql: Sql, scope: str, run_id: str, ages: Ages) -> bool:
    """Return whether it is all gone."""
    key, by_key = (scope, run_id), "scope = ? AND run_id = ?"
    # A run of size 0 cannot be read or resumed, so nobody finds one with only some of its calls.
    sql.execute(f"UPDATE runs SET size = 0 WHERE {by_key}", key)
    if not _delete_children(sql, scope, Parent(ParentKind.RUN, run_id), ages):
        return False
    if not delete_contents_of_run(sql, scope, run_id):
        return False
    sql.execute(f"DELETE FROM runs WHERE {by_key}", key)
    return True


def _delete_children(sql: Sql, scope: str, parent: Parent, ages: Ages) -> bool:
    """Delete some of a parent's calls, and return whether all. The unresolved ones outlive it."""
    children, values = "FROM calls WHERE scope = ? AND parent = ?", (scope, parent_column(parent))
    statement = "UPDATE calls SET parent = NULL WHERE scope = ? AND parent = ? AND unresolved = 1"
    sql.execute(statement, values)
    query = f"SELECT position, {RECORD_BYTES} {children} ORDER BY position LIMIT ?"
    if not (found := sql.execute(query, (*values, _ROWS_PER_STEP + 1)).fetchall()):
        return True
    some = first_few(found[:_ROWS_PER_STEP])
    chosen = f"({KEY}) IN (SELECT {KEY} {children} AND position <= ?)"
    return _delete_calls(sql, chosen, (*values, some[-1][0]), ages) and some == found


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


def _delete_calls(sql: Sql, condition: str, values: Sequence[Any], ages: Ages) -> bool:
    """Return False if their artifacts are too large for one step, and only some were deleted."""
    if not delete_artifacts(sql, condition, values):
        return False
    query = f"SELECT state, kept_from, {rows.PRECEDENT_COLUMNS} FROM calls WHERE {condition}"
    pruned = [
        (rows.read_status(status), _OUTCOMES[state], at)
        for state, at, *status in sql.execute(query, values)
        if at >= ages.key_cutoff
    ]
    tombstones.put(sql, pruned, ages.retention.of_keys)
    entries = f"(scope, position) IN (SELECT scope, position FROM calls WHERE {condition})"
    sql.execute(f"DELETE FROM call_words WHERE {entries}", values)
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


def first_few(found: list[Any]) -> list[Any]:
    """Return as many rows as one step may delete, and at least one. Each ends with its size."""
    totals = accumulate(row[-1] for row in found)
    return found[: max(1, sum(total <= BYTES_PER_STEP for total in totals))]
