"""Gets a request's secrets to the recorded calls that it attaches to.

Secrets are never stored, so a server that takes over a waiting call lacks them. The call then waits
for a request that has them, and moves to the server that the request reached.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from toolkernel import RefusedError, UnavailableError
from toolkernel_server.calls.request import CallKey
from toolkernel_server.errors import StoreError
from toolkernel_server.kernel.registry import Registry
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.kernel.scheduling.batch_tracker import BatchTracker

_CHECK_INTERVAL = 1.0


class SecretsHandover:
    """The secrets of one request, and the calls that may need them."""

    def __init__(
        self,
        runtime: Runtime,
        registry: Registry,
        batches: BatchTracker,
        owners: Mapping[CallKey, int],
        secrets: Mapping[str, str],
    ) -> None:
        """`owners` has the server that each call was last seen with."""
        self._runtime = runtime
        self._registry = registry
        self._batches = batches
        self._secrets = secrets
        self._by_owner: dict[int, list[CallKey]] = {}
        for key, owner in owners.items():
            self._by_owner.setdefault(owner, []).append(key)

    async def hand_over(self) -> None:
        """Offer the secrets once. This may raise RefusedError or UnavailableError."""
        for owner in list(self._by_owner):
            await self._registry.run_detached_task(self._hand_over(owner))

    async def repeat_after_takeovers(self) -> None:
        """Run this while the request waits. Its caller sees nothing if another replica dies."""
        while any(self._by_owner.values()):
            await asyncio.sleep(_CHECK_INTERVAL)
            for owner in list(self._by_owner):
                with suppress(RefusedError, StoreError, UnavailableError):
                    # The calls stay under their former owner, so an offer that came too early,
                    # while one was still being recovered, is made again.
                    if await self._owner_now(owner) != owner:
                        await self._registry.run_detached_task(self._hand_over(owner))

    async def _owner_now(self, owner: int) -> int:
        """A server's calls are taken over together, so one unfinished call stands for them all."""
        keys = self._by_owner[owner]
        while keys:
            status = await self._runtime.store.status(keys[-1])
            if status and not status.result:
                return status.owner
            keys.pop()
        return owner

    async def _hand_over(self, owner: int) -> None:
        """Supply the calls that can be brought here, and remember those that stay elsewhere."""
        keys, here = self._by_owner[owner], self._registry.runners
        if (elsewhere := [key for key in keys if key not in here]) and not self._runtime.draining:
            take = partial(self._runtime.store.take_waiting, elsewhere)
            self._batches.inherit(await self._runtime.writer.try_once(take))
        for key in filter(here.__contains__, keys):
            here[key].supply(self._secrets)
        self._by_owner[owner] = [key for key in keys if key not in here]
