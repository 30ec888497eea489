"""The quiet tenants' load. Each lane picks a tenant and a kind of work, again and again."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack

from soak.deployment import DRAIN_TIMEOUT
from soak.history import History, SentBatch
from soak.model import Model
from soak.replicas import is_running
from soak.reports import ReportReader
from soak.tenant import Tenant
from soak.tools import SHORT_TIMEOUT
from soak.tools import Behaviour as Does
from toolkernel import AsyncClient, Decision, KernelError, ToolCall

_TOOLS = {"charge": 70, "fetch": 20, "charge_in_process": 10}
_ELSEWHERE = ("charge_by_command", "charge_by_http", "charge_by_mcp")
_ORDERED_TOOLS = ("charge", "charge", "fetch", "fetch", "pay", "book", "book_by_key")
_CHARGE_SCRIPTS = (
    *[[Does.SUCCEED]] * 4,
    [Does.HANG, Does.SUCCEED],
    [Does.HANG, Does.DECLINE, Does.SUCCEED],
    [Does.RAISE, Does.BUSY, Does.SUCCEED],
    [Does.LATE, Does.SUCCEED],
    [Does.DECLINE, Does.SUCCEED],
)
_REFUND_SCRIPTS = (
    [Does.SUCCEED],
    [Does.LATE],
    [Does.HANG, Does.SUCCEED],
    [Does.DECLINE, Does.SUCCEED],
)


class ModelLane:
    """A model's orders. It has connections of its own, since a shared RPC outlives one caller."""

    def __init__(
        self,
        tenant: Tenant,
        addresses: Sequence[str],
        history: History,
        has_acted: Callable[[str], bool],
        seed: str,
    ) -> None:
        self.stopping = False
        self._tenant = tenant
        self._addresses = addresses
        self._history = history
        self._has_acted = has_acted
        self._random = random.Random(seed)

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            clients = [
                await stack.enter_async_context(self._tenant.connect(address))
                for address in self._addresses
            ]
            model = Model(clients, self._history, self._random, self._has_acted)
            while not self.stopping:
                try:
                    await model.order(self._tenant.new_order(), self._random.choice(_ORDERED_TOOLS))
                except KernelError as error:
                    self._history.errors.append(f"a model's request met an error: {error}")


class Lane:
    def __init__(
        self,
        tenants: Sequence[Tenant],
        history: History,
        reports: ReportReader,
        seed: str,
        *,
        keeps_state: bool,
    ) -> None:
        self.stopping = False
        self._tenants = tenants
        self._history = history
        self._reports = reports
        self._random = random.Random(seed)
        self._elsewhere = (*_ELSEWHERE, "charge_in_session") if keeps_state else _ELSEWHERE

    async def run(self) -> None:
        weights = {
            self._one_call: 15,
            self._calls_at_once: 15,
            self._calls_over_mcp: 8,
            self._call_elsewhere: 6,
            self._batch: 20,
            self._fail_fast_batch: 15,
            self._attaching_batch: 6,
            self._retried_call: 8,
            self._call_with_a_secret: 6,
            self._call_for_approval: 6,
            self._payment: 8,
            self._plan: 12,
            self._plan_with_a_slow_refund: 2,
            self._long_call: 1.5,
            self._stubborn_call: 0.5,
        }
        while not self.stopping:
            [work] = self._random.choices(list(weights), list(weights.values()))
            tenant = self._random.choice(self._tenants)
            try:
                await work(tenant)
            except KernelError as error:
                self._history.errors.append(f"a request of {tenant.name} met an error: {error}")

    async def _one_call(self, tenant: Tenant) -> None:
        await self._send(tenant, [self._plain_call(tenant)])

    async def _calls_at_once(self, tenant: Tenant) -> None:
        """The client has these share RPCs."""
        calls = [self._plain_call(tenant) for _ in range(self._random.choice([4, 24]))]
        await asyncio.gather(*(self._send(tenant, [call], over_http=0) for call in calls))

    async def _calls_over_mcp(self, tenant: Tenant) -> None:
        """A call is also sent over another transport at once, or cancelled, by chance."""
        steps = []
        for call in (self._plain_call(tenant) for _ in range(4)):
            steps.append(tenant.send_over_mcp(self._random.choice(tenant.ports), call))
            if self._random.random() < 0.2:
                steps.append(self._send(tenant, [call]))
            if self._random.random() < 0.2:
                steps.append(self._cancel_soon(tenant, call))
        await asyncio.gather(*steps)

    async def _call_elsewhere(self, tenant: Tenant) -> None:
        await self._send(tenant, [tenant.call(self._random.choice(self._elsewhere))])

    async def _batch(self, tenant: Tenant) -> None:
        calls = [self._plain_call(tenant) for _ in range(self._random.choice([4, 32]))]
        order = self._random.choice([0, 0, 4])
        await self._send(tenant, calls, tenant.batch(calls, order, fail_fast=False))

    async def _fail_fast_batch(self, tenant: Tenant) -> None:
        calls = [self._plain_call(tenant) for _ in range(self._random.choice([1, 3]))]
        # The failure is slow, so that a drain often finds it running with the others waiting.
        failing = tenant.call("charge", Does.DECLINE, seconds=self._random.choice([0, 0.3]))
        calls.insert(self._random.choice([0, 0, 1]), failing)
        order = self._random.choice([0, 1, 1, 1, 2])
        await self._send(tenant, calls, tenant.batch(calls, order, fail_fast=True))

    async def _attaching_batch(self, tenant: Tenant) -> None:
        behaviour = self._random.choice([Does.SUCCEED, Does.DECLINE])
        earlier = tenant.call("charge", behaviour, seconds=self._random.choice([0.02, 0.2]))
        calls = [earlier, self._plain_call(tenant), self._plain_call(tenant)]
        batch = tenant.batch(calls, 1, fail_fast=True, attached=[earlier])
        await tenant.start(self._client(tenant), earlier)
        await self._send(tenant, calls, batch)

    async def _retried_call(self, tenant: Tenant) -> None:
        tool_name = self._random.choice(["charge", "fetch"])
        behaviour = self._random.choice([Does.FLAKY, Does.BUSY, Does.RAISE, Does.HANG, Does.LATE])
        call = tenant.call(tool_name, behaviour, attempts=3, timeout=SHORT_TIMEOUT)
        await self._send(tenant, [call])

    async def _call_with_a_secret(self, tenant: Tenant) -> None:
        behaviour = self._random.choice([Does.SUCCEED, Does.FLAKY, Does.DECLINE])
        calls = [tenant.call("log_in", behaviour, seconds=0.01, attempts=2) for _ in range(2)]
        await self._send(tenant, calls, tenant.batch(calls, 1, fail_fast=False))

    async def _call_for_approval(self, tenant: Tenant) -> None:
        call = tenant.call("transfer")
        await tenant.start(self._client(tenant), call)

        async def decide() -> None:
            await asyncio.sleep(self._random.uniform(0, 0.1))
            decision = self._random.choice([Decision.APPROVE, Decision.APPROVE, Decision.DENY])
            await tenant.decide(self._client(tenant), call.id, call.session_id, 0, decision)

        await asyncio.gather(self._send(tenant, [call]), decide())

    async def _payment(self, tenant: Tenant) -> None:
        """This call is slow, so that a fault or its timeout comes before or after its charge."""
        seconds = self._random.choice([0.3, 0.9, 0.9, 1.5, 2.2])
        await self._send(tenant, [tenant.call("pay", seconds=seconds)])

    async def _plan(self, tenant: Tenant) -> None:
        run_id, pick = tenant.new_run(), self._random.choice
        tool_name, script = pick(["charge", "charge", "fetch"]), pick(_CHARGE_SCRIPTS)
        refund, shipping = pick(_REFUND_SCRIPTS), pick([Does.DECLINE, Does.DECLINE, Does.SUCCEED])
        tasks = [
            tenant.task(run_id, "charge", tool_name, script, timeout=SHORT_TIMEOUT, refund=refund),
            tenant.task(run_id, "ship", "charge", [shipping, Does.SUCCEED], seconds=0.02),
        ]
        if self._random.random() < 0.2:
            tasks.append(tenant.task(run_id, "review", "transfer", [Does.SUCCEED]))
        guard = "outputs.charge.startsWith(context.run)"
        plan = {"tasks": tasks, "edges": [{"source": "charge", "target": "ship", "guard": guard}]}
        await tenant.start_run(self._client(tenant), run_id, plan)
        if self._random.random() < 0.2:
            await asyncio.sleep(self._random.uniform(0, 0.1))
            await tenant.cancel_run(self._client(tenant), run_id)
        await tenant.finish_run(self._client(tenant), run_id, plan, resumes=4)

    async def _plan_with_a_slow_refund(self, tenant: Tenant) -> None:
        run_id = tenant.new_run()
        refund = [self._random.choice([Does.LATE, Does.HANG]), Does.SUCCEED]
        tasks = [
            tenant.task(
                run_id, "charge", "charge", [Does.SUCCEED], refund=refund, refund_tool="slow_refund"
            ),
            tenant.task(run_id, "ship", "charge", [Does.DECLINE, Does.SUCCEED]),
        ]
        plan = {"tasks": tasks, "edges": [{"source": "charge", "target": "ship"}]}
        await tenant.start_run(self._client(tenant), run_id, plan)
        if self._random.random() < 0.5:
            await asyncio.sleep(self._random.uniform(0, 1))
            await tenant.cancel_compensation(self._client(tenant), run_id, "charge")
        await tenant.finish_run(self._client(tenant), run_id, plan, resumes=4)

    async def _long_call(self, tenant: Tenant) -> None:
        """This call outlasts a drain, so the server has to stop it."""
        tool_name = self._random.choice(["charge", "fetch"])
        await self._send(tenant, [tenant.call(tool_name, seconds=DRAIN_TIMEOUT * 3)])

    async def _stubborn_call(self, tenant: Tenant) -> None:
        mark = tenant.mark((call := tenant.call("stubborn")).id)
        await tenant.send(self._client(tenant), [call])
        if self._history.answers[-1][1].is_timeout:
            self._reports.read()
            pids = [report.pid for report in self._history.reports if report.mark == mark]
            self._history.doomed += len(pids)
            self._history.survivors += filter(is_running, pids)

    def _plain_call(self, tenant: Tenant) -> ToolCall:
        [tool_name] = self._random.choices(list(_TOOLS), list(_TOOLS.values()))
        return tenant.call(tool_name, seconds=self._random.choice([0, 0, 0, 0.002, 0.02]))

    def _client(self, tenant: Tenant) -> AsyncClient:
        return self._random.choice(tenant.clients)

    async def _send(
        self,
        tenant: Tenant,
        calls: list[ToolCall],
        batch: SentBatch | None = None,
        over_http: float = 0.25,
    ) -> None:
        """Send the calls, and by chance send them twice at once, cancel one, or replay them."""

        def send() -> Awaitable[None]:
            clients = tenant.http_clients if self._random.random() < over_http else tenant.clients
            return tenant.send(self._random.choice(clients), calls, batch)

        steps = [send()]
        if self._random.random() < 0.2:
            steps.append(send())
        if self._random.random() < 0.2:
            steps.append(self._cancel_soon(tenant, self._random.choice(calls)))
        await asyncio.gather(*steps)
        if self._random.random() < 0.1:
            await send()

    async def _cancel_soon(self, tenant: Tenant, call: ToolCall) -> None:
        await asyncio.sleep(self._random.uniform(0, 0.05))
        await tenant.cancel(self._client(tenant), call)
