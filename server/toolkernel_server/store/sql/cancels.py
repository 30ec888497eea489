"""Marks calls as cancelled, and remembers the cancel for calls that are not recorded yet."""

from collections.abc import Iterator
from typing import Any

from toolkernel import CallState
from toolkernel._shared.times import microseconds
from toolkernel_server.calls.repeats import WHILE_IN_DOUBT
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import Parent
from toolkernel_server.store.protocol import Cancellation, CancelTarget
from toolkernel_server.store.sql import rows
from toolkernel_server.store.sql.database import Sql, for_rows, in_slices
from toolkernel_server.store.sql.rows import KEY

WHOLE_SESSION = -(2**31)
"""A session's latest cancel is remembered under this turn, which no call has."""

_MARK = f"""
    UPDATE calls SET cancel_reason = ?, revision = revision + 1, bears_until = CASE state
        WHEN '{CallState.RUNNING}' THEN {microseconds(WHILE_IN_DOUBT)} ELSE bears_until END
    WHERE scope = ? AND position IN {{}} AND cancel_reason IS NULL
"""
_REMEMBER = f"""
    INSERT INTO cancels VALUES {{}} ON CONFLICT ({KEY}) DO UPDATE
    SET reason = excluded.reason, at = excluded.at WHERE cancels.turn = {WHOLE_SESSION}
"""


def cancel(sql: Sql, scope: str, request: Cancellation) -> list[CallKey]:
    """Mark the unfinished calls among the targets, and return their keys."""
    targets, reason = request
    found = list(_calls_among(sql, scope, request))
    recorded = {CancelTarget(*row[1:4]) for row in found}
    remembered = [
        (
            scope,
            session_id,
            WHOLE_SESSION if turn is None else turn,
            id or "",
            reason,
            sql.clock.began,
        )
        for session_id, turn, id in dict.fromkeys(targets)
        if CancelTarget(session_id, turn, id) not in recorded
    ]
    for_rows(sql, _REMEMBER, remembered)
    reached = {position: CallKey(*key) for *key, finished, position in found if not finished}
    return _mark(sql, scope, reached, reason)


def cancel_children(sql: Sql, scope: str, parent: Parent, reason: str) -> list[CallKey]:
    query = f"""
        SELECT position, {rows.STATUS_COLUMNS}
        FROM {sql.dialect.indexed("calls", "calls_by_parent")}
        WHERE scope = ? AND parent = ? AND finished = 0
    """
    found = sql.execute(query, (scope, rows.parent_column(parent))).fetchall()
    children = {row[0]: rows.read_status(row[1:]) for row in found}
    reached = {
        n: each.key for n, each in children.items() if each.parent and each.parent.cancels_it
    }
    return _mark(sql, scope, reached, reason)


def _calls_among(sql: Sql, scope: str, request: Cancellation) -> Iterator[Any]:
    query = f"""
        WITH wanted ({KEY}) AS (VALUES {{}})
        SELECT {KEY}, finished, position FROM wanted {sql.dialect.join_in_order} calls USING ({KEY})
    """
    for found in for_rows(sql, query, [(scope, *each) for each in request.targets if each.id]):
        yield from found
    query = f"""
        SELECT {KEY}, finished, position FROM {sql.dialect.indexed("calls", "calls_unfinished")}
        WHERE scope = ? AND session_id = ? AND finished = 0
    """
    for session_id, turn, _ in (target for target in request.targets if not target.id):
        yield from (
            row for row in sql.execute(query, (scope, session_id)) if turn in (None, row[2])
        )


def _mark(sql: Sql, scope: str, by_position: dict[int, CallKey], reason: str) -> list[CallKey]:
    list(in_slices(sql, _MARK, (reason, scope), list(by_position)))
    return list(by_position.values())
