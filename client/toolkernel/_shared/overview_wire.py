"""Reads an overview from its protobuf message."""

from toolkernel._shared import wire
from toolkernel._shared.overview import Overview, Period, Tally, ToolOverview
from toolkernel._shared.value import value_from
from toolkernel.v1 import overview_pb2 as pb

PERIODS = wire.EnumMap(Period, pb.Period, "PERIOD_")


def read_overview(message: pb.GetOverviewResponse) -> Overview:
    return Overview(
        start=wire.read_time(message.start),
        bucket_width=wire.read_seconds(message.bucket_width),
        all_tools=_read_tool(message.all_tools),
        tools=tuple(map(_read_tool, message.tools)),
        is_incomplete=message.is_incomplete,
    )


def _read_tool(message: pb.ToolOverview) -> ToolOverview:
    buckets = tuple(map(_read_tally, message.buckets))
    return value_from(message, ToolOverview, total=_read_tally(message.total), buckets=buckets)


def _read_tally(message: pb.Tally) -> Tally:
    median, p95 = map(wire.read_seconds, (message.median_latency, message.p95_latency))
    return value_from(message, Tally, median_latency=median, p95_latency=p95)
