"""Writes a group of changes with a fixed number of statements."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import filterfalse
from operator import attrgetter
from typing import NamedTuple

from toolkernel import EventKind
from toolkernel._shared.times import microseconds
from toolkernel_server.calls.records import CallKey, Change
from toolkernel_server.store.protocol import Conflicts, RememberedCancel
from toolkernel_server.store.sql import rows
from toolkernel_server.store.sql.database import Sql, for_rows
from toolkernel_server.store.sql.dialects import Dialect
from toolkernel_server.store.sql.rows import ChangeRow

# This returns nothing in the usual case, where every change finds what it expects.
_FIND_CONFLICTS = f"""
    WITH expected (number, scope, session_id, turn, id, revision, heeds_cancels, needed_tool)
        AS (VALUES {{}})
    SELECT number, cancels.reason, switch, calls.revision != expected.revision,
        {rows.SUMMARY_COLUMNS}
    FROM expected
    LEFT JOIN calls USING (scope, session_id, turn, id)
    LEFT JOIN cancels ON heeds_cancels = 1 AND cancels.scope = expected.scope
        AND cancels.session_id = expected.session_id AND cancels.turn = expected.turn
        AND cancels.id IN ('', expected.id)
    LEFT JOIN tool_switches ON tool_switches.tool_name = needed_tool AND disabled = 1
        AND tool_switches.scope IN ('', expected.scope)
    WHERE coalesce(calls.revision, 0) != expected.revision
        OR cancels.reason IS NOT NULL OR switch IS NOT NULL
"""
_KEY = "scope, session_id, turn, id"
_CHANGING = f"{_KEY}, state, finished, unresolved, revision, cancel_reason, status, result"
_FIXED = "tool_name, created_at, request, owner"
_EVENT = f"{_KEY}, sequence, kind, at, fraction, decided, step, note"

_INSERT_CALLS = f"INSERT INTO calls ({_CHANGING}, {_FIXED}, position, inherited) VALUES {{}}"
_INSERT_EVENTS = f"INSERT INTO events ({_EVENT}) VALUES {{}}"

_changing_columns, _fixed_columns, _event_columns = (
    attrgetter(*names.split(", ")) for names in (_CHANGING, _FIXED, _EVENT)
)

Log = dict[str, list[tuple[int, Change]]]


class Written(NamedTuple):
    conflicts: list[Conflicts | None]
    """Each write has an item. None means that an earlier write took its key, so it must retry."""
    log: Log
    """This has the changes that were made and their sequences, by scope."""


def write_group(
    sql: Sql, writes: Sequence[Sequence[Change]], heads: Mapping[str, int], epoch: int
) -> Written:
    """Make each write that has no conflict. `heads` has each scope's last sequence."""
    conflicts = _find_conflicts(sql, writes)
    accepted: list[Sequence[Change]] = []
    taken: set[CallKey] = set()
    for place, changes in enumerate(writes):
        if conflicts[place]:
            continue
        keys = [change.record.key for change in changes]
        if taken.isdisjoint(keys):
            taken.update(keys)
            accepted.append(changes)
        else:
            conflicts[place] = None
    log, table = tabulate(accepted, heads, epoch)
    inserts, updates = [], []
    for row in table:
        if not row.replaces:
            inserts.append((*_changing_columns(row), *_fixed_columns(row), row.sequence, 0))
        elif row.revision != row.replaces:
            updates.append(_changing_columns(row))
    for_rows(sql, _INSERT_CALLS, inserts)
    for_rows(sql, _update_calls(sql.dialect), updates)
    for_rows(sql, _INSERT_EVENTS, list(map(_event_columns, table)))
    for changes in filterfalse(is_plain, accepted):
        (_keep_its_run if changes[0].replaces else _write_side_tables)(sql, changes)
    return Written(conflicts, log)


@cache
def _update_calls(dialect: Dialect) -> str:
    # Without the cast, PostgreSQL takes a column of nothing but NULLs for text.
    return f"""
        WITH new ({_CHANGING}) AS (VALUES {{}})
        UPDATE calls
        SET state = new.state, finished = new.finished, unresolved = new.unresolved,
            revision = new.revision, cancel_reason = new.cancel_reason, status = new.status,
            result = CAST(new.result AS {dialect.blob})
        FROM new WHERE {rows.SAME_CALL.format("new")}
    """


def is_plain(changes: Sequence[Change]) -> bool:
    """Return whether a write touches only `calls` and `events`."""
    if changes[0].replaces:
        return changes[0].kind is not EventKind.CALL_RESOLVED
    return not changes[0].members and not any(change.record.is_large for change in changes)


def _write_side_tables(sql: Sql, changes: Sequence[Change]) -> None:
    first, large = changes[0], [change.record for change in changes if change.record.is_large]
    requests = [(*record.key, rows.encode_request(record)) for record in large]
    for_rows(sql, "INSERT INTO large_requests VALUES {}", requests)
    if options := first.record.options.batch:
        members = [
            (key.scope, options.id, place, *key[1:], int(is_attached))
            for place, (key, is_attached, _) in enumerate(first.members)
        ]
        for_rows(sql, "INSERT INTO batch_members VALUES {}", members)


def _keep_its_run(sql: Sql, changes: Sequence[Change]) -> None:
    """A plan's call is pruned with its run, so a resolution starts the run's retention anew."""
    [resolved] = changes
    if (key := resolved.record.key).is_for_a_plan:
        sql.execute(
            "UPDATE runs SET ended_at = ? WHERE scope = ? AND run_id = ? AND finished = 1",
            (microseconds(resolved.at), key.scope, key.id.partition("/")[0]),
        )


def tabulate(
    writes: Sequence[Sequence[Change]], heads: Mapping[str, int], epoch: int
) -> tuple[Log, list[ChangeRow]]:
    """Number the changes from each scope's head, and give each its row."""
    log: Log = {}
    table = []
    for changes in writes:
        scope = changes[0].record.key.scope
        entries, head = log.setdefault(scope, []), heads[scope]
        for change in changes:
            sequence = head + len(entries) + 1
            entries.append((sequence, change))
            table.append(rows.change_row(change, sequence, epoch))
    return log, table


def _find_conflicts(sql: Sql, writes: Sequence[Sequence[Change]]) -> list[Conflicts | None]:
    placed = [(place, change) for place, changes in enumerate(writes) for change in changes]
    expected = [(number, *_expectations(change)) for number, (_, change) in enumerate(placed)]
    found: list[Conflicts] = [{} for _ in writes]
    for answer in for_rows(sql, _FIND_CONFLICTS, expected):
        for number, reason, switch, is_another_revision, *stored in answer:
            place, change = placed[number]
            key = change.record.key
            if is_another_revision:
                found[place][key] = rows.read_summary(stored)
            elif reason is not None:
                found[place][key] = RememberedCancel(reason)
            else:
                found[place][key] = switch and rows.read_switch(switch)
    return list(found)


def _expectations(change: Change) -> tuple[object, ...]:
    record, is_new = change.record, not change.replaces
    heeds_cancels = is_new and record.cancel_reason is None
    needs_its_tool = change.kind is EventKind.TOOL_STARTED or (is_new and not record.result)
    needed_tool = record.call.tool_name if needs_its_tool else ""
    return *record.key, change.replaces, int(heeds_cancels), needed_tool
