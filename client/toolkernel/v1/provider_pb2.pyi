from toolkernel.v1 import call_pb2 as _call_pb2
from toolkernel.v1 import event_pb2 as _event_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ToolProviderServiceListToolsRequest(_message.Message):
    __slots__ = ("page_token",)
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_token: str
    def __init__(self, page_token: _Optional[str] = ...) -> None: ...

class ToolProviderServiceListToolsResponse(_message.Message):
    __slots__ = ("tools", "next_page_token")
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    tools: _containers.RepeatedCompositeFieldContainer[_call_pb2.ToolSpec]
    next_page_token: str
    def __init__(self, tools: _Optional[_Iterable[_Union[_call_pb2.ToolSpec, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class CallToolRequest(_message.Message):
    __slots__ = ("call", "context", "idempotency_key", "secrets")
    class SecretsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALL_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    SECRETS_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.ToolCall
    context: _call_pb2.ExecutionContext
    idempotency_key: str
    secrets: _containers.ScalarMap[str, str]
    def __init__(self, call: _Optional[_Union[_call_pb2.ToolCall, _Mapping]] = ..., context: _Optional[_Union[_call_pb2.ExecutionContext, _Mapping]] = ..., idempotency_key: _Optional[str] = ..., secrets: _Optional[_Mapping[str, str]] = ...) -> None: ...

class CallToolResponse(_message.Message):
    __slots__ = ("progress", "result")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    progress: _event_pb2.Progress
    result: _call_pb2.ToolResult
    def __init__(self, progress: _Optional[_Union[_event_pb2.Progress, _Mapping]] = ..., result: _Optional[_Union[_call_pb2.ToolResult, _Mapping]] = ...) -> None: ...
