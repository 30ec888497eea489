"""Reads the follower's batches, and stores its entries, its tallies and its progress."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import msgspec
from msgspec.structs import replace

from toolkernel_server.store.filters import Filter
from toolkernel_server.store.index import (
    EVENTS_PER_BATCH,
    Bucket,
    CallToIndex,
    Counted,
    Counts,
    Entry,
    Hit,
    Progress,
)
from toolkernel_server.store.sql import full_text, listing, pruning, rows
from toolkernel_server.store.sql.committer import Committer
from toolkernel_server.store.sql.database import Sql, all_at_once, for_rows, plan_afresh
from toolkernel_server.store.sql.queries import log_bounds
from toolkernel_server.store.sql.readers import NO_SCOPE, Readers
from toolkernel_server.units import KIB

# Other scopes' calls wait while a batch's words are written, so its text is bounded too.
_CALLS_PER_BATCH, _TEXT_PER_BATCH = 1000, 256 * KIB
_BYTES_BESIDES_TEXT = 400  # Each stored call has about so many.
_COUNTED = tuple(Counted)

_encode = msgspec.json.Encoder().encode
_encode_masks = msgspec.json.Encoder(order="deterministic").encode
_decode_counts = msgspec.json.Decoder(Counts).decode
_decode_masks = msgspec.json.Decoder(dict[str, tuple[str, ...]]).decode


class SqlIndexStore:
    def __init__(self, committer: Committer, readers: Readers) -> None:
        self._committer = committer
        self._read = readers.read

    async def progress(self, scope: str) -> tuple[Progress, int]:
        return await self._read(scope, _progress_and_head, scope)

    async def scopes_behind(self, events: int, masks: Mapping[str, tuple[str, ...]]) -> list[str]:
        query = f"""
            SELECT name FROM ({pruning.LIST_SCOPES}) AS scopes
                LEFT JOIN index_progress ON scope = name
            WHERE masks != ? OR (SELECT max(sequence) FROM events WHERE events.scope = name)
                - coalesce(followed - floor, 0) >= ?
        """
        found = await self._read(
            NO_SCOPE, all_at_once, query, (_encode_masks(masks), events), columns=1
        )
        return sorted(scope for (scope,) in found)

    async def next_batch(
        self, scope: str, progress: Progress, *, forwards: bool
    ) -> tuple[Iterable[CallToIndex], Progress]:
        def read(sql: Sql) -> tuple[Iterable[CallToIndex], Progress]:
            plan_afresh(sql)
            positions, after = (_newer if forwards else _older)(sql, scope, progress)
            return _load(sql, scope, positions), replace(after, revision=progress.revision + 1)

        return await self._read(scope, read)

    async def put(
        self,
        scope: str,
        progress: Progress,
        entries: Sequence[Entry],
        buckets: Mapping[Bucket, Counts],
    ) -> bool:
        job = partial(_put, scope=scope, progress=progress, entries=entries, buckets=buckets)
        # With this weight it is committed alone, so no call's write fails with it.
        return await self._committer.run(scope, job, weight=pruning.BYTES_PER_STEP)

    async def search(
        self, scope: str, filter: Filter, phrases: Sequence[str], beyond: int | None, limit: int
    ) -> tuple[list[Hit], Progress | None]:
        def read(sql: Sql) -> tuple[list[Hit], Progress | None]:
            if not (progress := _stored_progress(sql, scope)):
                return [], None
            search = full_text.Search(scope, filter, phrases, limit)
            return full_text.find(sql, search, beyond, progress.floor), progress

        return await self._read(scope, read)

    async def load(self, scope: str, positions: Sequence[int]) -> Iterable[CallToIndex]:
        return await self._read(scope, _load, scope, positions)

    async def tallies(self, scope: str, width: int, since: int) -> list[tuple[int, str, Counts]]:
        query = """
            SELECT start, tool_name, counts FROM tallies
            WHERE scope = ? AND width = ? AND start >= ?
        """
        found = await self._read(scope, all_at_once, query, (scope, width, since), columns=3)
        return [(start, tool, _decode_counts(counts)) for start, tool, counts in found]


def _stored_progress(sql: Sql, scope: str) -> Progress | None:
    query = "SELECT followed, floor, masks, revision FROM index_progress WHERE scope = ?"
    row = sql.execute(query, (scope,)).fetchone()
    return Progress(row[0], row[1], _decode_masks(row[2]), row[3]) if row else None


def _progress_and_head(sql: Sql, scope: str) -> tuple[Progress, int]:
    head, _ = log_bounds(sql, scope)
    return _stored_progress(sql, scope) or Progress(followed=head, floor=head), head


def _newer(sql: Sql, scope: str, progress: Progress) -> tuple[list[int], Progress]:
    """Pick the calls that are new, and the indexed ones that have ended or been resolved since."""
    after, (head, _) = progress.followed, log_bounds(sql, scope)
    query = "SELECT min(sequence) FROM events WHERE scope = ? AND sequence > ?"
    [[first]] = sql.execute(query, (scope, after))  # The log may have a gap.
    end = min(head, first + EVENTS_PER_BATCH - 1) if first else head
    query = f"""
        SELECT position AS place, position, {rows.RECORD_BYTES}
        FROM {sql.dialect.indexed("calls", "calls_by_position")}
        WHERE scope = ? AND position > ? AND position <= ?
        UNION ALL
        SELECT sequence, position, {rows.RECORD_BYTES}
        FROM events {sql.dialect.join_in_order} {sql.dialect.indexed("calls", "calls_by_key")}
            USING ({rows.KEY})
        WHERE events.scope = ? AND sequence > ? AND sequence <= ? AND kind IN ({pruning.ENDINGS})
            AND position + 0 BETWEEN ? AND ?
        ORDER BY place LIMIT {_CALLS_PER_BATCH + 1}
    """
    values = (scope, after, end, scope, after, end, progress.floor + 1, after)
    found = sorted(all_at_once(sql, query, values, columns=3))
    some = _first_batch(found)
    followed = end if len(some) == len(found) else some[-1][0]
    return [position for _, position, _ in some], replace(progress, followed=followed)


def _older(sql: Sql, scope: str, progress: Progress) -> tuple[list[int], Progress]:
    query = f"""
        SELECT position, {rows.RECORD_BYTES}
        FROM {sql.dialect.indexed("calls", "calls_by_position")}
        WHERE scope = ? AND position <= ? ORDER BY position DESC LIMIT {_CALLS_PER_BATCH + 1}
    """
    found = sorted(all_at_once(sql, query, (scope, progress.floor), columns=2), reverse=True)
    some = _first_batch(found)
    floor = 0 if len(some) == len(found) else found[len(some)][0]
    return [position for position, _ in some], replace(progress, floor=floor)


def _first_batch(found: list[Any]) -> list[Any]:
    """Each row ends with its call's size."""
    totals = accumulate(max(0, row[-1] - _BYTES_BESIDES_TEXT) for row in found[:_CALLS_PER_BATCH])
    return found[: max(1, sum(total <= _TEXT_PER_BATCH for total in totals))]


def _load(sql: Sql, scope: str, positions: Sequence[int]) -> Iterable[CallToIndex]:
    """The calls are decoded as they are taken, so that their reader can pace that work."""
    calls, values = listing.calls_at(sql, scope, positions)
    query = f"""
        SELECT position, coalesce((SELECT counted {rows.ITS_ENTRY}), 0), {rows.RECORD_COLUMNS}
        {calls}
    """
    found = sorted(all_at_once(sql, query, values, columns=2 + rows.RECORD_WIDTH))
    return (CallToIndex(row[0], _COUNTED[row[1]], rows.read_record(row[2:])) for row in found)


def _put(
    sql: Sql,
    scope: str,
    progress: Progress,
    entries: Sequence[Entry],
    buckets: Mapping[Bucket, Counts],
) -> bool:
    plan_afresh(sql)
    stored = _stored_progress(sql, scope)
    if (stored.revision if stored else 0) != progress.revision - 1:
        return False
    sql.execute(
        """INSERT INTO index_progress VALUES (?, ?, ?, ?, ?)
           ON CONFLICT (scope) DO UPDATE SET followed = excluded.followed, floor = excluded.floor,
               masks = excluded.masks, revision = excluded.revision""",
        (
            scope,
            progress.followed,
            progress.floor,
            _encode_masks(progress.masks),
            progress.revision,
        ),
    )
    if entries:
        are_older = not stored or progress.followed == stored.followed
        full_text.put(sql, scope, entries, are_older=are_older)
    _add_to_tallies(sql, scope, buckets)
    return True


def _add_to_tallies(sql: Sql, scope: str, buckets: Mapping[Bucket, Counts]) -> None:
    query = f"""
        WITH new (scope, width, start, tool_name) AS (VALUES {{}})
        SELECT width, start, tool_name, counts
        FROM new {sql.dialect.join_in_order} tallies USING (scope, width, start, tool_name)
    """
    found = for_rows(sql, query, [(scope, *bucket[:3]) for bucket in buckets])
    earlier = {tuple(key): _decode_counts(counts) for part in found for *key, counts in part}
    table = []
    for bucket, counts in buckets.items():
        (total := earlier.get(bucket[:3]) or Counts()).add(counts)
        table.append((scope, *bucket, _encode(total)))
    statement = """
        INSERT INTO tallies VALUES {}
        ON CONFLICT (scope, width, start, tool_name) DO UPDATE SET counts = excluded.counts
    """
    for_rows(sql, statement, table)
