from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from toolkernel.v1 import call_pb2 as _call_pb2
from toolkernel.v1 import event_pb2 as _event_pb2
from toolkernel.v1 import operator_pb2 as _operator_pb2
from toolkernel.v1 import options_pb2 as _options_pb2
from toolkernel.v1 import overview_pb2 as _overview_pb2
from toolkernel.v1 import view_pb2 as _view_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Wait(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    WAIT_UNSPECIFIED: _ClassVar[Wait]
    WAIT_RESULT: _ClassVar[Wait]
    WAIT_NONE: _ClassVar[Wait]

class Verdict(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VERDICT_UNSPECIFIED: _ClassVar[Verdict]
    VERDICT_RUN: _ClassVar[Verdict]
    VERDICT_ASK: _ClassVar[Verdict]
    VERDICT_DENY: _ClassVar[Verdict]
    VERDICT_FAIL: _ClassVar[Verdict]

class OutputStream(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTPUT_STREAM_UNSPECIFIED: _ClassVar[OutputStream]
    OUTPUT_STREAM_STDOUT: _ClassVar[OutputStream]
    OUTPUT_STREAM_STDERR: _ClassVar[OutputStream]
WAIT_UNSPECIFIED: Wait
WAIT_RESULT: Wait
WAIT_NONE: Wait
VERDICT_UNSPECIFIED: Verdict
VERDICT_RUN: Verdict
VERDICT_ASK: Verdict
VERDICT_DENY: Verdict
VERDICT_FAIL: Verdict
OUTPUT_STREAM_UNSPECIFIED: OutputStream
OUTPUT_STREAM_STDOUT: OutputStream
OUTPUT_STREAM_STDERR: OutputStream

class ExecuteRequest(_message.Message):
    __slots__ = ("call", "context", "timeout", "retry", "wait", "secrets")
    class SecretsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALL_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    SECRETS_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.ToolCall
    context: _call_pb2.ExecutionContext
    timeout: _duration_pb2.Duration
    retry: _call_pb2.RetryPolicy
    wait: Wait
    secrets: _containers.ScalarMap[str, str]
    def __init__(self, call: _Optional[_Union[_call_pb2.ToolCall, _Mapping]] = ..., context: _Optional[_Union[_call_pb2.ExecutionContext, _Mapping]] = ..., timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., retry: _Optional[_Union[_call_pb2.RetryPolicy, _Mapping]] = ..., wait: _Optional[_Union[Wait, str]] = ..., secrets: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ExecuteResponse(_message.Message):
    __slots__ = ("call", "result", "replayed")
    CALL_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.ToolCall
    result: _call_pb2.ToolResult
    replayed: bool
    def __init__(self, call: _Optional[_Union[_call_pb2.ToolCall, _Mapping]] = ..., result: _Optional[_Union[_call_pb2.ToolResult, _Mapping]] = ..., replayed: bool = ...) -> None: ...

class ExecuteBatchRequest(_message.Message):
    __slots__ = ("calls", "context", "timeout", "retry", "wait", "max_concurrency", "fail_fast", "secrets")
    class SecretsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CALLS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    MAX_CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    FAIL_FAST_FIELD_NUMBER: _ClassVar[int]
    SECRETS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[_call_pb2.ToolCall]
    context: _call_pb2.ExecutionContext
    timeout: _duration_pb2.Duration
    retry: _call_pb2.RetryPolicy
    wait: Wait
    max_concurrency: int
    fail_fast: bool
    secrets: _containers.ScalarMap[str, str]
    def __init__(self, calls: _Optional[_Iterable[_Union[_call_pb2.ToolCall, _Mapping]]] = ..., context: _Optional[_Union[_call_pb2.ExecutionContext, _Mapping]] = ..., timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., retry: _Optional[_Union[_call_pb2.RetryPolicy, _Mapping]] = ..., wait: _Optional[_Union[Wait, str]] = ..., max_concurrency: _Optional[int] = ..., fail_fast: bool = ..., secrets: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ExecuteBatchResponse(_message.Message):
    __slots__ = ("items",)
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[BatchItem]
    def __init__(self, items: _Optional[_Iterable[_Union[BatchItem, _Mapping]]] = ...) -> None: ...

class BatchItem(_message.Message):
    __slots__ = ("index", "call", "result", "replayed")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    index: int
    call: _call_pb2.ToolCall
    result: _call_pb2.ToolResult
    replayed: bool
    def __init__(self, index: _Optional[int] = ..., call: _Optional[_Union[_call_pb2.ToolCall, _Mapping]] = ..., result: _Optional[_Union[_call_pb2.ToolResult, _Mapping]] = ..., replayed: bool = ...) -> None: ...

class ExecuteEachRequest(_message.Message):
    __slots__ = ("requests",)
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[EachRequest]
    def __init__(self, requests: _Optional[_Iterable[_Union[EachRequest, _Mapping]]] = ...) -> None: ...

class EachRequest(_message.Message):
    __slots__ = ("request", "traceparent", "tracestate")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    TRACESTATE_FIELD_NUMBER: _ClassVar[int]
    request: ExecuteRequest
    traceparent: str
    tracestate: str
    def __init__(self, request: _Optional[_Union[ExecuteRequest, _Mapping]] = ..., traceparent: _Optional[str] = ..., tracestate: _Optional[str] = ...) -> None: ...

class ExecuteEachResponse(_message.Message):
    __slots__ = ("answers",)
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    answers: _containers.RepeatedCompositeFieldContainer[EachAnswer]
    def __init__(self, answers: _Optional[_Iterable[_Union[EachAnswer, _Mapping]]] = ...) -> None: ...

class EachAnswer(_message.Message):
    __slots__ = ("index", "response", "error")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    index: int
    response: ExecuteResponse
    error: EachError
    def __init__(self, index: _Optional[int] = ..., response: _Optional[_Union[ExecuteResponse, _Mapping]] = ..., error: _Optional[_Union[EachError, _Mapping]] = ...) -> None: ...

class EachError(_message.Message):
    __slots__ = ("code", "message", "retry_delay")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RETRY_DELAY_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    retry_delay: _duration_pb2.Duration
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., retry_delay: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class PreviewRequest(_message.Message):
    __slots__ = ("call", "context")
    CALL_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.ToolCall
    context: _call_pb2.ExecutionContext
    def __init__(self, call: _Optional[_Union[_call_pb2.ToolCall, _Mapping]] = ..., context: _Optional[_Union[_call_pb2.ExecutionContext, _Mapping]] = ...) -> None: ...

class PreviewResponse(_message.Message):
    __slots__ = ("verdict", "reason", "error_kind", "repeat_of", "can_be_confirmed")
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ERROR_KIND_FIELD_NUMBER: _ClassVar[int]
    REPEAT_OF_FIELD_NUMBER: _ClassVar[int]
    CAN_BE_CONFIRMED_FIELD_NUMBER: _ClassVar[int]
    verdict: Verdict
    reason: str
    error_kind: _call_pb2.ErrorKind
    repeat_of: _call_pb2.CallRef
    can_be_confirmed: bool
    def __init__(self, verdict: _Optional[_Union[Verdict, str]] = ..., reason: _Optional[str] = ..., error_kind: _Optional[_Union[_call_pb2.ErrorKind, str]] = ..., repeat_of: _Optional[_Union[_call_pb2.CallRef, _Mapping]] = ..., can_be_confirmed: bool = ...) -> None: ...

class WatchEventsRequest(_message.Message):
    __slots__ = ("after_sequence", "session_id", "call_id", "tool_name", "kinds", "stop_at_end", "call", "awaited")
    AFTER_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    KINDS_FIELD_NUMBER: _ClassVar[int]
    STOP_AT_END_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    AWAITED_FIELD_NUMBER: _ClassVar[int]
    after_sequence: int
    session_id: str
    call_id: str
    tool_name: str
    kinds: _containers.RepeatedScalarFieldContainer[_event_pb2.EventKind]
    stop_at_end: bool
    call: _call_pb2.CallRef
    awaited: _containers.RepeatedCompositeFieldContainer[_call_pb2.CallRef]
    def __init__(self, after_sequence: _Optional[int] = ..., session_id: _Optional[str] = ..., call_id: _Optional[str] = ..., tool_name: _Optional[str] = ..., kinds: _Optional[_Iterable[_Union[_event_pb2.EventKind, str]]] = ..., stop_at_end: bool = ..., call: _Optional[_Union[_call_pb2.CallRef, _Mapping]] = ..., awaited: _Optional[_Iterable[_Union[_call_pb2.CallRef, _Mapping]]] = ...) -> None: ...

class WatchEventsResponse(_message.Message):
    __slots__ = ("events", "sequence")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[_event_pb2.Event]
    sequence: int
    def __init__(self, events: _Optional[_Iterable[_Union[_event_pb2.Event, _Mapping]]] = ..., sequence: _Optional[int] = ...) -> None: ...

class CancelRequest(_message.Message):
    __slots__ = ("call", "session_id", "turn", "reason", "calls")
    CALL_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.CallRef
    session_id: str
    turn: int
    reason: str
    calls: _containers.RepeatedCompositeFieldContainer[_call_pb2.CallRef]
    def __init__(self, call: _Optional[_Union[_call_pb2.CallRef, _Mapping]] = ..., session_id: _Optional[str] = ..., turn: _Optional[int] = ..., reason: _Optional[str] = ..., calls: _Optional[_Iterable[_Union[_call_pb2.CallRef, _Mapping]]] = ...) -> None: ...

class CancelResponse(_message.Message):
    __slots__ = ("cancelled_count",)
    CANCELLED_COUNT_FIELD_NUMBER: _ClassVar[int]
    cancelled_count: int
    def __init__(self, cancelled_count: _Optional[int] = ...) -> None: ...

class GetCallRequest(_message.Message):
    __slots__ = ("call", "peek")
    CALL_FIELD_NUMBER: _ClassVar[int]
    PEEK_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.CallRef
    peek: bool
    def __init__(self, call: _Optional[_Union[_call_pb2.CallRef, _Mapping]] = ..., peek: bool = ...) -> None: ...

class GetCallResponse(_message.Message):
    __slots__ = ("call", "context", "result", "sent_by", "sent_by_issuer", "idempotency_key")
    CALL_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    SENT_BY_FIELD_NUMBER: _ClassVar[int]
    SENT_BY_ISSUER_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.ToolCall
    context: _call_pb2.ExecutionContext
    result: _call_pb2.ToolResult
    sent_by: str
    sent_by_issuer: str
    idempotency_key: str
    def __init__(self, call: _Optional[_Union[_call_pb2.ToolCall, _Mapping]] = ..., context: _Optional[_Union[_call_pb2.ExecutionContext, _Mapping]] = ..., result: _Optional[_Union[_call_pb2.ToolResult, _Mapping]] = ..., sent_by: _Optional[str] = ..., sent_by_issuer: _Optional[str] = ..., idempotency_key: _Optional[str] = ...) -> None: ...

class ListCallsRequest(_message.Message):
    __slots__ = ("session_id", "call_id", "tool_name", "states", "created_after", "page_size", "page_token", "outcomes", "effects", "unresolved", "caller_id", "created_before", "text", "stopped_repeats", "oldest_first", "with_count", "with_input_previews", "turn")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    CREATED_AFTER_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    EFFECTS_FIELD_NUMBER: _ClassVar[int]
    UNRESOLVED_FIELD_NUMBER: _ClassVar[int]
    CALLER_ID_FIELD_NUMBER: _ClassVar[int]
    CREATED_BEFORE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    STOPPED_REPEATS_FIELD_NUMBER: _ClassVar[int]
    OLDEST_FIRST_FIELD_NUMBER: _ClassVar[int]
    WITH_COUNT_FIELD_NUMBER: _ClassVar[int]
    WITH_INPUT_PREVIEWS_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    call_id: str
    tool_name: str
    states: _containers.RepeatedScalarFieldContainer[_call_pb2.CallState]
    created_after: _timestamp_pb2.Timestamp
    page_size: int
    page_token: str
    outcomes: _containers.RepeatedScalarFieldContainer[_call_pb2.Outcome]
    effects: _containers.RepeatedScalarFieldContainer[_call_pb2.Effect]
    unresolved: bool
    caller_id: str
    created_before: _timestamp_pb2.Timestamp
    text: str
    stopped_repeats: bool
    oldest_first: bool
    with_count: bool
    with_input_previews: bool
    turn: int
    def __init__(self, session_id: _Optional[str] = ..., call_id: _Optional[str] = ..., tool_name: _Optional[str] = ..., states: _Optional[_Iterable[_Union[_call_pb2.CallState, str]]] = ..., created_after: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., outcomes: _Optional[_Iterable[_Union[_call_pb2.Outcome, str]]] = ..., effects: _Optional[_Iterable[_Union[_call_pb2.Effect, str]]] = ..., unresolved: bool = ..., caller_id: _Optional[str] = ..., created_before: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., text: _Optional[str] = ..., stopped_repeats: bool = ..., oldest_first: bool = ..., with_count: bool = ..., with_input_previews: bool = ..., turn: _Optional[int] = ...) -> None: ...

class ListCallsResponse(_message.Message):
    __slots__ = ("calls", "next_page_token", "sequence", "count", "is_count_capped", "is_incomplete")
    CALLS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    IS_COUNT_CAPPED_FIELD_NUMBER: _ClassVar[int]
    IS_INCOMPLETE_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[_call_pb2.ToolCall]
    next_page_token: str
    sequence: int
    count: int
    is_count_capped: bool
    is_incomplete: bool
    def __init__(self, calls: _Optional[_Iterable[_Union[_call_pb2.ToolCall, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., sequence: _Optional[int] = ..., count: _Optional[int] = ..., is_count_capped: bool = ..., is_incomplete: bool = ...) -> None: ...

class ListTurnsRequest(_message.Message):
    __slots__ = ("session_id", "page_size", "first_turn", "last_turn")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    FIRST_TURN_FIELD_NUMBER: _ClassVar[int]
    LAST_TURN_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    page_size: int
    first_turn: int
    last_turn: int
    def __init__(self, session_id: _Optional[str] = ..., page_size: _Optional[int] = ..., first_turn: _Optional[int] = ..., last_turn: _Optional[int] = ...) -> None: ...

class ListTurnsResponse(_message.Message):
    __slots__ = ("turns", "has_earlier", "has_later")
    TURNS_FIELD_NUMBER: _ClassVar[int]
    HAS_EARLIER_FIELD_NUMBER: _ClassVar[int]
    HAS_LATER_FIELD_NUMBER: _ClassVar[int]
    turns: _containers.RepeatedCompositeFieldContainer[Turn]
    has_earlier: bool
    has_later: bool
    def __init__(self, turns: _Optional[_Iterable[_Union[Turn, _Mapping]]] = ..., has_earlier: bool = ..., has_later: bool = ...) -> None: ...

class Turn(_message.Message):
    __slots__ = ("number", "call_count")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    CALL_COUNT_FIELD_NUMBER: _ClassVar[int]
    number: int
    call_count: int
    def __init__(self, number: _Optional[int] = ..., call_count: _Optional[int] = ...) -> None: ...

class ListToolsRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "portable_schemas")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    PORTABLE_SCHEMAS_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    portable_schemas: bool
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., portable_schemas: bool = ...) -> None: ...

class ListToolsResponse(_message.Message):
    __slots__ = ("tools", "next_page_token", "disabled_tools")
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    DISABLED_TOOLS_FIELD_NUMBER: _ClassVar[int]
    tools: _containers.RepeatedCompositeFieldContainer[_call_pb2.ToolSpec]
    next_page_token: str
    disabled_tools: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tools: _Optional[_Iterable[_Union[_call_pb2.ToolSpec, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., disabled_tools: _Optional[_Iterable[str]] = ...) -> None: ...

class ReadArtifactRequest(_message.Message):
    __slots__ = ("id", "offset")
    ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    id: str
    offset: int
    def __init__(self, id: _Optional[str] = ..., offset: _Optional[int] = ...) -> None: ...

class ReadArtifactResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class ReadOutputRequest(_message.Message):
    __slots__ = ("call", "offset", "follow", "attempt")
    CALL_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.CallRef
    offset: int
    follow: bool
    attempt: int
    def __init__(self, call: _Optional[_Union[_call_pb2.CallRef, _Mapping]] = ..., offset: _Optional[int] = ..., follow: bool = ..., attempt: _Optional[int] = ...) -> None: ...

class ReadOutputResponse(_message.Message):
    __slots__ = ("attempt", "offset", "stream", "data", "withheld", "truncated")
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    WITHHELD_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    attempt: int
    offset: int
    stream: OutputStream
    data: bytes
    withheld: bool
    truncated: bool
    def __init__(self, attempt: _Optional[int] = ..., offset: _Optional[int] = ..., stream: _Optional[_Union[OutputStream, str]] = ..., data: _Optional[bytes] = ..., withheld: bool = ..., truncated: bool = ...) -> None: ...

class DecideRequest(_message.Message):
    __slots__ = ("call", "decision", "reason", "actor")
    CALL_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.CallRef
    decision: _call_pb2.Decision
    reason: str
    actor: str
    def __init__(self, call: _Optional[_Union[_call_pb2.CallRef, _Mapping]] = ..., decision: _Optional[_Union[_call_pb2.Decision, str]] = ..., reason: _Optional[str] = ..., actor: _Optional[str] = ...) -> None: ...

class DecideResponse(_message.Message):
    __slots__ = ("call",)
    CALL_FIELD_NUMBER: _ClassVar[int]
    call: _call_pb2.ToolCall
    def __init__(self, call: _Optional[_Union[_call_pb2.ToolCall, _Mapping]] = ...) -> None: ...

class RecordModelViewRequest(_message.Message):
    __slots__ = ("session_id", "turn", "part", "payload")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    turn: int
    part: str
    payload: bytes
    def __init__(self, session_id: _Optional[str] = ..., turn: _Optional[int] = ..., part: _Optional[str] = ..., payload: _Optional[bytes] = ...) -> None: ...

class RecordModelViewResponse(_message.Message):
    __slots__ = ("artifact", "findings")
    ARTIFACT_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    artifact: _call_pb2.Artifact
    findings: _containers.RepeatedCompositeFieldContainer[_view_pb2.Finding]
    def __init__(self, artifact: _Optional[_Union[_call_pb2.Artifact, _Mapping]] = ..., findings: _Optional[_Iterable[_Union[_view_pb2.Finding, _Mapping]]] = ...) -> None: ...

class ListModelViewsRequest(_message.Message):
    __slots__ = ("session_id", "page_size", "page_token", "part")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    page_size: int
    page_token: str
    part: str
    def __init__(self, session_id: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., part: _Optional[str] = ...) -> None: ...

class ListModelViewsResponse(_message.Message):
    __slots__ = ("views", "next_page_token")
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    views: _containers.RepeatedCompositeFieldContainer[_view_pb2.ModelView]
    next_page_token: str
    def __init__(self, views: _Optional[_Iterable[_Union[_view_pb2.ModelView, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class GetCallerRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetCallerResponse(_message.Message):
    __slots__ = ("scope", "name", "issuer", "roles", "all_scopes")
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ISSUER_FIELD_NUMBER: _ClassVar[int]
    ROLES_FIELD_NUMBER: _ClassVar[int]
    ALL_SCOPES_FIELD_NUMBER: _ClassVar[int]
    scope: str
    name: str
    issuer: str
    roles: _containers.RepeatedScalarFieldContainer[str]
    all_scopes: bool
    def __init__(self, scope: _Optional[str] = ..., name: _Optional[str] = ..., issuer: _Optional[str] = ..., roles: _Optional[_Iterable[str]] = ..., all_scopes: bool = ...) -> None: ...

class WatchToolsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WatchToolsResponse(_message.Message):
    __slots__ = ("digest",)
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    digest: str
    def __init__(self, digest: _Optional[str] = ...) -> None: ...
