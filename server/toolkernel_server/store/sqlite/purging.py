"""Clears deleted words out of FTS5's index, in bounded steps.

FTS5 deletes a word by writing it once more, with a mark, into a new segment. Both go only when a
merge takes in the oldest segment, so a purge merges all of them. The option `secure-delete` would
spare that, but needs SQLite 3.42, and leaves an index that older releases cannot read.

Each such merge leaves empty levels in the index's structure record
(https://www.sqlite.org/fts5.html#structure_record_format), and FTS5 never removes those. With an
empty level above it, a merge does not count as the oldest, and keeps the marked words. And SQLite
3.40 takes an index with 2,000 levels for corrupt, which is 1,000 runs of `optimize`. No command
drops such levels, so a purge first does that itself. The record has a second version, which only
a table with `contentless_delete` gets.
"""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

_PAGES_PER_STEP = 100
_USUAL_LEVELS = 16
"""Empty ones among these stay, so that a large segment is not soon merged with small ones."""
_COOKIE_BYTES = 4
_STRUCTURE = "SELECT block FROM words_index_data WHERE id = 10"
_MERGE = "INSERT INTO words_index (words_index, rank) VALUES ('merge', ?)"


class _Level(NamedTuple):
    merging: int
    """This many of its segments are in a merge that has not finished."""
    segments: int
    numbers: list[int]


def purge(path: Path, writer: sqlite3.Connection) -> Iterator[None]:
    """Take a step each time that this is advanced. Nobody else may write during one."""
    if not any(level.segments for level in _read(writer)[2]):
        return
    _add_company(writer)
    _drop_empty_levels(path)
    writer.execute(_MERGE, (-_PAGES_PER_STEP,))  # A negative number begins a merge of everything.
    while any(level.merging for level in _read(writer)[2]):
        yield
        writer.execute(_MERGE, (_PAGES_PER_STEP,))


def _add_company(writer: sqlite3.Connection) -> None:
    """Add a segment that is in no merge, or FTS5 may find that it has no merge to begin.

    It leaves a lone segment as it is, and a merge of everything that is under way. Either can have
    marked words, and writing a segment can itself lead to either.
    """
    while True:
        writer.execute("INSERT INTO words_index (rowid, text) VALUES (0, 'x')")
        writer.execute(
            "INSERT INTO words_index (words_index, rowid, text) VALUES ('delete', 0, 'x')"
        )
        lowest = _read(writer)[2][0]
        if lowest.segments > lowest.merging:
            return


def _drop_empty_levels(path: Path) -> None:
    """The writer caches the record until it sees that another connection has committed."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = ON")
        if sys.version_info >= (3, 12):  # Some builds forbid writing to the record by default.
            connection.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, False)
        cookie, totals, levels = _read(connection)
        kept = [each for place, each in enumerate(levels) if each.segments or place < _USUAL_LEVELS]
        while kept and not kept[-1].segments:
            kept.pop()
        if kept != levels:
            numbers = [len(kept), *totals]
            for level in kept:
                numbers += (level.merging, level.segments, *level.numbers)
            record = cookie + b"".join(map(_varint, numbers))
            connection.execute("UPDATE words_index_data SET block = ? WHERE id = 10", (record,))


def _read(connection: sqlite3.Connection) -> tuple[bytes, list[int], list[_Level]]:
    """Return the record's cookie, its counts of segments and of written pages, and its levels."""
    [[record]] = connection.execute(_STRUCTURE)
    numbers = _varints(record[_COOKIE_BYTES:])
    count, *totals = islice(numbers, 3)
    levels = []
    for _ in range(count):
        merging, segments = islice(numbers, 2)
        levels.append(_Level(merging, segments, list(islice(numbers, 3 * segments))))
    return record[:_COOKIE_BYTES], totals, levels


def _varints(data: bytes) -> Iterator[int]:
    number = 0
    for byte in data:
        number = number << 7 | byte & 0x7F
        if byte < 0x80:
            yield number
            number = 0


def _varint(number: int) -> bytes:
    data = [number & 0x7F]
    while number := number >> 7:
        data.append(number & 0x7F | 0x80)
    return bytes(reversed(data))
