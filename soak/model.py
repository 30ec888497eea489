"""A model that never resends a call. It calls again under a new id until its order goes through.

It does so after any failure, after it has lost its connection, and after it has been killed in
mid-call with nothing saved. Each call takes the next turn, and so the next entry of the script.

A replica cannot know of a caller's loss that another has yet to record. So after a call without an
answer, the model goes to another replica only once the first has caught up or has stopped serving.
"""

import asyncio
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from soak.history import Finding, History, Review, Sent, Try
from soak.tools import Behaviour as Does
from soak.tools import own_mark
from toolkernel import AsyncClient, Effect, Refusal, RefusedError, ToolCall, UnavailableError
from toolkernel._shared import wire
from toolkernel.v1 import kernel_pb2 as pb

_MOST_TRIES = 4
_TIMEOUT = 0.4
_POLL_EVERY = 0.3
_BEHAVIOURS = (*[Does.SUCCEED] * 4, Does.HANG, Does.HANG, Does.RAISE, Does.LATE, Does.DECLINE)


@dataclass
class _Order:
    mark: str
    tool_name: str
    script: list[Does]
    timeout: float
    chance_of_a_kill: float
    turns: Iterator[int] = field(default_factory=lambda: count(1))


class Model:
    def __init__(
        self,
        clients: Sequence[AsyncClient],
        history: History,
        chance: random.Random,
        has_acted: Callable[[str], bool],
    ) -> None:
        """Each replica has a client. The operator asks `has_acted` for the truth about a mark."""
        self._clients = clients
        self._history = history
        self._random = chance
        self._has_acted = has_acted

    async def order(self, mark: str, tool_name: str) -> None:
        """Order something in three sessions at once if the tool has a business key, else in one.

        There, the model may order it again on purpose once it has gone through.
        """
        pick, traits = self._random.choice, self._history.tools[tool_name]
        script = [pick(_BEHAVIOURS), pick(_BEHAVIOURS), Does.SUCCEED]
        order = _Order(mark, tool_name, script, traits.timeout or _TIMEOUT, pick([0, 0.4, 0.7]))
        seconds = pick([0.3, 0.9, 1.6] if traits.is_reconciled else [0.02, 0.3, 0.3])
        sessions = {mark: seconds}
        if traits.is_unique:
            sessions |= {f"{mark}b": seconds, f"{mark}c": pick([seconds, seconds / 2])}
            await asyncio.gather(*(self._insist(order, *each) for each in sessions.items()))
        elif await self._insist(order, mark, seconds) and self._random.random() < 0.5:
            await self._insist(order, mark, seconds)
        await self._review(order, list(sessions))

    @property
    def _client(self) -> AsyncClient:
        return self._random.choice(self._clients)

    async def _insist(self, order: _Order, session_id: str, seconds: float) -> bool:
        """Pursue one intent, and return whether the model was told that the work is done."""
        history, client = self._history, self._client
        tries: list[Try] = []
        history.orders.setdefault(order.mark, []).append(tries)
        input = {"mark": order.mark, "script": order.script, "seconds": seconds}
        for left in reversed(range(self._random.randint(2, _MOST_TRIES))):
            mark = own_mark(order.mark, turn := next(order.turns))
            id = mark.partition(":")[2]
            call = ToolCall.of(order.tool_name, input, id=id, session_id=session_id, turn=turn)
            history.sent[mark] = Sent(order.tool_name, timeout=order.timeout, order=order.mark)
            tries.append(this := Try(mark))
            try:
                this.effect = await self._send(client, order, call, mark)
            except TimeoutError:
                if left and self._random.random() < 0.5:
                    continue  # It is back at once, on the same replica.
                await _catch_up(client, call)
            except UnavailableError:
                impatient = AsyncClient(reconnect_timeout=0, _transport=client._transport)
                with suppress(UnavailableError):
                    await _catch_up(impatient, call)
            for each in tries:
                each.noticed = min(each.noticed, history.now())
            if this.effect is Effect.APPLIED:
                return True
            if self._random.random() < 0.3:
                await self._call_the_operator(order, session_id)
            client = self._client
            if not this.effect:
                await client.list_calls(session_id=session_id)  # This waits for it to be up.
        return False

    async def _send(self, client: AsyncClient, order: _Order, call: ToolCall, mark: str) -> Effect:
        """Send one request. A kill drops it without the cancel that the client would send."""
        request = pb.ExecuteRequest(wait=pb.WAIT_RESULT)
        wire.write_call(request.call, call)
        wire.write_seconds(request.timeout, order.timeout)
        is_killed = self._random.random() < order.chance_of_a_kill
        life = self._random.uniform(0, self._random.choice([0.03, order.timeout]))
        async with asyncio.timeout(life if is_killed else None):
            response = await client._transport.unary("Execute", request)
        self._history.answers.append((mark, result := wire.read_result(response.result)))
        return result.effect

    async def _call_the_operator(self, order: _Order, session_id: str) -> None:
        """The operator allows a request that is on its way the time to land."""
        for call in (await self._client.list_calls(session_id=session_id, unresolved=True)).calls:
            if not self._has_acted(mark := own_mark(order.mark, call.turn)):
                await asyncio.sleep(order.timeout)
            effect, output = (
                (Effect.APPLIED, mark) if self._has_acted(mark) else (Effect.NONE, None)
            )
            finding = self._history.findings[mark] = Finding(effect)
            try:
                await self._client.resolve(
                    call.id, effect, session_id=session_id, turn=call.turn, output=output
                )
            except RefusedError as error:
                if error.code is not Refusal.FAILED_PRECONDITION:  # A repeat may have settled it.
                    raise
            finding.answered = self._history.now()

    async def _review(self, order: _Order, sessions: Sequence[str]) -> None:
        """Wait for the abandoned calls to end, and note how each call is listed."""
        client = self._client
        while True:
            pages = [await client.list_calls(session_id=each) for each in sessions]
            calls = [call for page in pages for call in page.calls]
            if all(call.finished_at for call in calls):
                break
            await asyncio.sleep(_POLL_EVERY)
        pages = [await client.list_calls(session_id=each, unresolved=True) for each in sessions]
        unresolved = {call.id for page in pages for call in page.calls}
        for call in calls:
            if found := call.resolution:  # A listing leaves out its output.
                stored = await client.get_call(
                    call.id, session_id=call.session_id, turn=call.turn, peek=True
                )
                found = stored.call.resolution
            self._history.reviews[own_mark(order.mark, call.turn)] = Review(
                found, call.id in unresolved
            )


async def _catch_up(client: AsyncClient, call: ToolCall) -> None:
    """A preview waits for the losses that its replica has heard of. The first may be too early."""
    for _ in range(2):
        await client.preview(call)
