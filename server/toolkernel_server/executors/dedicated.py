"""Processes that belong to one owner, so that what one call leaves in them reaches no stranger.

Each serves one scope. A sandbox is fixed when its process starts, and the code in it could stay to
read later calls' secrets, so that process serves one workspace and one credential. With affinity it
holds a session's state, so it serves only that session too.

Invariants:

- A process never changes its owner.
- The kernel runs at most `limit` of an executor's calls at once. So when there are that many
  processes and a call needs another, one is idle, and is stopped to make room.
- With affinity, the kernel runs a session's calls one at a time.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from toolkernel_server.config.settings import PositiveSeconds, Section
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.host import Host
from toolkernel_server.executors.protocol import AttemptContext
from toolkernel_server.processes.sandbox.options import SandboxKey

_CLOSE_TIMEOUT = 5.0


class DedicatedOptions(Section):
    sandbox: SandboxKey = None
    affinity: Literal["session"] | None = None
    idle_timeout: PositiveSeconds = 900

    @property
    def needs_own_processes(self) -> bool:
        return bool(self.sandbox or self.affinity)

    def check_affinity(self, host: Host) -> None:
        if self.affinity and "://" in host.config.settings.server.store:
            raise ConfigError(
                "affinity cannot be used with PostgreSQL, where a session's calls may reach any "
                "replica; use a SQLite store, or keep the tool's state elsewhere"
            )


class Owner(NamedTuple):
    scope: str
    workspace: str
    session_id: str = ""
    credential: tuple[str, str] = ("", "")
    inode: int = 0
    """A sandbox keeps the folder that it was given, even if another is made under that name."""


NOBODY = Owner("", "")
"""The process that lists an executor's tools runs for no call."""


class Process(Protocol):
    @property
    def usable(self) -> bool: ...

    async def stop(self) -> None:
        """Return once it is gone."""


_P = TypeVar("_P", bound=Process)


@dataclass(eq=False)
class _Entry(Generic[_P]):
    owner: Owner
    starting: asyncio.Task[_P]
    users: int = 0
    has_served: bool = False
    idle_timer: asyncio.TimerHandle | None = None

    @property
    def process(self) -> _P | None:
        task = self.starting
        return task.result() if task.done() and not (task.cancelled() or task.exception()) else None

    @property
    def is_dead(self) -> bool:
        return self.starting.done() and not (self.process and self.process.usable)


class DedicatedProcesses(Generic[_P]):
    def __init__(
        self,
        start: Callable[[Owner], Coroutine[Any, Any, _P]],
        options: DedicatedOptions,
        limit: int,
        *,
        are_concurrent: bool,
    ) -> None:
        """With `are_concurrent`, one process can serve several of its owner's calls at once."""
        self._start = start
        self._options = options
        self._limit = limit
        self._are_concurrent = are_concurrent
        self._entries: dict[_Entry[_P], None] = {}  # The one that was used last comes last.
        self._stopping: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def use(self, context: AttemptContext) -> AsyncIterator[_P]:
        """Give the process for this call. This raises what `start` raises."""
        owner = self._owner_of(context)
        is_for_one_call = bool(self._options.affinity) and not owner.session_id
        entry = (None if is_for_one_call else self._find(owner)) or self._add(owner)
        entry.users += 1
        if entry.idle_timer:
            entry.idle_timer.cancel()
        try:
            with context.attempt.timeout_paused():
                process = await asyncio.shield(entry.starting)
            if owner.session_id and not entry.has_served:
                context.attempt.report_new_state()
            entry.has_served = True
            yield process
        finally:
            entry.users -= 1
            if not entry.users and entry in self._entries:
                self._retire(entry) if is_for_one_call or entry.is_dead else self._set_idle(entry)

    async def end_session(self, scope: str, session_id: str) -> None:
        for entry in [each for each in self._entries if not each.users]:
            if (entry.owner.scope, entry.owner.session_id) == (scope, session_id):
                self._retire(entry)
        await self._wait_for_stops()

    async def close(self) -> None:
        for entry in list(self._entries):
            self._retire(entry)
        await self._wait_for_stops()

    def _owner_of(self, context: AttemptContext) -> Owner:
        attempt = context.attempt
        if not self._options.needs_own_processes:
            return Owner(attempt.scope, "")
        owner = Owner(attempt.scope, context.workspace, credential=attempt.credential)
        if self._options.sandbox:
            with suppress(OSError):  # The process then fails to start, and says why.
                owner = owner._replace(inode=Path(context.workspace).stat().st_ino)
        if self._options.affinity:
            owner = owner._replace(session_id=context.session_id)
        return owner

    def _find(self, owner: Owner) -> _Entry[_P] | None:
        own = (each for each in reversed(self._entries) if each.owner == owner and not each.is_dead)
        return next((each for each in own if self._are_concurrent or not each.users), None)

    def _add(self, owner: Owner) -> _Entry[_P]:
        idle = [each for each in self._entries if not each.users]
        if idle and len(self._entries) >= self._limit:
            # The scope that has the most gives one up, unless all of its own are busy.
            counts = Counter([owner.scope, *(each.owner.scope for each in self._entries)])
            self._retire(max(idle, key=lambda each: (each.is_dead, counts[each.owner.scope])))
        entry = _Entry(owner, asyncio.create_task(self._start(owner), context=Context()))
        self._entries[entry] = None
        return entry

    def _set_idle(self, entry: _Entry[_P]) -> None:
        self._entries[entry] = self._entries.pop(entry)
        loop = asyncio.get_running_loop()
        entry.idle_timer = loop.call_later(self._options.idle_timeout, self._retire, entry)

    def _retire(self, entry: _Entry[_P]) -> None:
        del self._entries[entry]
        if entry.idle_timer:
            entry.idle_timer.cancel()
        self._stopping.add(task := asyncio.create_task(_stop(entry)))
        task.add_done_callback(self._stopping.discard)

    async def _wait_for_stops(self) -> None:
        if self._stopping:
            await asyncio.wait(self._stopping, timeout=_CLOSE_TIMEOUT)


async def _stop(entry: _Entry[_P]) -> None:
    entry.starting.cancel()
    await asyncio.wait([entry.starting])
    if entry.process:
        await entry.process.stop()
