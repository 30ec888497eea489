"""The operations that list, search and tally calls. `dispatch` has checked the role."""

from msgspec.structs import replace

from toolkernel import Period
from toolkernel._shared import wire
from toolkernel._shared.overview_wire import PERIODS
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel.v1 import overview_pb2
from toolkernel_server.api import requests
from toolkernel_server.api.previews import input_preview
from toolkernel_server.api.visibility import shown_in_a_list
from toolkernel_server.calls.callers import Caller
from toolkernel_server.kernel.kernel import Kernel

_BUCKETS = {Period.HOUR: (120, 30), Period.DAY: (3600, 24), Period.WEEK: (21600, 28)}
_LAST_TURN = 2**31 - 1


class ListService:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    async def ListCalls(self, caller: Caller, request: pb.ListCallsRequest) -> pb.ListCallsResponse:
        kernel, scope, filter = self._kernel, caller.scope, requests.call_filter(request)
        beyond = requests.number_in(request.page_token) or None
        size = requests.page_size(request.page_size, 100, 1000)
        calls, resume_beyond, head = await kernel.list_calls(scope, filter, beyond, size)
        if request.text.strip():  # No call is indexed.
            return pb.ListCallsResponse(sequence=head, is_incomplete=True)
        response = pb.ListCallsResponse(next_page_token=str(resume_beyond or ""), sequence=head)
        if request.with_count:
            response.count, response.is_count_capped = await kernel.count_calls(scope, filter)
        heads = {}
        if request.with_input_previews:
            heads = await kernel.input_heads(scope, [listed.position for listed in calls])
        await kernel.pacer.wait_if_crowded(scope)
        for listed in calls:
            if not (call := await shown_in_a_list(kernel, scope, listed)):
                continue
            if input := heads.get(listed.position):
                call = replace(
                    call, input_preview=await input_preview(kernel, scope, listed, input)
                )
            wire.write_call(response.calls.add(), call)
        return response

    async def ListTurns(self, caller: Caller, request: pb.ListTurnsRequest) -> pb.ListTurnsResponse:
        bound = request.WhichOneof("bound")
        page = await self._kernel.list_turns(
            caller.scope,
            request.session_id,
            getattr(request, bound) if bound else _LAST_TURN,
            requests.page_size(request.page_size, 100, 1000),
            is_upwards=bound == "first_turn",
        )
        turns = (pb.Turn(number=turn, call_count=count) for turn, count in page.call_counts.items())
        return pb.ListTurnsResponse(
            turns=turns, has_earlier=page.has_earlier, has_later=page.has_later
        )

    async def GetOverview(
        self, caller: Caller, request: overview_pb2.GetOverviewRequest
    ) -> overview_pb2.GetOverviewResponse:
        width, count = _BUCKETS[PERIODS.member.get(request.period, Period.DAY)]
        response = overview_pb2.GetOverviewResponse(is_incomplete=True)  # No call is tallied.
        now = int(self._kernel.world.now().timestamp())
        response.start.seconds = (now // width - count + 1) * width
        response.bucket_width.seconds = width
        response.all_tools.buckets.extend(empty := [overview_pb2.Tally()] * count)
        waiting = (await self._kernel.backlog(caller.scope)).waiting
        for name in sorted({each.tool for each in waiting}):
            needs = {str(each.need): each.calls for each in waiting if each.tool == name}
            tool = response.tools.add(tool_name=name, buckets=empty, **needs)
            response.all_tools.unresolved += tool.unresolved
            response.all_tools.awaiting_approval += tool.awaiting_approval
        return response
