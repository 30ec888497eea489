"""Turns a run's resume entries into decisions on the calls that asked for approval.

An interrupt's id is its call's id. An entry counts only if its call had asked before the run first
arrived, and that choice is stored. Otherwise a run could pause a new call, and the same request,
sent again, would approve it although nobody had seen it.
"""

import logging
from collections.abc import Sequence
from typing import Any

from ag_ui import core

from toolkernel import CallState, Decision, Refusal, RefusedError, ToolCall
from toolkernel._client.call_rpcs import Operations
from toolkernel.agui._errors import BadRunError
from toolkernel.agui._records import RunRecords
from toolkernel.v1.kernel_pb2 import DecideRequest

_log = logging.getLogger("toolkernel")

_NO_SUCH_INTERRUPT = ("BAD_RESUME", "There is no such interrupt to answer here.")


class Resume:
    def __init__(
        self,
        run: core.RunAgentInput,
        calls: Sequence[ToolCall],
        kernel: Operations,
        approver: Operations | None,
    ) -> None:
        self._run = run
        self._entries = run.resume or []
        self._calls = {call.id: call for call in calls}
        self._kernel = kernel
        self._approver = approver
        self._records = RunRecords(kernel, run.thread_id, run.run_id)

    async def check(self) -> None:
        """Refuse entries that this approver may not give, or that the kernel cannot carry out."""
        if not self._entries:
            return
        await self._check_role()
        for entry in self._entries:
            places = _payload(entry), entry.model_extra or {}
            is_edited = _approves(entry) and any(p.get("editedArgs") is not None for p in places)
            if is_edited and entry.interrupt_id in self._calls:
                raise BadRunError(
                    "BAD_RESUME",
                    "An approval is for the call's exact input, so editedArgs is refused. "
                    "Deny the call, and make a new one with the edited arguments.",
                )

    async def answers(self) -> list[core.ResumeEntry]:
        """Return the entries that answer this run's calls. The run must be reserved."""
        if not self._entries:
            return []
        if (stored := await self._records.read("answers")) is None:
            named = dict.fromkeys(entry.interrupt_id for entry in self._entries)
            ids = [id for id in named if await self._is_interrupt(id)]
            if ignored := sorted(named.keys() - ids):
                message = (
                    "the AG-UI run %.80r answers unknown interrupts, which are ignored: %.200r"
                )
                _log.warning(message, self._run.run_id, ignored)
            stored = await self._records.write_once("answers", {"ids": ids})
        counted = set(stored["ids"])
        return [entry for entry in self._entries if entry.interrupt_id in counted]

    async def apply(self, entry: core.ResumeEntry, actor: str) -> None:
        assert self._approver
        call = self._calls[entry.interrupt_id]
        key: dict[str, Any] = {"session_id": call.session_id, "turn": call.turn}
        if entry.status == "cancelled":
            await self._kernel.cancel(call.id, reason="nobody answered the question", **key)
            return
        decision = Decision.APPROVE if _approves(entry) else Decision.DENY
        reason = str(_payload(entry).get("reason") or "")
        try:
            await self._approver.decide(call.id, decision, reason=reason, actor=actor, **key)
        except RefusedError as error:  # If it is too late, the call's result will say so.
            if error.code is not Refusal.FAILED_PRECONDITION:
                raise

    async def _check_role(self) -> None:
        """An interrupt is abandoned with Cancel, which would not itself ask for `approve`.

        The server checks the role before the request, so an empty Decide tests only the role.
        """
        if not self._approver:
            raise BadRunError(*_NO_SUCH_INTERRUPT)
        try:
            await self._approver._requester.unary("Decide", DecideRequest())
        except RefusedError as error:
            if error.code is not Refusal.INVALID_ARGUMENT:
                raise

    async def _is_interrupt(self, id: str) -> bool:
        """Return whether this run's call of that id has asked. Raise if ignoring it is unsafe."""
        if not id or not self._run.thread_id:  # An empty filter would match every call.
            return False
        page = await self._kernel.list_calls(
            session_id=self._run.thread_id, call_id=id, page_size=1000
        )
        asked = [each for each in page.calls if each.approval]
        call = self._calls.get(id)
        if call and any(each.turn == call.turn for each in asked):
            return True
        if any(each.state is CallState.AWAITING_APPROVAL for each in asked):
            # The run would end as a success while the interrupt stayed open.
            message = "A resume must carry the interrupted call in the assistant's last reply."
            raise BadRunError("BAD_RESUME", message)
        if call and not asked:  # The call would run even if the answer was no.
            raise BadRunError(*_NO_SUCH_INTERRUPT)
        return False


def _payload(entry: core.ResumeEntry) -> dict[str, Any]:
    return entry.payload if isinstance(entry.payload, dict) else {}


def _approves(entry: core.ResumeEntry) -> bool:
    """A resolved entry says only that the person answered. Anything but a plain yes is a no."""
    return entry.status == "resolved" and _payload(entry).get("approved") is True
