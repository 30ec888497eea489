"""Decides which server works on which unfinished call.

A server registers in `owners` as it starts, and is given an epoch that is never reused. Each call
names the epoch of its owner. An unfinished call whose epoch has left `owners` is an orphan, and any
server may claim it. On PostgreSQL an epoch leaves when its lease ends (see
`postgres/membership.py`). On SQLite a server deletes every earlier epoch as it opens the file.

Invariants:

- Owners change only in a write transaction, which has its scope to itself. So two servers never
  claim the same call.
- A server whose epoch has left can commit nothing, so a claim does not race with the old owner.
- A scope's orphans are claimed together, so a claim never splits a batch between two servers.
- A call is taken from a live owner only if that owner inherited it and the call is not running.
  This raises the call's revision, so the former owner's next write to it conflicts.
"""

from collections.abc import Sequence

from toolkernel import CallState
from toolkernel._shared.times import microseconds
from toolkernel_server.calls.repeats import UNTIL_RECOVERED
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import BatchMember, Status
from toolkernel_server.store.protocol import Claim
from toolkernel_server.store.sql import callers, queries, rows
from toolkernel_server.store.sql.database import Sql, for_rows, in_slices

ORPHANED = "finished = 0 AND owner NOT IN (SELECT epoch FROM owners)"


def touch(sql: Sql) -> None:
    """Make a write that leaves nothing behind."""
    sql.execute("INSERT INTO watermarks VALUES ('', 0)")  # No scope has the empty name.
    sql.execute("DELETE FROM watermarks WHERE scope = ''")


def scopes_with_orphans(sql: Sql, table: str) -> list[str]:
    unfinished = sql.dialect.indexed(table, f"{table}_unfinished")
    query = f"SELECT DISTINCT scope FROM {unfinished} WHERE {ORPHANED}"
    return [scope for (scope,) in sql.execute(query)]


def claim(sql: Sql, scope: str, epoch: int | None) -> Claim:
    """Take all of a scope's orphans. Whoever waited for them has lost its connection.

    A store that has one server needs no change of owner, and passes no epoch.
    """
    where = f"WHERE scope = ? AND {ORPHANED}"
    unfinished = sql.dialect.indexed("calls", "calls_unfinished")
    # The caller of a call that is paused has been told so. A batch's has had none of its results.
    query = f"""
        SELECT DISTINCT scope, first_sibling, last_sibling FROM {unfinished} {where}
            AND awaited = 1 AND caller_lost = 0 AND state != '{CallState.AWAITING_APPROVAL}'
    """
    callers.lose_callers(sql, sql.execute(query, (scope,)).fetchall())
    # A running call that nobody waited for is about to be in doubt. A repeat must wait for that.
    statement = f"""
        UPDATE calls SET bears_until = ? {where}
            AND state = '{CallState.RUNNING}' AND caller_lost = 0 AND fingerprint + 0 != 0
    """
    sql.execute(statement, (microseconds(UNTIL_RECOVERED), scope))
    if epoch is None:
        found = sql.execute(f"SELECT position FROM {unfinished} {where}", (scope,))
    else:
        statement = f"UPDATE calls SET owner = ?, inherited = 1 {where} RETURNING position"
        found = sql.execute(statement, (epoch, scope))
    positions = sorted(position for (position,) in found)
    query = f"""
        SELECT {rows.STATUS_COLUMNS} FROM calls
        WHERE scope = ? AND position IN {{}} ORDER BY position
    """
    pages = in_slices(sql, query, (scope,), positions)
    statuses = [rows.read_status(row) for page in pages for row in page]
    return _with_members(sql, scope, statuses)


def take_waiting(sql: Sql, keys: Sequence[CallKey], epoch: int) -> Claim:
    """Take calls from a server that inherited them, and so lacks their secrets."""
    statuses = [status for key in keys if (status := queries.status(sql, key))]
    if any(status.state is CallState.RUNNING for status in statuses):
        return Claim([], {})  # The other server has started one, so it has been given the secrets.
    statement = f"""
        UPDATE calls SET owner = ?, revision = revision + 1
        WHERE {rows.BY_KEY} AND finished = 0 AND inherited = 1 AND owner != ?
        RETURNING {rows.STATUS_COLUMNS}
    """
    taken = [
        rows.read_status(row)
        for key in keys
        for row in sql.execute(statement, (epoch, *key, epoch)).fetchall()
    ]
    return _with_members(sql, keys[0].scope, taken)


def _with_members(sql: Sql, scope: str, statuses: list[Status]) -> Claim:
    members: dict[str, list[BatchMember]] = {s.batch.id: [] for s in statuses if s.batch}
    query = f"""
        WITH wanted (scope, batch_id) AS (VALUES {{}})
        SELECT batch_id, calls.session_id, calls.turn, calls.id, attached, finished, state
        FROM wanted {sql.dialect.join_in_order} batch_members USING (scope, batch_id)
        JOIN calls ON {rows.SAME_CALL.format("batch_members")} ORDER BY place
    """
    for found in for_rows(sql, query, [(scope, id) for id in members]):
        for id, *key, attached, finished, state in found:
            ended_as = CallState(state) if finished else None
            members[id].append(BatchMember(CallKey(scope, *key), bool(attached), ended_as))
    return Claim(statuses, members)


def revisions(sql: Sql, epoch: int) -> dict[CallKey, int]:
    query = (
        "SELECT scope, session_id, turn, id, revision FROM calls WHERE finished = 0 AND owner = ?"
    )
    return {CallKey(*key): revision for *key, revision in sql.execute(query, (epoch,))}
