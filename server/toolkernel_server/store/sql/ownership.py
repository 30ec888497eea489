"""Which server works on which unfinished call."""

from collections.abc import Sequence

from toolkernel import CallState
from toolkernel_server.model.records import CallKey, CallRecord
from toolkernel_server.store.sql import queries, rows
from toolkernel_server.store.sql.database import Sql

ORPHANED = "finished = 0 AND owner NOT IN (SELECT epoch FROM owners)"


def touch(sql: Sql) -> None:
    sql.execute("INSERT INTO owners (epoch, expires_at) VALUES (-1, 0)")
    sql.execute("DELETE FROM owners WHERE epoch = -1")


def scopes_with_orphans(sql: Sql, table: str) -> list[str]:
    query = f"SELECT DISTINCT scope FROM {table} INDEXED BY {table}_unfinished WHERE {ORPHANED}"
    return [scope for (scope,) in sql.execute(query)]


def claim(sql: Sql, scope: str, epoch: int) -> list[CallRecord]:
    """All of a scope's at once, so that no batch is split between two servers."""
    statement = f"""
        UPDATE calls INDEXED BY calls_unfinished SET owner = ?, inherited = 1
        WHERE scope = ? AND {ORPHANED} RETURNING position, {rows.RECORD_COLUMNS}
    """
    claimed = sorted(sql.execute(statement, (epoch, scope)), key=lambda row: row[0])
    return [rows.read_record(row[1:]) for row in claimed]


def take_waiting(sql: Sql, keys: Sequence[CallKey], epoch: int) -> list[CallRecord]:
    """Take calls from a server that inherited them, and so lacks their secrets."""
    records = [record for key in keys if (record := queries.get(sql, key))]
    if any(record.call.state is CallState.RUNNING for record in records):
        return []  # It has been given them, and a batch's order is in its hands.
    statement = f"""
        UPDATE calls SET owner = ?, revision = revision + 1
        WHERE {queries.BY_KEY} AND finished = 0 AND inherited = 1 AND owner != ?
        RETURNING {rows.RECORD_COLUMNS}
    """
    taken = [sql.execute(statement, (epoch, *key, epoch)).fetchall() for key in keys]
    return [rows.read_record(row) for found in taken for row in found]


def revisions(sql: Sql, epoch: int) -> dict[CallKey, int]:
    query = (
        "SELECT scope, session_id, turn, id, revision FROM calls WHERE finished = 0 AND owner = ?"
    )
    return {CallKey(*key): revision for *key, revision in sql.execute(query, (epoch,))}
