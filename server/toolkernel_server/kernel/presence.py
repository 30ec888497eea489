"""Records that a caller has gone away while it waited for a call, and that it has come back.

Only the loss is stored, so a call whose caller stays needs no commit for this. A server that dies
cannot record the loss of its callers, so whoever takes its calls over does.

A repeat must not overtake the record of the loss, so a session's new calls wait for it. Only the
credential that made a call counts as its caller.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import Status
from toolkernel_server.errors import StoreError
from toolkernel_server.kernel.registry import Registry
from toolkernel_server.kernel.runtime import Runtime


class Presence:
    def __init__(self, runtime: Runtime, registry: Registry) -> None:
        self._runtime = runtime
        self._registry = registry
        self._losses: dict[asyncio.Event, set[tuple[str, str]]] = {}
        """Each loss that is being recorded has the scopes and sessions of its calls."""

    def lose(self, keys: Sequence[CallKey], recording: asyncio.Future[Any] | None = None) -> None:
        """If the calls are still being recorded, the mark has to wait for that."""
        if not keys:
            return
        self._losses[tried := asyncio.Event()] = {key[:2] for key in keys}

        def release() -> None:
            self._losses.pop(tried, None)
            tried.set()

        def note(_: object = None) -> None:
            write = partial(self._runtime.store.note_loss, keys, self._runtime.world.now())
            self._registry.in_background(self._note(write, release))

        if recording and not recording.done():
            recording.add_done_callback(note)
        else:
            note()

    async def turn_away(self, keys: Sequence[CallKey]) -> None:
        """Call this before telling a caller that the server has left its calls unfinished.

        A draining server keeps its lease, so no other replica would suspect the loss.
        """
        if self._runtime.draining:
            self.lose(keys)
            await self.catch_up(keys)

    async def catch_up(self, keys: Sequence[CallKey]) -> None:
        """Wait until each loss in these calls' sessions is stored, or has failed to be once.

        After a failure the writer refuses new calls until the loss is stored, and replays go on.
        """
        for tried, sessions in list(self._losses.items()):
            if any(key[:2] in sessions for key in keys):
                await tried.wait()

    @asynccontextmanager
    async def watching(
        self, caller: Caller, keys: Sequence[CallKey]
    ) -> AsyncIterator[set[CallKey]]:
        """Wrap a watch that waits for calls. It takes each that it sees end out of the set."""
        own, unfinished = await self._own_calls(caller, keys)
        self.attach(unfinished, is_waiting=True)
        unended = {status.key for status in unfinished}
        try:
            yield unended
        finally:
            if unended:
                self.lose(own)

    def attach(self, statuses: Iterable[Status], is_waiting: bool) -> None:
        """An unfinished call's runner may not have heard of its mark, so every one is cleared."""
        if keys := [status.key for status in statuses if not status.result]:
            self._registry.in_background(
                self._note(partial(self._runtime.store.note_return, keys, is_waiting))
            )

    async def deliver(self, statuses: Iterable[Status]) -> None:
        """Call this before their results go out, so that the caller's next call is not held."""
        if keys := [status.key for status in statuses if status.caller_lost_at and status.result]:
            with suppress(StoreError):  # A replay is answered even while the store cannot commit.
                await self._runtime.store.note_return(keys, False)

    async def _own_calls(
        self, caller: Caller, keys: Sequence[CallKey]
    ) -> tuple[list[CallKey], list[Status]]:
        """Return their keys, and the statuses of the unfinished. The others hold their results."""
        own, unfinished = [], []
        for key in keys:
            if (status := await self._runtime.store.status(key)) and caller.has_made(status):
                own.append(key)
                unfinished += [] if status.result else [status]
        return own, unfinished

    async def _note(
        self,
        mark: Callable[[], Awaitable[None]],
        after_each_try: Callable[[], None] = lambda: None,
    ) -> None:
        async def write() -> None:
            try:
                await mark()
            finally:
                after_each_try()

        if not self._runtime.draining:
            await self._runtime.writer.write_until_stored(write)
            return
        with suppress(StoreError):  # The store may have closed, and the next owner will mark them.
            await write()
