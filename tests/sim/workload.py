"""What a seed makes of a simulation: its replicas, its tenants' work, and its faults.

Each seed draws a few kinds of work and of fault, and leaves the others out. A race needs two things
to meet, and they meet more often in a run that has little else. A double charge needs the most to
coincide, so one seed in five has only payments, and aims its faults at their dispatch. Some seeds
have a model's orders in place of all other work.
"""

import asyncio
import random
from functools import partial

from soak.tools import Behaviour as Does
from tests.sim.luck import SeededLuck
from tests.sim.simulation import TENANTS
from tests.sim.tools import TIMEOUT
from toolkernel import Decision, KernelError

_SPAN = 2.0
"""Work and faults begin within this many seconds."""
_PATIENCE = 120
_MOMENTS = (None, None, "arrival", "commit", "dispatch")
_PLAIN_TOOLS = ("charge", "charge", "charge_in_process", "charge_in_line", "fetch")
_PAYMENTS = (
    *("pay", "pay", "pay", "pay_on_a_thread", "pay_by_mcp"),
    *("pay_remotely", "pay_or_void", "pay_by_key"),
)
_ORDERED_TOOLS = (
    *("charge", "charge", "charge_in_process", "charge_in_line", "fetch", "fetch"),
    *("pay", "pay_remotely", "pay_or_void", "book", "book_by_key", "pay_once"),
)
_CHARGE_SCRIPTS = (
    *[[Does.SUCCEED]] * 3,
    [Does.HANG, Does.SUCCEED],
    [Does.LATE, Does.SUCCEED],
    [Does.DECLINE, Does.SUCCEED],
)


async def seeded(sim, *, has_orders):
    """Return the violations. The simulation's own `random` is left to its delays and its tools."""
    chance = random.Random(sim.random.getrandbits(64))
    sim.luck = SeededLuck(sim.random)
    is_skewed = chance.random() < 0.3
    for name in "abc"[: chance.choice([1, 2, 2, 2, 3]) if sim.is_shared else 1]:
        await sim.start(name, skew=chance.uniform(-5, 5) if is_skewed else 0)
    tenants = [sim.tenant(name) for name in TENANTS[: chance.choice([1, 1, 1, 2])]]
    is_aimed = chance.random() < (0.5 if has_orders else 0.2)
    work = _Work(sim, chance)
    faults = _Faults(sim, chance, is_aimed=is_aimed)
    kinds = work.orders() if has_orders else work.payments() if is_aimed else work.mixture()
    jobs = [work.do(kind, chance.choice(tenants)) for kind in kinds]
    jobs += [faults.strike(replica) for replica in sim.replicas.values()]
    # The checkers report whatever has not ended.
    await asyncio.wait(map(asyncio.create_task, jobs), timeout=_PATIENCE)
    return await sim.violations()


class _Work:
    def __init__(self, sim, chance):
        self._sim = sim
        self._chance = chance
        self._pick = chance.choice
        self._switched = set()

    def payments(self):
        return self._some_of([self._payment])

    def orders(self):
        return [self._order] * 2

    def mixture(self):
        kinds = [
            *(self._plain_call, self._retried_call, self._batch, self._attaching_batch),
            *(self._approval, self._secret, self._lost_secret, self._plan),
            *(self._payment, self._cancelled_session, self._switched_tool, self._reloaded_tool),
        ]
        return self._some_of(self._chance.sample(kinds, self._pick([2, 3])))

    def _some_of(self, kinds):
        return self._chance.choices(kinds, k=self._chance.randint(3, 5))

    async def do(self, kind, tenant):
        await self._pause(_SPAN)
        try:
            await kind(tenant)
        except KernelError as error:
            self._sim.history.errors.append(f"a request of {tenant.name} met an error: {error}")

    async def _plain_call(self, tenant):
        await self._send(tenant, [self._plain(tenant)])

    async def _retried_call(self, tenant):
        tool_name = self._pick(["charge", "fetch", "charge_in_process"])
        behaviour = self._pick([Does.FLAKY, Does.BUSY, Does.RAISE, Does.HANG, Does.LATE])
        await self._send(tenant, [tenant.call(tool_name, behaviour, attempts=3, timeout=0.4)])

    async def _batch(self, tenant):
        calls = [self._plain(tenant) for _ in range(self._pick([2, 3]))]
        if fail_fast := self._pick([False, True, True]):
            failing = tenant.call("charge", Does.DECLINE, seconds=self._pick([0, 0.3]))
            calls.insert(self._pick([0, 0, 1]), failing)
        await self._send(tenant, calls, tenant.batch(calls, self._pick([0, 1, 1, 2]), fail_fast))

    async def _attaching_batch(self, tenant):
        behaviour = self._pick([Does.SUCCEED, Does.DECLINE])
        earlier = tenant.call("charge", behaviour, seconds=self._pick([0.05, 0.8]))
        calls = [earlier, self._plain(tenant)]
        batch = tenant.batch(calls, 1, fail_fast=True, attached=[earlier])
        await tenant.start(tenant.client, earlier)
        await self._send(tenant, calls, batch)

    async def _approval(self, tenant):
        call = tenant.call("transfer", seconds=self._pick([0, 0.3]))
        await tenant.start(tenant.client, call)

        async def decide():
            await self._pause(0.5)
            decision = self._pick([Decision.APPROVE, Decision.APPROVE, Decision.DENY])
            await tenant.decide(tenant.client, call.id, call.session_id, 0, decision)

        await asyncio.gather(self._send(tenant, [call]), decide())

    async def _secret(self, tenant):
        calls, batch = self._calls_with_a_secret(tenant)
        await self._send(tenant, calls, batch)

    async def _lost_secret(self, tenant):
        """The caller goes away, so nobody sends the secret again."""
        calls, batch = self._calls_with_a_secret(tenant)
        await tenant.start_batch(tenant.client, calls, batch)
        for call in calls:
            await tenant.await_result(call)

    async def _payment(self, tenant):
        behaviour = self._pick([Does.SUCCEED, Does.SUCCEED, Does.FLAKY, Does.HANG])
        seconds, attempts = (
            TIMEOUT * self._pick([0.2, 0.2, 0.9, 0.9, 1.6, 2.6]),
            self._pick([1, 1, 2]),
        )
        call = tenant.call(self._pick(_PAYMENTS), behaviour, seconds=seconds, attempts=attempts)
        await self._send(tenant, [call])

    async def _order(self, tenant):
        await tenant.order(self._pick(_ORDERED_TOOLS), self._chance)

    async def _plan(self, tenant):
        run_id, pick = tenant.new_run(), self._pick
        tool_name, refund = pick(["charge", "charge", "fetch"]), pick(_CHARGE_SCRIPTS)
        shipping = [pick([Does.DECLINE, Does.SUCCEED]), Does.SUCCEED]
        tasks = [
            tenant.task(
                run_id, "charge", tool_name, pick(_CHARGE_SCRIPTS), timeout=0.4, refund=refund
            ),
            tenant.task(run_id, "ship", pick(["charge", "transfer"]), shipping, seconds=0.2),
        ]
        plan = {"tasks": tasks, "edges": [{"source": "charge", "target": "ship"}]}
        await tenant.start_run(tenant.client, run_id, plan)
        if self._chance.random() < 0.3:
            await self._pause(0.5)
            await tenant.cancel_run(tenant.client, run_id)
        await tenant.finish_run(tenant.client, run_id, plan, resumes=1)

    async def _cancelled_session(self, tenant):
        session_id = f"s{self._chance.getrandbits(32):08x}"
        calls = [self._plain(tenant, session_id=session_id, turn=turn) for turn in (1, 2)]

        async def cancel():
            await self._pause(self._pick([0.02, 0.3]))
            await tenant.cancel_session(tenant.client, session_id, self._pick([None, None, 1]))

        await asyncio.gather(cancel(), *(self._send(tenant, [call]) for call in calls))

    async def _switched_tool(self, tenant):
        tool_name = self._pick(["charge_in_process", "charge_in_line"])
        calls = [tenant.call(tool_name, seconds=self._pick([0, 0.3])) for _ in range(2)]

        async def switch():
            await self._pause(self._pick([0.02, 0.3]))
            if (key := (tenant.name, tool_name)) not in self._switched:
                self._switched.add(key)
                outage = await tenant.disable(tenant.client, tool_name)
                await self._pause(1.5)
                await tenant.enable(tenant.client, outage)

        await asyncio.gather(switch(), *(self._send(tenant, [call]) for call in calls))

    async def _reloaded_tool(self, tenant):
        async def reload(is_idempotent):
            replicas = self._sim.replicas.values()
            await asyncio.gather(
                *(r.reload(upload={"idempotent": is_idempotent}) for r in replicas)
            )

        async def reload_soon(is_idempotent):
            await self._pause(0.5)
            await reload(is_idempotent)

        await reload(is_idempotent := self._pick([False, False, True]))
        call = tenant.call("upload", seconds=1.5)
        await asyncio.gather(self._send(tenant, [call]), reload_soon(not is_idempotent))

    def _plain(self, tenant, **key):
        return tenant.call(self._pick(_PLAIN_TOOLS), seconds=self._pick([0, 0, 0.2, 0.8]), **key)

    def _calls_with_a_secret(self, tenant):
        behaviour = self._pick([Does.SUCCEED, Does.FLAKY])
        calls = [tenant.call("log_in", behaviour, seconds=0.5, attempts=2) for _ in range(2)]
        return calls, tenant.batch(calls, 1, fail_fast=False)

    async def _send(self, tenant, calls, batch=None):
        """Send the calls, and by chance send them again meanwhile, cancel one, or replay them."""
        send = partial(tenant.send, tenant.client, calls, batch)

        async def soon(step):
            await self._pause(self._pick([0.01, 1]))
            await step()

        steps = [send()]
        if self._chance.random() < 0.2:
            steps.append(soon(send))
        if self._chance.random() < 0.2:
            steps.append(soon(partial(tenant.cancel, tenant.client, self._pick(calls))))
        await asyncio.gather(*steps)
        if self._chance.random() < 0.1:
            await send()

    async def _pause(self, longest):
        await asyncio.sleep(self._chance.uniform(0, longest))


class _Faults:
    def __init__(self, sim, chance, *, is_aimed):
        self._moments = ("dispatch",) if is_aimed else _MOMENTS
        self._longest_pause = 0.1 if is_aimed else _SPAN
        self._sim = sim
        self._chance = chance
        kinds = [self._crash, self._crash, self._drain, self._freeze, self._kill_workers]
        if sim.is_shared:
            kinds += [self._freeze, self._cut_off, self._lose_an_answer]
        else:
            kinds += [self._fill_the_disk]
        self._kinds = chance.sample(kinds, 2)
        if is_aimed and sim.is_shared:
            self._kinds += [self._freeze] * 3

    async def strike(self, replica):
        for _ in range(self._chance.choice([0, 1, 1, 2, 3])):
            await self._pause(self._longest_pause)
            await self._chance.choice(self._kinds)(replica)
            while not replica.is_up:
                await self._pause(self._chance.choice([0.1, 1]))
                await replica.start()

    async def _crash(self, replica):
        await self._at_a_moment(replica, replica.crash)

    async def _drain(self, replica):
        await self._at_a_moment(replica, lambda: None)
        draining = asyncio.ensure_future(replica.drain())
        await asyncio.wait([draining], timeout=self._chance.choice([None, None, 0.55]))
        if replica.is_up:
            replica.crash()
        await draining

    async def _freeze(self, replica):
        with_workers = self._chance.random() < 0.7
        await self._at_a_moment(replica, partial(replica.freeze, with_workers=with_workers))
        await self._outlast_the_lease_perhaps()
        (replica.crash if self._chance.random() < 0.1 else replica.thaw)()

    async def _cut_off(self, replica):
        is_refused = self._chance.random() < 0.5
        await self._at_a_moment(replica, partial(replica.cut_off, is_refused=is_refused))
        await self._outlast_the_lease_perhaps()
        replica.reconnect()

    async def _lose_an_answer(self, replica):
        await replica.lose_an_answer()

    async def _fill_the_disk(self, replica):
        await self._at_a_moment(replica, replica.fill_the_disk)
        await self._pause(1)
        if self._chance.random() < 0.3:
            await replica.drain()
        replica.fill_the_disk(is_full=False)

    async def _kill_workers(self, replica):
        replica.kill_workers()

    async def _at_a_moment(self, replica, action):
        """Act now, or in the narrow window after the replica's next step of some kind."""
        done = asyncio.Event()

        def act():
            if not done.is_set():
                done.set()
                action()

        if moment := self._chance.choice(self._moments):
            replica.at_the_next(moment, act)
            asyncio.get_running_loop().call_later(_SPAN, act)
            await done.wait()
        act()

    async def _outlast_the_lease_perhaps(self):
        await asyncio.sleep(self._sim.lease * self._chance.choice([0.3, 0.8, 1.05, 1.5, 2, 3]))

    async def _pause(self, longest):
        await asyncio.sleep(self._chance.uniform(0, longest))
