"""The operations that run and cancel calls. `dispatch` has checked the caller's role."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

from google.rpc import code_pb2

from toolkernel import UnavailableError
from toolkernel._shared.wire import write_seconds
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.api import requests
from toolkernel_server.api.packing import packed, with_call
from toolkernel_server.api.quotas import Quotas
from toolkernel_server.api.rpcs import OPERATIONS
from toolkernel_server.api.status import Status, describe
from toolkernel_server.api.visibility import shown_to
from toolkernel_server.calls import wording
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.records import CallRecord, CallView, reply_size
from toolkernel_server.calls.request import CallKey, Request
from toolkernel_server.calls.status import Status as CallStatus
from toolkernel_server.calls.submissions import Submission
from toolkernel_server.errors import invalid
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.kernel.reservation import Receipt, keep_offering_secrets
from toolkernel_server.kernel.scheduling.arrivals import Arrivals
from toolkernel_server.units import MIB

_log = logging.getLogger("toolkernel")

# Clients fill an ExecuteEach without asking, so its limits cannot be configured.
_MAX_REQUESTS, _MAX_BYTES = 256, MIB


class ExecuteService:
    """Its methods drop each request once it is recorded, because the call may wait for long."""

    def __init__(self, kernel: Kernel, quotas: Quotas) -> None:
        self._kernel = kernel
        self._quotas = quotas
        self._arrivals = Arrivals(kernel.world)

    async def Execute(self, caller: Caller, request: pb.ExecuteRequest) -> pb.ExecuteResponse:
        wait, submitting = request.wait, self._submit(caller, requests.single(request))
        del request
        [receipt] = await submitting
        response = pb.ExecuteResponse(replayed=receipt.replayed)
        if wait == pb.WAIT_NONE:
            record = await self._kernel.current(receipt)
        else:
            status, kept = receipt.record.status, _request_to_keep(receipt)
            offer = keep_offering_secrets([receipt])
            del receipt
            try:
                status = await self._kernel.waiting.for_one(status, wait == pb.WAIT_RESULT)
                if self._quotas.has_a_crowd_waiting(caller.scope):
                    await self._kernel.pacer.wait_if_crowded(caller.scope)
                record = await self._kernel.with_request(status, kept)
            except asyncio.CancelledError:
                self._kernel.presence.lose(_own_keys(caller, [status]))
                raise
            except UnavailableError:
                await self._kernel.presence.turn_away(_own_keys(caller, [status]))
                raise
            finally:
                if offer:
                    offer.cancel()
        if record.status.caller_lost_at and caller.has_made(record.status):
            await self._kernel.presence.deliver([record.status])
        return with_call(response, await self._for_the_model(caller, record))

    async def ExecuteEach(
        self, caller: Caller, request: pb.ExecuteEachRequest
    ) -> AsyncGenerator[pb.ExecuteEachResponse, None]:
        if len(request.requests) > _MAX_REQUESTS or request.ByteSize() > _MAX_BYTES:
            raise invalid(
                f"ExecuteEach takes at most {_MAX_REQUESTS} requests and {_MAX_BYTES:,} bytes; "
                "send fewer, and send a large one to Execute"
            )
        ready: list[pb.EachAnswer] = []
        changed, unread = asyncio.Event(), self._quotas.unread

        async def answer(index: int, each: pb.EachRequest) -> None:
            trace = {"traceparent": each.traceparent, "tracestate": each.tracestate}
            try:
                OPERATIONS["Execute"].check_limits(each.request, self._kernel.limits)
                answering = self.Execute(caller.in_trace(trace), each.request)
                del each
                ready.append(pb.EachAnswer(index=index, response=await answering))
            except Exception as error:
                ready.append(pb.EachAnswer(index=index, error=_error_message(describe(error))))
            changed.set()

        tasks = [asyncio.create_task(answer(*each)) for each in enumerate(request.requests)]
        unanswered = len(tasks)
        del request
        try:
            while unanswered:
                await changed.wait()
                changed.clear()
                answers, ready[:] = ready[:], ()
                unanswered -= len(answers)
                parts = list(packed(answers))
                # The transport counts the message that it is sending, but not those behind it.
                behind = sum([each.ByteSize() for part in parts[1:] for each in part])
                with unread.holding(caller.scope, behind):
                    for part in parts:
                        yield pb.ExecuteEachResponse(answers=part)
                del answers, parts, part
        finally:
            for task in tasks:
                task.cancel()

    async def ExecuteBatch(
        self, caller: Caller, request: pb.ExecuteBatchRequest
    ) -> AsyncGenerator[pb.ExecuteBatchResponse, None]:
        wait, submitting = request.wait, self._submit(caller, requests.batch(request))
        del request
        receipts = await submitting
        replayed = [receipt.replayed for receipt in receipts]
        if wait == pb.WAIT_NONE:
            records = [await self._kernel.current(receipt) for receipt in receipts]
            ready = list(enumerate(records))
            with self._holding(caller, ready):
                for response in await self._batch_responses(caller, ready, replayed):
                    yield response
            return
        statuses = [receipt.record.status for receipt in receipts]
        kept = list(map(_request_to_keep, receipts))
        offer = keep_offering_secrets(receipts)
        del receipts
        waiting = self._kernel.waiting.for_many(statuses, wait == pb.WAIT_RESULT)
        unsent = len(statuses)
        try:
            async for group in waiting:
                ready = [(n, await self._kernel.with_request(each, kept[n])) for n, each in group]
                with self._holding(caller, ready):
                    for response in await self._batch_responses(caller, ready, replayed):
                        unsent -= len(response.items)
                        yield response
                del ready, response
        except (asyncio.CancelledError, GeneratorExit):
            if unsent:  # A model gets a batch's results together, so it has had none of them.
                self._kernel.presence.lose(_own_keys(caller, statuses))
            raise
        except UnavailableError:
            await self._kernel.presence.turn_away(_own_keys(caller, statuses))
            raise
        finally:
            if offer:
                offer.cancel()
            await waiting.aclose()

    async def Cancel(self, caller: Caller, request: pb.CancelRequest) -> pb.CancelResponse:
        targets = requests.cancel_targets(request)
        session_id = targets[0].session_id
        count = await self._kernel.cancel(caller.scope, targets, request.reason)
        if "execute" not in caller.roles:
            message = "%r has cancelled calls of the session %r in the scope %r; it reached %d"
            _log.info(message, caller.grant.name, session_id, caller.scope, count)
        return pb.CancelResponse(cancelled_count=count)

    async def _submit(self, caller: Caller, submission: Submission) -> list[Receipt]:
        turn = self._arrivals.enter(caller.scope, len(submission.calls))
        try:
            if turn:
                await turn
                self._quotas.check_unread(caller.scope)
            return await self._kernel.submit(caller, submission)
        finally:
            self._arrivals.leave(caller.scope, turn)

    def _holding(
        self, caller: Caller, ready: Iterable[tuple[int, CallRecord]]
    ) -> AbstractContextManager[None]:
        """A batch's results leave a message at a time, and all of them are unread meanwhile."""
        size = sum([reply_size(record.request, record.status.result) for _, record in ready])
        return self._quotas.unread.holding(caller.scope, size)

    async def _batch_responses(
        self, caller: Caller, ready: Sequence[tuple[int, CallRecord]], replayed: Sequence[bool]
    ) -> Iterator[pb.ExecuteBatchResponse]:
        await self._kernel.presence.deliver(
            filter(caller.has_made, (each.status for _, each in ready))
        )
        shown = {index: await self._for_the_model(caller, record) for index, record in ready}
        items = (
            with_call(pb.BatchItem(index=index, replayed=replayed[index]), view)
            for index, view in shown.items()
        )
        return (pb.ExecuteBatchResponse(items=part) for part in packed(items))

    async def _for_the_model(self, caller: Caller, record: CallRecord) -> CallView:
        view = await shown_to(self._kernel.catalog, caller, record)
        if not (view.result and (found := view.call.resolution)):
            return view
        max_bytes = self._kernel.limits.max_content_bytes
        return view._replace(result=wording.resolved(view.result, found, max_bytes))


def _own_keys(caller: Caller, statuses: Iterable[CallStatus]) -> list[CallKey]:
    return [status.key for status in statuses if caller.has_made(status)]


def _request_to_keep(receipt: Receipt) -> Request | None:
    """A large request is loaded again for the answer, rather than held while the call waits."""
    status, request = receipt.record
    return None if request.is_large and not status.result else request


def _error_message(status: Status) -> pb.EachError:
    error = pb.EachError(code=code_pb2.Code.Value(status.code), message=status.message)
    if status.retry_delay is not None:
        write_seconds(error.retry_delay, status.retry_delay)
    return error
