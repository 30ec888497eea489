"""The one way in which calls are written: a group of changes, in a fixed number of statements.

`_FIND_CONFLICTS` holds every condition for a change, and runs in the transaction that makes it. So
no cancel, no switch and no earlier call's ending can come between the check and the start of a
tool, on any replica. Where a call has precedents, that statement only says so, and they are read
and ruled on in the same transaction.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from toolkernel import EventKind
from toolkernel._shared.times import microseconds
from toolkernel_server.calls.business_keys import gives_up_its_claim
from toolkernel_server.calls.records import Change
from toolkernel_server.calls.repeats import RUN, bears_until, is_checked
from toolkernel_server.calls.request import CallKey
from toolkernel_server.store.protocol import Conflicts, RememberedCancel
from toolkernel_server.store.sql import precedents, rows, tombstones
from toolkernel_server.store.sql.cancels import WHOLE_SESSION
from toolkernel_server.store.sql.database import Database, DatabaseClock, Sql, for_rows
from toolkernel_server.store.sql.dialects import Dialect
from toolkernel_server.store.sql.rows import KEY

# Each join looks up one key. For a list of keys, SQLite would build a temporary table for each row.
_JOIN_CANCEL = """
    LEFT JOIN cancels AS {0} ON arrived_at > 0 AND {0}.scope = expected.scope
        AND {0}.session_id = expected.session_id AND {0}.turn = {1} AND {0}.id = {2}
"""
_JOIN_SWITCH = """
    LEFT JOIN tool_switches AS {0}
        ON {0}.tool_name = needed_tool AND {0}.scope = {1} AND {0}.disabled = 1
"""
_REASON = "coalesce(of_call.reason, of_turn.reason, of_session.reason)"
_SWITCH = "coalesce(here.switch, everywhere.switch)"
# This returns nothing in the usual case, where every change finds what it expects. A session's
# cancel reaches the calls that had arrived by then. One from the future is ignored, or a clock that
# was set back would have it reach every later call.
_FIND_CONFLICTS = f"""
    WITH expected (number, {KEY}, revision, arrived_at, checked_at, needed_tool,
        session, call, wanted, ruled_at, epoch) AS (VALUES {{{{}}}})
    SELECT number, {_REASON}, {_SWITCH}, mark,
        calls.revision != expected.revision, {rows.STATUS_COLUMNS}
    FROM expected
    LEFT JOIN calls USING ({KEY})
    {_JOIN_CANCEL.format("of_call", "expected.turn", "expected.id")}
    {_JOIN_CANCEL.format("of_turn", "expected.turn", "''")}
    {_JOIN_CANCEL.format("of_session", WHOLE_SESSION, "''")}
        AND of_session.at > arrived_at AND of_session.at <= checked_at
    {_JOIN_SWITCH.format("here", "expected.scope")}
    {_JOIN_SWITCH.format("everywhere", "''")}
    LEFT JOIN tombstones ON tombstones.session = expected.session
        AND tombstones.call = expected.call
    WHERE coalesce(calls.revision, 0) != expected.revision
        OR {_REASON} IS NOT NULL OR {_SWITCH} IS NOT NULL
        OR mark IS NOT NULL OR ({{elsewhere}}) OR (wanted != 0 AND EXISTS (
            SELECT 1 FROM calls WHERE {precedents.BEARING.format("wanted", "ruled_at")}))
"""
# An identical call is under way on another replica. Each of these costs one step in an index.
_ELSEWHERE = "wanted != 0 AND expected.revision = 0 AND ({} OR {})".format(
    *(
        f"""(SELECT {end}(owner) FROM calls WHERE fingerprint = wanted AND {precedents.UNDER_WAY})
            != expected.epoch"""
        for end in ("min", "max")
    )
)
_CHANGING = (
    f"{KEY}, state, finished, unresolved, stopped_repeat, revision, kept_from, cancel_reason, "
    "caller_lost, bears_until, status, result"
)
_FIXED = (
    "position, tool_name, created_at, parent, owner, inherited, first_sibling, last_sibling, "
    "awaited, fingerprint, labels, request"
)
_EVENT = f"{KEY}, sequence, kind, at, fraction, decided, step, note"

Log = dict[str, list[tuple[int, Change]]]


class Written(NamedTuple):
    conflicts: list[Conflicts | None]
    """Each write has an item. None means that an earlier write took its key, so it must retry."""
    log: Log
    """This has the changes that logged an event, and their sequences, by scope."""


def write_group(
    sql: Sql, writes: Sequence[Sequence[Change]], heads: Mapping[str, int], database: Database
) -> Written:
    """Make each write that has no conflict. `heads` has each scope's last sequence."""
    conflicts = _find_conflicts(sql, writes, database)
    accepted: list[Change] = []
    taken: set[CallKey | int] = set()
    for place, changes in enumerate(writes):
        if conflicts[place]:
            continue
        keys: list[CallKey | int] = [change.status.key for change in changes]
        keys += [key for change in changes if change.premise and (key := _contended(change))]
        if taken.isdisjoint(keys):
            taken.update(keys)
            accepted += changes
        else:
            conflicts[place] = None
    return Written(conflicts, _write(sql, accepted, heads, database.epoch))


def _contended(change: Change) -> int:
    """Return the digest of what this change takes, which no check in its own group can see."""
    assert change.premise
    if change.kind is EventKind.APPROVAL_REQUESTED and not change.premise.has_twin:
        return change.status.fingerprint
    return change.status.business_key


def _write(sql: Sql, changes: Sequence[Change], heads: Mapping[str, int], epoch: int) -> Log:
    log: Log = {}
    inserts, updates, events, large_requests, claims, freed = [], [], [], [], [], []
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
                request = rows.encode_input_head(change.request)
            parent = status.parent and rows.parent_column(status.parent)
            fixed = (sequence, status.tool_name, microseconds(status.created_at), parent, epoch, 0)
            before, after = change.siblings
            caller = (sequence - before, sequence + after, int(change.is_awaited))
            rest = (*caller, status.fingerprint, labels, request)
            inserts.append((*_changing_columns(change, sql.clock.began), *fixed, *rest))
        elif status.revision != change.replaces:
            updates.append(_changing_columns(change, sql.clock.began))
        if status.business_key:
            if change.premise and change.premise.ruling.claim:
                claims.append((status.business_key, change.premise.ruling.claim))
            elif gives_up_its_claim(status):
                freed.append(status)
        if change.members:
            _add_members(sql, change)
        elif kind is EventKind.CALL_RESOLVED and status.parent:
            # The call is pruned with its run, so the run's retention starts anew.
            statement = (
                "UPDATE runs SET kept_from = ? WHERE scope = ? AND run_id = ? AND finished = 1"
            )
            sql.execute(statement, (sql.clock.began, status.key.scope, status.parent.id))
    insert = f"INSERT {sql.dialect.or_fail} INTO"
    for_rows(sql, f"{insert} calls ({_CHANGING}, {_FIXED}) VALUES {{}}", inserts)
    for_rows(sql, _update_calls(sql.dialect), updates)
    for_rows(sql, f"{insert} events ({_EVENT}) VALUES {{}}", events)
    for_rows(sql, "INSERT INTO large_requests VALUES {}", large_requests)
    precedents.give_up_claims(sql, freed)
    precedents.put_claims(sql, claims)
    return log


def _changing_columns(change: Change, now: int) -> tuple[Any, ...]:
    status = change.status
    status_json, result_json = rows.encode_status(status)
    flags = (
        (1, int(status.is_unresolved), int(status.is_stopped_repeat)) if result_json else (0, 0, 0)
    )
    # Retention follows the log, so a step that has no event does not prolong it.
    steps = (status.revision, now if change.kind else 0, status.cancel_reason)
    lost, bears = status.caller_lost_at, bears_until(status)
    marks = (microseconds(lost) if lost else 0, microseconds(bears) if bears else 0)
    return *status.key, str(status.state), *flags, *steps, *marks, status_json, result_json


@cache
def _update_calls(dialect: Dialect) -> str:
    # Without the cast, PostgreSQL takes a column of nothing but NULLs for text.
    return f"""
        WITH new ({_CHANGING}) AS (VALUES {{}})
        UPDATE {dialect.or_fail} calls
        SET state = new.state, finished = new.finished, unresolved = new.unresolved,
            stopped_repeat = new.stopped_repeat, revision = new.revision,
            cancel_reason = new.cancel_reason,
            kept_from = coalesce(nullif(new.kept_from, 0), calls.kept_from),
            caller_lost = new.caller_lost, bears_until = new.bears_until,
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


def _find_conflicts(
    sql: Sql, writes: Sequence[Sequence[Change]], database: Database
) -> list[Conflicts | None]:
    placed = [(place, change) for place, changes in enumerate(writes) for change in changes]
    checked_at = sql.clock.read()
    expected = [
        (number, *_expectations(change, sql.clock, checked_at), database.epoch)
        for number, (_, change) in enumerate(placed)
    ]
    found: list[Conflicts] = [{} for _ in writes]
    to_rule_on = {
        number
        for number, (_, change) in enumerate(placed)
        if change.premise and change.premise.ruling is not RUN
    }
    statement = _statement(_FIND_CONFLICTS, database.is_shared)
    for answer in for_rows(sql, statement, expected):
        for number, reason, switch, mark, is_another_revision, *stored in answer:
            place, change = placed[number]
            key = change.status.key
            if is_another_revision:
                found[place][key] = rows.read_status(stored)
            elif mark is not None and (tombstone := tombstones.read(mark, change.status)):
                found[place][key] = tombstone
            elif reason is not None:
                found[place][key] = RememberedCancel(reason)
            elif switch or (change.replaces and is_another_revision is None):
                found[place][key] = switch and rows.read_switch(switch)
            elif change.premise:
                to_rule_on.add(number)
    if to_rule_on:
        _check_premises(sql, [placed[number] for number in sorted(to_rule_on)], found, database)
    return list(found)


@cache
def _statement(template: str, is_shared: bool) -> str:
    return template.format(elsewhere=_ELSEWHERE if is_shared else "FALSE")


def _expectations(change: Change, clock: DatabaseClock, checked_at: int) -> tuple[Any, ...]:
    status, is_new, premise = change.status, not change.replaces, change.premise
    needs_its_tool = change.kind is EventKind.TOOL_STARTED or (is_new and not status.result)
    for_repeats = (0, 0)
    if premise and is_checked(premise.status, premise.terms):
        for_repeats = (status.fingerprint, microseconds(change.at))
    return (
        *status.key,
        change.replaces,
        clock.at(change.arrived_at) if is_new and status.cancel_reason is None else 0,
        checked_at,
        status.tool_name if needs_its_tool else "",
        *(tombstones.place(status.key) if is_new else (0, 0)),
        *for_repeats,
    )


def _check_premises(
    sql: Sql, placed: Sequence[tuple[int, Change]], found: Sequence[Conflicts], database: Database
) -> None:
    """A replica that has not renewed its lease since a new call arrived may be dead.

    Its calls have then lost their callers, and nobody has been able to record that.
    """
    premises = [change.premise for _, change in placed if change.premise]
    now = min(change.at for _, change in placed)
    known = precedents.find(sql, [premise[:2] for premise in premises], now)
    new = {each.status.fingerprint for each in premises if not each.status.revision}
    expiries = precedents.first_expiries(sql, new, database.epoch) if database.is_shared else {}
    for (place, change), premise, stored in zip(placed, premises, known, strict=True):
        earlier = stored
        if not change.replaces and (expiry := expiries.get(change.status.fingerprint)) is not None:
            renewed_at = expiry - round(premise.terms.lease * 1e6)
            if renewed_at <= sql.clock.at(change.arrived_at):
                earlier = earlier._replace(is_unsure=True)
        if not premise.holds(earlier, change.at):
            found[place].setdefault(change.status.key, earlier)
