"""What a store keeps of the tools that are switched off."""

from typing import NamedTuple, Protocol

from toolkernel import ToolSwitch

EVERY_SCOPE = ""


class SwitchKey(NamedTuple):
    tool_name: str
    scope: str
    """This is EVERY_SCOPE for a switch that applies to all."""


class SwitchStore(Protocol):
    async def put(self, key: SwitchKey, switch: ToolSwitch) -> ToolSwitch | None:
        """Store the switch, unless it changes nothing. Return the one that is stored, if any."""

    async def of_tool(self, key: SwitchKey) -> list[ToolSwitch]:
        """Return the tool's switch for every scope and then its switch for this one, if any."""

    async def disabled(self) -> dict[SwitchKey, ToolSwitch]: ...
