"""A client's `plans`. AsyncPlans holds the operations, and Plans runs them on a blocking driver."""

import os
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from toolkernel._client.replies import RunPage
from toolkernel._client.requester import Requester
from toolkernel._shared import plan_wire
from toolkernel._shared.calls import ToolCall
from toolkernel._shared.context import ExecutionContext
from toolkernel._shared.errors import KernelError
from toolkernel._shared.plan_documents import plan_from
from toolkernel._shared.plans import Checkpoint, Goal, LedgerEntry, Plan, Run, RunState, follows
from toolkernel._shared.rpc.drivers import blocking_method, iterate_blocking
from toolkernel._shared.text import well_formed
from toolkernel._shared.wire import write_context
from toolkernel.v1 import kernel_pb2
from toolkernel.v1 import plan_pb2 as pb


class AsyncPlans:
    """Runs plans from asyncio. Cancelling a task ends its wait, and only `cancel` ends the run."""

    def __init__(self, requester: Requester) -> None:
        self._requester = requester

    async def run(
        self,
        plan: Plan | Mapping[str, Any],
        *,
        wait: bool = True,
        through_approvals: bool = True,
        run_id: str = "",
        facts: Mapping[str, Any] | None = None,
        goal: Goal | None = None,
        context: ExecutionContext | None = None,
        max_concurrency: int = 0,
        checkpoint_interval: int = 0,
    ) -> Run:
        """Start a run, or attach to it, and wait for its end. A mapping is read as a plan file."""
        request = pb.RunPlanRequest(
            run_id=run_id or f"run_{os.urandom(8).hex()}",
            goal=pb.Goal(id=goal.id, intent=goal.intent) if goal else None,
            facts_json=ToolCall.of("", facts).input_json,
            plan=plan_wire.plan_message(plan if isinstance(plan, Plan) else plan_from(plan)),
            max_concurrency=max_concurrency,
            checkpoint_interval=checkpoint_interval,
            wait=_wait(wait, through_approvals),
        )
        if context:
            write_context(request.context, context)
        return await self._request_run("RunPlan", request)

    async def get(self, run_id: str, *, with_edges: bool = False) -> Run:
        request = pb.GetRunRequest(run_id=run_id, with_edges=with_edges)
        return await self._request_run("GetRun", request, with_edges)

    async def list_runs(
        self,
        *,
        session_id: str = "",
        states: Sequence[RunState] = (),
        page_size: int = 0,
        page_token: str = "",
    ) -> RunPage:
        """Return one page of the runs that pass every filter, newest first."""
        request = pb.ListRunsRequest(
            session_id=session_id,
            states=[plan_wire.RUN_STATES.number[RunState(state)] for state in states],
            page_size=page_size,
            page_token=page_token,
        )
        page = await self._requester.unary("ListRuns", request)
        runs = tuple(map(plan_wire.read_summary, page.runs))
        return RunPage(runs=runs, next_page_token=page.next_page_token)

    async def cancel(self, run_id: str, *, reason: str = "") -> Run:
        request = pb.CancelRunRequest(run_id=run_id, reason=well_formed(reason))
        return await self._request_run("CancelRun", request)

    async def resume(
        self,
        run_id: str,
        *,
        retry_lost: bool = False,
        checkpoint_id: str = "",
        wait: bool = True,
        through_approvals: bool = True,
    ) -> Run:
        request = pb.ResumeRunRequest(
            run_id=run_id, checkpoint_id=checkpoint_id, retry_lost=retry_lost
        )
        request.wait = _wait(wait, through_approvals)
        # The count lets the server tell a request that is sent again from a second resume.
        before = await self._requester.unary("GetRun", pb.GetRunRequest(run_id=run_id, page_size=1))
        request.resumes = before.run.resumes
        return await self._request_run("ResumeRun", request)

    async def ledger(
        self, run_id: str, *, after_index: int = 0, follow: bool = False
    ) -> AsyncGenerator[LedgerEntry, None]:
        request = pb.ReadLedgerRequest(run_id=run_id, after_index=after_index, follow=follow)
        async with aclosing(self._requester.stream("ReadLedger", request)) as responses:
            async for response in responses:
                for entry in response.entries:
                    yield plan_wire.read_entry(entry)

    async def verify_ledger(self, run_id: str) -> str:
        """Return the last digest. Raise KernelError at an entry that was changed or removed."""
        digest, last_digest, count = run_id, "", 0
        request = pb.ReadLedgerRequest(run_id=run_id)
        async with aclosing(self._requester.stream("ReadLedger", request)) as responses:
            async for response in responses:
                for entry in map(plan_wire.read_entry, response.entries):
                    count += 1
                    if entry.details_json.endswith('"masked_on_reading":true}'):
                        raise KernelError(
                            f"entry {count} is masked, so only the run's sender can verify it"
                        )
                    if entry.index != count or not follows(entry, digest):
                        raise KernelError(f"the ledger was changed at entry {count}")
                    digest = entry.digest
                last_digest = response.last_digest
        if digest != last_digest:
            raise KernelError(f"the ledger was changed after entry {count}")
        return digest

    async def checkpoints(self, run_id: str) -> list[Checkpoint]:
        request = pb.ListCheckpointsRequest(run_id=run_id)
        stored = await self._requester.read_pages("ListCheckpoints", request, "checkpoints")
        return [plan_wire.read_checkpoint(each) for each in stored]

    async def checkpoint(self, run_id: str, checkpoint_id: str = "") -> tuple[Checkpoint, Run]:
        """Return a checkpoint, by default the latest, and the run as it stood there."""
        request = pb.GetCheckpointRequest(run_id=run_id, checkpoint_id=checkpoint_id)
        first = await self._requester.unary("GetCheckpoint", request)
        request.checkpoint_id = first.checkpoint.id
        run = await self._read_rest(first.run, "GetCheckpoint", request)
        return plan_wire.read_checkpoint(first.checkpoint), run

    async def prune_checkpoints(self, run_id: str, keep_last: int) -> int:
        request = pb.PruneCheckpointsRequest(run_id=run_id, keep_last=keep_last)
        return int((await self._requester.unary("PruneCheckpoints", request)).pruned_count)

    async def _request_run(self, method: str, request: Any, with_edges: bool = False) -> Run:
        """Send a request whose response has the first page of a run, and return the whole run."""
        first = (await self._requester.unary(method, request)).run
        rest = pb.GetRunRequest(run_id=first.run_id, with_edges=with_edges)
        return await self._read_rest(first, "GetRun", rest)

    async def _read_rest(
        self, first: pb.Run, method: str, request: pb.GetRunRequest | pb.GetCheckpointRequest
    ) -> Run:
        pages = [first]
        while token := pages[-1].next_page_token:
            request.page_token = token
            pages.append((await self._requester.unary(method, request)).run)
        return plan_wire.read_run(pages)


class Plans:
    """A run belongs to the server. An interrupt ends the wait, and only `cancel` ends the run."""

    def __init__(self, requester: Requester) -> None:
        self._requester = requester
        self._operations = AsyncPlans(requester)

    run = blocking_method(AsyncPlans.run)
    get = blocking_method(AsyncPlans.get)
    list_runs = blocking_method(AsyncPlans.list_runs)
    cancel = blocking_method(AsyncPlans.cancel)
    resume = blocking_method(AsyncPlans.resume)
    verify_ledger = blocking_method(AsyncPlans.verify_ledger)
    checkpoints = blocking_method(AsyncPlans.checkpoints)
    checkpoint = blocking_method(AsyncPlans.checkpoint)
    prune_checkpoints = blocking_method(AsyncPlans.prune_checkpoints)

    def ledger(
        self, run_id: str, *, after_index: int = 0, follow: bool = False
    ) -> Generator[LedgerEntry, None, None]:
        request = pb.ReadLedgerRequest(run_id=run_id, after_index=after_index, follow=follow)
        for response in iterate_blocking(self._requester.stream("ReadLedger", request)):
            yield from map(plan_wire.read_entry, response.entries)


def _wait(wait: bool, through_approvals: bool) -> kernel_pb2.Wait:
    if not wait:
        return kernel_pb2.WAIT_NONE
    return kernel_pb2.WAIT_RESULT if through_approvals else kernel_pb2.WAIT_UNSPECIFIED
