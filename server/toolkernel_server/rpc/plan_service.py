"""PlanService, from messages to messages."""

import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor
from msgspec.structs import replace

from toolkernel import Goal, RunState, _wire
from toolkernel._plans import wire
from toolkernel._text import capped
from toolkernel.v1 import kernel_pb2
from toolkernel.v1 import plan_pb2 as pb
from toolkernel_server.model.callers import READING, RUNNING, Caller, Role
from toolkernel_server.model.errors import invalid
from toolkernel_server.model.runs import RunKey, RunRequest
from toolkernel_server.model.settings import KIB
from toolkernel_server.plans.planner import Planner, run_key
from toolkernel_server.plans.standing import Standing
from toolkernel_server.rpc import requests
from toolkernel_server.rpc.packing import packed

_MAX_PAGE = 1000
_MAX_CONCURRENCY = 1000
_DEFAULT_CHECKPOINT_INTERVAL = 100


class PlanService:
    descriptor: ClassVar[ServiceDescriptor] = pb.DESCRIPTOR.services_by_name["PlanService"]
    roles: ClassVar[Mapping[str, frozenset[Role]]] = {
        **dict.fromkeys(["RunPlan", "CancelRun", "ResumeRun", "PruneCheckpoints"], RUNNING),
        **dict.fromkeys(["GetRun", "ReadLedger", "ListCheckpoints", "GetCheckpoint"], READING),
    }

    def __init__(self, planner: Planner) -> None:
        self._planner = planner

    async def RunPlan(self, caller: Caller, request: pb.RunPlanRequest) -> pb.RunPlanResponse:
        key = run_key(caller.scope, request.run_id or f"run_{os.urandom(8).hex()}")
        replayed = await self._planner.submit(caller, key, _run_request(caller, request))
        return pb.RunPlanResponse(run=await self._after(key, request.wait), replayed=replayed)

    async def GetRun(self, caller: Caller, request: pb.GetRunRequest) -> pb.GetRunResponse:
        run, state = await self._planner.get(run_key(caller.scope, request.run_id))
        size = requests.page_size(request.page_size, _MAX_PAGE, _MAX_PAGE)
        return pb.GetRunResponse(
            run=_run_message(run, state, request.page_token, size, request.with_edges)
        )

    async def CancelRun(self, caller: Caller, request: pb.CancelRunRequest) -> pb.CancelRunResponse:
        await self._planner.cancel(key := run_key(caller.scope, request.run_id), request.reason)
        return pb.CancelRunResponse(run=await self._after(key, kernel_pb2.WAIT_NONE))

    async def ResumeRun(self, caller: Caller, request: pb.ResumeRunRequest) -> pb.ResumeRunResponse:
        key = run_key(caller.scope, request.run_id)
        resumes = request.resumes if request.HasField("resumes") else None
        await self._planner.resume(caller, key, request.checkpoint_id, request.retry_lost, resumes)
        return pb.ResumeRunResponse(run=await self._after(key, request.wait))

    async def ReadLedger(
        self, caller: Caller, request: pb.ReadLedgerRequest
    ) -> AsyncGenerator[pb.ReadLedgerResponse, None]:
        key = run_key(caller.scope, request.run_id)
        async with aclosing(
            self._planner.ledger(key, request.after_index, request.follow)
        ) as pages:
            async for entries, tip in pages:
                for part in list(packed(wire.entry_message(e.public) for e in entries)) or [[]]:
                    yield pb.ReadLedgerResponse(entries=part, last_digest=tip.digest)

    async def ListCheckpoints(
        self, caller: Caller, request: pb.ListCheckpointsRequest
    ) -> pb.ListCheckpointsResponse:
        after = requests.number_in(request.page_token)
        found = await self._planner.checkpoints(run_key(caller.scope, request.run_id))
        rest = [checkpoint for checkpoint in found if checkpoint.ledger_index > after]
        token = str(rest[_MAX_PAGE - 1].ledger_index) if len(rest) > _MAX_PAGE else ""
        page = map(wire.checkpoint_message, rest[:_MAX_PAGE])
        return pb.ListCheckpointsResponse(checkpoints=page, next_page_token=token)

    async def GetCheckpoint(
        self, caller: Caller, request: pb.GetCheckpointRequest
    ) -> pb.GetCheckpointResponse:
        key = run_key(caller.scope, request.run_id)
        checkpoint = await self._planner.checkpoint(key, request.checkpoint_id)
        run = await self._planner.at(key, checkpoint)
        return pb.GetCheckpointResponse(
            checkpoint=wire.checkpoint_message(checkpoint),
            run=_run_message(run, run.schedule.state, request.page_token),
        )

    async def PruneCheckpoints(
        self, caller: Caller, request: pb.PruneCheckpointsRequest
    ) -> pb.PruneCheckpointsResponse:
        if request.keep_last < 0:
            raise invalid("keep_last cannot be negative")
        key = run_key(caller.scope, request.run_id)
        count = await self._planner.prune_checkpoints(key, request.keep_last)
        return pb.PruneCheckpointsResponse(pruned_count=count)

    async def _after(self, key: RunKey, wait: kernel_pb2.Wait) -> pb.Run:
        if wait == kernel_pb2.WAIT_NONE:
            return _run_message(*await self._planner.get(key))
        return _run_message(*await self._planner.settled(key, wait == kernel_pb2.WAIT_RESULT))


def _run_request(caller: Caller, request: pb.RunPlanRequest) -> RunRequest:
    if request.max_concurrency < 0 or request.checkpoint_interval < 0:
        raise invalid("max_concurrency and checkpoint_interval cannot be negative")
    plan = wire.read_plan(request.plan)
    return RunRequest(
        plan=replace(plan, id=capped(plan.id, KIB)),
        goal=Goal(id=capped(request.goal.id, KIB), intent=capped(request.goal.intent, 16 * KIB)),
        facts_json=request.facts_json.strip() or "{}",
        context=replace(_wire.read_context(request.context), turn=0),
        max_concurrency=min(request.max_concurrency or _MAX_CONCURRENCY, _MAX_CONCURRENCY),
        checkpoint_interval=request.checkpoint_interval or _DEFAULT_CHECKPOINT_INTERVAL,
        grant=caller.grant,
        capabilities=caller.capabilities,
        trace=caller.trace,
    )


def _run_message(
    run: Standing, state: RunState, token: str = "", size: int = _MAX_PAGE, with_edges: bool = False
) -> pb.Run:
    start, total = requests.number_in(token), len(run.schedule.tasks)
    statuses = (run.status(task, with_edges) for task in range(start, min(start + size, total)))
    page = next(packed(map(wire.status_message, statuses)), [])
    return pb.Run(
        run_id=run.key.run_id,
        state=wire.RUN_STATES.number[state],
        error=run.schedule.error,
        tasks=page,
        next_page_token=str(start + len(page)) if start + len(page) < total else "",
        resumes=run.schedule.resumes,
    )
