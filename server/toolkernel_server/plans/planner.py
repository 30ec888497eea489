"""Admits runs, keeps a driver on each that this server owns, and answers for all of them."""

import asyncio
import hashlib
import logging
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice

import msgspec

from toolkernel import CallState, Checkpoint, Refusal, RefusedError, RunState, UnavailableError
from toolkernel import LedgerEntryType as Type
from toolkernel._text import capped, utf8_size
from toolkernel_server.kernel.chore import Chore
from toolkernel_server.kernel.journal import now
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.model import inputs
from toolkernel_server.model.callers import Caller
from toolkernel_server.model.errors import InvalidPlanError, invalid
from toolkernel_server.model.runs import Note, RunKey, RunRequest, chain
from toolkernel_server.model.settings import KIB
from toolkernel_server.plans import notes
from toolkernel_server.plans.driver import Driver
from toolkernel_server.plans.graph import faults_in
from toolkernel_server.plans.standing import Standing, no_such_run
from toolkernel_server.store.protocol import LedgerPage, RunStore, StoreError

_log = logging.getLogger("toolkernel")

_MAX_RUN_ID_BYTES = 128
_MAX_FAULTS = 40
_RUNS_KEPT_READ = 8
_HEARTBEAT = 10.0
_TRY_AGAIN_AFTER = 0.5


def run_key(scope: str, run_id: str) -> RunKey:
    if not re.fullmatch(r"[^/\0]+", run_id) or utf8_size(run_id) > _MAX_RUN_ID_BYTES:
        raise invalid(f"run_id must be 1 to {_MAX_RUN_ID_BYTES} bytes, without a slash")
    return RunKey(scope, run_id)


class Planner:
    def __init__(self, kernel: Kernel, store: RunStore) -> None:
        self._kernel = kernel
        self._store = store
        self._driving: dict[RunKey, asyncio.Task[None]] = {}
        self._drivers: dict[RunKey, Driver] = {}
        self._writing: set[asyncio.Task[bool]] = set()
        self._read: dict[RunKey, Standing] = {}
        self._bells: dict[RunKey, set[asyncio.Event]] = {}
        self._stopped = False
        self._upkeep = Chore(self._take_over_and_check)

    async def start(self) -> None:
        await self._take_over_and_check()

    async def stop(self) -> None:
        """Leave every run to the next server. Its calls are the kernel's, and go on."""
        self._stopped = True
        await self.lease_lost()

    async def submit(self, caller: Caller, key: RunKey, request: RunRequest) -> bool:
        """Returns whether the run was already recorded."""
        sha256 = await asyncio.to_thread(_identity, request)
        if not (first := await self._store.read_ledger(key, 0)):
            await self._admit(caller, request)
            goal = msgspec.structs.asdict(request.goal)
            details = {"plan_id": request.plan.id, "goal": goal, "sha256": sha256}
            create = partial(
                self._store.create, key, request, Note(Type.PLAN_SELECTED, details), now()
            )
            if await self._write_then_drive(key, create):
                return False
            first = await self._page(key, 0)
        if [entry.public.details.get("sha256") for entry in first.entries[:1]] != [sha256]:
            message = f"the run {key.run_id!r} has another plan, goal, facts or caller"
            raise RefusedError(Refusal.ALREADY_EXISTS, message)
        return True

    async def get(self, key: RunKey) -> tuple[Standing, RunState]:
        """Always from the store, so that nothing is shown before it is committed."""
        run = self._read.pop(key, None)
        try:
            await (run.catch_up(self._store) if run else asyncio.sleep(0))
        except RefusedError:  # It may have been pruned, and its id used again.
            run = None
        self._remember(run := run or await Standing.load(self._store, key))
        state = run.schedule.state
        for task in list(run.schedule.awaiting) if state is RunState.AWAITING_APPROVAL else ():
            # The ledger learns of a decision a moment after Decide has returned.
            record = await self._kernel.get(run.latest_call(task))
            if (
                record.call.state is not CallState.AWAITING_APPROVAL
                or record.cancel_reason is not None
            ):
                return run, RunState.RUNNING
        return run, state

    async def settled(self, key: RunKey, through_approvals: bool) -> tuple[Standing, RunState]:
        with self._bell(key) as bell:
            while True:
                bell.clear()
                driver = self._drivers.get(key)
                if not driver or driver.run.schedule.awaiting:  # Or else it is plainly under way.
                    run, state = await self.get(key)
                    paused = state is RunState.AWAITING_APPROVAL and not through_approvals
                    if paused or run.tip.finished:
                        return run, state
                await self._rung(bell)

    async def cancel(self, key: RunKey, reason: str) -> None:
        run, _ = await self.get(key)
        if not run.schedule.must_stop:
            why = (
                f"The run was cancelled: {capped(reason, KIB)}"
                if reason
                else "The run was cancelled."
            )
            note = notes.error(why, cancelled=True)
            try:
                await self._kernel.journal.try_once(
                    partial(self._store.interject, key, note, now())
                )
            finally:
                self._outdate(key)

    async def resume(
        self, caller: Caller, key: RunKey, checkpoint_id: str, retry_lost: bool, resumes: int | None
    ) -> None:
        run, state = await self.get(key)
        tip, schedule, request = run.tip, run.schedule, run.request
        is_due = (
            tip.finished and state is not RunState.SUCCEEDED and resumes in (None, schedule.resumes)
        )
        lost = sorted(request.plan.tasks[task].id for task in schedule.risky_to_repeat())
        if checkpoint_id:
            await self.checkpoint(key, checkpoint_id)
        if not is_due:
            return
        if not _covers(caller, request):
            message = "its calls would have rights that this credential lacks"
            raise RefusedError(Refusal.PERMISSION_DENIED, message)
        if lost and not retry_lost:
            message = f"{lost[0]!r} may have taken effect; to run it again, set retry_lost"
            raise RefusedError(Refusal.FAILED_PRECONDITION, message)
        details = {"resumed": True, "retry_lost": retry_lost, "checkpoint_id": checkpoint_id}
        entries = chain(key, tip, [Note(Type.PLAN_SELECTED, details)], now())
        await self._write_then_drive(key, partial(self._store.append, key, entries, [], None))

    async def ledger(
        self, key: RunKey, after: int, follow: bool
    ) -> AsyncGenerator[LedgerPage, None]:
        with self._bell(key) as bell:
            while True:
                bell.clear()
                yield (page := await self._page(key, after))
                after = page.entries[-1].public.index if page.entries else max(after, page.tip.size)
                if after >= page.tip.size:
                    if page.tip.finished or not follow:
                        return
                    await self._rung(bell)

    async def checkpoints(self, key: RunKey) -> list[Checkpoint]:
        await self._page(key, 2**62)
        return await self._store.checkpoints(key)

    async def checkpoint(self, key: RunKey, id: str) -> Checkpoint:
        for checkpoint in reversed(await self.checkpoints(key)):
            if id in ("", checkpoint.id):
                return checkpoint
        raise RefusedError(
            Refusal.NOT_FOUND, f"the run has no checkpoint {capped(id, 100)}".strip()
        )

    async def at(self, key: RunKey, checkpoint: Checkpoint) -> Standing:
        return await Standing.load(self._store, key, checkpoint.ledger_index)

    async def prune_checkpoints(self, key: RunKey, keep_last: int) -> int:
        found = await self.checkpoints(key)
        if old := found[: max(0, len(found) - keep_last)]:
            delete = partial(self._store.delete_checkpoints, key, old[-1].ledger_index)
            await self._kernel.journal.try_once(delete)
        return len(old)

    def others_wrote(self, *, poked: bool) -> None:
        for key in self._bells.keys() - self._drivers.keys():
            self._ring(key)
        if poked:
            self._upkeep.ask()

    def lease_renewed(self) -> None:
        """Like a lease in doubt, it concerns only the tools."""

    def lease_in_doubt(self, grace: float) -> None:
        pass

    async def lease_lost(self) -> None:
        self._upkeep.cancel()
        if tasks := [*self._writing, *self._driving.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for key in self._bells:
            self._ring(key)

    async def _admit(self, caller: Caller, request: RunRequest) -> None:
        kernel = self._kernel
        kernel.vet(caller, request.context)

        def is_tool(name: str) -> bool:
            tool = kernel.catalog.find(name)
            return (
                caller.grant.allows(tool.spec.name)
                if tool
                else kernel.catalog.may_be_unlisted(name)
            )

        faults = await asyncio.to_thread(
            list, islice(faults_in(request.plan, is_tool, kernel.limits), _MAX_FAULTS)
        )
        try:
            if type(inputs.decode(request.facts_json, kernel.limits)) is not dict:
                faults.append("the facts must be a JSON object")
        except inputs.InputError as error:
            faults.append(f"the facts: {error}")
        if faults:
            raise InvalidPlanError(faults)

    async def _write_then_drive(self, key: RunKey, write: Callable[[], Awaitable[bool]]) -> bool:
        """In a task, so that a run which becomes ours gets a driver even if its caller has gone."""

        async def both() -> bool:
            if written := await self._kernel.journal.try_once(write):
                self._drive(key)
            return written

        if self._stopped or not self._kernel.serving:
            raise UnavailableError("it takes no new runs just now")
        self._writing.add(task := asyncio.create_task(both()))
        task.add_done_callback(self._writing.discard)
        await asyncio.wait([task])
        if task.cancelled():
            raise UnavailableError("it has dropped its work; send the request again")
        return task.result()

    def _drive(self, key: RunKey) -> None:
        earlier = self._driving.get(key)
        self._driving[key] = task = asyncio.create_task(self._see_through(key, earlier))
        task.add_done_callback(lambda _: self._driving.get(key) is task and self._driving.pop(key))

    async def _see_through(self, key: RunKey, earlier: asyncio.Task[None] | None) -> None:
        if earlier:  # It has ended the run, and is about to notice.
            await asyncio.wait([earlier])
        while not self._stopped:
            try:
                run = await Standing.load(self._store, key)
                self._drivers[key] = driver = Driver(
                    self._kernel, self._store, run, partial(self._ring, key)
                )
                await self._check(key, driver)
                if await driver.drive():
                    return self._remember(run) if run.tip.finished else None
            except StoreError:
                await asyncio.sleep(_TRY_AGAIN_AFTER)
            except RefusedError as error:
                return _log.error("the run %r cannot go on: %s", key.run_id, error)
            except Exception:
                _log.exception("a fault in the kernel holds up the run %r", key.run_id)
                await asyncio.sleep(_HEARTBEAT)
            finally:
                self._drivers.pop(key, None)
                self._ring(key)
        return None

    async def _take_over_and_check(self) -> None:
        if not self._stopped and self._kernel.serving:
            async for keys in self._store.orphans():
                for key in keys:
                    self._drive(key)
        for key, size in (await self._store.sizes() if self._drivers else {}).items():
            if (driver := self._drivers.get(key)) and size > driver.run.tip.size:
                await self._check(key, driver)

    async def _check(self, key: RunKey, driver: Driver) -> None:
        """For a cancel that came in through another server, or while the ledger was being read."""
        page = await self._store.read_ledger(key, driver.run.tip.size)
        if page and any(entry.public.type is Type.ERROR for entry in page.entries):
            driver.outdate()

    def _outdate(self, key: RunKey) -> None:
        if driver := self._drivers.get(key):
            driver.outdate()

    async def _page(self, key: RunKey, after: int) -> LedgerPage:
        if page := await self._store.read_ledger(key, after):
            return page
        raise no_such_run(key)

    def _remember(self, run: Standing) -> None:
        self._read[run.key] = run
        if len(self._read) > _RUNS_KEPT_READ:
            del self._read[next(iter(self._read))]

    @contextmanager
    def _bell(self, key: RunKey) -> Iterator[asyncio.Event]:
        """Rung when the run's ledger may have grown."""
        self._bells.setdefault(key, set()).add(bell := asyncio.Event())
        try:
            yield bell
        finally:
            self._bells[key].discard(bell)
            if not self._bells[key]:
                del self._bells[key]

    def _ring(self, key: RunKey) -> None:
        for bell in self._bells.get(key, ()):
            bell.set()

    async def _rung(self, bell: asyncio.Event) -> None:
        if self._stopped:
            raise UnavailableError("it is shutting down, and leaves the run to the next server")
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEARTBEAT):
                await bell.wait()


def _identity(request: RunRequest) -> str:
    context = request.context
    who = (context.session_id, context.caller_id, context.workspace, request.grant.workspace_root)
    parts = [request.plan, request.goal, who, request.facts_json]
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


def _covers(caller: Caller, request: RunRequest) -> bool:
    """Whether whoever resumes a run could have started it."""
    grant, own = request.grant, caller.grant
    same_reach = (
        own.allowed_tools in ((), grant.allowed_tools)
        and own.workspace_root == grant.workspace_root
    )
    return same_reach and (
        caller.capabilities is None or set(request.capabilities or ()) <= set(caller.capabilities)
    )
