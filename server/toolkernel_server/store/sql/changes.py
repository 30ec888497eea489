"""Writes a group of changes with a fixed number of statements."""

from collections.abc import Sequence
from typing import NamedTuple

from toolkernel_server.model.records import CallKey, Change
from toolkernel_server.store.protocol import Conflicts, RememberedCancel
from toolkernel_server.store.sql import rows
from toolkernel_server.store.sql.database import Sql, for_rows
from toolkernel_server.store.sql.queries import log_bounds

# Returns nothing in the usual case, where every change finds what it expects.
_FIND_CONFLICTS = f"""
    WITH expected (number, scope, session_id, turn, id, revision, heeds_cancels) AS (VALUES {{}})
    SELECT number, cancels.reason, {rows.RECORD_COLUMNS}
    FROM expected
    LEFT JOIN calls USING (scope, session_id, turn, id)
    LEFT JOIN cancels ON heeds_cancels = 1 AND cancels.scope = expected.scope
        AND cancels.session_id = expected.session_id AND cancels.turn = expected.turn
        AND cancels.id IN ('', expected.id)
    WHERE calls.revision != expected.revision OR cancels.reason IS NOT NULL
"""
_INSERT_CALLS = """
    INSERT INTO calls (scope, session_id, turn, id, state, finished, revision, cancel_reason,
        status, result, position, tool_name, created_at, request, owner, inherited)
    VALUES {}
"""
_UPDATE_CALLS = """
    WITH new (scope, session_id, turn, id, state, finished, revision, cancel_reason, status, result)
        AS (VALUES {})
    UPDATE calls
    SET state = new.state, finished = new.finished, revision = new.revision,
        cancel_reason = new.cancel_reason, status = new.status, result = CAST(new.result AS BLOB)
    FROM new
    WHERE calls.scope = new.scope AND calls.session_id = new.session_id
        AND calls.turn = new.turn AND calls.id = new.id
"""
_INSERT_EVENTS = """
    INSERT INTO events (scope, session_id, turn, id, sequence, kind, at, state, attempt, approval,
        note, fraction)
    VALUES {}
"""

Log = dict[str, list[tuple[int, Change]]]


class Written(NamedTuple):
    conflicts: list[Conflicts | None]
    """One for each write. None: an earlier one in the group took its key, so ask again."""
    log: Log
    """The changes that were made and their sequences, by scope."""


def write_group(
    sql: Sql, writes: Sequence[Sequence[Change]], heads: dict[str, int], epoch: int
) -> Written:
    """`heads` caches each scope's last sequence."""
    conflicts = _find_conflicts(sql, writes)
    log: Log = {}
    taken: set[CallKey] = set()
    inserts, updates, events = [], [], []
    for place, changes in enumerate(writes):
        if conflicts[place]:
            continue
        keys = [change.record.key for change in changes]
        if not taken.isdisjoint(keys):
            conflicts[place] = None
            continue
        taken.update(keys)
        for change in changes:
            record = change.record
            key, call, at = record.key, record.call, rows.microseconds(change.at)
            head = heads.get(key.scope) or log_bounds(sql, key.scope)[0]
            sequence = heads[key.scope] = head + 1
            log.setdefault(key.scope, []).append((sequence, change))
            state, kind = str(call.state), str(change.kind)
            events.append(
                (
                    *key,
                    sequence,
                    kind,
                    at,
                    state,
                    call.attempt,
                    int(call.approval is not None),
                    change.note.encode(),
                    change.fraction,
                )
            )
            if record.revision == change.replaces:  # Progress changes nothing in the call's row.
                continue
            row = (
                *key,
                state,
                int(record.result is not None),
                record.revision,
                record.cancel_reason,
                rows.status_of(record),
                rows.result_of(record),
            )
            if change.replaces:
                updates.append(row)
            else:
                created_at = rows.microseconds(call.created_at or change.at)
                inserts.append(
                    (*row, sequence, call.tool_name, created_at, rows.request_of(record), epoch, 0)
                )
    for template, table in (
        (_INSERT_CALLS, inserts),
        (_UPDATE_CALLS, updates),
        (_INSERT_EVENTS, events),
    ):
        for_rows(sql, template, table)
    return Written(conflicts, log)


def _find_conflicts(sql: Sql, writes: Sequence[Sequence[Change]]) -> list[Conflicts | None]:
    placed = [(place, change) for place, changes in enumerate(writes) for change in changes]
    expected = [
        (number, *c.record.key, c.replaces, int(not c.replaces and c.record.cancel_reason is None))
        for number, (_, c) in enumerate(placed)
    ]
    found: list[Conflicts] = [{} for _ in writes]
    for answer in for_rows(sql, _FIND_CONFLICTS, expected):
        for number, reason, *stored in answer:
            place, change = placed[number]
            conflict = RememberedCancel(reason) if stored[0] is None else rows.read_record(stored)
            found[place][change.record.key] = conflict
    return list(found)
