"""Stores and lists model views."""

import msgspec

from toolkernel import ModelView
from toolkernel_server.calls.request import CallKey
from toolkernel_server.store.sql import artifacts
from toolkernel_server.store.sql.database import Sql

_decode = msgspec.json.Decoder(ModelView).decode


def put(sql: Sql, scope: str, session_id: str, view: ModelView, data: bytes) -> ModelView:
    key = (scope, session_id, view.turn, view.part)
    added = sql.execute(
        "INSERT INTO model_views VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1",
        (*key, sql.clock.began, view.artifact.id, msgspec.json.encode(view)),
    )
    if not added.fetchall():
        query = "SELECT view FROM model_views WHERE (scope, session_id, turn, part) = (?, ?, ?, ?)"
        return _decode(sql.execute(query, key).fetchone()[0])
    for start in artifacts.chunk_starts(len(data)):
        artifacts.put_chunk(sql, CallKey(*key[:3], ""), (view.artifact, data), start)
    return view


def page(
    sql: Sql, scope: str, session_id: str, part: str, after: tuple[int, str], limit: int
) -> list[ModelView]:
    query = """
        SELECT view FROM model_views
        WHERE scope = ? AND session_id = ? AND (turn, part) > (?, ?) AND ? IN ('', part)
        ORDER BY turn, part LIMIT ?
    """
    found = sql.execute(query, (scope, session_id, *after, part, limit))
    return [_decode(view) for (view,) in found]
