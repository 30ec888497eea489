"""Keeps an executor open for as long as a call uses it, even after a reload has replaced it."""

import asyncio
import logging

from toolkernel_server.executors.discovery import Listing, RemoteCatalog, Selects
from toolkernel_server.executors.protocol import ToolExecutor
from toolkernel_server.redaction.keyring import Keyring

_log = logging.getLogger("toolkernel")


class Source:
    """An executor, with its entry in the config and a count of the attempts that use it."""

    def __init__(
        self, executor: ToolExecutor, kind: str, place: str, keyring: Keyring | None = None
    ) -> None:
        self.executor = executor
        self.keyring = keyring or Keyring()
        self.remote = executor if isinstance(executor, RemoteCatalog) else None
        self._selects = executor if isinstance(executor, Selects) else None
        self.kind = kind
        self.place = place
        """This describes its place in the config, for messages."""
        self._users = 0
        self._is_retired = False
        self._closing: asyncio.Task[None] | None = None

    @property
    def listing(self) -> Listing | None:
        return self._selects.listing if self._selects else None

    @property
    def is_remote(self) -> bool:
        """Somebody else decides which tools it has, and can change them at any time."""
        return bool(self._selects and self._selects.listing.is_remote)

    @property
    def is_closed(self) -> bool:
        return self._closing is not None and self._closing.done()

    def acquire(self) -> None:
        self._users += 1

    def release(self) -> None:
        self._users -= 1
        if self._is_retired and not self._users:
            self.close()

    def retire(self) -> None:
        """Close the executor once nothing uses it. No new attempt may acquire it."""
        self._is_retired = True
        if not self._users:
            self.close()

    def close(self) -> asyncio.Task[None]:
        self._closing = self._closing or asyncio.create_task(close_executor(self.executor))
        return self._closing


async def close_executor(executor: ToolExecutor) -> None:
    try:
        await executor.close()
    except Exception:
        _log.exception("%s failed to close", type(executor).__name__)
