"""KernelService, from messages to messages. It needs no gRPC server, so embedding uses it too."""

from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing
from typing import TypeVar

from google.protobuf.message import Message

from toolkernel import Event, ToolSpec, _wire
from toolkernel.v1 import call_pb2, event_pb2
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.kernel.reservation import Receipt
from toolkernel_server.model.errors import invalid
from toolkernel_server.model.records import CallRecord
from toolkernel_server.model.settings import MIB
from toolkernel_server.model.submissions import check_id
from toolkernel_server.rpc import requests

_M = TypeVar("_M", bound=Message)

# One item can be larger, and then travels alone. The limits keep that under gRPC's 4 MiB.
_MESSAGE_BYTES = MIB
_MAX_PAGE = 1000


class KernelService:
    descriptor = pb.DESCRIPTOR.services_by_name["KernelService"]

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._limits = kernel.limits

    async def Execute(self, scope: str, request: pb.ExecuteRequest) -> pb.ExecuteResponse:
        [receipt] = await self._kernel.submit(scope, requests.single(request))
        if request.wait == pb.WAIT_NONE:
            record = await self._kernel.current(receipt)
        else:
            record = await self._kernel.ended(receipt.record)
        return _with_call(pb.ExecuteResponse(replayed=receipt.replayed), record)

    async def ExecuteBatch(
        self, scope: str, request: pb.ExecuteBatchRequest
    ) -> AsyncGenerator[pb.ExecuteBatchResponse, None]:
        receipts = await self._kernel.submit(scope, requests.batch(request, self._limits))
        if request.wait == pb.WAIT_NONE:
            records = [await self._kernel.current(receipt) for receipt in receipts]
            for response in _batch_responses(enumerate(records), receipts):
                yield response
            return
        async with aclosing(self._kernel.as_ended([each.record for each in receipts])) as groups:
            async for group in groups:
                for response in _batch_responses(group, receipts):
                    yield response

    async def WatchEvents(
        self, scope: str, request: pb.WatchEventsRequest
    ) -> AsyncGenerator[pb.WatchEventsResponse, None]:
        filter = requests.event_filter(request, self._limits)
        after = request.after_sequence if request.HasField("after_sequence") else None
        async with aclosing(self._kernel.watch(scope, filter, after, request.stop_at_end)) as feed:
            async for events, cursor in feed:
                if not events:
                    yield pb.WatchEventsResponse(sequence=cursor)
                for part in _packed(map(_event_message, events)):
                    last = part[-1].sequence
                    sequence = cursor if last == events[-1].sequence else last
                    yield pb.WatchEventsResponse(events=part, sequence=sequence)

    async def Cancel(self, scope: str, request: pb.CancelRequest) -> pb.CancelResponse:
        targets = requests.cancel_targets(request, self._limits)
        count = await self._kernel.cancel(scope, targets, request.reason)
        return pb.CancelResponse(cancelled_count=count)

    async def GetCall(self, scope: str, request: pb.GetCallRequest) -> pb.GetCallResponse:
        record = await self._kernel.get(requests.key(scope, request.call, self._limits))
        response = _with_call(pb.GetCallResponse(), record)
        _wire.write_context(response.context, record.context)
        return response

    async def ListCalls(self, scope: str, request: pb.ListCallsRequest) -> pb.ListCallsResponse:
        token = request.page_token
        if token and not (token.isascii() and token.isdigit() and len(token) < 19):
            raise invalid("page_token is not one that ListCalls gave")
        calls, resume_before, head = await self._kernel.list_calls(
            scope,
            requests.call_filter(request, self._limits),
            int(token) if token else None,
            requests.page_size(request.page_size, 100, _MAX_PAGE),
        )
        response = pb.ListCallsResponse(next_page_token=str(resume_before or ""), sequence=head)
        for call in calls:
            _wire.write_call(response.calls.add(), call)
        return response

    async def ListTools(self, scope: str, request: pb.ListToolsRequest) -> pb.ListToolsResponse:
        size = requests.page_size(request.page_size, _MAX_PAGE, _MAX_PAGE)
        specs = [spec for spec in self._kernel.catalog.specs() if spec.name > request.page_token]
        page = next(_packed(map(_spec_message, specs[:size])), [])
        token = page[-1].name if len(page) < len(specs) else ""
        return pb.ListToolsResponse(tools=page, next_page_token=token)

    async def ReadArtifact(
        self, scope: str, request: pb.ReadArtifactRequest
    ) -> AsyncGenerator[pb.ReadArtifactResponse, None]:
        check_id("id", request.id, self._limits)
        if not request.id or request.offset < 0:
            raise invalid("id is required, and offset cannot be negative")
        async for data in self._kernel.read_artifact(scope, request.id, request.offset):
            yield pb.ReadArtifactResponse(data=data)


_Reply = TypeVar("_Reply", pb.ExecuteResponse, pb.BatchItem, pb.GetCallResponse)


def _with_call(reply: _Reply, record: CallRecord) -> _Reply:
    _wire.write_call(reply.call, record.call)
    if record.result:
        _wire.write_result(reply.result, record.result)
    return reply


def _batch_responses(
    ready: Iterable[tuple[int, CallRecord]], receipts: Sequence[Receipt]
) -> Iterator[pb.ExecuteBatchResponse]:
    items = (
        _with_call(pb.BatchItem(index=index, replayed=receipts[index].replayed), record)
        for index, record in ready
    )
    return (pb.ExecuteBatchResponse(items=part) for part in _packed(items))


def _event_message(event: Event) -> event_pb2.Event:
    _wire.write_event(message := event_pb2.Event(), event)
    return message


def _spec_message(spec: ToolSpec) -> call_pb2.ToolSpec:
    _wire.write_spec(message := call_pb2.ToolSpec(), spec)
    return message


def _packed(items: Iterable[_M]) -> Iterator[list[_M]]:
    """The items in groups that each fit in a message."""
    group: list[_M] = []
    size = 0
    for item in items:
        item_size = item.ByteSize()
        if group and size + item_size > _MESSAGE_BYTES:
            yield group
            group, size = [], 0
        group.append(item)
        size += item_size
    if group:
        yield group
