"""Admits, reads, cancels and resumes runs, whichever server drives them."""

import hashlib
import re
from collections.abc import AsyncGenerator
from functools import partial
from math import inf

import msgspec
from cachetools import LRUCache

from toolkernel import (
    Checkpoint,
    Refusal,
    RefusedError,
    RunState,
    RunSummary,
    UnavailableError,
)
from toolkernel import LedgerEntryType as Type
from toolkernel._shared.text import capped, utf8_size
from toolkernel_server.calls.callers import Caller
from toolkernel_server.concurrency.gates import Gate
from toolkernel_server.errors import InvalidPlanError, invalid
from toolkernel_server.inputs import decoding
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.plans import entries, resuming
from toolkernel_server.plans.backfill import backfill
from toolkernel_server.plans.checking import find_faults
from toolkernel_server.plans.graph import Graph
from toolkernel_server.plans.loaded import (
    END_OF_LEDGER,
    LoadedPlan,
    LoadedRun,
    erased_run,
    load_plan,
    read_ledger,
)
from toolkernel_server.plans.resources import Resources
from toolkernel_server.plans.sizes import size_of
from toolkernel_server.plans.supervisor import RunSupervisor
from toolkernel_server.store.runs import (
    DraftEntry,
    LedgerPage,
    RunFilter,
    RunKey,
    RunRequest,
    RunStore,
    chain,
)
from toolkernel_server.store.writer import RetryingWriter
from toolkernel_server.units import KIB, MIB

_MAX_RUN_ID_BYTES = 128
_MAX_GROWTH_AS_JSON = 2  # A control character takes six bytes there.
_MAX_CACHED_RUN_BYTES = 64 * MIB
_CACHED_RUN_BYTES = 2 * MIB  # This covers a schedule's inputs, and keeps cached runs few.


def _cached_size(run: LoadedRun) -> int:
    """A run that is larger than the cache takes all of it, so that a poll does not load it anew."""
    size = run.loaded.size + run.schedule.report_bytes + _CACHED_RUN_BYTES
    return min(size, _MAX_CACHED_RUN_BYTES)


def run_key(scope: str, run_id: str) -> RunKey:
    if not re.fullmatch(r"[^/\0]+", run_id) or utf8_size(run_id) > _MAX_RUN_ID_BYTES:
        raise invalid(f"run_id must be 1 to {_MAX_RUN_ID_BYTES} bytes, without a slash")
    return RunKey(scope, run_id)


class RunService:
    def __init__(
        self, kernel: Kernel, store: RunStore, writer: RetryingWriter, resources: Resources
    ) -> None:
        self.limits = kernel.limits
        self.world = kernel.world
        self.pacer = resources.pacer
        self._kernel = kernel
        self._store = store
        self._writer = writer
        self._resources = resources
        self._read = LRUCache[RunKey, LoadedRun](_MAX_CACHED_RUN_BYTES, _cached_size)
        # Each read can load a whole run, so these are limited too.
        self._reads = Gate(16, per_scope=2)
        self.supervisor = RunSupervisor(kernel, store, writer, resources, self._cache_ended_run)

    async def start(self) -> None:
        """Take over the runs that an earlier server left."""
        await backfill(self._kernel, self._store, self._load)
        await self.supervisor.start()

    async def submit(self, caller: Caller, key: RunKey, request: RunRequest) -> bool:
        """Return whether the run was already recorded. Its plan has passed `check_counts`."""
        size = await size_of(request, key.scope, self.pacer)
        if size.stored > (most := _MAX_GROWTH_AS_JSON * self.limits.max_request_bytes):
            fault = f"as JSON the plan is about {size.stored:,} bytes, and the limit is {most:,}"
            raise InvalidPlanError([fault])
        if not (first := await self._store.read_ledger(key, 0)):
            # Checking a plan is costly, so a scope without room is refused first.
            self.supervisor.check_room(key.scope, size.in_memory)
            await self._admit(caller, request)
        sha256 = await self._identity(key.scope, request)
        if not first:
            loaded = LoadedPlan(request, Graph(request.plan), size.in_memory)
            goal = msgspec.structs.asdict(request.goal)
            details = {"plan_id": request.plan.id, "goal": goal, "sha256": sha256}
            create = partial(
                self._store.create,
                key,
                request,
                DraftEntry(Type.PLAN_SELECTED, details),
                self.world.now(),
            )
            if await self.supervisor.write_then_drive(key, loaded, create):
                return False
            if not (first := await self._store.read_ledger(key, 0)):
                raise UnavailableError("an expired run with that id is being pruned; send it again")
        if first.head.is_erased:
            raise erased_run(key)
        if [entry.public.details.get("sha256") for entry in first.entries[:1]] != [sha256]:
            message = f"the run {key.run_id!r} has another plan, goal, facts or caller"
            raise RefusedError(Refusal.ALREADY_EXISTS, message)
        return True

    async def get(self, key: RunKey) -> tuple[LoadedRun, RunState]:
        """Read the run from the store, so that nothing is shown before it is committed."""
        async with self._reads.slot(key.scope):
            try:
                if run := self._read.get(key):
                    await run.catch_up(self._store)
            except RefusedError:  # It may have been pruned, and its id used again.
                self._read.pop(key, None)
                run = None
            self._read[key] = run = run or await self._load(key)
        state = run.schedule.state
        for task in list(run.schedule.awaiting) if state is RunState.AWAITING_APPROVAL else ():
            # The ledger learns of a decision a moment after Decide has returned.
            status = await self._kernel.status(run.latest_call(task))
            if not (status and status.is_paused):
                return run, RunState.RUNNING
        return run, state

    async def page(self, scope: str, filter: RunFilter, limit: int) -> list[RunSummary]:
        return await self._store.page(scope, filter, limit)

    async def settled(self, key: RunKey, through_approvals: bool) -> tuple[LoadedRun, RunState]:
        with self.supervisor.wakeup(key) as wakeup:
            while True:
                wakeup.clear()
                if not self.supervisor.is_plainly_under_way(key):
                    run, state = await self.get(key)
                    paused = state is RunState.AWAITING_APPROVAL and not through_approvals
                    if paused or run.head.finished:
                        return run, state
                await self.supervisor.wait_for_wakeup(wakeup)

    async def cancel(self, key: RunKey, reason: str) -> None:
        run, _ = await self.get(key)
        if not run.schedule.must_stop:
            why = (
                f"The run was cancelled: {capped(reason, KIB)}"
                if reason
                else "The run was cancelled."
            )
            draft = entries.error(why, cancelled=True)
            try:
                await self._writer.try_once(
                    partial(self._store.cancel, key, draft, self.world.now())
                )
            finally:
                self.supervisor.mark_stale(key)

    async def resume(
        self, caller: Caller, key: RunKey, checkpoint_id: str, retry_lost: bool, resumes: int | None
    ) -> None:
        run, state = await self.get(key)
        head, schedule, request = run.head, run.schedule, run.request
        is_due = (
            head.finished
            and state is not RunState.SUCCEEDED
            and resumes in (None, schedule.resumes)
        )
        if checkpoint_id:
            await self.checkpoint(key, checkpoint_id)
        if not is_due:
            return
        if "operate" not in caller.roles and not _covers(caller, request):
            message = "its calls would have rights that this credential lacks"
            raise RefusedError(Refusal.PERMISSION_DENIED, message)
        ids = [task.id for task in request.plan.tasks]
        found = await resuming.examine(self._kernel, run)
        if run.head != head:  # Another request resumed it during those reads.
            return
        if schedule.is_behind and not retry_lost:
            message = (
                "the run was restored from a backup, and its later tasks may have run since; check "
                "that, resolve its calls, and to go on regardless, set retry_lost (--retry-lost)"
            )
            raise RefusedError(Refusal.FAILED_PRECONDITION, message)
        if found.risky and not retry_lost:
            task = min(found.risky)
            message = (
                f"{ids[task]!r} may have taken effect, by {found.risky[task]}; if that is in "
                "doubt, resolve its call, and to repeat it anyway, set retry_lost (--retry-lost)"
            )
            raise RefusedError(Refusal.FAILED_PRECONDITION, message)
        corrections = [entries.correction(ids[n], state) for n, state in found.misjudged.items()]
        details = {
            "resumed": True,
            "resumed_by": caller.grant.name,
            "retry_lost": retry_lost,
            "checkpoint_id": checkpoint_id,
            "resolved": {ids[task]: generation for task, generation in found.resolved.items()},
            "in_doubt": [ids[task] for task in found.in_doubt],
        }
        appended = chain(
            key, head, [*corrections, DraftEntry(Type.PLAN_SELECTED, details)], self.world.now()
        )
        await self.supervisor.write_then_drive(
            key, run.loaded, partial(self._store.append, key, appended, [], RunState.RUNNING, None)
        )

    async def ledger(
        self, key: RunKey, after: int, follow: bool
    ) -> AsyncGenerator[LedgerPage, None]:
        with self.supervisor.wakeup(key) as wakeup:
            while True:
                wakeup.clear()
                yield (page := await read_ledger(self._store, key, after))
                after = (
                    page.entries[-1].public.index if page.entries else max(after, page.head.size)
                )
                if after >= page.head.size:
                    if page.head.finished or not follow:
                        return
                    del page
                    await self.supervisor.wait_for_wakeup(wakeup)

    async def checkpoints(self, key: RunKey) -> list[Checkpoint]:
        await read_ledger(self._store, key, END_OF_LEDGER)
        return await self._store.checkpoints(key)

    async def checkpoint(self, key: RunKey, id: str) -> Checkpoint:
        for checkpoint in reversed(await self.checkpoints(key)):
            if id in ("", checkpoint.id):
                return checkpoint
        raise RefusedError(
            Refusal.NOT_FOUND, f"the run has no checkpoint {capped(id, 100)}".strip()
        )

    async def at(self, key: RunKey, checkpoint: Checkpoint) -> LoadedRun:
        async with self._reads.slot(key.scope):
            return await self._load(key, checkpoint.ledger_index)

    async def prune_checkpoints(self, key: RunKey, keep_last: int) -> int:
        found = await self.checkpoints(key)
        if old := found[: max(0, len(found) - keep_last)]:
            delete = partial(self._store.delete_checkpoints, key, old[-1].ledger_index)
            await self._writer.try_once(delete)
        return len(old)

    async def _admit(self, caller: Caller, request: RunRequest) -> None:
        kernel = self._kernel
        kernel.check_admissible(caller, request.context)

        def is_tool(name: str) -> bool:
            tool = kernel.catalog.find(name)
            return (
                caller.grant.allows(tool.spec.name)
                if tool
                else kernel.catalog.may_be_unlisted(name)
            )

        faults = await find_faults(
            request.plan, caller.scope, is_tool, self.limits, self._resources
        )
        try:
            if type(decoding.decode(request.facts_json, kernel.limits)[0]) is not dict:
                faults.append("the facts must be a JSON object")
        except decoding.InputError as error:
            faults.append(f"the facts: {error}")
        if faults:
            raise InvalidPlanError(faults)

    async def _load(self, key: RunKey, through: int | None = None) -> LoadedRun:
        plan = self.supervisor.plan_of(key) or await load_plan(self._store, key, self.pacer)
        run = LoadedRun(key, plan, self.pacer)
        await run.catch_up(self._store, through)
        return run

    def _cache_ended_run(self, run: LoadedRun) -> None:
        if run.schedule.has_all_reports:
            run.schedule.max_report_bytes = inf  # A resume adds more.
            self._read[run.key] = run

    async def _identity(self, scope: str, request: RunRequest) -> str:
        context, root = request.context, request.grant.workspace_root
        who = (context.session_id, context.caller_id, context.workspace, root)
        parts = [request.plan, request.goal, who, request.facts_json]
        encoded, digest = memoryview(msgspec.json.encode(parts, order="sorted")), hashlib.sha256()
        async for start in self.pacer.each(scope, range(0, len(encoded), MIB)):
            digest.update(encoded[start : start + MIB])
        return digest.hexdigest()


def _covers(caller: Caller, request: RunRequest) -> bool:
    """Return whether the caller who resumes a run could have started it."""
    grant, own = request.grant, caller.grant
    same_reach = (
        own.allowed_tools in ((), grant.allowed_tools)
        and own.workspace_root == grant.workspace_root
    )
    return same_reach and (
        caller.capabilities is None or set(request.capabilities or ()) <= set(caller.capabilities)
    )
