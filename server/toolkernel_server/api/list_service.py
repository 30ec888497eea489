"""The operations that list, search and tally calls. `dispatch` has checked the role."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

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
from toolkernel_server.indexing.tallies import GRAINS, NO_TOOL, percentile
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.index import Counts
from toolkernel_server.store.protocol import MOST_COUNTED, Need, Waiting

_MOST_TOOLS = 200
_LAST_TURN = 2**31 - 1


class ListService:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    async def ListCalls(self, caller: Caller, request: pb.ListCallsRequest) -> pb.ListCallsResponse:
        kernel, scope, filter = self._kernel, caller.scope, requests.call_filter(request)
        beyond = requests.number_in(request.page_token) or None
        size = requests.page_size(request.page_size, 100, 1000)
        response = pb.ListCallsResponse()

        async def with_text(beyond: int | None, limit: int) -> Filter:
            """A page, its token and its count come from confirmed hits alone."""
            if not request.text.strip():
                return filter
            most = filter.rows_to_read(limit) + 1
            found = await kernel.search_calls(scope, filter, request.text, beyond, most)
            response.is_incomplete |= not found.is_complete
            response.sequence = response.sequence or found.head
            return dataclasses.replace(filter, positions=found.positions)

        if request.with_count:
            counted = await with_text(None, MOST_COUNTED)
            response.count, response.is_count_capped = await kernel.count_calls(scope, counted)
        paged = counted if request.with_count and not beyond else await with_text(beyond, size)
        calls, resume_beyond, head = await kernel.list_calls(scope, paged, beyond, size)
        response.next_page_token = str(resume_beyond or "")
        response.sequence = response.sequence or head
        heads = {}
        if request.with_input_previews:
            heads = await kernel.input_heads(scope, [listed.position for listed in calls])
        await kernel.pacer.wait_if_crowded(scope)
        for listed in calls:
            if not (call := await shown_in_a_list(kernel, scope, listed)):
                continue
            if text := heads.get(listed.position):
                call = replace(call, input_preview=await input_preview(kernel, scope, listed, text))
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
        kernel, scope = self._kernel, caller.scope
        [period] = requests.members("period", [request.period], {0: Period.DAY, **PERIODS.member})
        grain = GRAINS[period]
        start, by_tool, is_complete = await kernel.index.tallies(scope, grain)
        waiting = (await kernel.backlog(scope)).waiting
        response = overview_pb2.GetOverviewResponse(is_incomplete=not is_complete)
        response.start.seconds, response.bucket_width.seconds = start, grain.width

        of_all = {number: Counts() for number in range(grain.buckets)}
        calls = {}
        async for name, buckets in kernel.pacer.each(scope, by_tool.items()):
            calls[name] = sum(counts.calls for counts in buckets.values())
            for number, counts in buckets.items():
                of_all[number].add(counts)
        _write_tool(response.all_tools, of_all, grain.buckets, waiting)

        in_need = {each.tool for each in waiting}
        names = sorted(
            {*calls, *in_need} - {NO_TOOL},
            key=lambda name: (name not in in_need, -calls.get(name, 0), name),
        )
        async for name in kernel.pacer.each(scope, names[:_MOST_TOOLS]):
            own = [each for each in waiting if each.tool == name]
            message = response.tools.add(tool_name=name)
            _write_tool(message, by_tool.get(name, {}), grain.buckets, own)
        return response


def _write_tool(
    message: overview_pb2.ToolOverview,
    buckets: Mapping[int, Counts],
    length: int,
    waiting: Sequence[Waiting],
) -> None:
    total = Counts()
    for number in range(length):
        bucket = message.buckets.add()
        if counts := buckets.get(number):
            _write_tally(bucket, counts)
            total.add(counts)
    _write_tally(message.total, total)
    message.awaiting_approval = _calls_with(Need.AWAITING_APPROVAL, waiting)
    message.unresolved = _calls_with(Need.UNRESOLVED, waiting)


def _write_tally(message: overview_pb2.Tally, counts: Counts) -> None:
    message.calls, message.failed = counts.calls, counts.failed
    message.stopped_repeats = counts.stopped_repeats
    if counts.latencies:
        wire.write_seconds(message.median_latency, percentile(counts, 0.5))
        wire.write_seconds(message.p95_latency, percentile(counts, 0.95))


def _calls_with(need: Need, waiting: Iterable[Waiting]) -> int:
    return sum(each.calls for each in waiting if each.need is need)
