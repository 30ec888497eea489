"""Clients that execute, send again, cancel and watch, and write down what they were told."""

import asyncio
import random
from collections.abc import Iterator, Sequence
from itertools import count

from soak.history import History
from soak.replicas import TENANTS, Replica, is_running
from toolkernel import AsyncClient, Event, ToolCall

_PATIENCE = 120.0
_TOOLS = {"charge": 700, "fetch": 200, "charge_in_process": 99, "stubborn": 1}


class Workload:
    def __init__(self, replicas: Sequence[Replica], history: History) -> None:
        self.stopping = False
        self._history = history
        self._clients = {
            tenant: [
                AsyncClient(r.address, token=tenant, reconnect_timeout=_PATIENCE) for r in replicas
            ]
            for tenant in TENANTS
        }
        self._ids: dict[str, Iterator[int]] = {
            tenant: count() for tenant in TENANTS
        }  # They overlap.

    async def lane(self, seed: str) -> None:
        chance = random.Random(seed)
        while not self.stopping:
            tenant = chance.choice(TENANTS)
            calls = [self._call(tenant, chance) for _ in range(chance.choice([1, 1, 4, 32]))]
            first, second = (chance.choice(self._clients[tenant]) for _ in range(2))
            order = chance.choice([0, 0, 4])
            steps = [self._send(first, calls, order)]
            if chance.random() < 0.2:
                steps.append(self._send(second, calls, order))
            if chance.random() < 0.2:
                steps.append(self._cancel(second, chance.choice(calls), chance.uniform(0, 0.05)))
            await asyncio.gather(*steps)
            if chance.random() < 0.1:
                await self._send(second, calls, order)

    async def watch(self, tenant: str) -> None:
        seen = self._history.watched[tenant] = []
        async for event in self._clients[tenant][-1].watch(after_sequence=0):
            seen.append(event)

    async def read_back(self, tenant: str) -> list[Event]:
        events = self._clients[tenant][0].watch(after_sequence=0, stop_at_end=True)
        return [event async for event in events]

    async def close(self) -> None:
        await asyncio.gather(*(c.close() for clients in self._clients.values() for c in clients))

    def _call(self, tenant: str, chance: random.Random) -> ToolCall:
        id = str(next(self._ids[tenant]))
        [tool_name] = chance.choices(list(_TOOLS), list(_TOOLS.values()))
        self._history.sent[mark := f"{tenant}:{id}"] = tool_name
        input = {"mark": mark, "seconds": chance.choice([0, 0, 0, 0.002, 0.02])}
        return ToolCall.of(tool_name, input, id=id, session_id="soak")

    async def _send(self, client: AsyncClient, calls: list[ToolCall], order: int) -> None:
        if len(calls) == 1:
            replies = [await client.submit(calls[0])]
        else:
            replies = await client.submit_batch(calls, max_concurrency=order)
        for call, reply in zip(calls, replies, strict=True):
            assert reply.result
            self._history.answers.append((mark := call.input["mark"], reply.result))
            if call.tool_name == "stubborn" and reply.result.is_timeout:
                pids = [pid for each, pid in self._history.effects if each == mark]
                self._history.survivors += filter(is_running, pids)

    async def _cancel(self, client: AsyncClient, call: ToolCall, delay: float) -> None:
        await asyncio.sleep(delay)
        if await client.cancel(call.id, session_id=call.session_id):
            self._history.reached_by_cancel.add(call.input["mark"])
