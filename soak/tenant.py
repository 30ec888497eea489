"""One quiet tenant's requests. Each writes down in the history what was sent and what came back."""

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from soak.history import CallName, Cancel, History, Reread, Resume, Sent, SentBatch
from soak.tools import Behaviour
from soak.transports import HttpPort
from toolkernel import (
    AsyncClient,
    Decision,
    Event,
    Refusal,
    RefusedError,
    RetryPolicy,
    Run,
    RunState,
    TaskState,
    ToolCall,
)

RECONNECT_TIMEOUT = 120.0


class Tenant:
    def __init__(
        self,
        name: str,
        addresses: Sequence[str],
        history: History,
        http_sockets: Sequence[str] = (),
    ) -> None:
        self.name = name
        self.clients = [self.connect(address) for address in addresses]
        self.ports = [HttpPort(socket, name) for socket in http_sockets]
        self.http_clients = [
            AsyncClient(reconnect_timeout=RECONNECT_TIMEOUT, _transport=port) for port in self.ports
        ]
        self._history = history
        self._ids = count()  # Tenants use the same ids, which must not matter.
        self._watched = history.watched[name] = []
        self._stored = history.stored[name] = []
        history.secret = history.secret or f"secret-{secrets.token_hex()}"

    def connect(self, address: str) -> AsyncClient:
        return AsyncClient(address, token=self.name, reconnect_timeout=RECONNECT_TIMEOUT)

    async def aclose(self) -> None:
        await asyncio.gather(*(client.close() for client in (*self.clients, *self.http_clients)))

    def mark(self, id: str) -> str:
        return f"{self.name}:{id}"

    def call(
        self,
        tool_name: str,
        behaviour: Behaviour = Behaviour.SUCCEED,
        *,
        seconds: float = 0,
        attempts: int = 1,
        timeout: float | None = None,
    ) -> ToolCall:
        """Make a call, which must then be sent. The calls of a batch need the same options."""
        mark = self.mark(id := str(next(self._ids)))
        timeout = timeout or self._history.tools[tool_name].timeout or None
        self._history.sent[mark] = Sent(tool_name, attempts, timeout)
        input = {"mark": mark, "script": [behaviour], "seconds": seconds}
        return ToolCall.of(tool_name, input, id=id, session_id="soak")

    def batch(
        self,
        calls: Sequence[ToolCall],
        max_concurrency: int,
        fail_fast: bool,
        attached: Sequence[ToolCall] = (),
    ) -> SentBatch:
        marks = [self.mark(call.id) for call in calls]
        earlier = frozenset(self.mark(call.id) for call in attached)
        self._history.batches.append(batch := SentBatch(marks, max_concurrency, fail_fast, earlier))
        return batch

    async def start(self, client: AsyncClient, call: ToolCall) -> None:
        await client.submit(call, wait=False, **self._options([call]))

    async def start_batch(
        self, client: AsyncClient, calls: Sequence[ToolCall], batch: SentBatch
    ) -> None:
        order, fail_fast = batch.max_concurrency, batch.fail_fast
        await client.submit_batch(
            calls, wait=False, max_concurrency=order, fail_fast=fail_fast, **self._options(calls)
        )

    async def send(
        self, client: AsyncClient, calls: Sequence[ToolCall], batch: SentBatch | None = None
    ) -> None:
        options = self._options(calls)
        if batch:
            order, fail_fast = batch.max_concurrency, batch.fail_fast
            replies = await client.submit_batch(
                calls, max_concurrency=order, fail_fast=fail_fast, **options
            )
        else:
            replies = [await client.submit(call, **options) for call in calls]
        for call, reply in zip(calls, replies, strict=True):
            assert reply.result
            self._history.answers.append((self.mark(call.id), reply.result))
        self._history.transports["HTTP" if client in self.http_clients else "gRPC"] += len(calls)

    async def send_over_mcp(self, port: HttpPort, call: ToolCall) -> None:
        self._history.mcp_answers.append(await port.call_over_mcp(call))
        self._history.transports["MCP"] += 1

    async def cancel(self, client: AsyncClient, call: ToolCall) -> None:
        cancel = self._note_cancel(call.id)
        reached = await client.cancel(call.id, session_id=call.session_id, turn=call.turn)
        cancel.answered, cancel.has_reached = self._history.now(), reached > 0

    async def decide(
        self, client: AsyncClient, id: str, session_id: str, turn: int, decision: Decision
    ) -> None:
        if decision is Decision.APPROVE:
            self._history.approvals.setdefault(self.mark(id), self._history.now())
        else:
            self._history.denials.add(self.mark(id))
        try:
            await client.decide(id, decision, session_id=session_id, turn=turn)
        except RefusedError as error:
            if error.code is not Refusal.FAILED_PRECONDITION:  # A cancel may have come first.
                raise

    def new_order(self) -> str:
        return self.mark(f"order{next(self._ids)}#")

    def new_run(self) -> str:
        self._history.runs[self.mark(run_id := f"run{next(self._ids)}")] = []
        return run_id

    def task(
        self,
        run_id: str,
        id: str,
        tool_name: str,
        script: Sequence[Behaviour],
        *,
        seconds: float = 0,
        timeout: float | None = None,
        refund: Sequence[Behaviour] = (),
        refund_tool: str = "refund",
    ) -> dict[str, Any]:
        """Make a task for a plan file. With a `refund` script, it has a compensation."""

        def planned(path: str, tool: str, script: Sequence[str], seconds: float) -> dict[str, Any]:
            mark = self.mark(f"{run_id}/{path}")
            limit = self._history.tools[tool].timeout or timeout
            self._history.sent[mark] = Sent(tool, 1, limit, self.mark(run_id))
            return {
                "tool_name": tool,
                "input": {"script": list(script), "seconds": seconds},
                "input_from": {"mark": f'context.run + "/{path}"'},
            }

        task = {"id": id, **planned(id, tool_name, script, seconds)}
        if timeout:
            task["timeout"] = timeout
        if refund:
            task["compensation"] = planned(f"{id}/undo", refund_tool, refund, 0)
        return task

    async def start_run(self, client: AsyncClient, run_id: str, plan: Mapping[str, Any]) -> None:
        await client.plans.run(plan, run_id=run_id, facts={"run": self.mark(run_id)}, wait=False)

    async def cancel_run(self, client: AsyncClient, run_id: str) -> None:
        self._note_cancel(run_id)
        await client.plans.cancel(run_id)

    async def cancel_compensation(self, client: AsyncClient, run_id: str, task_id: str) -> None:
        """Cancel the first call that undoes a task, whether or not it has been made."""
        cancel = self._note_cancel(id := f"{run_id}/{task_id}/undo", turn=-1)
        await client.cancel(id, turn=-1)
        cancel.answered = self._history.now()

    async def finish_run(
        self, client: AsyncClient, run_id: str, plan: Mapping[str, Any], resumes: int
    ) -> None:
        """Resume a run until it succeeds, with `retry_lost` only when a plain resume is refused."""
        run = await self._await_run(client, run_id, plan)
        for _ in range(resumes):
            if run.state is RunState.SUCCEEDED:
                return
            if not await self._resume(client, run, retry_lost=False):
                await self._resume(client, run, retry_lost=True)
            run = await self._await_run(client, run_id, plan)

    async def watch(self) -> None:
        async for event in self.clients[-1].watch(after_sequence=0):
            self._watched.append(event)

    async def read_back(self) -> None:
        """Read from the store the events that have been logged since the last such read."""
        self._stored += await self._read(self._stored[-1].sequence if self._stored else 0)

    async def await_watcher(self, timeout: float) -> None:
        with suppress(TimeoutError):  # The checkers report a watcher that is still behind.
            async with asyncio.timeout(timeout):
                while len(self._watched) < len(self._stored):
                    await asyncio.sleep(0.01)

    async def reread(self, after: int, retention: float) -> bool:
        """Read the log from an old cursor, and return whether its events were still kept."""
        events = None
        try:
            events = await self._read(after)
        except RefusedError as error:
            if error.code is not Refusal.OUT_OF_RANGE:
                raise
        self._history.rereads.append(
            Reread(self.name, after, events, self._history.now() - retention)
        )
        return events is not None

    async def _read(self, after: int) -> list[Event]:
        events = self.clients[0].watch(after_sequence=after, stop_at_end=True)
        return [event async for event in events]

    def _note_cancel(self, id: str, turn: int = 0) -> Cancel:
        cancel = Cancel(self._history.now())
        self._history.cancels[CallName(self.mark(id), turn)].append(cancel)
        return cancel

    def _options(self, calls: Sequence[ToolCall]) -> dict[str, Any]:
        sent, tools = self._history.sent[self.mark(calls[0].id)], self._history.tools
        needs_secret = any(tools[call.tool_name].needs_a_secret for call in calls)
        return {
            "retry": RetryPolicy(attempts=sent.attempts, base=0.005),
            "timeout": None if tools[sent.tool_name].timeout else sent.timeout,
            "secrets": {"token": f"{self._history.secret}-{self.name}"} if needs_secret else None,
        }

    async def _await_run(self, client: AsyncClient, run_id: str, plan: Mapping[str, Any]) -> Run:
        facts = {"run": self.mark(run_id)}
        while True:
            run = await client.plans.run(plan, run_id=run_id, facts=facts, through_approvals=False)
            if run.state is not RunState.AWAITING_APPROVAL:
                self._history.runs[self.mark(run_id)].append(run)
                return run
            for task in run.tasks:
                if task.state is TaskState.RUNNING and (call := task.call):
                    await self.decide(client, call.id, call.session_id, call.turn, Decision.APPROVE)

    async def _resume(self, client: AsyncClient, run: Run, *, retry_lost: bool) -> bool:
        at, refused = self._history.now(), False
        try:
            await client.plans.resume(run.run_id, retry_lost=retry_lost, wait=False)
        except RefusedError as error:
            if error.code is not Refusal.FAILED_PRECONDITION:
                raise
            refused = True
        self._history.resumes.append(Resume(self.mark(run.run_id), run, retry_lost, refused, at))
        return not refused
