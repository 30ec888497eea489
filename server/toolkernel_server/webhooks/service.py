"""Keeps a sender running for each of the config's webhooks."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from toolkernel_server.config.webhooks import Webhook
from toolkernel_server.errors import StoreError
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.store.sql.webhooks import SqlWebhookStore

if TYPE_CHECKING:
    from toolkernel_server.webhooks.sender import Sender


class Webhooks:
    def __init__(self, kernel: Kernel, store: SqlWebhookStore) -> None:
        self._console_url: str | None = None
        self._kernel = kernel
        self._store = store
        self._running: dict[Sender, asyncio.Task[None]] = {}

    async def start(self, webhooks: Sequence[Webhook], console_url: str | None) -> None:
        """With the console's address, each post links to its call's page."""
        self._console_url = console_url
        await self.run_only(self.prepare(webhooks))

    def prepare(self, webhooks: Sequence[Webhook]) -> list["Sender"]:
        """Return their senders, or raise ConfigError. Nothing is stored yet."""
        senders = []
        for webhook in webhooks:
            from toolkernel_server.webhooks import sender  # Its HTTP client is slow to import.

            kept = next((each for each in self._running if each.webhook == webhook), None)
            senders.append(
                kept or sender.Sender(webhook, self._kernel, self._store, self._console_url)
            )
        return senders

    async def run_only(self, senders: Sequence["Sender"]) -> None:
        """Stop the others first, because one of these may take over its cursor."""
        stopping = [self._running.pop(each) for each in list(self._running) if each not in senders]
        for task in stopping:
            task.cancel()
        if stopping:
            await asyncio.wait(stopping)
        for sender in senders:
            if sender not in self._running:
                with suppress(StoreError):  # It then tries again by itself.
                    await sender.register()
                self._running[sender] = asyncio.create_task(sender.run())
