"""Finds a page of calls, or counts them, without reading the whole store.

Calls are ordered by `position`. The filters on id, tool and state each have an index that ends in
it, so a page reads only its own rows. A session's calls are found by their keys, and sorted. Only
one index is used, so two filters that are each common and seldom hold together still read many
rows. So does a filter on the completed state where few calls have completed.

Times follow positions closely, but not exactly: replicas' clocks differ, and any clock can be set
back. So `calls_by_time` orders the times within each block of positions. One probe of each block
finds the first and the last position that can match, and the page is read between those.

No column has a call's effect or caller, so those filters apply to a bounded run of rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from toolkernel import CallState
from toolkernel._shared.times import microseconds
from toolkernel_server.calls.request import CallKey
from toolkernel_server.store.protocol import CallListing, Count, Filter, InputHead, ListedCall
from toolkernel_server.store.sql import queries, rows
from toolkernel_server.store.sql.database import Sql, in_slices
from toolkernel_server.units import MIB

_UNFINISHED = frozenset({CallState.PENDING, CallState.AWAITING_APPROVAL, CallState.RUNNING})
_PAGE_BYTES = MIB
_PAGE_SCAN, _MOST_COUNTED = 2000, 1000
_BLOCK = 65536  # The index has this number too.
_FOREVER = 2**62

# A query can use a partial index only if it repeats the index's condition.
_ROWS_OF = {
    **dict.fromkeys(["calls_by_id", "calls_by_tool"], "AND position > 0"),
    "calls_unresolved": "AND unresolved = 1",
    "calls_unfinished": "AND finished = 0",
    "calls_unsuccessful": "AND finished = 1 AND state != 'completed'",
}


def list_calls(sql: Sql, scope: str, filter: Filter, beyond: int | None, limit: int) -> CallListing:
    head, _ = queries.log_bounds(sql, scope)
    most_rows = _PAGE_SCAN if _is_scanned(filter) else limit
    found = _find(sql, scope, filter, _span(sql, scope, filter, beyond, head), most_rows + 1)
    calls: list[ListedCall] = []
    size = 0
    for count, row in enumerate(found):
        if len(calls) == limit or size > _PAGE_BYTES or count == most_rows:
            return CallListing(calls, found[count - 1][0], head)
        if listed := _if_it_passes(scope, filter, row):
            calls.append(listed)
            size += len(row[-2]) + len(row[-1])
    return CallListing(calls, None, head)


def count_calls(sql: Sql, scope: str, filter: Filter) -> Count:
    span = _span(sql, scope, filter, None, _FOREVER)
    if _is_scanned(filter):
        found = _find(sql, scope, filter, span, _PAGE_SCAN + 1)
        count = sum(bool(_if_it_passes(scope, filter, row)) for row in found[:_PAGE_SCAN])
        return Count(min(count, _MOST_COUNTED), len(found) > _PAGE_SCAN or count > _MOST_COUNTED)
    needs_attention = filter.unresolved or (filter.states and filter.states <= _UNFINISHED)
    count, most = 0, _FOREVER if needs_attention else _MOST_COUNTED
    for index, part in _searches(filter):
        matching, values = _matching(sql, scope, index, part, span)
        query = f"SELECT count(*) FROM (SELECT 1 {matching} LIMIT ?) AS counted"
        count += sql.execute(query, (*values, most + 1)).fetchone()[0]
    return Count(min(count, most), count > most)


def input_heads(sql: Sql, scope: str, positions: Sequence[int]) -> dict[int, InputHead]:
    query = "SELECT position, request FROM calls WHERE scope = ? AND position IN {}"
    found = (row for part in in_slices(sql, query, [scope], positions) for row in part)
    return {position: rows.read_input_head(request) for position, request in found}


def _is_scanned(filter: Filter) -> bool:
    return bool(filter.effects or filter.caller_id or filter.stopped_repeats)


def _if_it_passes(scope: str, filter: Filter, row: Sequence[Any]) -> ListedCall | None:
    position, *key, state, status, labels_json = row
    labels = rows.read_labels(labels_json)
    if filter.caller_id not in ("", labels.caller_id):
        return None
    listed = rows.read_listed(position, CallKey(scope, *key), state, status, labels)
    call = listed.call
    if filter.stopped_repeats and not (call.finished_at and call.repeat_of and not call.attempt):
        return None
    return listed if not filter.effects or listed.effect in filter.effects else None


def _find(sql: Sql, scope: str, filter: Filter, span: tuple[int, int], limit: int) -> list[Any]:
    found = []
    for index, part in _searches(filter):
        matching, values = _matching(sql, scope, index, part, span)
        query = f"""
            SELECT position, session_id, turn, id, state, status, labels {matching}
            ORDER BY position {"ASC" if filter.oldest_first else "DESC"} LIMIT ?
        """
        found += sql.execute(query, (*values, limit)).fetchall()
    return sorted(found, key=lambda row: row[0], reverse=not filter.oldest_first)[:limit]


def _searches(filter: Filter) -> list[tuple[str, Filter]]:
    """Pick the index that is likely to have the fewest rows. Each state has its own search."""
    if filter.unresolved:
        return [("calls_unresolved", filter)]
    if filter.states and filter.states <= _UNFINISHED:
        return [("calls_unfinished", filter)]
    if filter.session_id or filter.call_id:
        return [("calls_by_key" if filter.session_id else "calls_by_id", filter)]
    if not filter.states or CallState.COMPLETED in filter.states:
        return [("calls_by_tool" if filter.tool_name else "calls_by_position", filter)]
    return [
        (
            "calls_unfinished" if state in _UNFINISHED else "calls_unsuccessful",
            replace(filter, states=frozenset([state])),
        )
        for state in filter.states
    ]


def _matching(
    sql: Sql, scope: str, index: str, filter: Filter, span: tuple[int, int]
) -> tuple[str, list[Any]]:
    """Return a query's FROM and WHERE, and their values."""
    conditions, values = queries.conditions_of(filter, "calls")
    if filter.created_after or filter.created_before:
        conditions += " AND created_at > ? AND created_at < ?"
        values += _times(filter)
    query = f"""
        FROM {sql.dialect.indexed("calls", index)}
        WHERE scope = ? AND position BETWEEN ? AND ? {conditions} {_ROWS_OF.get(index, "")}
    """
    return query, [scope, *span, *values]


def _times(filter: Filter) -> tuple[int, int]:
    after, before = filter.created_after, filter.created_before
    return microseconds(after) if after else -_FOREVER, microseconds(before) if before else _FOREVER


def _span(sql: Sql, scope: str, filter: Filter, beyond: int | None, head: int) -> tuple[int, int]:
    """Return two positions between which are the calls of the filter's times, past a cursor."""
    first, last = 0, head
    if beyond:
        first, last = (beyond + 1, head) if filter.oldest_first else (0, beyond - 1)
    if not (filter.created_after or filter.created_before):
        return first, last
    query = """
        SELECT (SELECT min(position) FROM calls WHERE scope = ?),
               (SELECT max(position) FROM calls WHERE scope = ?)
    """
    oldest, newest = sql.execute(query, (scope, scope)).fetchone()
    if oldest is None or (first := max(first, oldest)) > (last := min(last, newest)):
        return 0, 0
    if filter.created_after:
        match = _nearest_match(sql, scope, filter, first, last, is_upwards=True)
        first = max(first, match or last + 1)
    if filter.created_before and first <= last:
        last = min(last, _nearest_match(sql, scope, filter, last, first, is_upwards=False))
    return first, last


def _nearest_match(
    sql: Sql, scope: str, filter: Filter, start: int, end: int, *, is_upwards: bool
) -> int:
    """Go from the block of `start` to that of `end`. Return the first match's position, or 0."""
    in_block = f"""
        FROM {sql.dialect.indexed("calls", "calls_by_time")}
        WHERE scope = ? AND position / {_BLOCK} = {{}} AND created_at > ? AND created_at < ?
            AND position > 0
    """
    nearest, farthest = ("min", "max") if is_upwards else ("max", "min")
    # Empty blocks are skipped, since a restore leaves billions of them.
    beyond = f">= (number + 1) * {_BLOCK}" if is_upwards else f"< number * {_BLOCK}"
    following = (
        f"SELECT {nearest}(position) / {_BLOCK} FROM calls WHERE scope = ? AND position {beyond}"
    )
    # Without `position + 0`, PostgreSQL may walk `calls_by_position` to find the extreme. Without
    # `number + 0`, the column's affinity keeps SQLite from looking a block up in the index.
    query = f"""
        WITH RECURSIVE blocks (number) AS (
            SELECT CAST(? AS bigint)
            UNION ALL
            SELECT ({following}) FROM blocks
            WHERE number {"<" if is_upwards else ">"} ?
                AND (SELECT 1 {in_block.format("number + 0")} LIMIT 1) IS NULL
        )
        SELECT {nearest}(position + 0) {in_block.format(f"(SELECT {farthest}(number) FROM blocks)")}
    """
    matching = (scope, *_times(filter))
    values = (start // _BLOCK, scope, end // _BLOCK, *matching, *matching)
    return sql.execute(query, values).fetchone()[0] or 0
