"""Keeps a driver on each run that this server owns, and wakes those who wait for a ledger."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from toolkernel import LedgerEntryType as Type
from toolkernel import Refusal, RefusedError, UnavailableError
from toolkernel_server.concurrency.coalescing import CoalescingTask
from toolkernel_server.concurrency.tally import Tally
from toolkernel_server.errors import StoreError
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.plans.driver import Driver
from toolkernel_server.plans.loaded import LoadedPlan, LoadedRun, load_plan
from toolkernel_server.plans.resources import Resources
from toolkernel_server.store.runs import RunKey, RunStore
from toolkernel_server.store.writer import RetryingWriter
from toolkernel_server.units import MIB

_log = logging.getLogger("toolkernel")

_HEARTBEAT = 10.0
_TRY_AGAIN_AFTER = 0.5
_MAX_PLAN_BYTES_PER_SCOPE = 160 * MIB
_OVERLOAD_DELAY = 2.0


class RunSupervisor:
    def __init__(
        self,
        kernel: Kernel,
        store: RunStore,
        writer: RetryingWriter,
        resources: Resources,
        on_ended: Callable[[LoadedRun], None],
    ) -> None:
        self._kernel = kernel
        self._store = store
        self._writer = writer
        self._resources = resources
        self._on_ended = on_ended
        self._plan_bytes = Tally()
        self._driving: dict[RunKey, asyncio.Task[None]] = {}
        self._drivers: dict[RunKey, Driver] = {}
        self._writing: dict[asyncio.Task[bool], None] = {}
        self._wakeups: dict[RunKey, dict[asyncio.Event, None]] = {}
        self._stopped = False
        self._taking_over = CoalescingTask(self._take_over_and_check)

    async def start(self) -> None:
        await self._take_over_and_check()

    async def stop(self) -> None:
        """Leave every run to the next server. The kernel goes on with the runs' calls."""
        self._stopped = True
        await self.lease_lost()

    def on_other_writes(self, *, is_urgent: bool) -> None:
        for key in [key for key in self._wakeups if key not in self._drivers]:
            self._wake(key)
        if is_urgent:
            self._taking_over.ask()

    def lease_renewed(self) -> None:
        """A lease that is renewed or in doubt affects only running tools, not runs."""

    def lease_in_doubt(self, grace: float) -> None:
        pass

    async def lease_lost(self) -> None:
        self._taking_over.cancel()
        if tasks := [*self._writing, *self._driving.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for key in self._wakeups:
            self._wake(key)

    def check_room(self, scope: str, plan_bytes: int) -> None:
        """Raise RefusedError while the scope's other runs leave no room in memory for a plan."""
        if (held := self._plan_bytes[scope]) and held + plan_bytes > _MAX_PLAN_BYTES_PER_SCOPE:
            limit = _MAX_PLAN_BYTES_PER_SCOPE // MIB
            message = f"the plans of the unfinished runs would take over {limit} MiB of memory"
            raise RefusedError(Refusal.RESOURCE_EXHAUSTED, message, _OVERLOAD_DELAY)

    async def write_then_drive(
        self, key: RunKey, plan: LoadedPlan, write: Callable[[], Awaitable[bool]]
    ) -> bool:
        """Write in a task of its own, so that the run gets a driver even if its caller has gone."""

        async def both() -> bool:
            if written := await self._writer.try_once(write):
                self._drive(key, plan)
            return written

        if self._stopped or not self._kernel.serving:
            raise UnavailableError("it takes no new runs just now")
        self.check_room(key.scope, plan.size)
        self._writing[task := asyncio.create_task(both())] = None
        self._count_until_done(task, key.scope, plan.size)
        task.add_done_callback(self._writing.pop)
        await asyncio.wait([task])
        if task.cancelled():
            raise UnavailableError("it has dropped its work; send the request again")
        return task.result()

    def _count_until_done(self, task: asyncio.Task[Any], scope: str, plan_bytes: int) -> None:
        self._plan_bytes.add(scope, plan_bytes)
        task.add_done_callback(lambda _: self._plan_bytes.add(scope, -plan_bytes))

    def _drive(self, key: RunKey, plan: LoadedPlan | None = None) -> None:
        earlier = self._driving.get(key)
        self._driving[key] = task = asyncio.create_task(self._run_to_its_end(key, plan, earlier))
        self._count_until_done(task, key.scope, plan.size if plan else 0)
        task.add_done_callback(lambda _: self._driving.get(key) is task and self._driving.pop(key))

    async def _run_to_its_end(
        self, key: RunKey, plan: LoadedPlan | None, earlier: asyncio.Task[None] | None
    ) -> None:
        if earlier:  # The earlier driver has ended the run, and is about to return.
            await asyncio.wait([earlier])
        task, pacer = asyncio.current_task(), self._resources.pacer
        assert task
        while not self._stopped:
            try:
                if plan is None:
                    plan = await load_plan(self._store, key, pacer)
                    self._count_until_done(task, key.scope, plan.size)
                run = LoadedRun(key, plan, pacer, to_drive=True)
                await run.catch_up(self._store)
                self._drivers[key] = driver = Driver(
                    self._kernel,
                    self._store,
                    self._writer,
                    self._resources,
                    run,
                    partial(self._wake, key),
                )
                await self._check(key, driver)
                if await driver.drive():
                    return self._on_ended(run) if run.head.finished else None
            except StoreError:
                await asyncio.sleep(_TRY_AGAIN_AFTER)
            except RefusedError as error:
                return _log.error("the run %r cannot go on: %s", key.run_id, error)
            except Exception:
                _log.exception("a fault in the kernel holds up the run %r", key.run_id)
                await asyncio.sleep(_HEARTBEAT)
            finally:
                self._drivers.pop(key, None)
                self._wake(key)
        return None

    async def _take_over_and_check(self) -> None:
        if not self._stopped and self._kernel.serving:
            async for keys in self._store.orphans():
                for key in keys:
                    self._drive(key)
        for key, size in (await self._store.sizes() if self._drivers else {}).items():
            if (driver := self._drivers.get(key)) and size > driver.run.head.size:
                await self._check(key, driver)

    async def _check(self, key: RunKey, driver: Driver) -> None:
        """Look for a cancel that came through another server, or while the ledger was read."""
        page = await self._store.read_ledger(key, driver.run.head.size)
        if page and any(entry.public.type is Type.ERROR for entry in page.entries):
            driver.mark_stale()

    def mark_stale(self, key: RunKey) -> None:
        if driver := self._drivers.get(key):
            driver.mark_stale()

    def plan_of(self, key: RunKey) -> LoadedPlan | None:
        """Return the plan of a run that has a driver here."""
        driver = self._drivers.get(key)
        return driver.run.loaded if driver else None

    def is_plainly_under_way(self, key: RunKey) -> bool:
        """Return True if the run is known to be running. Otherwise its state must be read."""
        return key in self._drivers and not self._drivers[key].run.schedule.awaiting

    @contextmanager
    def wakeup(self, key: RunKey) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever the run's ledger may have grown."""
        self._wakeups.setdefault(key, {})[wakeup := asyncio.Event()] = None
        try:
            yield wakeup
        finally:
            del self._wakeups[key][wakeup]
            if not self._wakeups[key]:
                del self._wakeups[key]

    def _wake(self, key: RunKey) -> None:
        for wakeup in self._wakeups.get(key, ()):
            wakeup.set()

    async def wait_for_wakeup(self, wakeup: asyncio.Event) -> None:
        if self._stopped:
            raise UnavailableError("it is shutting down, and leaves the run to the next server")
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEARTBEAT):
                await wakeup.wait()
