"""What an operator's actions, and webhooks, need of a store."""

from typing import NamedTuple, Protocol

from toolkernel import DeletedSession, Erasure, ToolSwitch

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


class ErasureStore(Protocol):
    async def begin(self, scope: str, session_id: str, erasure: Erasure) -> DeletedSession | None:
        """Record that a session is to be erased. Return None if any of its work is unfinished."""

    async def finish(self, scope: str, session_id: str) -> bool:
        """Erase the rest of a session. Return whether the database's files have no trace of it."""

    async def unfinished(self) -> list[tuple[str, str]]:
        """Return the scope and the session of each erasure that has begun and not finished."""


class WebhookKey(NamedTuple):
    scope: str
    id: str


class WebhookStore(Protocol):
    """Each webhook has a cursor in its scope's log, and at most one owner among the replicas."""

    async def register(self, key: WebhookKey) -> None:
        """Give a new webhook a cursor at the end of the log."""

    async def claim(self, key: WebhookKey) -> int | None:
        """Become the owner and return the cursor, or return None if another server owns it."""

    async def advance(self, key: WebhookKey, cursor: int, *, keep: bool = True) -> None:
        """Move the cursor, if this server is the owner. Without `keep`, also give up ownership."""
