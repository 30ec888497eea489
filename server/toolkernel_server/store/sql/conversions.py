"""The part of a migration that SQL alone cannot do: giving each row of a table a new form.

The migration's script renames the old table and creates an empty one. Each transaction here then
inserts a batch into the new table and deletes it from the old, so every row is in exactly one of
them whenever the process dies. A server that finds an old table finishes the move before it does
anything else.
"""

import logging
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

from toolkernel_server.store.sql import format_3, format_6
from toolkernel_server.store.sql.database import Conversion, Sql
from toolkernel_server.units import MIB

_log = logging.getLogger("toolkernel")

_BATCH_ROWS = 5000
_BATCH_BYTES = 4 * MIB
_PROGRESS_LINES = 20

_Transact = Callable[[Callable[[Sql], Any]], Any]
"""It runs a function in a transaction of its own."""


def finish_conversions(has_table: Callable[[str], bool], transact: _Transact) -> None:
    for conversion in (format_3.CONVERSION, format_6.CONVERSION):
        if has_table(conversion.old_table):
            _convert(conversion, transact)


def _convert(conversion: Conversion, transact: _Transact) -> None:
    table, noun = conversion.old_table, conversion.noun
    total = transact(lambda sql: sql.execute(f"SELECT count(*) FROM {table}").fetchone()[0])
    if total:
        message = "migrating the store to format %d: %s %s are left to convert"
        _log.info(message, conversion.format, f"{total:,}", noun)
    done, lines, place = 0, 0, ("", 0)
    while batch := transact(partial(_move_batch, conversion, place)):
        count, place = batch
        done += count
        if (due := done * _PROGRESS_LINES // total) > lines:
            lines = due
            _log.info("migrating the store: %s of %s %s are done", f"{done:,}", f"{total:,}", noun)
    transact(lambda sql: sql.execute(f"DROP TABLE {table}"))


def _move_batch(
    conversion: Conversion, after: tuple[str, int], sql: Sql
) -> tuple[int, tuple[str, int]] | None:
    """Return the number of rows moved and the last one's place, or None if none is left."""
    place = f"old.scope, old.{conversion.order}"
    rest = f"FROM {conversion.old_table} AS old {conversion.join} WHERE ({place}) > (?, ?)"
    rest += f" ORDER BY {place} LIMIT ?"
    # The sizes come first, because PostgreSQL sends a query's rows whether or not they are read.
    sizes = sql.execute(
        f"SELECT {conversion.size}, {place} {rest}", (*after, _BATCH_ROWS)
    ).fetchall()
    if not sizes:
        return None
    count = max(1, sum(total <= _BATCH_BYTES for total in accumulate(row[0] for row in sizes)))
    old_rows = sql.execute(f"SELECT {conversion.columns} {rest}", (*after, count)).fetchall()
    conversion.insert(sql, old_rows)
    last = sizes[count - 1][1:]
    moved = f"({place}) > (?, ?) AND ({place}) <= (?, ?)"
    sql.execute(f"DELETE FROM {conversion.old_table} AS old WHERE {moved}", (*after, *last))
    return count, last
