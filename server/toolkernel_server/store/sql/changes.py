"""The one way in which calls are written: a group of changes, in a fixed number of statements.

`_FIND_CONFLICTS` holds every condition for a change, and runs in the transaction that makes it. So
no cancel and no switch can come between the check and the start of a tool, on any replica.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from toolkernel import EventKind
from toolkernel._shared.times import microseconds
from toolkernel_server.calls.records import Change
from toolkernel_server.calls.request import CallKey
from toolkernel_server.store.protocol import Conflicts, RememberedCancel
from toolkernel_server.store.sql import rows
from toolkernel_server.store.sql.cancels import WHOLE_SESSION
from toolkernel_server.store.sql.database import Sql, for_rows
from toolkernel_server.store.sql.dialects import Dialect
from toolkernel_server.store.sql.rows import KEY

# This returns nothing in the usual case, where every change finds what it expects. A session's
# cancel reaches the calls that had arrived by then. One from the future is ignored, or a clock that
# was set back would have it reach every later call.
_FIND_CONFLICTS = f"""
    WITH expected (number, {KEY}, revision, arrived_at, checked_at, needed_tool) AS (VALUES {{}})
    SELECT number, coalesce(cancels.reason, of_session.reason), switch,
        calls.revision != expected.revision, {rows.STATUS_COLUMNS}
    FROM expected
    LEFT JOIN calls USING ({KEY})
    LEFT JOIN cancels ON arrived_at > 0 AND cancels.scope = expected.scope
        AND cancels.session_id = expected.session_id AND cancels.turn = expected.turn
        AND cancels.id IN ('', expected.id)
    LEFT JOIN cancels AS of_session ON arrived_at > 0 AND of_session.scope = expected.scope
        AND of_session.session_id = expected.session_id AND of_session.turn = {WHOLE_SESSION}
        AND of_session.id = '' AND of_session.at > arrived_at AND of_session.at <= checked_at
    LEFT JOIN tool_switches ON tool_switches.tool_name = needed_tool AND disabled = 1
        AND tool_switches.scope IN ('', expected.scope)
    WHERE coalesce(calls.revision, 0) != expected.revision
        OR cancels.reason IS NOT NULL OR of_session.reason IS NOT NULL OR switch IS NOT NULL
"""
_CHANGING = (
    f"{KEY}, state, finished, unresolved, revision, kept_from, cancel_reason, status, result"
)
_FIXED = "position, tool_name, created_at, parent, owner, inherited, labels, request"

_INSERT_CALLS = f"INSERT INTO calls ({_CHANGING}, {_FIXED}) VALUES {{}}"
_INSERT_EVENTS = f"""
    INSERT INTO events ({KEY}, sequence, kind, at, fraction, decided, step, note) VALUES {{}}
"""

Log = dict[str, list[tuple[int, Change]]]


class Written(NamedTuple):
    conflicts: list[Conflicts | None]
    """Each write has an item. None means that an earlier write took its key, so it must retry."""
    log: Log
    """This has the changes that logged an event, and their sequences, by scope."""


def write_group(
    sql: Sql, writes: Sequence[Sequence[Change]], heads: Mapping[str, int], epoch: int
) -> Written:
    """Make each write that has no conflict. `heads` has each scope's last sequence."""
    conflicts = _find_conflicts(sql, writes)
    accepted: list[Change] = []
    taken: set[CallKey] = set()
    for place, changes in enumerate(writes):
        if conflicts[place]:
            continue
        keys = [change.status.key for change in changes]
        if taken.isdisjoint(keys):
            taken.update(keys)
            accepted += changes
        else:
            conflicts[place] = None
    return Written(conflicts, _write(sql, accepted, heads, epoch))


def _write(sql: Sql, changes: Sequence[Change], heads: Mapping[str, int], epoch: int) -> Log:
    log: Log = {}
    inserts, updates, events, large_requests = [], [], [], []
    for change in changes:
        status, sequence = change.status, 0
        if kind := change.kind:
            entries = log.setdefault(status.key.scope, [])
            entries.append((sequence := heads[status.key.scope] + len(entries) + 1, change))
            event = (sequence, str(kind), microseconds(change.at), change.fraction)
            events.append((*status.key, *event, *rows.encode_step(status), change.note.encode()))
        if not change.replaces:
            assert change.request
            labels, request = rows.encode_request(change.request)
            if change.request.is_large:
                large_requests.append((*status.key, request))
                request = b""
            parent = status.parent and rows.parent_column(status.parent)
            fixed = (sequence, status.tool_name, microseconds(status.created_at), parent, epoch, 0)
            inserts.append((*_changing_columns(change, sql.clock.began), *fixed, labels, request))
        elif status.revision != change.replaces:
            updates.append(_changing_columns(change, sql.clock.began))
        if change.members:
            _add_members(sql, change)
        elif kind is EventKind.CALL_RESOLVED and status.parent:
            # The call is pruned with its run, so the run's retention starts anew.
            statement = (
                "UPDATE runs SET kept_from = ? WHERE scope = ? AND run_id = ? AND finished = 1"
            )
            sql.execute(statement, (sql.clock.began, status.key.scope, status.parent.id))
    for_rows(sql, _INSERT_CALLS, inserts)
    for_rows(sql, _update_calls(sql.dialect), updates)
    for_rows(sql, _INSERT_EVENTS, events)
    for_rows(sql, "INSERT INTO large_requests VALUES {}", large_requests)
    return log


def _changing_columns(change: Change, now: int) -> tuple[Any, ...]:
    status = change.status
    status_json, result_json = rows.encode_status(status)
    flags = (1, int(status.is_unresolved)) if result_json else (0, 0)
    rest = (status.revision, now, status.cancel_reason, status_json, result_json)
    return *status.key, str(status.state), *flags, *rest


@cache
def _update_calls(dialect: Dialect) -> str:
    # Without the cast, PostgreSQL takes a column of nothing but NULLs for text.
    return f"""
        WITH new ({_CHANGING}) AS (VALUES {{}})
        UPDATE calls
        SET state = new.state, finished = new.finished, unresolved = new.unresolved,
            revision = new.revision, kept_from = new.kept_from, cancel_reason = new.cancel_reason,
            status = new.status, result = CAST(new.result AS {dialect.blob})
        FROM new WHERE {rows.SAME_CALL.format("new")}
    """


def _add_members(sql: Sql, change: Change) -> None:
    assert change.status.batch
    members = [
        (key.scope, change.status.batch.id, place, *key[1:], int(is_attached))
        for place, (key, is_attached, _) in enumerate(change.members)
    ]
    for_rows(sql, "INSERT INTO batch_members VALUES {}", members)


def _find_conflicts(sql: Sql, writes: Sequence[Sequence[Change]]) -> list[Conflicts | None]:
    placed = [(place, change) for place, changes in enumerate(writes) for change in changes]
    expected, checked_at = [], sql.clock.read()
    for number, (_, change) in enumerate(placed):
        status, is_new = change.status, not change.replaces
        heeds_cancels = is_new and status.cancel_reason is None
        arrived_at = sql.clock.at(change.arrived_at) if heeds_cancels else 0
        needs_its_tool = change.kind is EventKind.TOOL_STARTED or (is_new and not status.result)
        tool = status.tool_name if needs_its_tool else ""
        expected.append((number, *status.key, change.replaces, arrived_at, checked_at, tool))
    found: list[Conflicts] = [{} for _ in writes]
    for answer in for_rows(sql, _FIND_CONFLICTS, expected):
        for number, reason, switch, is_another_revision, *stored in answer:
            place, change = placed[number]
            key = change.status.key
            if is_another_revision:
                found[place][key] = rows.read_status(stored)
            elif reason is not None:
                found[place][key] = RememberedCancel(reason)
            else:
                found[place][key] = switch and rows.read_switch(switch)
    return list(found)
