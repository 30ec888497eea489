"""Finds a page of a session's turns, by the keys of its calls and of its model views."""

from toolkernel import TurnPage
from toolkernel_server.store.sql.database import Sql

_IN_SESSION = "scope = ? AND session_id = ?"


def page(sql: Sql, session: tuple[str, str], start: int, limit: int, is_upwards: bool) -> TurnPage:
    ahead, behind, order = (">=", "<", "ASC") if is_upwards else ("<=", ">", "DESC")
    counts: dict[int, int] = {}
    has_some_behind = False
    for table, calls in (
        ("model_views", "0"),
        (sql.dialect.indexed("calls", "calls_by_key"), "count(*)"),
    ):
        query = f"""
            SELECT turn, {calls} FROM {table} WHERE {_IN_SESSION} AND turn {ahead} ?
            GROUP BY turn ORDER BY turn {order} LIMIT ?
        """
        counts.update(sql.execute(query, (*session, start, limit + 1)).fetchall())
        query = f"SELECT 1 FROM {table} WHERE {_IN_SESSION} AND turn {behind} ? LIMIT 1"
        has_some_behind |= bool(sql.execute(query, (*session, start)).fetchall())
    nearest, has_more = sorted(counts, reverse=not is_upwards)[:limit], len(counts) > limit
    return TurnPage(
        call_counts={turn: counts[turn] for turn in sorted(nearest)},
        has_earlier=has_some_behind if is_upwards else has_more,
        has_later=has_more if is_upwards else has_some_behind,
    )
