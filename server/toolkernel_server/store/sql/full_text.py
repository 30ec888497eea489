"""Stores calls' words and finds them again, through FTS5 or a GIN index.

`call_words` has each call's words in their order. The database's own index only says which rows
have a word, and LIKE then checks each phrase, so both databases give the same answer. In the index
every word has its scope's tag before it, so a search never walks through another tenant's matches.

FTS5 returns rows in order of `entry`, and can stop when a page is full. So within a scope, entries
are in order of position: a batch of newer calls is numbered above all others, and one of older
calls below. GIN has no order and returns every match, so the nearest calls are first read without
it. That fills the page if the words are common.
"""

import hashlib
from base64 import b32encode
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from toolkernel_server.store.filters import Filter
from toolkernel_server.store.index import Entry, Hit
from toolkernel_server.store.sql import listing, rows
from toolkernel_server.store.sql.database import Sql, all_at_once
from toolkernel_server.store.sql.dialects import SQLITE

_NEAREST = 5000
_WIDE_INDEXES = ("calls_by_position", "calls_by_tool", "calls_unsuccessful")
# The migration's index has this same expression.
_LEXEMES = """
    array_to_tsvector(string_to_array(substr(replace(key_words || words, ' ', ' ' || tag), 2), ' '))
"""

_Span = tuple[int, int]


class Search(NamedTuple):
    scope: str
    filter: Filter
    phrases: Sequence[str]
    limit: int


def put(sql: Sql, scope: str, entries: Sequence[Entry], *, are_older: bool) -> None:
    """The entries are in order of position. One statement writes all, so FTS5 flushes once."""
    values: Sequence[Any]
    if sql.dialect is SQLITE:
        edge = f"min(entry) - {len(entries)}" if are_older else "max(entry) + 1"
        [[first]] = sql.execute(f"SELECT coalesce({edge}, 0) FROM call_words")
        fields = ", ".join(f"json_extract(value, '$[{number}]')" for number in range(4))
        new = f"SELECT ? + key, {fields} FROM json_each(?)"
        values = (first, msgspec.json.encode(entries).decode())
    else:
        arrays = ", ".join(["string_to_array(?, ',')"] * 4)
        new = f"""
            SELECT 0, a::bigint, b::bigint, coalesce(c, ''), coalesce(d, '')
            FROM unnest({arrays}) AS columns (a, b, c, d)
        """
        values = [",".join(map(str, column)) for column in zip(*entries, strict=True)]
    # The join drops a call that has just been pruned, and only an erased call has no fingerprint.
    statement = f"""
        WITH new (entry, place, counted, key_words, words) AS ({new})
        INSERT INTO call_words
        SELECT entry, scope, position, counted, ?, key_words,
            CASE WHEN fingerprint = 0 THEN '' ELSE words END
        FROM new {sql.dialect.join_in_order} {sql.dialect.indexed("calls", "calls_by_position")}
            ON scope = ? AND position = place
        WHERE TRUE
        ON CONFLICT (scope, position) DO UPDATE
            SET counted = excluded.counted, words = excluded.words
    """
    sql.execute(statement, (*values, _tag(scope), scope))


def find(sql: Sql, search: Search, beyond: int | None, floor: int) -> list[Hit]:
    first, last = listing.span(sql, search.scope, search.filter, beyond)
    span = max(first, floor + 1), last
    [(index, _), *_] = listing.searches(search.filter)
    if index not in _WIDE_INDEXES:  # Few calls pass, such as those that await approval.
        return _by_reading(sql, search, index, span)
    if sql.dialect is SQLITE:
        return _by_fts5(sql, search, span)
    query = f"""
        SELECT position FROM call_words WHERE scope = ? AND position BETWEEN ? AND ?
        ORDER BY position {listing.direction(search.filter)} LIMIT 1 OFFSET ?
    """
    if not (edge := sql.execute(query, (search.scope, *span, _NEAREST)).fetchone()):
        return _by_reading(sql, search, "calls_by_position", span)
    nearest = (span[0], edge[0]) if search.filter.oldest_first else (edge[0], span[1])
    hits = _by_reading(sql, search, "calls_by_position", nearest)
    return hits if len(hits) == search.limit else _by_gin(sql, search, span)


def _by_reading(sql: Sql, search: Search, index: str, span: _Span) -> list[Hit]:
    calls = f"""
        {sql.dialect.indexed("calls", index)}
        {sql.dialect.join_in_order} call_words USING (scope, position)
    """
    return _hits(sql, search, index, span, calls, "", (), "position")


def _by_fts5(sql: Sql, search: Search, span: _Span) -> list[Hit]:
    calls = """
        words_index CROSS JOIN call_words ON entry = words_index.rowid
        CROSS JOIN calls INDEXED BY calls_by_position USING (scope, position)
    """
    bound = "SELECT entry FROM call_words WHERE scope = ? AND position {} ORDER BY position {}"
    narrowing = f"""
        AND words_index MATCH ? AND words_index.rowid
            BETWEEN ({bound.format(">= ?", "ASC")}) AND ({bound.format("<= ?", "DESC")})
    """
    match = " AND ".join(f'"{word}"' for word in _tagged(search))
    values = (match, search.scope, span[0], search.scope, span[1])
    return _hits(sql, search, "", span, calls, narrowing, values, "words_index.rowid")


def _by_gin(sql: Sql, search: Search, span: _Span) -> list[Hit]:
    """The planner has no statistics of words, so the array and the `+ 0` leave it no choice."""
    narrowing = f"""
        AND position = ANY(ARRAY(
            SELECT position FROM call_words WHERE {_LEXEMES} @@ CAST(? AS tsquery)))
    """
    match = " & ".join(f"'{word}'" for word in _tagged(search))
    calls = "calls JOIN call_words USING (scope, position)"
    return _hits(sql, search, "", span, calls, narrowing, (match,), "position + 0")


def _hits(
    sql: Sql,
    search: Search,
    index: str,
    span: _Span,
    tables: str,
    narrowing: str,
    its_values: Sequence[Any],
    order: str,
) -> list[Hit]:
    scope, filter, phrases, limit = search
    conditions, values = listing.conditions(sql, scope, index, filter, span)
    query = f"""
        SELECT position, tool_name, status, words != '' FROM {tables}
        WHERE {conditions} {narrowing} {" AND key_words || words || ' ' LIKE ?" * len(phrases)}
        ORDER BY {order} {listing.direction(filter)} LIMIT ?
    """
    values += (*its_values, *(f"%{phrase} %" for phrase in phrases), limit)
    found = sorted(all_at_once(sql, query, values, columns=4), reverse=not filter.oldest_first)
    return [
        Hit(position, tool_name, rows.is_masked(status), bool(has_words))
        for position, tool_name, status, has_words in found
    ]


def _tagged(search: Search) -> list[str]:
    tag = _tag(search.scope)
    return [tag + word for word in dict.fromkeys("".join(search.phrases).split())]


def _tag(scope: str) -> str:
    """Every query also names the scope, so two with one tag would only slow each other."""
    return b32encode(hashlib.sha256(scope.encode()).digest()[:5]).decode().lower()
