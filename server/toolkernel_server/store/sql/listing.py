"""Finds a page of calls, newest first, without reading the whole store.

Calls are ordered by `position`. The filters on id, tool and state each have an index that ends in
it, so a page reads only its own rows. A session's calls are found by their keys, and sorted. Only
one index is used, so two filters that are each common and seldom hold together still read many
rows. So does a filter on the completed state where few calls have completed.

Times follow positions closely, but not exactly: replicas' clocks differ, and any clock can be set
back. So `calls_by_time` orders the times within each block of positions. One probe of each block
finds the first and the last position that can match, and the page is read between those.

No column has a call's effect or caller, so those filters apply to a bounded run of rows.
"""

from dataclasses import replace
from typing import Any

from toolkernel import CallState
from toolkernel._shared.times import microseconds
from toolkernel_server.calls.request import CallKey
from toolkernel_server.store.protocol import CallListing, Filter, ListedCall
from toolkernel_server.store.sql import queries, rows
from toolkernel_server.store.sql.database import Sql
from toolkernel_server.units import MIB

_UNFINISHED = frozenset({CallState.PENDING, CallState.AWAITING_APPROVAL, CallState.RUNNING})
_PAGE_BYTES = MIB
_PAGE_SCAN = 2000
_BLOCK = 65536  # The index has this number too.
_FOREVER = 2**62

# A query can use a partial index only if it repeats the index's condition.
_ROWS_OF = {
    **dict.fromkeys(["calls_by_id", "calls_by_tool"], "AND position > 0"),
    "calls_unresolved": "AND unresolved = 1",
    "calls_unfinished": "AND finished = 0",
    "calls_unsuccessful": "AND finished = 1 AND state != 'completed'",
}


def list_calls(sql: Sql, scope: str, filter: Filter, before: int | None, limit: int) -> CallListing:
    head, _ = queries.log_bounds(sql, scope)
    most_rows = _PAGE_SCAN if filter.effects or filter.caller_id else limit
    first, last = _span(sql, scope, filter, before - 1 if before else head)
    found = [
        row
        for index, part in _searches(filter)
        for row in _search(sql, scope, index, part, (first, last), most_rows + 1)
    ]
    found.sort(key=lambda row: row[0], reverse=True)
    calls: list[ListedCall] = []
    size = 0
    for count, (position, *key, state, status, labels_json) in enumerate(found):
        if len(calls) == limit or size > _PAGE_BYTES or count == most_rows:
            return CallListing(calls, last, head)
        last, labels = position, rows.read_labels(labels_json)
        if filter.caller_id in ("", labels.caller_id):
            listed = rows.read_listed(CallKey(scope, *key), state, status, labels)
            if not filter.effects or listed.effect in filter.effects:
                calls.append(listed)
                size += len(status) + len(labels_json)
    return CallListing(calls, None, head)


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


def _search(
    sql: Sql, scope: str, index: str, filter: Filter, span: tuple[int, int], limit: int
) -> list[Any]:
    conditions, values = queries.conditions_of(filter, "calls")
    if filter.created_after or filter.created_before:
        conditions += " AND created_at > ? AND created_at < ?"
        values += _times(filter)
    query = f"""
        SELECT position, session_id, turn, id, state, status, labels
        FROM {sql.dialect.indexed("calls", index)}
        WHERE scope = ? AND position BETWEEN ? AND ? {conditions} {_ROWS_OF.get(index, "")}
        ORDER BY position DESC LIMIT ?
    """
    return sql.execute(query, (scope, *span, *values, limit)).fetchall()


def _times(filter: Filter) -> tuple[int, int]:
    after, before = filter.created_after, filter.created_before
    return microseconds(after) if after else -_FOREVER, microseconds(before) if before else _FOREVER


def _span(sql: Sql, scope: str, filter: Filter, last: int) -> tuple[int, int]:
    """Return two positions, up to `last`, between which are all the calls of the filter's times."""
    if not (filter.created_after or filter.created_before):
        return 0, last
    query = """
        SELECT (SELECT min(position) FROM calls WHERE scope = ?),
               (SELECT max(position) FROM calls WHERE scope = ?)
    """
    first, newest = sql.execute(query, (scope, scope)).fetchone()
    if first is None or first > (last := min(last, newest)):
        return 0, 0
    if filter.created_after:
        first = _nearest_match(sql, scope, filter, first, last, is_upwards=True) or last + 1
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
