"""Knows which tools are switched off, without a read of the store for each call.

What it knows can lag behind another replica's switch, and neither direction of the lag shows. The
store refuses to record a start of a tool that is off, and returns the switch, which is then learnt
here. And before a new call is denied, the switch is read again.
"""

from collections.abc import Callable
from contextlib import suppress

from toolkernel import ErrorKind, ToolResult, ToolSwitch
from toolkernel_server.errors import StoreError
from toolkernel_server.store.switches import EVERY_SCOPE, SwitchKey, SwitchStore


class Switches:
    def __init__(self, store: SwitchStore, on_disabled: Callable[[], None]) -> None:
        self._on_disabled = on_disabled
        self._store = store
        self._disabled: dict[SwitchKey, ToolSwitch] = {}
        self.changes = 0
        """An answer that was asked for before this last rose may be older than what is known."""

    def denial(self, name: str, scope: str) -> ToolResult | None:
        """Return the result of a call whose tool is known to be off."""
        if not self._disabled:
            return None
        for each in (EVERY_SCOPE, scope):
            if switch := self._disabled.get(SwitchKey(name, each)):
                why = f": {switch.reason}" if switch.reason else "."
                message = f"The tool {name!r} is disabled{why}"
                return ToolResult.failure(message, kind=ErrorKind.DENIED)
        return None

    async def confirmed_denial(self, name: str, scope: str) -> ToolResult | None:
        with suppress(StoreError):  # The tool then stays off.
            await self.read(SwitchKey(name, scope))
        return self.denial(name, scope)

    async def read(self, key: SwitchKey) -> list[ToolSwitch]:
        """Return the switches that apply to a tool in a scope, as the store has them now."""
        changes = self.changes
        switches = await self._store.of_tool(key)
        for switch in switches if changes == self.changes else ():
            self.learn(*key, switch)
        return switches

    def learn(self, name: str, scope: str, switch: ToolSwitch) -> None:
        """Take note of a stored switch that applies to this tool in this scope."""
        key = SwitchKey(name, EVERY_SCOPE if switch.all_scopes else scope)
        if switch.disabled and self._disabled.get(key) != switch:
            self._replace(self._disabled | {key: switch})
        elif not switch.disabled and key in self._disabled:
            self._replace({each: off for each, off in self._disabled.items() if each != key})

    async def refresh(self) -> None:
        changes = self.changes
        disabled = await self._store.disabled()
        if changes == self.changes:
            self._replace(disabled)

    def _replace(self, disabled: dict[SwitchKey, ToolSwitch]) -> None:
        before, self._disabled = self._disabled, disabled
        self.changes += disabled != before
        if disabled.keys() - before.keys():
            self._on_disabled()
