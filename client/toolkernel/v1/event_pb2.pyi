from google.protobuf import timestamp_pb2 as _timestamp_pb2
from toolkernel.v1 import call_pb2 as _call_pb2
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class EventKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    EVENT_KIND_UNSPECIFIED: _ClassVar[EventKind]
    EVENT_KIND_TOOL_QUEUED: _ClassVar[EventKind]
    EVENT_KIND_TOOL_STARTED: _ClassVar[EventKind]
    EVENT_KIND_TOOL_PROGRESS: _ClassVar[EventKind]
    EVENT_KIND_TOOL_RETRYING: _ClassVar[EventKind]
    EVENT_KIND_TOOL_COMPLETED: _ClassVar[EventKind]
    EVENT_KIND_TOOL_FAILED: _ClassVar[EventKind]
    EVENT_KIND_TOOL_CANCELLED: _ClassVar[EventKind]
    EVENT_KIND_TOOL_TIMED_OUT: _ClassVar[EventKind]
    EVENT_KIND_TOOL_LOST: _ClassVar[EventKind]
    EVENT_KIND_APPROVAL_REQUESTED: _ClassVar[EventKind]
    EVENT_KIND_APPROVAL_DECIDED: _ClassVar[EventKind]
    EVENT_KIND_TOOL_RECONCILING: _ClassVar[EventKind]
    EVENT_KIND_CALL_RESOLVED: _ClassVar[EventKind]
EVENT_KIND_UNSPECIFIED: EventKind
EVENT_KIND_TOOL_QUEUED: EventKind
EVENT_KIND_TOOL_STARTED: EventKind
EVENT_KIND_TOOL_PROGRESS: EventKind
EVENT_KIND_TOOL_RETRYING: EventKind
EVENT_KIND_TOOL_COMPLETED: EventKind
EVENT_KIND_TOOL_FAILED: EventKind
EVENT_KIND_TOOL_CANCELLED: EventKind
EVENT_KIND_TOOL_TIMED_OUT: EventKind
EVENT_KIND_TOOL_LOST: EventKind
EVENT_KIND_APPROVAL_REQUESTED: EventKind
EVENT_KIND_APPROVAL_DECIDED: EventKind
EVENT_KIND_TOOL_RECONCILING: EventKind
EVENT_KIND_CALL_RESOLVED: EventKind

class Event(_message.Message):
    __slots__ = ("sequence", "kind", "timestamp", "call", "context", "result", "progress", "reason")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    kind: EventKind
    timestamp: _timestamp_pb2.Timestamp
    call: _call_pb2.ToolCall
    context: _call_pb2.ExecutionContext
    result: _call_pb2.ToolResult
    progress: Progress
    reason: str
    def __init__(self, sequence: _Optional[int] = ..., kind: _Optional[_Union[EventKind, str]] = ..., timestamp: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., call: _Optional[_Union[_call_pb2.ToolCall, _Mapping]] = ..., context: _Optional[_Union[_call_pb2.ExecutionContext, _Mapping]] = ..., result: _Optional[_Union[_call_pb2.ToolResult, _Mapping]] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., reason: _Optional[str] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("message", "fraction")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    FRACTION_FIELD_NUMBER: _ClassVar[int]
    message: str
    fraction: float
    def __init__(self, message: _Optional[str] = ..., fraction: _Optional[float] = ...) -> None: ...
