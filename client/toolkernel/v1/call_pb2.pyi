from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from toolkernel.v1 import options_pb2 as _options_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Decision(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DECISION_UNSPECIFIED: _ClassVar[Decision]
    DECISION_APPROVE: _ClassVar[Decision]
    DECISION_DENY: _ClassVar[Decision]
    DECISION_EXPIRED: _ClassVar[Decision]

class CallState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CALL_STATE_UNSPECIFIED: _ClassVar[CallState]
    CALL_STATE_PENDING: _ClassVar[CallState]
    CALL_STATE_RUNNING: _ClassVar[CallState]
    CALL_STATE_COMPLETED: _ClassVar[CallState]
    CALL_STATE_FAILED: _ClassVar[CallState]
    CALL_STATE_CANCELLED: _ClassVar[CallState]
    CALL_STATE_TIMED_OUT: _ClassVar[CallState]
    CALL_STATE_LOST: _ClassVar[CallState]
    CALL_STATE_AWAITING_APPROVAL: _ClassVar[CallState]

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTCOME_UNSPECIFIED: _ClassVar[Outcome]
    OUTCOME_SUCCESS: _ClassVar[Outcome]
    OUTCOME_FAILURE: _ClassVar[Outcome]
    OUTCOME_CANCELLED: _ClassVar[Outcome]
    OUTCOME_TIMEOUT: _ClassVar[Outcome]
    OUTCOME_UNKNOWN: _ClassVar[Outcome]

class Effect(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    EFFECT_UNSPECIFIED: _ClassVar[Effect]
    EFFECT_NONE: _ClassVar[Effect]
    EFFECT_POSSIBLE: _ClassVar[Effect]
    EFFECT_APPLIED: _ClassVar[Effect]

class ErrorKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ERROR_KIND_UNSPECIFIED: _ClassVar[ErrorKind]
    ERROR_KIND_UNKNOWN_TOOL: _ClassVar[ErrorKind]
    ERROR_KIND_VALIDATION_ERROR: _ClassVar[ErrorKind]
    ERROR_KIND_EXECUTION_ERROR: _ClassVar[ErrorKind]
    ERROR_KIND_UNHANDLED_ERROR: _ClassVar[ErrorKind]
    ERROR_KIND_OUTPUT_ERROR: _ClassVar[ErrorKind]
    ERROR_KIND_UNAVAILABLE: _ClassVar[ErrorKind]
    ERROR_KIND_DENIED: _ClassVar[ErrorKind]
    ERROR_KIND_TIMEOUT: _ClassVar[ErrorKind]
    ERROR_KIND_CANCELLED: _ClassVar[ErrorKind]
    ERROR_KIND_WORKER_LOST: _ClassVar[ErrorKind]

class Backoff(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    BACKOFF_UNSPECIFIED: _ClassVar[Backoff]
    BACKOFF_FIXED: _ClassVar[Backoff]
    BACKOFF_EXPONENTIAL: _ClassVar[Backoff]
DECISION_UNSPECIFIED: Decision
DECISION_APPROVE: Decision
DECISION_DENY: Decision
DECISION_EXPIRED: Decision
CALL_STATE_UNSPECIFIED: CallState
CALL_STATE_PENDING: CallState
CALL_STATE_RUNNING: CallState
CALL_STATE_COMPLETED: CallState
CALL_STATE_FAILED: CallState
CALL_STATE_CANCELLED: CallState
CALL_STATE_TIMED_OUT: CallState
CALL_STATE_LOST: CallState
CALL_STATE_AWAITING_APPROVAL: CallState
OUTCOME_UNSPECIFIED: Outcome
OUTCOME_SUCCESS: Outcome
OUTCOME_FAILURE: Outcome
OUTCOME_CANCELLED: Outcome
OUTCOME_TIMEOUT: Outcome
OUTCOME_UNKNOWN: Outcome
EFFECT_UNSPECIFIED: Effect
EFFECT_NONE: Effect
EFFECT_POSSIBLE: Effect
EFFECT_APPLIED: Effect
ERROR_KIND_UNSPECIFIED: ErrorKind
ERROR_KIND_UNKNOWN_TOOL: ErrorKind
ERROR_KIND_VALIDATION_ERROR: ErrorKind
ERROR_KIND_EXECUTION_ERROR: ErrorKind
ERROR_KIND_UNHANDLED_ERROR: ErrorKind
ERROR_KIND_OUTPUT_ERROR: ErrorKind
ERROR_KIND_UNAVAILABLE: ErrorKind
ERROR_KIND_DENIED: ErrorKind
ERROR_KIND_TIMEOUT: ErrorKind
ERROR_KIND_CANCELLED: ErrorKind
ERROR_KIND_WORKER_LOST: ErrorKind
BACKOFF_UNSPECIFIED: Backoff
BACKOFF_FIXED: Backoff
BACKOFF_EXPONENTIAL: Backoff

class ToolCall(_message.Message):
    __slots__ = ("id", "tool_name", "input_json", "input", "session_id", "turn", "metadata", "state", "attempt", "repairs", "created_at", "started_at", "finished_at", "approval", "resolution", "erasure", "secrets_deadline", "repeat_of", "is_pruned", "confirmed_repeat_of", "input_preview")
    class MetadataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    REPAIRS_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    FINISHED_AT_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_FIELD_NUMBER: _ClassVar[int]
    RESOLUTION_FIELD_NUMBER: _ClassVar[int]
    ERASURE_FIELD_NUMBER: _ClassVar[int]
    SECRETS_DEADLINE_FIELD_NUMBER: _ClassVar[int]
    REPEAT_OF_FIELD_NUMBER: _ClassVar[int]
    IS_PRUNED_FIELD_NUMBER: _ClassVar[int]
    CONFIRMED_REPEAT_OF_FIELD_NUMBER: _ClassVar[int]
    INPUT_PREVIEW_FIELD_NUMBER: _ClassVar[int]
    id: str
    tool_name: str
    input_json: str
    input: _struct_pb2.Struct
    session_id: str
    turn: int
    metadata: _containers.ScalarMap[str, str]
    state: CallState
    attempt: int
    repairs: _containers.RepeatedScalarFieldContainer[str]
    created_at: _timestamp_pb2.Timestamp
    started_at: _timestamp_pb2.Timestamp
    finished_at: _timestamp_pb2.Timestamp
    approval: Approval
    resolution: Resolution
    erasure: Erasure
    secrets_deadline: _timestamp_pb2.Timestamp
    repeat_of: CallRef
    is_pruned: bool
    confirmed_repeat_of: CallRef
    input_preview: str
    def __init__(self, id: _Optional[str] = ..., tool_name: _Optional[str] = ..., input_json: _Optional[str] = ..., input: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., session_id: _Optional[str] = ..., turn: _Optional[int] = ..., metadata: _Optional[_Mapping[str, str]] = ..., state: _Optional[_Union[CallState, str]] = ..., attempt: _Optional[int] = ..., repairs: _Optional[_Iterable[str]] = ..., created_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., started_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., finished_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., approval: _Optional[_Union[Approval, _Mapping]] = ..., resolution: _Optional[_Union[Resolution, _Mapping]] = ..., erasure: _Optional[_Union[Erasure, _Mapping]] = ..., secrets_deadline: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., repeat_of: _Optional[_Union[CallRef, _Mapping]] = ..., is_pruned: bool = ..., confirmed_repeat_of: _Optional[_Union[CallRef, _Mapping]] = ..., input_preview: _Optional[str] = ...) -> None: ...

class Resolution(_message.Message):
    __slots__ = ("effect", "output_json", "reason", "resolved_by", "resolved_at")
    EFFECT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    RESOLVED_BY_FIELD_NUMBER: _ClassVar[int]
    RESOLVED_AT_FIELD_NUMBER: _ClassVar[int]
    effect: Effect
    output_json: str
    reason: str
    resolved_by: str
    resolved_at: _timestamp_pb2.Timestamp
    def __init__(self, effect: _Optional[_Union[Effect, str]] = ..., output_json: _Optional[str] = ..., reason: _Optional[str] = ..., resolved_by: _Optional[str] = ..., resolved_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class Erasure(_message.Message):
    __slots__ = ("erased_by", "erased_at")
    ERASED_BY_FIELD_NUMBER: _ClassVar[int]
    ERASED_AT_FIELD_NUMBER: _ClassVar[int]
    erased_by: str
    erased_at: _timestamp_pb2.Timestamp
    def __init__(self, erased_by: _Optional[str] = ..., erased_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class Approval(_message.Message):
    __slots__ = ("reason", "expires_at", "decision", "decided_by", "decision_reason", "defaults_json")
    REASON_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    DECIDED_BY_FIELD_NUMBER: _ClassVar[int]
    DECISION_REASON_FIELD_NUMBER: _ClassVar[int]
    DEFAULTS_JSON_FIELD_NUMBER: _ClassVar[int]
    reason: str
    expires_at: _timestamp_pb2.Timestamp
    decision: Decision
    decided_by: str
    decision_reason: str
    defaults_json: str
    def __init__(self, reason: _Optional[str] = ..., expires_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., decision: _Optional[_Union[Decision, str]] = ..., decided_by: _Optional[str] = ..., decision_reason: _Optional[str] = ..., defaults_json: _Optional[str] = ...) -> None: ...

class CallRef(_message.Message):
    __slots__ = ("id", "session_id", "turn")
    ID_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    id: str
    session_id: str
    turn: int
    def __init__(self, id: _Optional[str] = ..., session_id: _Optional[str] = ..., turn: _Optional[int] = ...) -> None: ...

class ExecutionContext(_message.Message):
    __slots__ = ("session_id", "turn", "caller_id", "workspace", "capabilities", "allowed_tools", "tags", "assistant_message", "metadata")
    class TagsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class MetadataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    CALLER_ID_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_TOOLS_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    ASSISTANT_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    turn: int
    caller_id: str
    workspace: str
    capabilities: _containers.RepeatedScalarFieldContainer[str]
    allowed_tools: _containers.RepeatedScalarFieldContainer[str]
    tags: _containers.ScalarMap[str, str]
    assistant_message: str
    metadata: _containers.ScalarMap[str, str]
    def __init__(self, session_id: _Optional[str] = ..., turn: _Optional[int] = ..., caller_id: _Optional[str] = ..., workspace: _Optional[str] = ..., capabilities: _Optional[_Iterable[str]] = ..., allowed_tools: _Optional[_Iterable[str]] = ..., tags: _Optional[_Mapping[str, str]] = ..., assistant_message: _Optional[str] = ..., metadata: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ToolResult(_message.Message):
    __slots__ = ("outcome", "effect", "output_json", "content", "media", "error", "duration", "output_artifact", "artifacts")
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    EFFECT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    MEDIA_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    DURATION_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_ARTIFACT_FIELD_NUMBER: _ClassVar[int]
    ARTIFACTS_FIELD_NUMBER: _ClassVar[int]
    outcome: Outcome
    effect: Effect
    output_json: str
    content: str
    media: _containers.RepeatedCompositeFieldContainer[Media]
    error: ErrorDetail
    duration: _duration_pb2.Duration
    output_artifact: Artifact
    artifacts: _containers.RepeatedCompositeFieldContainer[Artifact]
    def __init__(self, outcome: _Optional[_Union[Outcome, str]] = ..., effect: _Optional[_Union[Effect, str]] = ..., output_json: _Optional[str] = ..., content: _Optional[str] = ..., media: _Optional[_Iterable[_Union[Media, _Mapping]]] = ..., error: _Optional[_Union[ErrorDetail, _Mapping]] = ..., duration: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., output_artifact: _Optional[_Union[Artifact, _Mapping]] = ..., artifacts: _Optional[_Iterable[_Union[Artifact, _Mapping]]] = ...) -> None: ...

class ErrorDetail(_message.Message):
    __slots__ = ("kind", "message", "retryable", "retry_after")
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RETRYABLE_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_FIELD_NUMBER: _ClassVar[int]
    kind: ErrorKind
    message: str
    retryable: bool
    retry_after: _duration_pb2.Duration
    def __init__(self, kind: _Optional[_Union[ErrorKind, str]] = ..., message: _Optional[str] = ..., retryable: bool = ..., retry_after: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class Artifact(_message.Message):
    __slots__ = ("id", "name", "media_type", "size", "sha256")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    media_type: str
    size: int
    sha256: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., media_type: _Optional[str] = ..., size: _Optional[int] = ..., sha256: _Optional[str] = ...) -> None: ...

class Media(_message.Message):
    __slots__ = ("artifact", "data")
    ARTIFACT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    artifact: Artifact
    data: bytes
    def __init__(self, artifact: _Optional[_Union[Artifact, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class RetryPolicy(_message.Message):
    __slots__ = ("attempts", "backoff", "base", "max", "jitter")
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    BACKOFF_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    JITTER_FIELD_NUMBER: _ClassVar[int]
    attempts: int
    backoff: Backoff
    base: _duration_pb2.Duration
    max: _duration_pb2.Duration
    jitter: bool
    def __init__(self, attempts: _Optional[int] = ..., backoff: _Optional[_Union[Backoff, str]] = ..., base: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., jitter: bool = ...) -> None: ...

class ToolSpec(_message.Message):
    __slots__ = ("name", "alias", "description", "input_schema_json", "output_schema_json", "idempotent", "timeout", "read_only")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ALIAS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    INPUT_SCHEMA_JSON_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_SCHEMA_JSON_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENT_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    name: str
    alias: str
    description: str
    input_schema_json: str
    output_schema_json: str
    idempotent: bool
    timeout: _duration_pb2.Duration
    read_only: bool
    def __init__(self, name: _Optional[str] = ..., alias: _Optional[str] = ..., description: _Optional[str] = ..., input_schema_json: _Optional[str] = ..., output_schema_json: _Optional[str] = ..., idempotent: bool = ..., timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., read_only: bool = ...) -> None: ...
