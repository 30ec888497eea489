"""Stores which tools are switched off. `changes.py` also reads the table, as a call starts."""

import msgspec

from toolkernel import ToolSwitch
from toolkernel_server.store.sql.committer import Committer
from toolkernel_server.store.sql.database import Sql
from toolkernel_server.store.sql.readers import NO_SCOPE, Readers
from toolkernel_server.store.sql.rows import read_switch
from toolkernel_server.store.switches import EVERY_SCOPE, SwitchKey


class SqlSwitchStore:
    def __init__(self, committer: Committer, readers: Readers) -> None:
        self._committer = committer
        self._read = readers.read

    async def put(self, key: SwitchKey, switch: ToolSwitch) -> ToolSwitch | None:
        def job(sql: Sql) -> ToolSwitch | None:
            stored = next(iter(_switches(sql, key, key.scope)), None)
            has_new_reason = stored and switch.reason not in ("", stored.reason)
            if switch.disabled == bool(stored and stored.disabled) and not has_new_reason:
                return stored
            sql.execute(
                """INSERT INTO tool_switches VALUES (?, ?, ?, ?) ON CONFLICT (tool_name, scope)
                   DO UPDATE SET disabled = excluded.disabled, switch = excluded.switch""",
                (*key, int(switch.disabled), msgspec.json.encode(switch)),
            )
            return switch

        return await self._committer.run(key.scope, job, notify_owner=True)

    async def of_tool(self, key: SwitchKey) -> list[ToolSwitch]:
        return await self._read(key.scope, _switches, key, EVERY_SCOPE)

    async def disabled(self) -> dict[SwitchKey, ToolSwitch]:
        query = "SELECT tool_name, scope, switch FROM tool_switches WHERE disabled = 1"
        found = await self._read(NO_SCOPE, lambda sql: sql.execute(query).fetchall())
        return {SwitchKey(name, scope): read_switch(switch) for name, scope, switch in found}


def _switches(sql: Sql, key: SwitchKey, other_scope: str) -> list[ToolSwitch]:
    query = (
        "SELECT switch FROM tool_switches WHERE tool_name = ? AND scope IN (?, ?) ORDER BY scope"
    )
    return [read_switch(switch) for (switch,) in sql.execute(query, (*key, other_scope))]
