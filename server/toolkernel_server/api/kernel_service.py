"""The operations that read, watch and decide calls. `dispatch` has checked the role."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

import msgspec
from msgspec.structs import replace

from toolkernel import (
    Decision,
    ErrorKind,
    Event,
    ModelView,
    OutputPiece,
    OutputStream,
    Refusal,
    RefusedError,
    ToolSpec,
)
from toolkernel._shared import wire
from toolkernel._shared.model_schemas import portable_schema
from toolkernel._shared.value import message_from
from toolkernel.v1 import call_pb2, event_pb2, view_pb2
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.api import requests
from toolkernel_server.api.packing import packed, with_call
from toolkernel_server.api.quotas import Quotas
from toolkernel_server.api.visibility import (
    may_read_files,
    shown_events,
    shown_idempotency_key,
    shown_to,
)
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.request import CallKey
from toolkernel_server.errors import invalid
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.model_views.service import ViewService

_MAX_PAGE = 1000


class KernelService:
    def __init__(self, kernel: Kernel, views: ViewService, quotas: Quotas) -> None:
        self._kernel = kernel
        self._views = views
        self._quotas = quotas

    async def Preview(self, caller: Caller, request: pb.PreviewRequest) -> pb.PreviewResponse:
        forecast = await self._kernel.preview(caller, requests.preview(request))
        response = pb.PreviewResponse(verdict=pb.VERDICT_RUN, reason=forecast.note)
        if forecast.failure and (error := forecast.failure.error):
            is_denied = error.kind is ErrorKind.DENIED
            response.verdict = pb.VERDICT_DENY if is_denied else pb.VERDICT_FAIL
            response.reason, response.error_kind = (
                error.message,
                wire.ERROR_KINDS.number[error.kind],
            )
            response.can_be_confirmed = forecast.can_be_confirmed
        elif forecast.approval_reason is not None:
            response.verdict, response.reason = pb.VERDICT_ASK, forecast.approval_reason
        if forecast.repeat_of:
            wire.write_ref(response.repeat_of, forecast.repeat_of.ref())
        return response

    async def WatchEvents(
        self, caller: Caller, request: pb.WatchEventsRequest
    ) -> AsyncGenerator[pb.WatchEventsResponse, None]:
        filter = requests.event_filter(request)
        after = request.after_sequence if request.HasField("after_sequence") else None
        awaited = [requests.key(caller.scope, ref) for ref in request.awaited]
        async with (
            self._kernel.presence.watching(caller, awaited) as unended,
            aclosing(self._kernel.watch(caller.scope, filter, after, request.stop_at_end)) as feed,
        ):
            async for logged, cursor, own_bytes in feed:
                if unended:
                    unended.difference_update(
                        each.request.key for each in logged if each.view.result
                    )
                with self._quotas.holding_page(caller.scope, own_bytes):
                    await self._kernel.pacer.wait_if_crowded(caller.scope)
                    events = await shown_events(self._kernel.catalog, caller.scope, logged, caller)
                    for response in _watch_responses(events, cursor):
                        yield response
                del logged, events, response

    async def GetCall(self, caller: Caller, request: pb.GetCallRequest) -> pb.GetCallResponse:
        record = await self._kernel.get(requests.key(caller.scope, request.call))
        view = await shown_to(self._kernel.catalog, caller, record)
        if caller.has_made(record.status) and not request.peek:
            await self._kernel.presence.deliver([record.status])
        grant = record.request.options.grant
        key = shown_idempotency_key(self._kernel.catalog, caller, record.status)
        response = pb.GetCallResponse(
            sent_by=grant.name, sent_by_issuer=grant.issuer, idempotency_key=key
        )
        with_call(response, view)
        wire.write_context(response.context, view.context)
        return response

    async def ListTools(self, caller: Caller, request: pb.ListToolsRequest) -> pb.ListToolsResponse:
        size = requests.page_size(request.page_size, _MAX_PAGE, _MAX_PAGE)
        specs = [
            spec
            for spec in self._kernel.catalog.specs()
            if spec.name > request.page_token and caller.grant.allows(spec.name)
        ]
        shown = map(_portable, specs[:size]) if request.portable_schemas else specs[:size]
        page = next(packed(map(_spec_message, shown)), [])
        token = page[-1].name if len(page) < len(specs) else ""
        off = (each.name for each in page if self._kernel.switches.denial(each.name, caller.scope))
        return pb.ListToolsResponse(tools=page, next_page_token=token, disabled_tools=off)

    async def ReadArtifact(
        self, caller: Caller, request: pb.ReadArtifactRequest
    ) -> AsyncGenerator[pb.ReadArtifactResponse, None]:
        if not request.id or request.offset < 0:
            raise invalid("id is required, and offset cannot be negative")

        async def check_access(owner: CallKey) -> None:
            if owner.id and not await may_read_files(self._kernel, caller, owner):
                raise _only_for("the credential that made its call")
            if not owner.id and not await self._views.may_read(
                caller, owner.session_id, request.id
            ):
                raise _only_for("the credential that recorded it")

        place = (caller.scope, request.id, request.offset)
        async for data in self._kernel.read_artifact(*place, check_access):
            yield pb.ReadArtifactResponse(data=data)

    async def ReadOutput(
        self, caller: Caller, request: pb.ReadOutputRequest
    ) -> AsyncGenerator[pb.ReadOutputResponse, None]:
        key = requests.key(caller.scope, request.call)
        if request.attempt < 0:
            raise invalid("attempt cannot be negative")
        place = (request.attempt, request.offset, request.follow)
        async with aclosing(self._kernel.read_output(caller, key, *place)) as pieces:
            async for piece in pieces:
                await self._kernel.pacer.wait_if_crowded(caller.scope)
                yield _output_message(piece)

    async def Decide(self, caller: Caller, request: pb.DecideRequest) -> pb.DecideResponse:
        decision = wire.DECISIONS.member.get(request.decision)
        if decision is None or decision is Decision.EXPIRED:
            raise invalid("decision must be APPROVE or DENY")
        by = requests.who(caller, request.actor)
        key = requests.key(caller.scope, request.call)
        record = await self._kernel.actions.decide(key, decision, by, request.reason)
        response = pb.DecideResponse()
        wire.write_call(response.call, (await shown_to(self._kernel.catalog, caller, record)).call)
        return response

    async def RecordModelView(
        self, caller: Caller, request: pb.RecordModelViewRequest
    ) -> pb.RecordModelViewResponse:
        key = (request.session_id, request.turn, request.part)
        view = _view_message(await self._views.record(caller, *key, request.payload))
        return pb.RecordModelViewResponse(artifact=view.artifact, findings=view.findings)

    async def ListModelViews(
        self, caller: Caller, request: pb.ListModelViewsRequest
    ) -> pb.ListModelViewsResponse:
        token = re.fullmatch(r"(-?[0-9]{1,10}):([^\0]*)", request.page_token or "-1:")
        if not token:
            raise invalid("page_token is not one that ListModelViews gave")
        size, after = (
            requests.page_size(request.page_size, 100, _MAX_PAGE),
            (int(token[1]), token[2]),
        )
        views = await self._views.page(
            caller.scope, request.session_id, request.part, after, size + 1
        )
        page = next(packed(map(_view_message, views[:size])), [])
        next_token = f"{page[-1].turn}:{page[-1].part}" if len(page) < len(views) else ""
        return pb.ListModelViewsResponse(views=page, next_page_token=next_token)

    async def GetCaller(self, caller: Caller, request: pb.GetCallerRequest) -> pb.GetCallerResponse:
        return pb.GetCallerResponse(
            scope=caller.scope,
            name=caller.grant.name,
            issuer=caller.grant.issuer,
            roles=sorted(caller.roles),
            all_scopes=caller.all_scopes,
        )

    async def WatchTools(
        self, caller: Caller, request: pb.WatchToolsRequest
    ) -> AsyncGenerator[pb.WatchToolsResponse, None]:
        async with aclosing(self._kernel.tool_feed.watch(caller.grant.allows)) as digests:
            async for digest in digests:
                yield pb.WatchToolsResponse(digest=digest)


def _only_for(reader: str) -> RefusedError:
    message = f"it may hold redacted values, so only {reader} can read it"
    return RefusedError(Refusal.PERMISSION_DENIED, message)


def _watch_responses(events: Sequence[Event], cursor: int) -> list[pb.WatchEventsResponse]:
    parts = packed(map(_event_message, events))
    responses = [pb.WatchEventsResponse(events=part, sequence=part[-1].sequence) for part in parts]
    responses = responses or [pb.WatchEventsResponse()]
    responses[-1].sequence = cursor
    return responses


def _event_message(event: Event) -> event_pb2.Event:
    wire.write_event(message := event_pb2.Event(), event)
    return message


def _output_message(piece: OutputPiece) -> pb.ReadOutputResponse:
    is_error = piece.stream is OutputStream.STDERR
    stream = pb.OUTPUT_STREAM_STDERR if is_error else pb.OUTPUT_STREAM_STDOUT
    return message_from(piece, pb.ReadOutputResponse, stream=stream if piece.data else None)


def _portable(spec: ToolSpec) -> ToolSpec:
    schema = msgspec.json.encode(portable_schema(spec.input_schema))
    return replace(spec, input_schema_json=schema.decode())


def _spec_message(spec: ToolSpec) -> call_pb2.ToolSpec:
    wire.write_spec(message := call_pb2.ToolSpec(), spec)
    return message


def _view_message(view: ModelView) -> view_pb2.ModelView:
    wire.write_view(message := view_pb2.ModelView(), view)
    return message
