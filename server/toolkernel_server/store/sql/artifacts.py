"""Writes artifacts and live output, in chunks."""

import msgspec

from toolkernel_server.calls.chunks import Chunk, artifact_id
from toolkernel_server.calls.records import Blob
from toolkernel_server.calls.request import CallKey
from toolkernel_server.store.sql.database import Sql
from toolkernel_server.units import MIB

_PUT_CHUNK = "INSERT INTO artifact_chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"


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
