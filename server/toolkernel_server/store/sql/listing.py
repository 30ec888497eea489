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

import msgspec

from toolkernel import CallState
from toolkernel._shared.times import microseconds
from toolkernel_server.calls.request import CallKey
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.protocol import MOST_COUNTED, CallListing, Count, InputHead, ListedCall
from toolkernel_server.store.sql import queries, rows
from toolkernel_server.store.sql.database import Sql, all_at_once, plan_afresh
from toolkernel_server.units import MIB

_UNFINISHED = frozenset({CallState.PENDING, CallState.AWAITING_APPROVAL, CallState.RUNNING})
_PAGE_BYTES = MIB
_BLOCK = 65536  # The index has this number too.
_FOREVER = 2**62

# A query can use a partial index only if it repeats the index's condition.
_ROWS_OF = {
    **dict.fromkeys(["calls_by_id", "calls_by_tool"], "AND position > 0"),
    "calls_unfinished": "AND finished = 0",
    "calls_unsuccessful": "AND finished = 1 AND state != 'completed'",
}


def list_calls(sql: Sql, scope: str, filter: Filter, beyond: int | None, limit: int) -> CallListing:
    head, _ = queries.log_bounds(sql, scope)
    most_rows = filter.rows_to_read(limit)
    found = _find(sql, scope, filter, span(sql, scope, filter, beyond), most_rows + 1)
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
    whole = span(sql, scope, filter, None)
    if filter.is_scanned:
        most_rows = filter.rows_to_read(MOST_COUNTED)
        found = _find(sql, scope, filter, whole, most_rows + 1)
        count = sum(bool(_if_it_passes(scope, filter, row)) for row in found[:most_rows])
        return Count(min(count, MOST_COUNTED), len(found) > most_rows or count > MOST_COUNTED)
    are_few = filter.unresolved or (filter.states and filter.states <= _UNFINISHED)
    count, most = 0, _FOREVER if are_few and filter.positions is None else MOST_COUNTED
    for index, part in searches(filter):
        calls, values = matching(sql, scope, index, part, whole)
        query = f"SELECT count(*) FROM (SELECT 1 {calls} LIMIT ?) AS counted"
        count += sql.execute(query, (*values, most + 1)).fetchone()[0]
    return Count(min(count, most), count > most)


def input_heads(sql: Sql, scope: str, positions: Sequence[int]) -> dict[int, InputHead]:
    calls, values = calls_at(sql, scope, positions)
    found = all_at_once(sql, f"SELECT position, request {calls}", values, columns=2)
    return {position: rows.read_input_head(request) for position, request in found}


def _if_it_passes(scope: str, filter: Filter, row: Sequence[Any]) -> ListedCall | None:
    position, *key, state, status, labels_json = row
    labels = rows.read_labels(labels_json)
    if filter.caller_id not in ("", labels.caller_id):
        return None
    listed = rows.read_listed(position, CallKey(scope, *key), state, status, labels)
    return listed if not filter.effects or listed.effect in filter.effects else None


def _find(sql: Sql, scope: str, filter: Filter, within: tuple[int, int], limit: int) -> list[Any]:
    found = []
    for index, part in searches(filter):
        calls, values = matching(sql, scope, index, part, within)
        query = f"""
            SELECT position, session_id, turn, id, state, status, labels {calls}
            ORDER BY position {direction(filter)} LIMIT ?
        """
        found += sql.execute(query, (*values, limit)).fetchall()
    return sorted(found, key=lambda row: row[0], reverse=not filter.oldest_first)[:limit]


def direction(filter: Filter) -> str:
    return "ASC" if filter.oldest_first else "DESC"


def searches(filter: Filter) -> list[tuple[str, Filter]]:
    """Pick the index that is likely to have the fewest rows. Each state has its own search."""
    if filter.positions is not None:
        return [("calls_by_position", filter)]
    if filter.unresolved:
        return [("calls_unresolved", filter)]
    if filter.states and filter.states <= _UNFINISHED:
        return [("calls_unfinished", filter)]
    if filter.session_id or filter.call_id:
        return [("calls_by_key" if filter.session_id else "calls_by_id", filter)]
    if filter.stopped_repeats:
        return [("calls_stopped", filter)]
    if not filter.states or CallState.COMPLETED in filter.states:
        return [("calls_by_tool" if filter.tool_name else "calls_by_position", filter)]
    return [
        (
            "calls_unfinished" if state in _UNFINISHED else "calls_unsuccessful",
            replace(filter, states=frozenset([state])),
        )
        for state in filter.states
    ]


def matching(
    sql: Sql, scope: str, index: str, filter: Filter, within: tuple[int, int]
) -> tuple[str, list[Any]]:
    """Return the FROM and the WHERE of a query of `calls` by this index, and their values."""
    text, values = conditions(filter)
    if filter.positions is not None:
        positions = [each for each in filter.positions if within[0] <= each <= within[1]]
        calls, first_values = calls_at(sql, scope, positions)
        return f"{calls} WHERE TRUE {text}", [*first_values, *values]
    query = f"""
        FROM {sql.dialect.indexed("calls", index)}
        WHERE scope = ? AND position BETWEEN ? AND ? {text} {_ROWS_OF.get(index, "")}
    """
    return query, [scope, *within, *values]


def calls_at(sql: Sql, scope: str, positions: Sequence[int]) -> tuple[str, list[Any]]:
    """Return a FROM that looks up each of these positions, and its values."""
    plan_afresh(sql)
    calls = f"FROM {sql.dialect.places} {sql.dialect.call_at_place}"
    return calls, [msgspec.json.encode(positions).decode(), scope]


def conditions(filter: Filter) -> tuple[str, list[Any]]:
    """Return what a query of `calls` adds to its WHERE, and the values for that."""
    text, values = queries.conditions_of(filter, "calls")
    if filter.created_after or filter.created_before:
        text += " AND created_at > ? AND created_at < ?"
        values += _times(filter)
    text += " AND unresolved = 1" * filter.unresolved
    text += " AND stopped_repeat = 1" * filter.stopped_repeats
    return text, values


def _times(filter: Filter) -> tuple[int, int]:
    after, before = filter.created_after, filter.created_before
    return microseconds(after) if after else -_FOREVER, microseconds(before) if before else _FOREVER


def span(sql: Sql, scope: str, filter: Filter, beyond: int | None) -> tuple[int, int]:
    """Return two positions between which are the calls of the filter's times, past a cursor."""
    first, last = 0, _FOREVER
    if beyond:
        first, last = (beyond + 1, last) if filter.oldest_first else (0, beyond - 1)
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
