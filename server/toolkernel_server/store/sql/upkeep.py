"""Writes cancels, artifacts and live output."""

from datetime import datetime

import msgspec

from toolkernel._shared.times import microseconds
from toolkernel_server.calls.chunks import Chunk, artifact_id
from toolkernel_server.calls.records import Blob, CallKey
from toolkernel_server.store.protocol import Cancellation, CancelTarget
from toolkernel_server.store.sql.database import Sql, for_rows, in_slices
from toolkernel_server.units import MIB

_PUT_CHUNK = "INSERT INTO artifact_chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_MARK = """
    UPDATE calls SET cancel_reason = ?, revision = revision + 1
    WHERE scope = ? AND position IN {} AND cancel_reason IS NULL
"""


def cancel(sql: Sql, scope: str, request: Cancellation, now: datetime) -> list[CallKey]:
    """Mark the unfinished calls among the targets as cancelled, and return their keys."""
    targets, reason = request
    by_key = [(scope, *target) for target in targets if target.id]
    query = f"""
        WITH wanted (scope, session_id, turn, id) AS (VALUES {{}})
        SELECT scope, session_id, turn, id, finished, position
        FROM wanted {sql.dialect.join_in_order} calls USING (scope, session_id, turn, id)
    """
    found = [row for rows in for_rows(sql, query, by_key) for row in rows]
    recorded = {CancelTarget(*row[1:4]) for row in found}
    for session_id, turn, _ in (target for target in targets if not target.id):
        query = f"""
            SELECT scope, session_id, turn, id, finished, position
            FROM {sql.dialect.indexed("calls", "calls_unfinished")}
            WHERE scope = ? AND session_id = ? AND finished = 0
        """
        found += (row for row in sql.execute(query, (scope, session_id)) if turn in (None, row[2]))
    reached = {position: CallKey(*key) for *key, finished, position in found if not finished}
    list(in_slices(sql, _MARK, (reason, scope), list(reached)))
    remembered = [
        (scope, target.session_id, target.turn, target.id or "", reason, microseconds(now))
        for target in targets
        if target.turn is not None and target not in recorded
    ]
    for_rows(sql, "INSERT INTO cancels VALUES {} ON CONFLICT DO NOTHING", remembered)
    return list(reached.values())


def chunk_starts(size: int) -> range:
    """An empty artifact still has one chunk."""
    return range(0, size or 1, MIB)


def put_chunk(sql: Sql, owner: CallKey, blob: Blob, start: int) -> None:
    artifact, data = blob
    place = (owner.scope, artifact.id, start, artifact.size)
    sql.execute(_PUT_CHUNK, (*place, *owner[1:], data[start : start + MIB]))


def put_output(sql: Sql, owner: CallKey, attempt: int, chunk: Chunk) -> None:
    place = (owner.scope, artifact_id(owner, attempt), chunk.start, chunk.end)
    sql.execute(_PUT_CHUNK, (*place, *owner[1:], msgspec.msgpack.encode(chunk)))
