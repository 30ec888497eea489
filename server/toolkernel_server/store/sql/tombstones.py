"""Keeps the keys of pruned calls, for far longer than the calls and in four integers each.

| Column | Holds |
|---|---|
| `session` | A hash of the scope and the session, by which an erasure finds the row. |
| `call` | A hash of the turn and the id. |
| `mark` | The call's ending in its low four bits, and above them 27 bits of its digest, or none. |
| `ended_at` | Seconds since 2038, so that 32 bits last until 2106. |

A key that is sent with another digest is a new call. An erased row has none, and matches any.
"""

from collections.abc import Iterable
from itertools import product

from toolkernel import Effect, Outcome
from toolkernel_server.calls import digests
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import Status
from toolkernel_server.calls.tombstones import Tombstone, effect_to_remember
from toolkernel_server.store.sql.database import Sql, for_rows

_ROWS_PER_STEP = 1000
_OUTCOMES = (Outcome.SUCCESS, Outcome.FAILURE, Outcome.CANCELLED, Outcome.TIMEOUT, Outcome.UNKNOWN)
_ENDINGS = [Tombstone(*each) for each in product(_OUTCOMES, (Effect.POSSIBLE, Effect.APPLIED))]
_PUT = """
    INSERT INTO tombstones VALUES {} ON CONFLICT (session, call)
    DO UPDATE SET mark = excluded.mark, ended_at = excluded.ended_at
"""


def place(key: CallKey) -> tuple[int, int]:
    return digests.number(key.scope, key.session_id), digests.number(key.turn, key.id)


def read(mark: int, sent: Status) -> Tombstone | None:
    return _ENDINGS[mark % 16] if mark // 16 in (0, _short(sent.digest)) else None


def put(sql: Sql, pruned: Iterable[tuple[Status, Outcome, int]], key_retention: float) -> None:
    """Each call comes with its outcome and the time of its last step."""
    # PostgreSQL's index holds equal times in a third of the space, so they are rounded up.
    grain = max(1, int(key_retention) // 2000)
    table = []
    for status, outcome, at in pruned:
        if (effect := effect_to_remember(status)) is not Effect.NONE:
            mark = _short(status.digest) * 16 + _ENDINGS.index(Tombstone(outcome, effect))
            table.append((*place(status.key), mark, (_seconds(at) // grain + 1) * grain))
    for_rows(sql, _PUT, table)


def prune(sql: Sql, cutoff: int) -> bool:
    """Delete some that have expired, and return whether there may be more."""
    expired = "SELECT session, call FROM tombstones WHERE ended_at <= ? ORDER BY ended_at LIMIT ?"
    statement = f"DELETE FROM tombstones WHERE (session, call) IN ({expired}) RETURNING 1"
    deleted = sql.execute(statement, (_seconds(cutoff), _ROWS_PER_STEP)).fetchall()
    return len(deleted) == _ROWS_PER_STEP


def forget_inputs(sql: Sql, scope: str, session_id: str, after: int) -> int | None:
    """Erase some of a session's digests. Return where to go on, or None if none is left."""
    session = digests.number(scope, session_id)
    query = "SELECT call FROM tombstones WHERE session = ? AND call > ? ORDER BY call LIMIT ?"
    if not (found := sql.execute(query, (session, after, _ROWS_PER_STEP)).fetchall()):
        return None
    statement = "UPDATE tombstones SET mark = mark & 15 WHERE session = ? AND call BETWEEN ? AND ?"
    sql.execute(statement, (session, found[0][0], found[-1][0]))
    return int(found[-1][0])


def _short(digest: int) -> int:
    return digest and digest % (2**27 - 1) + 1


def _seconds(microseconds: int) -> int:
    return microseconds // 10**6 - 2**31
