from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Period(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PERIOD_UNSPECIFIED: _ClassVar[Period]
    PERIOD_HOUR: _ClassVar[Period]
    PERIOD_DAY: _ClassVar[Period]
    PERIOD_WEEK: _ClassVar[Period]
PERIOD_UNSPECIFIED: Period
PERIOD_HOUR: Period
PERIOD_DAY: Period
PERIOD_WEEK: Period

class GetOverviewRequest(_message.Message):
    __slots__ = ("period",)
    PERIOD_FIELD_NUMBER: _ClassVar[int]
    period: Period
    def __init__(self, period: _Optional[_Union[Period, str]] = ...) -> None: ...

class GetOverviewResponse(_message.Message):
    __slots__ = ("start", "bucket_width", "all_tools", "tools", "is_incomplete")
    START_FIELD_NUMBER: _ClassVar[int]
    BUCKET_WIDTH_FIELD_NUMBER: _ClassVar[int]
    ALL_TOOLS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    IS_INCOMPLETE_FIELD_NUMBER: _ClassVar[int]
    start: _timestamp_pb2.Timestamp
    bucket_width: _duration_pb2.Duration
    all_tools: ToolOverview
    tools: _containers.RepeatedCompositeFieldContainer[ToolOverview]
    is_incomplete: bool
    def __init__(self, start: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., bucket_width: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., all_tools: _Optional[_Union[ToolOverview, _Mapping]] = ..., tools: _Optional[_Iterable[_Union[ToolOverview, _Mapping]]] = ..., is_incomplete: bool = ...) -> None: ...

class ToolOverview(_message.Message):
    __slots__ = ("tool_name", "total", "buckets", "awaiting_approval", "unresolved")
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    AWAITING_APPROVAL_FIELD_NUMBER: _ClassVar[int]
    UNRESOLVED_FIELD_NUMBER: _ClassVar[int]
    tool_name: str
    total: Tally
    buckets: _containers.RepeatedCompositeFieldContainer[Tally]
    awaiting_approval: int
    unresolved: int
    def __init__(self, tool_name: _Optional[str] = ..., total: _Optional[_Union[Tally, _Mapping]] = ..., buckets: _Optional[_Iterable[_Union[Tally, _Mapping]]] = ..., awaiting_approval: _Optional[int] = ..., unresolved: _Optional[int] = ...) -> None: ...

class Tally(_message.Message):
    __slots__ = ("calls", "failed", "stopped_repeats", "median_latency", "p95_latency")
    CALLS_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    STOPPED_REPEATS_FIELD_NUMBER: _ClassVar[int]
    MEDIAN_LATENCY_FIELD_NUMBER: _ClassVar[int]
    P95_LATENCY_FIELD_NUMBER: _ClassVar[int]
    calls: int
    failed: int
    stopped_repeats: int
    median_latency: _duration_pb2.Duration
    p95_latency: _duration_pb2.Duration
    def __init__(self, calls: _Optional[int] = ..., failed: _Optional[int] = ..., stopped_repeats: _Optional[int] = ..., median_latency: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., p95_latency: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...
