"""The store's occasional writes: cancels, artifacts and pruning. Each runs inside a transaction."""

import sqlite3
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import takewhile

from toolkernel import Artifact
from toolkernel._events import TERMINAL_KINDS
from toolkernel_server.model.records import CallKey
from toolkernel_server.model.settings import MIB
from toolkernel_server.store.protocol import CancelTarget
from toolkernel_server.store.rows import microseconds
from toolkernel_server.store.sqlite.queries import log_bounds

# Pruning shares its commits with live calls, so each takes a small bite.
_CALLS_PER_PRUNE = 200
_TERMINAL = ", ".join(f"'{kind}'" for kind in sorted(TERMINAL_KINDS))


def cancel(
    connection: sqlite3.Connection,
    scope: str,
    targets: Sequence[CancelTarget],
    reason: str,
    now: datetime,
) -> list[CallKey]:
    reached = []
    for session_id, turn, id in targets:
        given = {"scope": scope, "session_id": session_id, "turn": turn, "id": id}
        match = " AND ".join(f"{name} = :{name}" for name in given if given[name] is not None)
        found = connection.execute(
            f"SELECT scope, session_id, turn, id, finished FROM calls WHERE {match}"
            + ("" if id else " AND NOT finished"),
            given,
        ).fetchall()
        reached += [CallKey(*key) for *key, finished in found if not finished]
        connection.execute(
            "UPDATE calls SET cancel_reason = :reason, revision = revision + 1 "
            f"WHERE {match} AND NOT finished AND cancel_reason IS NULL",
            {**given, "reason": reason},
        )
        if turn is not None and not (id and found):
            connection.execute(
                "INSERT OR IGNORE INTO cancels VALUES (?, ?, ?, ?, ?, ?)",
                (scope, session_id, turn, id or "", reason, microseconds(now)),
            )
    return reached


def chunks(data: bytes) -> Iterator[tuple[int, bytes]]:
    return ((start, data[start : start + MIB]) for start in range(0, len(data) or 1, MIB))


def put_chunk(
    connection: sqlite3.Connection, owner: CallKey, artifact: Artifact, start: int, data: bytes
) -> None:
    connection.execute(
        "INSERT OR IGNORE INTO artifact_chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (owner.scope, artifact.id, start, artifact.size, *owner[1:], data),
    )


def touch(connection: sqlite3.Connection) -> None:
    """Dirty one page without changing it."""
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    connection.execute(f"PRAGMA user_version = {version}")


def prune(connection: sqlite3.Connection, ended_before: datetime) -> bool:
    cutoff = microseconds(ended_before)
    connection.execute("DELETE FROM cancels WHERE at < ?", (cutoff,))
    next_scope = "SELECT min(scope) FROM events WHERE scope > ?"
    scope = ""
    while scope := connection.execute(next_scope, (scope,)).fetchone()[0]:
        if _prune_scope(connection, scope, cutoff):
            return True
    return False


def _prune_scope(connection: sqlite3.Connection, scope: str, cutoff: int) -> bool:
    # The log is in the order in which calls ended, so retention needs no index of its own.
    _, watermark = log_bounds(connection, scope)
    endings = connection.execute(
        f"""SELECT sequence, at FROM events WHERE scope = ? AND sequence > ?
            AND kind IN ({_TERMINAL}) ORDER BY sequence LIMIT {_CALLS_PER_PRUNE}""",
        (scope, watermark),
    )
    expired = list(takewhile(lambda ending: ending[1] < cutoff, endings))
    endings.close()
    if not expired:
        return False
    span = {"scope": scope, "after": watermark, "through": expired[-1][0]}
    is_expired = f"""(scope, session_id, turn, id) IN (
        SELECT scope, session_id, turn, id FROM events
        WHERE scope = :scope AND sequence > :after AND sequence <= :through
            AND kind IN ({_TERMINAL})
    )"""
    first = connection.execute(f"SELECT min(position) FROM calls WHERE {is_expired}", span)
    span["first"] = first.fetchone()[0]
    connection.execute(f"DELETE FROM artifact_chunks WHERE {is_expired}", span)
    connection.execute(f"DELETE FROM calls WHERE {is_expired}", span)
    connection.execute(
        """DELETE FROM events WHERE scope = :scope AND sequence BETWEEN :first AND :through
           AND NOT EXISTS (
               SELECT 1 FROM calls WHERE calls.scope = events.scope
               AND calls.session_id = events.session_id AND calls.turn = events.turn
               AND calls.id = events.id)""",
        span,
    )
    connection.execute("INSERT OR REPLACE INTO watermarks VALUES (:scope, :through)", span)
    return True
