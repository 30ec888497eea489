"""Stores calls' words and finds them again, through FTS5 or a GIN index.

`call_words` has each call's words in their order. The database's own index only says which rows
have a word, and LIKE then checks each phrase, so both databases give the same answer. In the index
every word has its scope's tag before it, so a search never walks through another tenant's matches.

FTS5 returns rows in order of `entry`, and can stop when a page is full. So within a scope, entries
are in order of position: a batch of newer calls is numbered above all others, and one of older
calls below. GIN has no order and returns every match, so the nearest calls are first read without
it. That fills the page if the words are common.

If few calls pass the other filters, as those that await approval do, the index is not used at all.
"""

import hashlib
from base64 import b32encode
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from toolkernel_server.store.filters import Filter
from toolkernel_server.store.index import Entry, Hit
from toolkernel_server.store.sql import listing, rows
from toolkernel_server.store.sql.database import Sql, all_at_once, plan_afresh
from toolkernel_server.store.sql.dialects import SQLITE

_FEW_CALLS = _NEAREST = 5000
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
        FROM new {sql.dialect.call_at_place}
        WHERE TRUE
        ON CONFLICT (scope, position) DO UPDATE
            SET counted = excluded.counted, words = excluded.words
    """
    sql.execute(statement, (*values, _tag(scope), scope))


def find(sql: Sql, search: Search, beyond: int | None, floor: int) -> list[Hit]:
    plan_afresh(sql)
    first, last = listing.span(sql, search.scope, search.filter, beyond)
    span = max(first, floor + 1), last
    if (hits := _among_few_calls(sql, search, span)) is not None:
        return hits
    if sql.dialect is SQLITE:
        return _by_fts5(sql, search, span)
    query = f"""
        SELECT position FROM call_words WHERE scope = ? AND position BETWEEN ? AND ?
        ORDER BY position {listing.direction(search.filter)} LIMIT 1 OFFSET ?
    """
    if not (edge := sql.execute(query, (search.scope, *span, _NEAREST)).fetchone()):
        return _by_reading(sql, search, span)
    nearest = (span[0], edge[0]) if search.filter.oldest_first else (edge[0], span[1])
    hits = _by_reading(sql, search, nearest)
    return hits if len(hits) == search.limit else _by_gin(sql, search, span)


def _among_few_calls(sql: Sql, search: Search, span: _Span) -> list[Hit] | None:
    """Read the entry of each call that passes the filter. Return None if those are too many."""
    has_phrases, patterns = _has_phrases(search)
    hits = []
    for index, part in listing.searches(search.filter):
        if index == "calls_by_position":
            return None
        calls, values = listing.matching(sql, search.scope, index, part, span)
        if sql.execute(f"SELECT 1 {calls} LIMIT 1 OFFSET ?", (*values, _FEW_CALLS)).fetchone():
            return None
        query = f"""
            SELECT position, tool_name, status, (SELECT words != '' {rows.ITS_ENTRY})
            {calls} AND (SELECT {has_phrases} {rows.ITS_ENTRY})
            ORDER BY position {listing.direction(part)}
        """
        hits += _hits(sql, search, query, [*values, *patterns])
    return sorted(hits, reverse=not search.filter.oldest_first)[: search.limit]


def _by_fts5(sql: Sql, search: Search, span: _Span) -> list[Hit]:
    bound = "SELECT entry FROM call_words WHERE scope = ? AND position {} ORDER BY position {}"
    entries = f"""
        words_index CROSS JOIN call_words ON entry = words_index.rowid
        WHERE words_index MATCH ? AND scope = ? AND words_index.rowid
            BETWEEN ({bound.format(">= ?", "ASC")}) AND ({bound.format("<= ?", "DESC")})
    """
    match, scope = " AND ".join(f'"{word}"' for word in _tagged(search)), search.scope
    values = [match, scope, scope, span[0], scope, span[1]]
    return _of_entries(sql, search, entries, values, order="words_index.rowid")


def _by_reading(sql: Sql, search: Search, span: _Span) -> list[Hit]:
    entries = "call_words WHERE scope = ? AND position BETWEEN ? AND ?"
    return _of_entries(sql, search, entries, [search.scope, *span], order="position")


def _by_gin(sql: Sql, search: Search, span: _Span) -> list[Hit]:
    """The planner has no statistics of words, so no other index is given a column to use."""
    entries = f"""
        call_words WHERE {_LEXEMES} @@ CAST(? AS tsquery)
            AND scope || '' = ? AND position + 0 BETWEEN ? AND ?
    """
    values = [" & ".join(f"'{word}'" for word in _tagged(search)), search.scope, *span]
    return _of_entries(sql, search, entries, values, order="position + 0")


def _of_entries(sql: Sql, search: Search, entries: str, values: list[Any], order: str) -> list[Hit]:
    """`entries` is a FROM and a WHERE. They are taken in order, until enough calls pass."""
    conditions, of_calls = listing.conditions(search.filter)
    has_phrases, patterns = _has_phrases(search)
    ordering = f"ORDER BY ordinal {listing.direction(search.filter)}"
    # Given an inner order, PostgreSQL sorts before it joins. SQLite would then sort a second time.
    inner_ordering = "" if sql.dialect is SQLITE else ordering
    query = f"""
        SELECT position, tool_name, status, has_words FROM (
            SELECT position AS place, words != '' AS has_words, {order} AS ordinal
            FROM {entries} AND {has_phrases} {inner_ordering}
        ) AS entries {sql.dialect.call_at_place}
        WHERE TRUE {conditions} {ordering}
    """
    return _hits(sql, search, query, [*values, *patterns, search.scope, *of_calls])


def _hits(sql: Sql, search: Search, query: str, values: list[Any]) -> list[Hit]:
    found = all_at_once(sql, f"{query} LIMIT ?", [*values, search.limit], columns=4)
    found.sort(reverse=not search.filter.oldest_first)
    return [
        Hit(position, tool_name, rows.is_masked(status), bool(has_words))
        for position, tool_name, status, has_words in found
    ]


def _has_phrases(search: Search) -> tuple[str, list[str]]:
    patterns = [f"%{phrase} %" for phrase in search.phrases]
    return " AND ".join(["key_words || words || ' ' LIKE ?"] * len(patterns)), patterns


def _tagged(search: Search) -> list[str]:
    tag = _tag(search.scope)
    return [tag + word for word in dict.fromkeys("".join(search.phrases).split())]


def _tag(scope: str) -> str:
    """Every query also names the scope, so two with one tag would only slow each other."""
    return b32encode(hashlib.sha256(scope.encode()).digest()[:5]).decode().lower()
