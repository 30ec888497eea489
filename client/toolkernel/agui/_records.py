"""What the kernel's store holds of a run."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from toolkernel import Refusal, RefusedError, ToolCall
from toolkernel._client import views
from toolkernel._client.call_rpcs import Operations

_Name = Literal["input", "answers", "outcome"]


class RunRecords:
    """Each record is a model view of the thread, so the first one that is written stands."""

    def __init__(self, kernel: Operations, thread_id: str, run_id: str) -> None:
        self._kernel = kernel
        self._thread_id = thread_id
        self._run_id = run_id

    async def read(self, name: _Name) -> dict[str, Any] | None:
        for view in await self._kernel.list_model_views(self._thread_id, part=self._part(name)):
            value: dict[str, Any] = json.loads(await self._kernel.read_artifact(view.artifact))
            return value
        return None

    async def write_once(self, name: _Name, value: dict[str, Any]) -> dict[str, Any]:
        """Store a value unless the run already has one, and return the stored value."""
        request = views.request(value, self._thread_id, 0, self._part(name))
        try:
            await self._kernel._requester.unary("RecordModelView", request)
        except RefusedError as error:
            if (
                error.code is Refusal.ALREADY_EXISTS
                and (first := await self.read(name)) is not None
            ):
                return first
            raise
        return value

    def _part(self, name: _Name) -> str:
        return f"ag-ui/{name}/{self._run_id}"


def reservation_of(calls: Sequence[ToolCall], digest: str) -> dict[str, Any]:
    """Return a run's record `input`. Its calls are in `turn`, unless `other_turns` names them."""
    turn = calls[-1].turn if calls else 0
    others = {call.id: call.turn for call in calls if call.turn != turn}
    ids = [call.id for call in calls]
    return {"digest": digest, "ids": ids, "turn": turn, "other_turns": others}


def turns_by_id(reservation: dict[str, Any]) -> dict[str, int]:
    others = reservation.get("other_turns", {})
    return {id: others.get(id, reservation["turn"]) for id in reservation.get("ids", ())}


async def find_call(kernel: Operations, call: ToolCall) -> ToolCall | None:
    """Return the call that is recorded under this call's key."""
    try:
        return (await kernel.get_call(call.id, session_id=call.session_id, turn=call.turn)).call
    except RefusedError as error:
        if error.code is not Refusal.NOT_FOUND:
            raise
        return None
