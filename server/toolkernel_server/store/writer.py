"""The kernel's writes, and what it does while the store cannot commit."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from toolkernel import KernelError, UnavailableError
from toolkernel_server.calls.records import Change
from toolkernel_server.concurrency.signals import Signal
from toolkernel_server.errors import RejectedWriteError, StoreError, invalid
from toolkernel_server.store.protocol import Cancellation, CancelTarget, Conflicts, Store

_log = logging.getLogger("toolkernel")
_T = TypeVar("_T")

_RETRY_EVERY = 0.25


async def until_read(read: Callable[[], Awaitable[_T]]) -> _T:
    """Make a read that a recorded call needs, however long that takes."""
    while True:
        try:
            return await read()
        except StoreError:
            await asyncio.sleep(_RETRY_EVERY)


class RetryingWriter:
    def __init__(self, store: Store) -> None:
        self.health_changed = Signal()
        self.lease_in_doubt = False
        self._fault: str | None = None
        self._store = store
        self._held = 0
        self._probing: asyncio.Task[None] | None = None

    @property
    def fault(self) -> str | None:
        """Return the reason why commits fail, or None if they work."""
        return self._fault or ("the lease cannot be renewed" if self.lease_in_doubt else None)

    def set_lease_in_doubt(self, in_doubt: bool) -> None:
        if in_doubt != self.lease_in_doubt:
            self.lease_in_doubt = in_doubt
            self.health_changed.emit()

    async def try_once(self, write: Callable[[], Awaitable[_T]]) -> _T:
        """Make a write that its caller can send again. Raises what `refusal` returns."""
        try:
            return await write()
        except (StoreError, RejectedWriteError) as error:
            raise self.refusal(error) from None

    def refusal(self, error: StoreError | RejectedWriteError) -> KernelError:
        """Take note of a write that failed, and return the error for its caller."""
        if isinstance(error, RejectedWriteError):
            return invalid(f"the store cannot hold this request: {error}")
        self._note_failure(error)
        return UnavailableError(f"the store cannot commit: {error}")

    async def commit(self, changes: Sequence[Change], cancel: Cancellation | None) -> Conflicts:
        """Write a step of a recorded call, however long that takes. Raises RejectedWriteError."""
        last = changes[-1]
        for blob in last.blobs:
            await self.write_until_stored(partial(self._store.put_artifact, last.status.key, blob))
        return await self.write_until_stored(partial(self._store.write, changes, cancel))

    async def cancel(self, scope: str, targets: Sequence[CancelTarget], reason: str) -> None:
        await self.write_until_stored(partial(self._store.cancel, scope, targets, reason))

    def close(self) -> None:
        if self._probing:
            self._probing.cancel()

    async def write_until_stored(self, write: Callable[[], Awaitable[_T]]) -> _T:
        try:
            return await write()
        except StoreError as error:
            self._note_failure(error)
        self._held += 1
        try:
            while True:
                await asyncio.sleep(_RETRY_EVERY)
                try:
                    return await write()
                except StoreError:
                    continue
        finally:
            self._held -= 1

    def _note_failure(self, error: StoreError) -> None:
        if self._fault is None:
            self._fault = str(error)
            _log.error("the store cannot commit, so new calls are refused: %s", error)
            self._probing = asyncio.create_task(self._await_recovery())
            self.health_changed.emit()

    async def _await_recovery(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_EVERY)
            try:
                await self._store.probe()
            except StoreError:
                continue
            if not self._held:  # A small commit may fit where a held result still does not.
                break
        self._fault = None
        _log.warning("the store commits again")
        self.health_changed.emit()
