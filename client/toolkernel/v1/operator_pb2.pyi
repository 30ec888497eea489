from google.protobuf import timestamp_pb2 as _timestamp_pb2
from toolkernel.v1 import call_pb2 as _call_pb2
from toolkernel.v1 import options_pb2 as _options_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ResolveRequest(_message.Message):
    __slots__ = ("call", "effect", "output_json", "reason", "actor")
    CALL_FIELD_NUMBER: _ClassVar[int]
    EFFECT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.CallRef
    effect: _call_pb2.Effect
    output_json: str
    reason: str
    actor: str
    def __init__(self, call: _Optional[_Union[_call_pb2.CallRef, _Mapping]] = ..., effect: _Optional[_Union[_call_pb2.Effect, str]] = ..., output_json: _Optional[str] = ..., reason: _Optional[str] = ..., actor: _Optional[str] = ...) -> None: ...

class ResolveResponse(_message.Message):
    __slots__ = ("call",)
    CALL_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.ToolCall
    def __init__(self, call: _Optional[_Union[_call_pb2.ToolCall, _Mapping]] = ...) -> None: ...

class DisableToolRequest(_message.Message):
    __slots__ = ("tool_name", "reason", "actor", "all_scopes")
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    ALL_SCOPES_FIELD_NUMBER: _ClassVar[int]
    tool_name: str
    reason: str
    actor: str
    all_scopes: bool
    def __init__(self, tool_name: _Optional[str] = ..., reason: _Optional[str] = ..., actor: _Optional[str] = ..., all_scopes: bool = ...) -> None: ...

class DisableToolResponse(_message.Message):
    __slots__ = ("switch",)
    SWITCH_FIELD_NUMBER: _ClassVar[int]
    switch: ToolSwitch
    def __init__(self, switch: _Optional[_Union[ToolSwitch, _Mapping]] = ...) -> None: ...

class EnableToolRequest(_message.Message):
    __slots__ = ("tool_name", "actor", "all_scopes")
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    ALL_SCOPES_FIELD_NUMBER: _ClassVar[int]
    tool_name: str
    actor: str
    all_scopes: bool
    def __init__(self, tool_name: _Optional[str] = ..., actor: _Optional[str] = ..., all_scopes: bool = ...) -> None: ...

class EnableToolResponse(_message.Message):
    __slots__ = ("switch",)
    SWITCH_FIELD_NUMBER: _ClassVar[int]
    switch: ToolSwitch
    def __init__(self, switch: _Optional[_Union[ToolSwitch, _Mapping]] = ...) -> None: ...

class ToolSwitch(_message.Message):
    __slots__ = ("disabled", "all_scopes", "reason", "switched_by", "switched_at")
    DISABLED_FIELD_NUMBER: _ClassVar[int]
    ALL_SCOPES_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SWITCHED_BY_FIELD_NUMBER: _ClassVar[int]
    SWITCHED_AT_FIELD_NUMBER: _ClassVar[int]
    disabled: bool
    all_scopes: bool
    reason: str
    switched_by: str
    switched_at: _timestamp_pb2.Timestamp
    def __init__(self, disabled: bool = ..., all_scopes: bool = ..., reason: _Optional[str] = ..., switched_by: _Optional[str] = ..., switched_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class GetToolRequest(_message.Message):
    __slots__ = ("tool_name",)
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    tool_name: str
    def __init__(self, tool_name: _Optional[str] = ...) -> None: ...

class GetToolResponse(_message.Message):
    __slots__ = ("spec", "settings_json", "disabled", "switches", "executor_kind", "executor_fault")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_JSON_FIELD_NUMBER: _ClassVar[int]
    DISABLED_FIELD_NUMBER: _ClassVar[int]
    SWITCHES_FIELD_NUMBER: _ClassVar[int]
    EXECUTOR_KIND_FIELD_NUMBER: _ClassVar[int]
    EXECUTOR_FAULT_FIELD_NUMBER: _ClassVar[int]
    spec: _call_pb2.ToolSpec
    settings_json: str
    disabled: bool
    switches: _containers.RepeatedCompositeFieldContainer[ToolSwitch]
    executor_kind: str
    executor_fault: str
    def __init__(self, spec: _Optional[_Union[_call_pb2.ToolSpec, _Mapping]] = ..., settings_json: _Optional[str] = ..., disabled: bool = ..., switches: _Optional[_Iterable[_Union[ToolSwitch, _Mapping]]] = ..., executor_kind: _Optional[str] = ..., executor_fault: _Optional[str] = ...) -> None: ...

class DeleteSessionRequest(_message.Message):
    __slots__ = ("session_id", "actor")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    actor: str
    def __init__(self, session_id: _Optional[str] = ..., actor: _Optional[str] = ...) -> None: ...

class DeleteSessionResponse(_message.Message):
    __slots__ = ("call_count", "run_count", "view_count", "needs_vacuum")
    CALL_COUNT_FIELD_NUMBER: _ClassVar[int]
    RUN_COUNT_FIELD_NUMBER: _ClassVar[int]
    VIEW_COUNT_FIELD_NUMBER: _ClassVar[int]
    NEEDS_VACUUM_FIELD_NUMBER: _ClassVar[int]
    call_count: int
    run_count: int
    view_count: int
    needs_vacuum: bool
    def __init__(self, call_count: _Optional[int] = ..., run_count: _Optional[int] = ..., view_count: _Optional[int] = ..., needs_vacuum: bool = ...) -> None: ...

class ListScopesRequest(_message.Message):
    __slots__ = ("page_token",)
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_token: str
    def __init__(self, page_token: _Optional[str] = ...) -> None: ...

class ListScopesResponse(_message.Message):
    __slots__ = ("scopes", "next_page_token")
    SCOPES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    scopes: _containers.RepeatedScalarFieldContainer[str]
    next_page_token: str
    def __init__(self, scopes: _Optional[_Iterable[str]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ReloadRequest(_message.Message):
    __slots__ = ("actor",)
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    actor: str
    def __init__(self, actor: _Optional[str] = ...) -> None: ...

class ReloadResponse(_message.Message):
    __slots__ = ("replica", "added_tools", "removed_tools", "needs_restart", "warnings")
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    ADDED_TOOLS_FIELD_NUMBER: _ClassVar[int]
    REMOVED_TOOLS_FIELD_NUMBER: _ClassVar[int]
    NEEDS_RESTART_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    replica: str
    added_tools: _containers.RepeatedScalarFieldContainer[str]
    removed_tools: _containers.RepeatedScalarFieldContainer[str]
    needs_restart: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, replica: _Optional[str] = ..., added_tools: _Optional[_Iterable[str]] = ..., removed_tools: _Optional[_Iterable[str]] = ..., needs_restart: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...
