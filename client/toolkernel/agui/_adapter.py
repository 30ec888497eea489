"""Keeps AG-UI runs in the kernel's store, so that any instance of the host can serve them.

A run is reserved with a digest of its input and the keys of the calls that the kernel is to run.
Its resume entries are then applied, its calls are sent as one batch, and the state in which each
call stood at the end is stored. Every step is safe to repeat, so the same request again, after a
crash at any point, goes through the same steps and gets the same ending.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ag_ui import core

from toolkernel import (
    AsyncClient,
    CallState,
    ExecutionContext,
    KernelError,
    Refusal,
    RefusedError,
    ToolCall,
)
from toolkernel._client.call_rpcs import Operations
from toolkernel._client.requester import Requester
from toolkernel._shared.rpc.drivers import AsyncioDriver
from toolkernel.agui import _events, _input
from toolkernel.agui._errors import BadRunError
from toolkernel.agui._records import RunRecords, find_call, reservation_of, turns_by_id
from toolkernel.agui._resume import Resume
from toolkernel.v1.call_pb2 import CallRef
from toolkernel.v1.kernel_pb2 import CancelRequest

_log = logging.getLogger("toolkernel")

_SEND_AGAIN = (
    "The run could not be finished, and its calls may have run. "
    "Send it again, with a current credential, to get its ending."
)
_CANCELLED_EARLY = {"cancelled": True}

# The event loop holds tasks weakly, and a run may outlive its adapter.
_running: set[asyncio.Task[Any]] = set()


class _NonCancellingDriver(AsyncioDriver):
    """A host that shuts down cancels its tasks, and that must not cancel their calls."""

    interruptions: tuple[type[BaseException], ...] = ()


class Adapter:
    """`kernel`'s credential gives the scope. `approver` holds the host's own, for that scope."""

    def __init__(
        self,
        kernel: AsyncClient,
        *,
        approver: AsyncClient | None = None,
        _run_long_step: Callable[[Callable[[], str]], Awaitable[str]] = asyncio.to_thread,
    ) -> None:
        driver = _NonCancellingDriver(kernel._transport)
        self._kernel = Operations(Requester(driver, kernel._requester._reconnect_timeout))
        self._approver = approver
        self._run_long_step = _run_long_step

    async def run(
        self,
        input: core.RunAgentInput,
        *,
        actor: str = "",
        max_concurrency: int = 0,
        context: ExecutionContext | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> AsyncIterator[core.BaseEvent]:
        """Run the unanswered calls since the user's last message. Hanging up cancels nothing.

        Calls to `input.tools` are left to the front end. `actor` is the person whose decisions
        `input.resume` holds.
        """
        if fault := _input.version_fault(input.protocol_version):
            yield core.RunErrorEvent(message=fault, code="UNSUPPORTED_VERSION")
            return
        _input.warn_of_additions(input)
        options = {"max_concurrency": max_concurrency, "context": context, "secrets": secrets}
        # The work has its own task, so that a hang-up cannot leave a resume half applied.
        _running.add(work := asyncio.create_task(self._last_events(input, actor, options)))
        work.add_done_callback(_running.discard)
        started = _events.started(input)
        del input  # Its history may be large, and its calls may take long.
        yield started
        for event in await asyncio.shield(work):
            yield event

    async def cancel(self, thread_id: str, run_id: str) -> None:
        """Cancel a run's calls. A run that has yet to arrive ends as cancelled when it does."""
        records = RunRecords(self._kernel, thread_id, run_id)
        reserved = await records.write_once("input", _CANCELLED_EARLY)
        await self._cancel(thread_id, reserved)

    async def _cancel(self, thread_id: str, reservation: dict[str, Any]) -> None:
        turns = turns_by_id(reservation)
        refs = [CallRef(id=id, session_id=thread_id, turn=turn) for id, turn in turns.items()]
        if refs:
            await self._kernel._requester.unary(
                "Cancel", CancelRequest(calls=refs, reason="the run was cancelled")
            )

    async def _last_events(
        self, run: core.RunAgentInput, actor: str, options: dict[str, Any]
    ) -> list[core.BaseEvent]:
        try:
            digest = await self._run_long_step(partial(_input.digest, run))
            unanswered = _input.unanswered_calls(run)
            run = run.model_copy(update={"messages": [], "context": None, "forwarded_props": None})
            return await self._execute(run, digest, unanswered, actor, options)
        except BadRunError as error:
            code, message = error.args
        except (KernelError, ValueError) as error:
            _log.warning("the AG-UI run %.80r failed: %s", run.run_id, error)
            code = error.code.name if isinstance(error, RefusedError) else "UNAVAILABLE"
            message = "The run could not be carried out."
            if code in (Refusal.INVALID_ARGUMENT, Refusal.ALREADY_EXISTS):  # The input is at fault.
                message = f"The run could not be carried out: {error}."
            elif code in ("UNAVAILABLE", Refusal.UNAUTHENTICATED):  # A JWT may have expired in it.
                message = _SEND_AGAIN
        return [core.RunErrorEvent(message=message, code=code)]

    async def _execute(
        self,
        run: core.RunAgentInput,
        digest: str,
        unanswered: _input.Unanswered,
        actor: str,
        options: dict[str, Any],
    ) -> list[core.BaseEvent]:
        asked = await self._latest_of_each_id(unanswered.calls)
        front_end = {tool.name for tool in run.tools or ()}
        # A call that the kernel has recorded stays with it. Otherwise the front end could carry it
        # out too, or a user's message could leave its interrupt with no way to be answered.
        to_run = [
            call
            for call in asked
            if not (unanswered.is_overtaken or call.tool_name in front_end)
            or await find_call(self._kernel, call)
        ]
        resume = Resume(run, asked, self._kernel, self._approver)
        await resume.check()

        records = RunRecords(self._kernel, run.thread_id, run.run_id)
        wanted = reservation_of(to_run, digest)
        reserved = await records.write_once("input", wanted)
        if reserved == _CANCELLED_EARLY:
            await self._cancel(run.thread_id, wanted)
            return [_events.finished(run, core.RunFinishedCancelledOutcome())]
        if reserved.get("digest") != digest:
            raise BadRunError("RUN_CONFLICT", "This run id was used with another input.")
        ours = turns_by_id(reserved)
        calls = [call for call in asked if call.id in ours]
        left = [call.id for call in asked if call.tool_name in front_end and call.id not in ours]

        if answers := await resume.answers():
            # Attaching proves that each decision is for the input that the person saw.
            await self._kernel.submit_batch(calls, wait=False, **options)
            for entry in answers:
                await resume.apply(entry, actor)
        replies = await self._kernel.submit_batch(calls, through_approvals=False, **options)
        seen = {reply.call.id: reply.call.state for reply in replies}
        stood = await records.write_once("outcome", seen)
        ending = _events.ending(
            run,
            replies,
            {id: CallState(state) for id, state in stood.items()},
            abandoned={entry.interrupt_id for entry in answers if entry.status == "cancelled"},
            left_to_front_end=[] if unanswered.is_overtaken else left,
        )
        return list(ending)

    async def _latest_of_each_id(self, calls: Sequence[ToolCall]) -> list[ToolCall]:
        """Results and interrupts name a call by its id alone, so a run has one call for each id.

        An earlier call of that id may be passed over only if another run has dealt with it.
        """
        latest = {call.id: call for call in calls}
        for call in calls:
            later = latest[call.id]
            if call is later:
                continue
            if call.turn == later.turn or not await find_call(self._kernel, call):
                message = f"Two unanswered tool calls have the id {call.id[:80]!r}."
                raise BadRunError("INVALID_ARGUMENT", message)
        return [call for call in calls if call is latest[call.id]]
