"""Converts the events of formats 1 and 2, which left their call's times and approval to its row.

The old formats never change, so this module names their fields itself and uses none of the
server's types.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from toolkernel_server.store.sql.database import Conversion, Sql, for_rows

_UNFINISHED_STATES = ("pending", "awaiting_approval", "running")


class _Call(msgspec.Struct):
    started_at: str | None = None
    finished_at: str | None = None
    approval: dict[str, str] | None = None


class _Status(msgspec.Struct):
    call: _Call


_decode_status = msgspec.json.Decoder(_Status).decode


def _insert(sql: Sql, old_rows: Sequence[Any]) -> None:
    for_rows(sql, "INSERT INTO events VALUES {}", list(map(_converted, old_rows)))


def _converted(row: Sequence[Any]) -> tuple[Any, ...]:
    """Work out the call as it stood at an event from the call as it stands now."""
    *identity, kind, at, fraction, state, attempt, had_approval, note, status = row
    call = _decode_status(status).call if status else _Call()
    step, is_decided = {"state": state}, False
    if attempt:
        step |= {"attempt": attempt, "started_at": call.started_at}
    if state not in _UNFINISHED_STATES:
        step["finished_at"] = call.finished_at
    if had_approval and call.approval:
        is_decided = "decision" in call.approval and kind != "approval_requested"
        if not is_decided:
            step["approval"] = {name: call.approval[name] for name in ("reason", "expires_at")}
    return (*identity, kind, at, fraction, int(is_decided), msgspec.json.encode(step), note)


CONVERSION = Conversion(
    format=3,
    noun="events",
    old_table="unconverted_events",
    order="sequence",
    join="LEFT JOIN calls USING (scope, session_id, turn, id)",
    size="length(note) + coalesce(length(status), 0)",
    columns="old.scope, sequence, old.session_id, old.turn, old.id, kind, at, fraction, old.state, "
    "attempt, approval, note, status",
    insert=_insert,
)
