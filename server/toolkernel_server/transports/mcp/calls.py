"""Serves one `tools/call` request.

The call belongs to the kernel, and the request only waits for it. A call with no progress token
costs one Execute. Its id is chosen before that is sent, so the Execute can be sent again, as it is
after a pause for approval, and a cancel can be sent before it.

The request's task is cancelled in the same way for four causes, which we must tell apart:

- The client sent `notifications/cancelled`. That always cancels the call.
- A 2026 client's HTTP connection closed. That is its protocol's cancel, but a proxy's timeout looks
  the same. So it spares a call with `toolkernel/idempotencyKey`, whose sender means to come back.
  An id that a client adds by itself says no such thing.
- A 2025 session or standard input ended. That cancels nothing.
- The server is shutting down. That cancels nothing.

An Execute must not outlast the client's ability to hear its answer. The kernel takes one that is
cut off for a lost caller, and only then gives the model's retry this call's result in place of a
second run.
"""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

import anyio
import mcp_types as types
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from toolkernel import KernelError, UnavailableError
from toolkernel._shared.tracing import TRACE_HEADERS, continuing
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.transports.mcp import approvals, forms, keys, repeats, tasks, waiting
from toolkernel_server.transports.mcp.access import Access
from toolkernel_server.transports.mcp.peers import Call, Peer
from toolkernel_server.transports.mcp.progress import ProgressReporter
from toolkernel_server.transports.mcp.results import protocol_error, tool_result

_log = logging.getLogger("toolkernel")

CANCELLED_BY_CLIENT = "the client cancelled the request"
_TASK_AFTER = 1.0  # A call that ends sooner is answered directly, and saves its client a poll.
_QUESTION = "approval"
_UNFINISHED = (
    call_pb2.CALL_STATE_PENDING,
    call_pb2.CALL_STATE_AWAITING_APPROVAL,
    call_pb2.CALL_STATE_RUNNING,
)
_MAY_BE_RECORDED = (
    ". The call may be recorded, and may have run or run later. The same request with the same key"
    " gets its result; a new call could repeat its effect."
)
_MAY_BE_RECORDED_WITHOUT_A_KEY = (
    ". The call may be recorded, and may have run or run later. It has no key, so sending it again"
    " makes a second call, which could repeat its effect."
)


class Questions(NamedTuple):
    """What the client's user may be asked about."""

    approvals: bool
    repeats: bool = False


class CallRequest:
    def __init__(self, access: Access, call: Call, peer: Peer, questions: Questions) -> None:
        self._access = access
        self._params = params = call.params
        self._input_json = call.input_json
        self._peer = peer
        self._is_modern = call.is_modern
        self._meta: dict[str, Any] = dict(params.meta or {})
        self._key = keys.key_in(self._meta, params.name, access)
        self._has_key = bool(self._key.id)
        if params.request_state and self._is_modern:
            self._key = self._call_asked_about(params.request_state)
        elif not self._has_key:
            self._key.id = keys.fresh_id()
        has_forms = forms.can_show(call.capabilities)
        self._may_ask = has_forms and questions.approvals and "approve" in access.caller.roles
        self._may_confirm = has_forms and questions.repeats
        self._confirmed_repeat_of: call_pb2.CallRef | None = None
        self._may_be_a_task = self._is_modern and tasks.is_declared(call.capabilities)
        self._progress = None
        if self._meta.get("progress_token") is not None:
            self._progress = ProgressReporter(peer, access, self._key)
        self._helpers: list[asyncio.Task[None]] = []

    async def serve(self, shutting_down: asyncio.Event) -> dict[str, Any]:
        # The SDK repeats a cancellation at every await, which the kernel's code does not expect.
        # In a task of its own, it is cancelled once.
        with continuing(self._trace_headers()):
            answering = asyncio.create_task(self._answer())
        try:
            endings: list[asyncio.Future[Any]] = [answering, self._peer.hung_up]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                return answering.result()
            _abandon(answering)
            # The request stays in flight, so that a later `notifications/cancelled` can name it.
            await waiting.while_in(_UNFINISHED, self._key, self._peer)
            raise MCPError(types.CONNECTION_CLOSED, "the client has hung up")
        except UnavailableError as error:
            advice = _MAY_BE_RECORDED if self._has_key else _MAY_BE_RECORDED_WITHOUT_A_KEY
            raise protocol_error(error, advice) from None
        except KernelError as error:
            raise protocol_error(error) from None
        except asyncio.CancelledError:
            _abandon(answering)
            if reason := self._reason_to_cancel(shutting_down.is_set()):
                await cancel(self._peer.latest_access, self._key, reason)
            raise
        finally:
            for helper in self._helpers:
                helper.cancel()

    def _reason_to_cancel(self, is_shutting_down: bool) -> str | None:
        if self._peer.has_cancelled:
            return CANCELLED_BY_CLIENT
        if self._peer.closes_to_cancel and not (self._meta.get(keys.OWN_KEY) or is_shutting_down):
            return "the client closed its connection"
        return None

    async def _answer(self) -> dict[str, Any]:
        if self._peer.has_cancelled:  # The cancel has overtaken its request.
            request = pb.CancelRequest(call=self._key, reason=CANCELLED_BY_CLIENT)
            await self._access.kernel.unary("Cancel", request)
        if self._progress:
            self._start_helper(self._progress.remind())
            await self._progress.pin_start()
            self._start_helper(self._progress.follow_tool())

        if self._may_confirm and (asking := await self._confirm_repeat()):
            return asking
        reply = await self._execute_until_paused()
        replayed = reply.replayed
        if approvals.is_paused(reply.call) and self._may_ask and self._is_modern:
            if self._params.request_state and replayed:  # Otherwise it answers about a repeat.
                await approvals.record_answer(self._access, self._key, self._response(_QUESTION))
                reply = await self._execute_until_paused()
            elif question := approvals.question_about(reply.call):
                return self._input_required(_QUESTION, question, approvals.FORM)
        if not reply.HasField("result"):
            if self._may_be_a_task:
                task_id = keys.handle_for(self._key, self._access)
                return {"resultType": "task", **tasks.working_task(task_id, reply.call)}
            await self._tell_of_pause(reply.call)
            del reply  # It holds a copy of the input, and the call may wait for hours.
            reply = await self._execute(pb.WAIT_RESULT)

        await self._stop_helpers()
        if self._progress and reply.call.attempt:
            await self._progress.catch_up()
        return await tool_result(self._access.kernel, reply.call, reply.result, replayed=replayed)

    async def _confirm_repeat(self) -> dict[str, Any] | None:
        """Return a result if that is the way to ask. With no yes, the kernel refuses the call."""
        if not (hold := await repeats.find_hold(self._access.kernel, self._request().call)):
            return None
        answer: object = None
        if not self._is_modern:
            with suppress(MCPError, ValidationError):
                answer = await self._peer.elicit(hold.question, repeats.FORM)
        elif self._params.request_state:
            answer = self._response(hold.name)
        else:
            return self._input_required(hold.name, hold.question, repeats.FORM)
        if repeats.is_confirmation(answer):
            self._confirmed_repeat_of = hold.earlier
        return None

    async def _execute_until_paused(self) -> pb.ExecuteResponse:
        """Wait for the result or a pause, or only briefly if the client can take a task."""
        if not self._may_be_a_task:
            return await self._execute(pb.WAIT_UNSPECIFIED)
        executing = asyncio.create_task(self._execute(pb.WAIT_UNSPECIFIED))
        try:
            await asyncio.wait([executing], timeout=_TASK_AFTER)
            if not executing.done():
                stored = await self._execute(pb.WAIT_NONE)  # It must be, before a task names it.
                if not (stored.HasField("result") or approvals.is_paused(stored.call)):
                    return stored
            return await executing
        finally:
            # Nothing tells when a client stops polling. The wait is cut off last, so that a task's
            # caller counts as lost until it has fetched the result.
            _abandon(executing)

    def _execute(self, wait: pb.Wait) -> Coroutine[Any, Any, pb.ExecuteResponse]:
        """This is no coroutine of its own, whose frame would keep the request while it waits."""
        request = self._request()
        request.wait = wait
        return self._access.kernel.unary("Execute", request)

    def _request(self) -> pb.ExecuteRequest:
        request, key = pb.ExecuteRequest(), self._key
        call = request.call
        call.id, call.session_id, call.turn = key.id, key.session_id, key.turn
        call.tool_name = self._params.name
        call.input_json = self._input_json
        if self._confirmed_repeat_of:
            call.confirmed_repeat_of.CopyFrom(self._confirmed_repeat_of)
        return request

    async def _tell_of_pause(self, call: call_pb2.ToolCall) -> None:
        if not approvals.is_paused(call):
            return
        if self._progress:
            message = approvals.status_message(call)
            await self._progress.report(message)
            self._start_helper(self._progress.retract_when_decided(message))
        asks_now = self._may_ask and not self._is_modern
        if asks_now and (question := approvals.question_about(call)):
            self._start_helper(self._ask(question))

    async def _ask(self, question: str) -> None:
        """Ask a 2025 client. If somebody else decides first, the question is withdrawn."""
        try:
            answer = await self._peer.elicit(question, approvals.FORM)
            await approvals.record_answer(self._peer.latest_access, self._key, answer)
        except (MCPError, ValidationError):
            pass  # A client that cannot answer has dismissed the question.
        except KernelError as error:
            _log.warning("the decision on the call %r was not recorded: %s", self._key.id, error)

    def _input_required(self, name: str, question: str, form: dict[str, Any]) -> dict[str, Any]:
        return forms.input_required(name, question, form, keys.handle_for(self._key, self._access))

    def _response(self, name: str) -> object:
        return (self._params.input_responses or {}).get(name)

    def _call_asked_about(self, request_state: str) -> call_pb2.CallRef:
        """A request that answers our question goes on with the call that we asked about."""
        key = keys.key_of_handle(request_state, self._access)
        if key is None or (self._has_key and key != self._key):
            message = "requestState was not given to this credential for this call"
            raise MCPError(types.INVALID_PARAMS, message)
        return key

    def _trace_headers(self) -> dict[str, str]:
        meta = self._meta
        return {name: meta[name] for name in TRACE_HEADERS if isinstance(meta.get(name), str)}

    def _start_helper(self, work: Coroutine[Any, Any, None]) -> None:
        self._helpers.append(asyncio.create_task(work))

    async def _stop_helpers(self) -> None:
        for helper in self._helpers:
            helper.cancel()
        if self._helpers:
            await asyncio.wait(self._helpers)


def _abandon(task: asyncio.Task[Any]) -> None:
    """It may fail before the cancel reaches it, and nobody is left to hear of that."""
    task.cancel()
    task.add_done_callback(lambda _: task.cancelled() or task.exception())


async def cancel(access: Access, key: call_pb2.CallRef, reason: str) -> None:
    """Cancel a call for a client that gets no answer, even if the handler is being cancelled."""
    try:
        with anyio.CancelScope(shield=True):
            await access.kernel.unary("Cancel", pb.CancelRequest(call=key, reason=reason))
    except KernelError as error:
        _log.warning("the cancel of the call %r was not recorded: %s", key.id, error)
