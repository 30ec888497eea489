"""Delivers one webhook's events: at least once, in order, and from one replica at a time.

The sender is a watcher like any other, whose cursor is kept in the store. So an endpoint that is
slow or dead holds up nothing else, and what it has missed waits in the log.

Invariants:

- The cursor passes an event only after the endpoint has taken it. It is stored after each group of
  events, so a crash repeats at most one group.
- Only the replica that owns the cursor posts, and only while it is sure of its lease.
- A post begins within about a second of the read of its event, so a backlog is never posted as it
  stood before an erasure.
"""

import asyncio
import hashlib
import logging
from contextlib import aclosing, suppress

from toolkernel import KernelError, Refusal, RefusedError
from toolkernel._shared.backoff import backoff
from toolkernel_server.api.visibility import shown_events
from toolkernel_server.config.webhooks import Webhook
from toolkernel_server.errors import StoreError
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.protocol import KINDS_BY_DEFAULT
from toolkernel_server.store.sql.webhooks import SqlWebhookStore, WebhookKey
from toolkernel_server.webhooks.posting import Endpoint, Failure

_log = logging.getLogger("toolkernel")

_CLAIM_EVERY = 1.0
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 300.0
_HAND_OVER_TIMEOUT = 1.0
_READ_AGAIN_AFTER = 0.5


class Sender:
    def __init__(
        self, webhook: Webhook, kernel: Kernel, store: SqlWebhookStore, console_url: str | None
    ) -> None:
        """This raises ConfigError."""
        self.webhook = webhook
        self.key = WebhookKey(webhook.scope, hashlib.sha256(webhook.url.encode()).hexdigest()[:32])
        self._endpoint = Endpoint(webhook, console_url)
        self._filter = Filter(kinds=frozenset(webhook.kinds) or KINDS_BY_DEFAULT)
        self._kernel = kernel
        self._store = store
        self._cursor = 0
        self._stored_cursor: int | None = None
        """It is None until this sender has owned the cursor."""
        self._failures = 0
        self._is_registered = self._has_logged_a_gap = False

    async def register(self) -> None:
        """Have a new webhook start from the end of the log. This raises StoreError."""
        if not self._is_registered:
            await self._store.register(self.key)
            self._is_registered = True

    async def run(self) -> None:
        """Deliver until this is cancelled, and then leave the cursor to another server."""
        try:
            while True:
                await asyncio.sleep(await self._take_a_turn())
        finally:
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(_HAND_OVER_TIMEOUT):
                    if self._stored_cursor is not None:
                        await self._store.advance(self.key, self._cursor, keep=False)
            await self._endpoint.close()

    async def _take_a_turn(self) -> float:
        """Deliver for as long as that works, and return the seconds to wait before trying again."""
        try:
            await self.register()
            if (stored := await self._store.claim(self.key)) is None:
                return _CLAIM_EVERY
            self._cursor, self._stored_cursor = max(self._cursor, stored), stored
            failure = await self._deliver_what_is_kept()
            await self._store_cursor()
        except (StoreError, KernelError):
            return _CLAIM_EVERY
        except Exception:
            _log.exception("a fault in the kernel holds up %s", self._endpoint.label)
            return _LONGEST_BACKOFF
        if failure is None:
            return 0
        if not self._failures:
            _log.warning(
                "%s is tried again until it works: %s", self._endpoint.label, failure.cause
            )
        self._failures += 1
        wait = backoff(_FIRST_BACKOFF, self._failures, chance=self._kernel.world.chance())
        return min(max(wait, failure.retry_after), _LONGEST_BACKOFF)

    async def _deliver_what_is_kept(self) -> Failure | None:
        try:
            failure = await self._deliver(self._cursor)
        except RefusedError as error:
            if error.code is not Refusal.OUT_OF_RANGE:
                raise
            if not self._has_logged_a_gap:
                _log.error(
                    "%s has missed events, which were pruned first or lost in a restore",
                    self._endpoint.label,
                )
            self._has_logged_a_gap = True
            return await self._deliver(0)
        self._has_logged_a_gap = False
        return failure

    async def _deliver(self, after: int) -> Failure | None:
        """Return the first failure, or None if the cursor must be claimed and read from again."""
        scope, doubts = self.key.scope, self._kernel.replica.doubts
        async with aclosing(self._kernel.watch(scope, self._filter, after, False)) as batches:
            async for logged, cursor, _ in batches:
                stale_at = self._kernel.world.monotonic() + _READ_AGAIN_AFTER
                new = [event for event in logged if event.sequence > self._cursor]
                for event in await shown_events(self._kernel.catalog, scope, new):
                    if not self._kernel.replica.is_sure_since(doubts):
                        await asyncio.sleep(_CLAIM_EVERY)
                        return None
                    if failure := await self._endpoint.post(event):
                        return failure
                    if self._failures:
                        _log.info("%s works again", self._endpoint.label)
                    self._cursor, self._failures = event.sequence, 0
                    if self._kernel.world.monotonic() > stale_at:
                        return None
                self._cursor = max(self._cursor, cursor)
                await self._store_cursor()
        return None

    async def _store_cursor(self) -> None:
        if (cursor := self._cursor) != self._stored_cursor:
            await self._store.advance(self.key, cursor)
            self._stored_cursor = cursor
