"""Cancels and artifacts."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from toolkernel import Artifact
from toolkernel._times import microseconds
from toolkernel_server.model.records import CallKey
from toolkernel_server.model.settings import MIB
from toolkernel_server.store.protocol import CancelTarget
from toolkernel_server.store.sql.database import Sql


def cancel(
    sql: Sql,
    scope: str,
    targets: Sequence[CancelTarget],
    reason: str,
    now: datetime,
) -> list[CallKey]:
    reached = []
    for session_id, turn, id in targets:
        given = {"scope": scope, "session_id": session_id, "turn": turn, "id": id}
        match = " AND ".join(f"{name} = ?" for name, value in given.items() if value is not None)
        values = [value for value in given.values() if value is not None]
        found = sql.execute(
            f"SELECT scope, session_id, turn, id, finished FROM calls WHERE {match}"
            + ("" if id else " AND finished = 0"),
            values,
        ).fetchall()
        reached += [CallKey(*key) for *key, finished in found if not finished]
        sql.execute(
            "UPDATE calls SET cancel_reason = ?, revision = revision + 1 "
            f"WHERE {match} AND finished = 0 AND cancel_reason IS NULL",
            (reason, *values),
        )
        if turn is not None and not (id and found):
            sql.execute(
                "INSERT INTO cancels VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                (scope, session_id, turn, id or "", reason, microseconds(now)),
            )
    return reached


def chunks(data: bytes) -> Iterator[tuple[int, bytes]]:
    return ((start, data[start : start + MIB]) for start in range(0, len(data) or 1, MIB))


def put_chunk(sql: Sql, owner: CallKey, artifact: Artifact, start: int, data: bytes) -> None:
    sql.execute(
        "INSERT INTO artifact_chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (owner.scope, artifact.id, start, artifact.size, *owner[1:], data),
    )
