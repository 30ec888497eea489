"""An operator, who follows and resolves calls, switches a tool and erases sessions in one scope.

Each request goes to a replica that is picked by chance, and each action is read back again and
again, so that faults come between the action and the reading.
"""

import asyncio
import random
from collections import deque
from collections.abc import Sequence
from itertools import count

from soak.deployment import OPERATED_TENANT, RETENTION
from soak.history import History, Operated, Replay, SwitchedCall
from soak.tenant import RECONNECT_TIMEOUT
from soak.tools import SHORT_TIMEOUT, Behaviour
from toolkernel import AsyncClient, Effect, ToolCall

_REMEMBERED_CALLS = 10
_PAUSE = 0.05


class Operator:
    def __init__(self, addresses: Sequence[str], history: History, seed: int) -> None:
        self.stopping = False
        self._clients = [
            AsyncClient(address, token=OPERATED_TENANT, reconnect_timeout=RECONNECT_TIMEOUT)
            for address in addresses
        ]
        self._history = history
        self._random = random.Random(seed)
        self._ids = count()
        self._recent: deque[tuple[float, ToolCall, Operated]] = deque(maxlen=_REMEMBERED_CALLS)
        self._is_disabled = False

    async def aclose(self) -> None:
        await asyncio.gather(*(client.close() for client in self._clients))

    async def run(self) -> None:
        while not self.stopping:
            await self._settle_a_call()
            sent, call, operated = self._random.choice(self._recent)
            if self._history.now() - sent < RETENTION / 2:  # A pruned call rightly runs again.
                await self._replay(call, operated)
            await self._try_the_switch()
            await asyncio.sleep(_PAUSE)

    @property
    def _client(self) -> AsyncClient:
        return self._random.choice(self._clients)

    def _call(self, tool_name: str, behaviour: Behaviour) -> ToolCall:
        id = str(next(self._ids))
        input = {"mark": f"{OPERATED_TENANT}:{id}", "script": [behaviour], "seconds": 0}
        return ToolCall.of(tool_name, input, id=id, session_id=id)

    async def _settle_a_call(self) -> None:
        call, resolution = self._call("charge", Behaviour.HANG), None
        sent = self._history.now()
        await self._client.submit(call, timeout=SHORT_TIMEOUT, wait=False)
        output = await self._output_of(call)
        result = (await self._client.submit(call, timeout=SHORT_TIMEOUT)).result
        assert result
        if result.effect is Effect.POSSIBLE:
            resolution = self._random.choice([Effect.APPLIED, Effect.NONE])
            await self._client.resolve(call.id, resolution, session_id=call.session_id)
        if is_erased := self._random.random() < 0.3:
            await self._client.delete_session(call.session_id)
        operated = Operated(call.input["mark"], result, resolution, is_erased, output)
        self._recent.append((sent, call, operated))

    async def _output_of(self, call: ToolCall) -> bytes:
        pieces = self._client.stream_output(call.id, session_id=call.session_id)
        return b"".join([piece.data async for piece in pieces])

    async def _replay(self, call: ToolCall, operated: Operated) -> None:
        reply = await self._client.submit(call, timeout=SHORT_TIMEOUT)
        stored = await self._client.get_call(call.id, session_id=call.session_id)
        output = await self._output_of(call)
        self._history.replays.append(Replay(operated, reply.result, stored.call, output))

    async def _try_the_switch(self) -> None:
        if self._random.random() < 0.3:
            self._is_disabled = not self._is_disabled
            client = self._client
            await (client.disable_tool if self._is_disabled else client.enable_tool)("fetch")
        call = self._call("fetch", Behaviour.SUCCEED)
        result = (await self._client.submit(call)).result
        assert result
        self._history.switched.append(SwitchedCall(call.input["mark"], self._is_disabled, result))
