"""What webhooks need of a store."""

from typing import NamedTuple, Protocol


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
