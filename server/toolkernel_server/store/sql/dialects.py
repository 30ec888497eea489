"""The differences between SQLite's SQL and PostgreSQL's that the store's statements meet.

One body of SQL serves both databases. A statement writes ? for each parameter, and for nothing
else, and takes these few fragments from its transaction's `dialect`.
"""

from typing import NamedTuple


class Dialect(NamedTuple):
    blob: str
    """This is the name of the type that holds bytes."""
    join_in_order: str
    """This inner join makes SQLite loop over its left table. PostgreSQL picks the order itself."""
    or_fail: str
    """After INSERT or UPDATE, this spares SQLite a copy of each page that the statement changes.

    Those serve only to undo one statement, and any failure undoes the whole transaction.
    """
    places: str
    """This table has the integers of its one parameter, a JSON array, in its column `place`."""
    call_at_place: str
    """This joins the call whose position is `place`, in an order that no planner can turn round.

    Its one parameter is the scope.
    """
    has_index_hints: bool

    def indexed(self, table: str, index: str) -> str:
        """Name a table, and the index to search it by if the database takes such a hint."""
        return f"{table} INDEXED BY {index}" if self.has_index_hints else table


_AT_PLACE = "scope = ? AND position = place"
SQLITE = Dialect(
    blob="BLOB",
    join_in_order="CROSS JOIN",
    or_fail="OR FAIL",
    places="(SELECT value AS place FROM json_each(?)) AS places",
    call_at_place=f"CROSS JOIN calls INDEXED BY calls_by_position ON {_AT_PLACE}",
    has_index_hints=True,
)
POSTGRES = Dialect(
    blob="bytea",
    join_in_order="JOIN",
    or_fail="",
    places="unnest(CAST(translate(?, '[]', '{}') AS bigint[])) AS places (place)",
    call_at_place=f"CROSS JOIN LATERAL (SELECT * FROM calls WHERE {_AT_PLACE} OFFSET 0) AS calls",
    has_index_hints=False,
)
