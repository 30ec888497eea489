"""Keeps the marks that say whether a call's caller waits for it, and whether it has gone."""

from collections.abc import Sequence
from datetime import datetime

from toolkernel._shared.times import microseconds
from toolkernel_server.calls.repeats import RECENT, WHILE_UNFINISHED
from toolkernel_server.calls.request import CallKey
from toolkernel_server.store.sql import rows
from toolkernel_server.store.sql.database import Sql, for_rows
from toolkernel_server.store.sql.rows import KEY

_WANTED = f"WITH wanted ({KEY}) AS (VALUES {{}})"


def _lose_caller(at: datetime) -> str:
    """Return the assignments that mark a call's caller as lost, as `repeats.bears_until` would."""
    lost, until = microseconds(at), microseconds(at + RECENT)
    return f"""
        caller_lost = {lost}, revision = revision + 1, bears_until = CASE
            WHEN bears_until >= {microseconds(WHILE_UNFINISHED)} THEN bears_until
            WHEN finished = 0 THEN {microseconds(WHILE_UNFINISHED)} ELSE {until} END
    """


def note_loss(sql: Sql, keys: Sequence[CallKey], at: datetime) -> None:
    statement = f"""
        {_WANTED} UPDATE calls SET {_lose_caller(at)}
        FROM wanted WHERE {rows.SAME_CALL.format("wanted")} AND fingerprint + 0 != 0
    """
    for_rows(sql, statement, keys)


def note_return(sql: Sql, keys: Sequence[CallKey], is_waiting: bool) -> None:
    """A client resends only the unanswered calls of a batch, so it is back for them all."""
    if is_waiting:  # They may first have been sent without waiting.
        statement = f"""
            {_WANTED} UPDATE calls SET awaited = 1
            FROM wanted WHERE {rows.SAME_CALL.format("wanted")} AND awaited = 0
        """
        for_rows(sql, statement, keys)
    query = f"""
        {_WANTED} SELECT scope, first_sibling, last_sibling
        FROM wanted {sql.dialect.join_in_order} calls USING ({KEY}) WHERE caller_lost > 0
    """
    spans = {span for page in for_rows(sql, query, keys) for span in page}
    _update_spans(sql, sorted(spans), "caller_lost = 0, revision = revision + 1", "caller_lost > 0")


def lose_callers(sql: Sql, spans: Sequence[tuple[str, int, int]]) -> None:
    """Record that the callers of a scope's calls between these positions have gone."""
    change = _lose_caller(sql.clock.world.now())
    _update_spans(sql, spans, change, "caller_lost = 0 AND fingerprint + 0 != 0")


def _update_spans(sql: Sql, spans: Sequence[tuple[str, int, int]], change: str, where: str) -> None:
    statement = f"""
        WITH spans (scope, first, last) AS (VALUES {{}}) UPDATE calls SET {change} FROM spans
        WHERE calls.scope = spans.scope AND position BETWEEN first AND last AND {where}
    """
    for_rows(sql, statement, spans)
