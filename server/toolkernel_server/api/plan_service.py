"""The operations of PlanService. `dispatch` has checked the caller's role before each runs."""

import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext, suppress
from functools import partial

from msgspec.structs import replace

from toolkernel import Goal, Plan, RefusedError, RunState
from toolkernel._shared import plan_wire, wire
from toolkernel._shared.text import capped
from toolkernel._shared.times import microseconds
from toolkernel.v1 import kernel_pb2
from toolkernel.v1 import plan_pb2 as pb
from toolkernel_server.api import requests
from toolkernel_server.api.limits import limit_check
from toolkernel_server.api.packing import packed
from toolkernel_server.api.run_visibility import hidden_entry, hidden_task, is_hidden_from
from toolkernel_server.calls.callers import Caller
from toolkernel_server.concurrency.gates import Gate
from toolkernel_server.errors import invalid
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.plans.checking import check_counts, check_entries
from toolkernel_server.plans.loaded import LoadedRun
from toolkernel_server.plans.service import RunService, run_key
from toolkernel_server.plans.sizes import entries_in
from toolkernel_server.redaction.scrubbing import MASK_EVERYTHING
from toolkernel_server.store.runs import RunFilter, RunKey, RunRequest
from toolkernel_server.units import KIB, MIB

_log = logging.getLogger("toolkernel")

_MAX_PAGE = 1000
_MAX_CONCURRENCY = 1000
_DEFAULT_CHECKPOINT_INTERVAL = 100
_LARGE_REQUEST_BYTES = 64 * KIB
_MANY_PARTS = 1000
_MAX_EDGE_BYTES = 5 * MIB // 2  # The rest of a page takes up to 1 MiB, and a message may take 4.
_FIELD_BYTES = 3  # An edge's tag and length.
# A plan has too many of these for `dispatch` to check at once.
_check_task = limit_check(pb.Task.DESCRIPTOR, "task.")
_check_edge = limit_check(pb.Edge.DESCRIPTOR, "edge.")


class PlanService:
    def __init__(self, kernel: Kernel, runs: RunService) -> None:
        self._kernel = kernel
        self._runs = runs
        self._large_plans = Gate(4, per_scope=1)

    async def RunPlan(self, caller: Caller, request: pb.RunPlanRequest) -> pb.RunPlanResponse:
        key = run_key(caller.scope, request.run_id or f"run_{self._runs.world.new_id()}")
        wait = request.wait
        replayed = await self._submit(caller, key, request)
        del request  # The run may take long.
        if caller.on_recorded:
            caller.on_recorded()
        return pb.RunPlanResponse(run=await self._after(caller, key, wait), replayed=replayed)

    async def GetRun(self, caller: Caller, request: pb.GetRunRequest) -> pb.GetRunResponse:
        run, state = await self._runs.get(run_key(caller.scope, request.run_id))
        size = requests.page_size(request.page_size, _MAX_PAGE, _MAX_PAGE)
        # A token is the position of a task, and may go on to say how many of its edges were sent.
        position, _, edges_sent = request.page_token.partition(".")
        start, skip = requests.number_in(position), requests.number_in(edges_sent)
        page = await self._shown(caller, run, state, start, size)
        if request.with_edges:
            await self._add_edges(page, run, start, skip)
        return pb.GetRunResponse(run=page)

    async def CancelRun(self, caller: Caller, request: pb.CancelRunRequest) -> pb.CancelRunResponse:
        await self._runs.cancel(key := run_key(caller.scope, request.run_id), request.reason)
        if "execute" not in caller.roles:
            name = caller.grant.name
            _log.info("%r has cancelled the run %r in the scope %r", name, key.run_id, key.scope)
        return pb.CancelRunResponse(run=await self._after(caller, key, kernel_pb2.WAIT_NONE))

    async def ResumeRun(self, caller: Caller, request: pb.ResumeRunRequest) -> pb.ResumeRunResponse:
        key = run_key(caller.scope, request.run_id)
        resumes = request.resumes if request.HasField("resumes") else None
        await self._runs.resume(caller, key, request.checkpoint_id, request.retry_lost, resumes)
        return pb.ResumeRunResponse(run=await self._after(caller, key, request.wait))

    async def ReadLedger(
        self, caller: Caller, request: pb.ReadLedgerRequest
    ) -> AsyncGenerator[pb.ReadLedgerResponse, None]:
        key = run_key(caller.scope, request.run_id)
        async with aclosing(self._runs.ledger(key, request.after_index, request.follow)) as pages:
            async for entries, head in pages:
                shown = [entry.public for entry in entries]
                if shown and await self._is_ledger_hidden(caller, key):
                    shown = list(map(hidden_entry, shown))
                await self._runs.pacer.wait_if_crowded(caller.scope)
                for part in list(packed(map(plan_wire.entry_message, shown))) or [[]]:
                    yield pb.ReadLedgerResponse(entries=part, last_digest=head.digest)
                del entries, shown, part

    async def ListCheckpoints(
        self, caller: Caller, request: pb.ListCheckpointsRequest
    ) -> pb.ListCheckpointsResponse:
        after = requests.number_in(request.page_token)
        found = await self._runs.checkpoints(run_key(caller.scope, request.run_id))
        rest = [checkpoint for checkpoint in found if checkpoint.ledger_index > after]
        token = str(rest[_MAX_PAGE - 1].ledger_index) if len(rest) > _MAX_PAGE else ""
        page = map(plan_wire.checkpoint_message, rest[:_MAX_PAGE])
        return pb.ListCheckpointsResponse(checkpoints=page, next_page_token=token)

    async def GetCheckpoint(
        self, caller: Caller, request: pb.GetCheckpointRequest
    ) -> pb.GetCheckpointResponse:
        key = run_key(caller.scope, request.run_id)
        checkpoint = await self._runs.checkpoint(key, request.checkpoint_id)
        run, start = await self._runs.at(key, checkpoint), requests.number_in(request.page_token)
        return pb.GetCheckpointResponse(
            checkpoint=plan_wire.checkpoint_message(checkpoint),
            run=await self._shown(caller, run, run.schedule.state, start),
        )

    async def PruneCheckpoints(
        self, caller: Caller, request: pb.PruneCheckpointsRequest
    ) -> pb.PruneCheckpointsResponse:
        if request.keep_last < 0:
            raise invalid("keep_last cannot be negative")
        key = run_key(caller.scope, request.run_id)
        count = await self._runs.prune_checkpoints(key, request.keep_last)
        return pb.PruneCheckpointsResponse(pruned_count=count)

    async def ListRuns(self, caller: Caller, request: pb.ListRunsRequest) -> pb.ListRunsResponse:
        states = requests.members("states", request.states, plan_wire.RUN_STATES.member)
        token = re.fullmatch(r"([0-9]{1,18}):([^\0]+)", request.page_token)
        if request.page_token and not token:
            raise invalid("page_token is not one that ListRuns gave")
        size = requests.page_size(request.page_size, 100, _MAX_PAGE)
        filter = RunFilter(request.session_id, states, (int(token[1]), token[2]) if token else None)
        runs = await self._runs.page(caller.scope, filter, size + 1)
        response = pb.ListRunsResponse(runs=map(plan_wire.summary_message, runs[:size]))
        if len(runs) > size:
            last = runs[size - 1]
            response.next_page_token = f"{microseconds(last.created_at)}:{last.run_id}"
        return response

    async def _submit(self, caller: Caller, key: RunKey, request: pb.RunPlanRequest) -> bool:
        if request.max_concurrency < 0 or request.checkpoint_interval < 0:
            raise invalid("max_concurrency and checkpoint_interval cannot be negative")
        check_counts(len(request.plan.tasks), len(request.plan.edges), self._runs.limits)
        # A plan is copied several times on its way to the store, so large ones go one at a time.
        async with self._large_plans.slot(caller.scope) if _is_large(request) else nullcontext():
            plan = await self._read_plan(caller.scope, request.plan)
            return await self._runs.submit(caller, key, _run_request(caller, request, plan))

    async def _read_plan(self, scope: str, message: pb.Plan) -> Plan:
        each = partial(self._runs.pacer.each, scope)
        tasks, edges, entries, limits = [], [], 0, self._runs.limits
        async for task in each(message.tasks):
            entries += (own := entries_in(task))
            check_entries(own, entries, limits)
            _check_task(task, limits)
            tasks.append(plan_wire._read_task(task))
        async for edge in each(message.edges):
            _check_edge(edge, limits)
            edges.append(plan_wire._read_edge(edge))
        return Plan(id=capped(message.id, KIB), tasks=tasks, edges=edges)

    async def _add_edges(self, page: pb.Run, run: LoadedRun, start: int, skip: int) -> None:
        """End the page where it is full. Only a task that fills it alone goes on in the next."""
        size = 0
        edges = (
            (offset, number, edge)
            for offset in range(len(page.tasks))
            for number, edge in enumerate(run.edges_to(start + offset, 0 if offset else skip))
        )
        async for offset, number, edge in self._runs.pacer.each(run.key.scope, edges):
            message = plan_wire._edge_message(edge)
            size += message.ByteSize() + _FIELD_BYTES
            if size > _MAX_EDGE_BYTES:
                del page.tasks[offset or 1 :]
                page.next_page_token = str(start + offset) if offset else f"{start}.{skip + number}"
                return
            page.tasks[offset].edges.append(message)

    async def _after(self, caller: Caller, key: RunKey, wait: kernel_pb2.Wait) -> pb.Run:
        if wait == kernel_pb2.WAIT_NONE:
            return await self._shown(caller, *await self._runs.get(key))
        run, state = await self._runs.settled(key, wait == kernel_pb2.WAIT_RESULT)
        return await self._shown(caller, run, state)

    async def _shown(
        self, caller: Caller, run: LoadedRun, state: RunState, start: int = 0, size: int = _MAX_PAGE
    ) -> pb.Run:
        total, error = len(run.schedule.tasks), run.schedule.explanation
        statuses = [run.status(task) for task in range(start, min(start + size, total))]
        resumes = run.schedule.resumes
        if await is_hidden_from(self._kernel, caller, run):
            statuses, error = list(map(hidden_task, statuses)), MASK_EVERYTHING.text(error or "")
        page = next(packed(map(plan_wire.status_message, statuses)), [])
        return pb.Run(
            run_id=run.key.run_id,
            state=plan_wire.RUN_STATES.number[state],
            error=error,
            tasks=page,
            next_page_token=str(start + len(page)) if start + len(page) < total else "",
            resumes=resumes,
        )

    async def _is_ledger_hidden(self, caller: Caller, key: RunKey) -> bool:
        with suppress(RefusedError):  # A ledger that was tampered with is shown, to be examined.
            if self._kernel.catalog.redact_for_unknown():
                run, _ = await self._runs.get(key)
                return await is_hidden_from(self._kernel, caller, run)
        return False


def _is_large(request: pb.RunPlanRequest) -> bool:
    """The counts come first, because to find a message's size protobuf encodes all of it."""
    plan = request.plan
    return (
        len(plan.tasks) + len(plan.edges) > _MANY_PARTS
        or sum(map(entries_in, plan.tasks)) > _MANY_PARTS
        or request.ByteSize() > _LARGE_REQUEST_BYTES
    )


def _run_request(caller: Caller, request: pb.RunPlanRequest, plan: Plan) -> RunRequest:
    return RunRequest(
        plan=plan,
        goal=Goal(id=capped(request.goal.id, KIB), intent=capped(request.goal.intent, 16 * KIB)),
        facts_json=request.facts_json.strip() or "{}",
        context=replace(wire.read_context(request.context), turn=0),
        max_concurrency=min(request.max_concurrency or _MAX_CONCURRENCY, _MAX_CONCURRENCY),
        checkpoint_interval=request.checkpoint_interval or _DEFAULT_CHECKPOINT_INTERVAL,
        grant=caller.grant,
        capabilities=caller.capabilities,
        trace=caller.trace,
    )
