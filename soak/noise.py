"""The noisy tenant. Each load is a small version of one that could hurt the other tenants.

Most requests are within the documented limits, so the server must take them and answer them. It may
fail any of their calls or runs. Some loads go round our client, and may be refused.
The checker for Isolated looks at the other tenants meanwhile.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import grpc

from benchmarks import dense
from benchmarks.erasing import erase_at_once
from soak.deployment import MAX_UNFINISHED_CALLS, NOISY_TENANT
from soak.tenant import RECONNECT_TIMEOUT
from toolkernel import AsyncClient, EventSink, ToolCall
from toolkernel.v1 import kernel_pb2 as pb

_MB = 10**6
_METADATA = (("authorization", f"Bearer {NOISY_TENANT}"),)
_RAW_TIMEOUT = 30.0

Load = Callable[[AsyncClient], Awaitable[None]]


class NoisyTenant:
    def __init__(self, addresses: Sequence[str], seed: int) -> None:
        self.clients = [
            AsyncClient(address, token=NOISY_TENANT, reconnect_timeout=RECONNECT_TIMEOUT)
            for address in addresses
        ]
        self._addresses = dict(zip(self.clients, addresses, strict=True))
        self.loads: list[Load] = [
            self._repeated_output,
            self._growing_string,
            self._slow_expressions,
            self._masking,
            self._cancelled_masking,
            self._erasures,
            self._large_waiting_calls,
            self._large_outputs,
            self._plans_at_the_limit,
            self._dense_structs,
            self._countless_fields,
            self._unread_replies,
            self._open_requests,
        ]
        self._random = random.Random(seed)
        self._turns = count(1)

    async def aclose(self) -> None:
        await asyncio.gather(*(client.close() for client in self.clients))

    async def send(self, load: Load) -> None:
        await load(self._random.choice(self.clients))

    async def send_to_each_replica(self, load: Load) -> None:
        for client in self.clients:
            await load(client)

    async def _repeated_output(self, client: AsyncClient) -> None:
        arguments = {f"copy{number}": "outputs.big" for number in range(20)}
        tasks = [
            {"id": "big", "tool_name": "produce", "input": {"size": _MB}},
            {"id": "copies", "tool_name": "swallow", "input_from": arguments},
        ]
        await client.plans.run({"tasks": tasks, "edges": [{"source": "big", "target": "copies"}]})

    async def _growing_string(self, client: AsyncClient) -> None:
        grow = '.replace("a", "aaaaaaaaaa")' * 8
        await _evaluate(client, f'string(size("a"{grow}))', {})

    async def _slow_expressions(self, client: AsyncClient) -> None:
        facts = {"items": list(range(200)), "text": "a" * 50_000}
        slow = 'string(context.items.all(each, context.text.replace("a", "b") != ""))'
        await asyncio.gather(*(_evaluate(client, slow, facts) for _ in range(12)))

    async def _masking(self, client: AsyncClient) -> None:
        input = {"hidden": "h" * 200_000, "shown": "s" * 200_000 + "…"}
        await client.execute("swallow", input, sink=EventSink())  # A sink opens a watcher.
        await client.execute("produce", {"size": 4 * _MB}, secrets={"token": "noisy-token"})

    async def _cancelled_masking(self, client: AsyncClient) -> None:
        """Each watch has the input masked on a thread, and goes away meanwhile."""
        call = (await client.submit(ToolCall.of("swallow", {"hidden": "h" * 500_000}))).call
        request = pb.WatchEventsRequest(after_sequence=0, call={"id": call.id}).SerializeToString()
        async with grpc.aio.insecure_channel(self._addresses[client]) as channel:
            for _ in range(10):
                watch = _start(channel, "WatchEvents", request)
                await asyncio.sleep(0.01)
                watch.cancel()

    async def _erasures(self, client: AsyncClient) -> None:
        await erase_at_once(client, 2 * _MB)

    async def _large_waiting_calls(self, client: AsyncClient) -> None:
        turn = next(self._turns)
        try:
            for _ in range(4):
                await _queue(client, turn, 4, {"padding": "p" * _MB})
        finally:
            await client.cancel(session_id="queue", turn=turn)

    async def _large_outputs(self, client: AsyncClient) -> None:
        await asyncio.gather(*(client.execute("produce", {"size": 8 * _MB}) for _ in range(3)))

    async def _plans_at_the_limit(self, client: AsyncClient) -> None:
        turn = next(self._turns)
        plan = {"tasks": [{"id": str(number), "tool_name": "swallow"} for number in range(10)]}

        async def make_room() -> None:
            await asyncio.sleep(0.3)
            await client.cancel(session_id="queue", turn=turn)

        await _queue(client, turn, MAX_UNFINISHED_CALLS, {})
        await asyncio.gather(make_room(), *(client.plans.run(plan) for _ in range(8)))

    async def _dense_structs(self, client: AsyncClient) -> None:
        await self._send_raw(
            client, "ExecuteBatch", [dense.batch_of_empty_lists(4, 40_000, "swallow")]
        )

    async def _countless_fields(self, client: AsyncClient) -> None:
        batches = [dense.batch_of_tiny_calls(_MB), dense.batch_with_metadata_keys(150_000)]
        await self._send_raw(client, "ExecuteBatch", batches)

    async def _unread_replies(self, client: AsyncClient) -> None:
        request = pb.WatchEventsRequest(kinds=["EVENT_KIND_TOOL_COMPLETED"]).SerializeToString()
        async with grpc.aio.insecure_channel(
            self._addresses[client], dense.NO_READ_AHEAD
        ) as channel:
            watches = [_start(channel, "WatchEvents", request) for _ in range(60)]
            await asyncio.gather(*(each.read() for each in watches), return_exceptions=True)
            await client.execute("produce", {"size": 200_000})
            await asyncio.sleep(0.3)

    async def _open_requests(self, client: AsyncClient) -> None:
        await self._send_raw(client, "ListTools", [b""] * 200)

    async def _send_raw(self, client: AsyncClient, method: str, requests: Sequence[bytes]) -> None:
        """Send them all at once to the client's replica, which a fault may strike meanwhile."""

        async def send(request: bytes) -> None:
            with suppress(grpc.aio.AioRpcError):
                async for _ in _start(channel, method, request):
                    pass

        async with grpc.aio.insecure_channel(self._addresses[client]) as channel:
            await asyncio.gather(*map(send, requests))


def _start(channel: grpc.aio.Channel, method: str, request: bytes) -> Any:
    rpc: Any = channel.unary_stream(f"/toolkernel.v1.KernelService/{method}")
    return rpc(request, metadata=_METADATA, timeout=_RAW_TIMEOUT)


async def _evaluate(client: AsyncClient, expression: str, facts: Mapping[str, Any]) -> None:
    task = {"id": "evaluate", "tool_name": "swallow", "input_from": {"shown": expression}}
    await client.plans.run({"tasks": [task]}, facts=facts)


async def _queue(client: AsyncClient, turn: int, number: int, input: Mapping[str, str]) -> None:
    call = ToolCall.of("wait_in_line", input, session_id="queue", turn=turn)
    await client.submit_batch([call] * number, wait=False)
