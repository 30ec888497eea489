from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from toolkernel.v1 import call_pb2 as _call_pb2
from toolkernel.v1 import kernel_pb2 as _kernel_pb2
from toolkernel.v1 import options_pb2 as _options_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Join(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JOIN_UNSPECIFIED: _ClassVar[Join]
    JOIN_ALL: _ClassVar[Join]
    JOIN_ANY: _ClassVar[Join]

class RunState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RUN_STATE_UNSPECIFIED: _ClassVar[RunState]
    RUN_STATE_RUNNING: _ClassVar[RunState]
    RUN_STATE_AWAITING_APPROVAL: _ClassVar[RunState]
    RUN_STATE_COMPENSATING: _ClassVar[RunState]
    RUN_STATE_SUCCEEDED: _ClassVar[RunState]
    RUN_STATE_FAILED: _ClassVar[RunState]
    RUN_STATE_CANCELLED: _ClassVar[RunState]

class TaskState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TASK_STATE_UNSPECIFIED: _ClassVar[TaskState]
    TASK_STATE_PENDING: _ClassVar[TaskState]
    TASK_STATE_RUNNING: _ClassVar[TaskState]
    TASK_STATE_SUCCEEDED: _ClassVar[TaskState]
    TASK_STATE_FAILED: _ClassVar[TaskState]
    TASK_STATE_LOST: _ClassVar[TaskState]
    TASK_STATE_SKIPPED: _ClassVar[TaskState]
    TASK_STATE_CANCELLED: _ClassVar[TaskState]
    TASK_STATE_COMPENSATED: _ClassVar[TaskState]
    TASK_STATE_COMPENSATION_FAILED: _ClassVar[TaskState]

class LedgerEntryType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LEDGER_ENTRY_TYPE_UNSPECIFIED: _ClassVar[LedgerEntryType]
    LEDGER_ENTRY_TYPE_PLAN_SELECTED: _ClassVar[LedgerEntryType]
    LEDGER_ENTRY_TYPE_GUARD_EVAL: _ClassVar[LedgerEntryType]
    LEDGER_ENTRY_TYPE_TASK_START: _ClassVar[LedgerEntryType]
    LEDGER_ENTRY_TYPE_TASK_END: _ClassVar[LedgerEntryType]
    LEDGER_ENTRY_TYPE_POLICY_PRE: _ClassVar[LedgerEntryType]
    LEDGER_ENTRY_TYPE_POLICY_POST: _ClassVar[LedgerEntryType]
    LEDGER_ENTRY_TYPE_VERIFICATION: _ClassVar[LedgerEntryType]
    LEDGER_ENTRY_TYPE_ERROR: _ClassVar[LedgerEntryType]
    LEDGER_ENTRY_TYPE_COMPENSATION: _ClassVar[LedgerEntryType]
JOIN_UNSPECIFIED: Join
JOIN_ALL: Join
JOIN_ANY: Join
RUN_STATE_UNSPECIFIED: RunState
RUN_STATE_RUNNING: RunState
RUN_STATE_AWAITING_APPROVAL: RunState
RUN_STATE_COMPENSATING: RunState
RUN_STATE_SUCCEEDED: RunState
RUN_STATE_FAILED: RunState
RUN_STATE_CANCELLED: RunState
TASK_STATE_UNSPECIFIED: TaskState
TASK_STATE_PENDING: TaskState
TASK_STATE_RUNNING: TaskState
TASK_STATE_SUCCEEDED: TaskState
TASK_STATE_FAILED: TaskState
TASK_STATE_LOST: TaskState
TASK_STATE_SKIPPED: TaskState
TASK_STATE_CANCELLED: TaskState
TASK_STATE_COMPENSATED: TaskState
TASK_STATE_COMPENSATION_FAILED: TaskState
LEDGER_ENTRY_TYPE_UNSPECIFIED: LedgerEntryType
LEDGER_ENTRY_TYPE_PLAN_SELECTED: LedgerEntryType
LEDGER_ENTRY_TYPE_GUARD_EVAL: LedgerEntryType
LEDGER_ENTRY_TYPE_TASK_START: LedgerEntryType
LEDGER_ENTRY_TYPE_TASK_END: LedgerEntryType
LEDGER_ENTRY_TYPE_POLICY_PRE: LedgerEntryType
LEDGER_ENTRY_TYPE_POLICY_POST: LedgerEntryType
LEDGER_ENTRY_TYPE_VERIFICATION: LedgerEntryType
LEDGER_ENTRY_TYPE_ERROR: LedgerEntryType
LEDGER_ENTRY_TYPE_COMPENSATION: LedgerEntryType

class Plan(_message.Message):
    __slots__ = ("id", "tasks", "edges")
    ID_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    EDGES_FIELD_NUMBER: _ClassVar[int]
    id: str
    tasks: _containers.RepeatedCompositeFieldContainer[Task]
    edges: _containers.RepeatedCompositeFieldContainer[Edge]
    def __init__(self, id: _Optional[str] = ..., tasks: _Optional[_Iterable[_Union[Task, _Mapping]]] = ..., edges: _Optional[_Iterable[_Union[Edge, _Mapping]]] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("id", "tool_name", "input_json", "input_from", "title", "objective", "success_criteria", "metadata", "retry", "timeout", "verify", "join", "compensation")
    class InputFromEntry(_message.Message):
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
    ID_FIELD_NUMBER: _ClassVar[int]
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    INPUT_FROM_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    OBJECTIVE_FIELD_NUMBER: _ClassVar[int]
    SUCCESS_CRITERIA_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    VERIFY_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    COMPENSATION_FIELD_NUMBER: _ClassVar[int]
    id: str
    tool_name: str
    input_json: str
    input_from: _containers.ScalarMap[str, str]
    title: str
    objective: str
    success_criteria: _containers.RepeatedScalarFieldContainer[str]
    metadata: _containers.ScalarMap[str, str]
    retry: _call_pb2.RetryPolicy
    timeout: _duration_pb2.Duration
    verify: _containers.RepeatedScalarFieldContainer[str]
    join: Join
    compensation: Compensation
    def __init__(self, id: _Optional[str] = ..., tool_name: _Optional[str] = ..., input_json: _Optional[str] = ..., input_from: _Optional[_Mapping[str, str]] = ..., title: _Optional[str] = ..., objective: _Optional[str] = ..., success_criteria: _Optional[_Iterable[str]] = ..., metadata: _Optional[_Mapping[str, str]] = ..., retry: _Optional[_Union[_call_pb2.RetryPolicy, _Mapping]] = ..., timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., verify: _Optional[_Iterable[str]] = ..., join: _Optional[_Union[Join, str]] = ..., compensation: _Optional[_Union[Compensation, _Mapping]] = ...) -> None: ...

class Compensation(_message.Message):
    __slots__ = ("tool_name", "input_json", "input_from")
    class InputFromEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TOOL_NAME_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    INPUT_FROM_FIELD_NUMBER: _ClassVar[int]
    tool_name: str
    input_json: str
    input_from: _containers.ScalarMap[str, str]
    def __init__(self, tool_name: _Optional[str] = ..., input_json: _Optional[str] = ..., input_from: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Edge(_message.Message):
    __slots__ = ("source", "target", "guard", "on_error")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    GUARD_FIELD_NUMBER: _ClassVar[int]
    ON_ERROR_FIELD_NUMBER: _ClassVar[int]
    source: str
    target: str
    guard: str
    on_error: bool
    def __init__(self, source: _Optional[str] = ..., target: _Optional[str] = ..., guard: _Optional[str] = ..., on_error: bool = ...) -> None: ...

class Goal(_message.Message):
    __slots__ = ("id", "intent")
    ID_FIELD_NUMBER: _ClassVar[int]
    INTENT_FIELD_NUMBER: _ClassVar[int]
    id: str
    intent: str
    def __init__(self, id: _Optional[str] = ..., intent: _Optional[str] = ...) -> None: ...

class Run(_message.Message):
    __slots__ = ("run_id", "state", "error", "tasks", "next_page_token", "resumes")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    RESUMES_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    state: RunState
    error: str
    tasks: _containers.RepeatedCompositeFieldContainer[TaskStatus]
    next_page_token: str
    resumes: int
    def __init__(self, run_id: _Optional[str] = ..., state: _Optional[_Union[RunState, str]] = ..., error: _Optional[str] = ..., tasks: _Optional[_Iterable[_Union[TaskStatus, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., resumes: _Optional[int] = ...) -> None: ...

class TaskStatus(_message.Message):
    __slots__ = ("task_id", "state", "call", "output_json", "error", "narrative", "title", "edges")
    TASK_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    NARRATIVE_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    EDGES_FIELD_NUMBER: _ClassVar[int]
    task_id: str
    state: TaskState
    call: _call_pb2.CallRef
    output_json: str
    error: str
    narrative: _containers.RepeatedScalarFieldContainer[str]
    title: str
    edges: _containers.RepeatedCompositeFieldContainer[Edge]
    def __init__(self, task_id: _Optional[str] = ..., state: _Optional[_Union[TaskState, str]] = ..., call: _Optional[_Union[_call_pb2.CallRef, _Mapping]] = ..., output_json: _Optional[str] = ..., error: _Optional[str] = ..., narrative: _Optional[_Iterable[str]] = ..., title: _Optional[str] = ..., edges: _Optional[_Iterable[_Union[Edge, _Mapping]]] = ...) -> None: ...

class LedgerEntry(_message.Message):
    __slots__ = ("index", "type", "timestamp", "details_json", "digest")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    DETAILS_JSON_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    index: int
    type: LedgerEntryType
    timestamp: _timestamp_pb2.Timestamp
    details_json: str
    digest: str
    def __init__(self, index: _Optional[int] = ..., type: _Optional[_Union[LedgerEntryType, str]] = ..., timestamp: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., details_json: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("id", "ledger_index", "created_at")
    ID_FIELD_NUMBER: _ClassVar[int]
    LEDGER_INDEX_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    id: str
    ledger_index: int
    created_at: _timestamp_pb2.Timestamp
    def __init__(self, id: _Optional[str] = ..., ledger_index: _Optional[int] = ..., created_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class RunPlanRequest(_message.Message):
    __slots__ = ("run_id", "goal", "facts_json", "plan", "context", "max_concurrency", "checkpoint_interval", "wait")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    FACTS_JSON_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    MAX_CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_INTERVAL_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    goal: Goal
    facts_json: str
    plan: Plan
    context: _call_pb2.ExecutionContext
    max_concurrency: int
    checkpoint_interval: int
    wait: _kernel_pb2.Wait
    def __init__(self, run_id: _Optional[str] = ..., goal: _Optional[_Union[Goal, _Mapping]] = ..., facts_json: _Optional[str] = ..., plan: _Optional[_Union[Plan, _Mapping]] = ..., context: _Optional[_Union[_call_pb2.ExecutionContext, _Mapping]] = ..., max_concurrency: _Optional[int] = ..., checkpoint_interval: _Optional[int] = ..., wait: _Optional[_Union[_kernel_pb2.Wait, str]] = ...) -> None: ...

class RunPlanResponse(_message.Message):
    __slots__ = ("run", "replayed")
    RUN_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_FIELD_NUMBER: _ClassVar[int]
    run: Run
    replayed: bool
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ..., replayed: bool = ...) -> None: ...

class GetRunRequest(_message.Message):
    __slots__ = ("run_id", "page_size", "page_token", "with_edges")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    WITH_EDGES_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    page_size: int
    page_token: str
    with_edges: bool
    def __init__(self, run_id: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., with_edges: bool = ...) -> None: ...

class GetRunResponse(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: Run
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ...) -> None: ...

class CancelRunRequest(_message.Message):
    __slots__ = ("run_id", "reason")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    reason: str
    def __init__(self, run_id: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class CancelRunResponse(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: Run
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ...) -> None: ...

class ResumeRunRequest(_message.Message):
    __slots__ = ("run_id", "checkpoint_id", "retry_lost", "wait", "resumes")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_ID_FIELD_NUMBER: _ClassVar[int]
    RETRY_LOST_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    RESUMES_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    checkpoint_id: str
    retry_lost: bool
    wait: _kernel_pb2.Wait
    resumes: int
    def __init__(self, run_id: _Optional[str] = ..., checkpoint_id: _Optional[str] = ..., retry_lost: bool = ..., wait: _Optional[_Union[_kernel_pb2.Wait, str]] = ..., resumes: _Optional[int] = ...) -> None: ...

class ResumeRunResponse(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: Run
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ...) -> None: ...

class ReadLedgerRequest(_message.Message):
    __slots__ = ("run_id", "after_index", "follow")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    AFTER_INDEX_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    after_index: int
    follow: bool
    def __init__(self, run_id: _Optional[str] = ..., after_index: _Optional[int] = ..., follow: bool = ...) -> None: ...

class ReadLedgerResponse(_message.Message):
    __slots__ = ("entries", "last_digest")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    LAST_DIGEST_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[LedgerEntry]
    last_digest: str
    def __init__(self, entries: _Optional[_Iterable[_Union[LedgerEntry, _Mapping]]] = ..., last_digest: _Optional[str] = ...) -> None: ...

class ListCheckpointsRequest(_message.Message):
    __slots__ = ("run_id", "page_token")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    page_token: str
    def __init__(self, run_id: _Optional[str] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListCheckpointsResponse(_message.Message):
    __slots__ = ("checkpoints", "next_page_token")
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    checkpoints: _containers.RepeatedCompositeFieldContainer[Checkpoint]
    next_page_token: str
    def __init__(self, checkpoints: _Optional[_Iterable[_Union[Checkpoint, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class GetCheckpointRequest(_message.Message):
    __slots__ = ("run_id", "checkpoint_id", "page_token")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    checkpoint_id: str
    page_token: str
    def __init__(self, run_id: _Optional[str] = ..., checkpoint_id: _Optional[str] = ..., page_token: _Optional[str] = ...) -> None: ...

class GetCheckpointResponse(_message.Message):
    __slots__ = ("checkpoint", "run")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    checkpoint: Checkpoint
    run: Run
    def __init__(self, checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., run: _Optional[_Union[Run, _Mapping]] = ...) -> None: ...

class PruneCheckpointsRequest(_message.Message):
    __slots__ = ("run_id", "keep_last")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    KEEP_LAST_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    keep_last: int
    def __init__(self, run_id: _Optional[str] = ..., keep_last: _Optional[int] = ...) -> None: ...

class PruneCheckpointsResponse(_message.Message):
    __slots__ = ("pruned_count",)
    PRUNED_COUNT_FIELD_NUMBER: _ClassVar[int]
    pruned_count: int
    def __init__(self, pruned_count: _Optional[int] = ...) -> None: ...

class ListRunsRequest(_message.Message):
    __slots__ = ("session_id", "states", "page_size", "page_token")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    states: _containers.RepeatedScalarFieldContainer[RunState]
    page_size: int
    page_token: str
    def __init__(self, session_id: _Optional[str] = ..., states: _Optional[_Iterable[_Union[RunState, str]]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListRunsResponse(_message.Message):
    __slots__ = ("runs", "next_page_token")
    RUNS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[RunSummary]
    next_page_token: str
    def __init__(self, runs: _Optional[_Iterable[_Union[RunSummary, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class RunSummary(_message.Message):
    __slots__ = ("run_id", "session_id", "state", "plan_id", "created_at", "ended_at", "erasure")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PLAN_ID_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    ERASURE_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    session_id: str
    state: RunState
    plan_id: str
    created_at: _timestamp_pb2.Timestamp
    ended_at: _timestamp_pb2.Timestamp
    erasure: _call_pb2.Erasure
    def __init__(self, run_id: _Optional[str] = ..., session_id: _Optional[str] = ..., state: _Optional[_Union[RunState, str]] = ..., plan_id: _Optional[str] = ..., created_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., ended_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., erasure: _Optional[_Union[_call_pb2.Erasure, _Mapping]] = ...) -> None: ...
