"""Model views."""

import sqlite3
from datetime import datetime

import msgspec

from toolkernel import ModelView
from toolkernel_server.model.records import CallKey
from toolkernel_server.store.rows import microseconds
from toolkernel_server.store.sqlite import upkeep

_VIEWS_PER_PRUNE = 20

_decode = msgspec.json.Decoder(ModelView).decode


def put(
    connection: sqlite3.Connection,
    scope: str,
    session_id: str,
    view: ModelView,
    data: bytes,
    now: datetime,
) -> ModelView:
    key = (scope, session_id, view.turn, view.part)
    added = connection.execute(
        "INSERT INTO model_views VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (*key, microseconds(now), view.artifact.id, msgspec.json.encode(view)),
    )
    if not added.rowcount:
        query = "SELECT view FROM model_views WHERE (scope, session_id, turn, part) = (?, ?, ?, ?)"
        return _decode(connection.execute(query, key).fetchone()[0])
    for start, chunk in upkeep.chunks(data):
        upkeep.put_chunk(connection, CallKey(*key[:3], ""), view.artifact, start, chunk)
    return view


def page(
    connection: sqlite3.Connection,
    scope: str,
    session_id: str,
    part: str,
    after: tuple[int, str],
    limit: int,
) -> list[ModelView]:
    query = """
        SELECT view FROM model_views
        WHERE scope = ? AND session_id = ? AND (turn, part) > (?, ?) AND ? IN ('', part)
        ORDER BY turn, part LIMIT ?
    """
    found = connection.execute(query, (scope, session_id, *after, part, limit))
    return [_decode(view) for (view,) in found]


def prune(connection: sqlite3.Connection, before: datetime) -> bool:
    query = "SELECT scope, artifact_id, at FROM model_views WHERE at < ? ORDER BY at LIMIT ?"
    expired = connection.execute(query, (microseconds(before), _VIEWS_PER_PRUNE)).fetchall()
    for scope, id, at in expired:
        connection.execute(
            "DELETE FROM artifact_chunks WHERE scope = ? AND artifact_id = ?", (scope, id)
        )
        connection.execute("DELETE FROM model_views WHERE at = ? AND artifact_id = ?", (at, id))
    return bool(expired)
