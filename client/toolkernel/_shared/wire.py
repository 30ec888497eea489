"""Converts the value types to and from their protobuf messages, for clients and server alike.

The writers fill in a message that the caller owns, which saves a copy on the server's hot path.
"""

from datetime import datetime
from enum import StrEnum
from math import floor
from typing import Any, Generic, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.timestamp_pb2 import Timestamp

from toolkernel._shared.artifacts import Artifact, Media
from toolkernel._shared.calls import (
    Approval,
    Backoff,
    CallRef,
    CallState,
    Decision,
    Erasure,
    Resolution,
    RetryPolicy,
    ToolCall,
    ToolSpec,
)
from toolkernel._shared.context import ExecutionContext
from toolkernel._shared.events import (
    Event,
    EventKind,
    ToolFinished,
    ToolProgress,
    ToolReconciling,
    ToolRetrying,
    make_event,
)
from toolkernel._shared.results import Effect, ErrorDetail, ErrorKind, Outcome, ToolResult
from toolkernel._shared.times import from_microseconds
from toolkernel._shared.value import EMPTY_MAP, frozen_copy
from toolkernel._shared.views import Finding, FindingKind, ModelView
from toolkernel.v1 import call_pb2, event_pb2, view_pb2

_E = TypeVar("_E", bound=StrEnum)


class EnumMap(Generic[_E]):
    def __init__(self, enum: type[_E], wire: EnumTypeWrapper, prefix: str) -> None:
        self.number: dict[_E, Any] = {member: wire.Value(prefix + member.name) for member in enum}
        self.member: dict[int, _E] = {number: member for member, number in self.number.items()}


STATES = EnumMap(CallState, call_pb2.CallState, "CALL_STATE_")
EVENT_KINDS = EnumMap(EventKind, event_pb2.EventKind, "EVENT_KIND_")
OUTCOMES = EnumMap(Outcome, call_pb2.Outcome, "OUTCOME_")
EFFECTS = EnumMap(Effect, call_pb2.Effect, "EFFECT_")
ERROR_KINDS = EnumMap(ErrorKind, call_pb2.ErrorKind, "ERROR_KIND_")
DECISIONS = EnumMap(Decision, call_pb2.Decision, "DECISION_")
_FINDING_KINDS = EnumMap(FindingKind, view_pb2.FindingKind, "FINDING_KIND_")
_BACKOFFS = EnumMap(Backoff, call_pb2.Backoff, "BACKOFF_")


def write_time(message: Timestamp, time: datetime) -> None:
    message.seconds = floor(time.timestamp())
    message.nanos = time.microsecond * 1000


def read_time(message: Timestamp) -> datetime:
    return from_microseconds(message.seconds * 10**6 + message.nanos // 1000)


def write_seconds(message: Duration, seconds: float) -> None:
    message.seconds, message.nanos = divmod(round(seconds * 1e9), 10**9)


def read_seconds(message: Duration) -> float:
    return (message.seconds * 10**9 + message.nanos) / 1e9


def write_call(message: call_pb2.ToolCall, call: ToolCall) -> None:
    message.id = call.id
    message.tool_name = call.tool_name
    message.input_json = call.input_json
    message.session_id = call.session_id
    message.turn = call.turn
    message.attempt = call.attempt
    if call.metadata:
        message.metadata.update(call.metadata)
    if call.state:
        message.state = STATES.number[call.state]
    if call.repairs:
        message.repairs.extend(call.repairs)
    if call.created_at:
        write_time(message.created_at, call.created_at)
    if call.started_at:
        write_time(message.started_at, call.started_at)
    if call.finished_at:
        write_time(message.finished_at, call.finished_at)
    if call.approval:
        _write_approval(message.approval, call.approval)
    if call.resolution:
        _write_resolution(message.resolution, call.resolution)
    if call.erasure:
        write_erasure(message.erasure, call.erasure)
    if call.secrets_deadline:
        write_time(message.secrets_deadline, call.secrets_deadline)
    if call.repeat_of:
        write_ref(message.repeat_of, call.repeat_of)
    if call.confirmed_repeat_of:
        write_ref(message.confirmed_repeat_of, call.confirmed_repeat_of)
    if call.is_pruned:
        message.is_pruned = True
    if call.input_preview:
        message.input_preview = call.input_preview


def write_ref(message: call_pb2.CallRef, ref: CallRef) -> None:
    message.id, message.session_id, message.turn = ref.id, ref.session_id, ref.turn


def read_ref(message: call_pb2.CallRef) -> CallRef:
    return CallRef(id=message.id, session_id=message.session_id, turn=message.turn)


def _write_approval(message: call_pb2.Approval, approval: Approval) -> None:
    message.reason, message.defaults_json = approval.reason, approval.defaults_json
    write_time(message.expires_at, approval.expires_at)
    if approval.decision:
        message.decision = DECISIONS.number[approval.decision]
        message.decided_by = approval.decided_by
        message.decision_reason = approval.decision_reason


def _read_approval(message: call_pb2.Approval) -> Approval:
    return Approval(
        reason=message.reason,
        expires_at=read_time(message.expires_at),
        decision=DECISIONS.member.get(message.decision),
        decided_by=message.decided_by,
        decision_reason=message.decision_reason,
        defaults_json=message.defaults_json,
    )


def _write_resolution(message: call_pb2.Resolution, resolution: Resolution) -> None:
    message.effect = EFFECTS.number[resolution.effect]
    message.output_json = resolution.output_json
    message.reason = resolution.reason
    message.resolved_by = resolution.resolved_by
    write_time(message.resolved_at, resolution.resolved_at)


def _read_resolution(message: call_pb2.Resolution) -> Resolution:
    return Resolution(
        effect=EFFECTS.member[message.effect],
        output_json=message.output_json,
        reason=message.reason,
        resolved_by=message.resolved_by,
        resolved_at=read_time(message.resolved_at),
    )


def write_erasure(message: call_pb2.Erasure, erasure: Erasure) -> None:
    message.erased_by = erasure.erased_by
    write_time(message.erased_at, erasure.erased_at)


def read_erasure(message: call_pb2.Erasure) -> Erasure:
    return Erasure(erased_by=message.erased_by, erased_at=read_time(message.erased_at))


def read_call(message: call_pb2.ToolCall) -> ToolCall:
    """Read a call as a server reports it."""
    has = message.HasField
    return ToolCall(
        id=message.id,
        tool_name=message.tool_name,
        input_json=message.input_json,
        session_id=message.session_id,
        turn=message.turn,
        metadata=message.metadata or EMPTY_MAP,
        state=STATES.member.get(message.state),
        attempt=message.attempt,
        repairs=tuple(message.repairs),
        created_at=read_time(message.created_at) if has("created_at") else None,
        started_at=read_time(message.started_at) if has("started_at") else None,
        finished_at=read_time(message.finished_at) if has("finished_at") else None,
        approval=_read_approval(message.approval) if has("approval") else None,
        resolution=_read_resolution(message.resolution) if has("resolution") else None,
        erasure=read_erasure(message.erasure) if has("erasure") else None,
        secrets_deadline=read_time(message.secrets_deadline) if has("secrets_deadline") else None,
        repeat_of=read_ref(message.repeat_of) if has("repeat_of") else None,
        is_pruned=message.is_pruned,
        input_preview=message.input_preview,
    )


def write_context(message: call_pb2.ExecutionContext, context: ExecutionContext) -> None:
    message.session_id = context.session_id
    message.turn = context.turn
    message.caller_id = context.caller_id
    message.workspace = context.workspace
    message.assistant_message = context.assistant_message
    # Protobuf allocates a collection as soon as it is accessed, so empty ones are skipped.
    if context.capabilities or context.allowed_tools:
        message.capabilities.extend(context.capabilities)
        message.allowed_tools.extend(context.allowed_tools)
    if context.tags or context.metadata:
        message.tags.update(context.tags)
        message.metadata.update(context.metadata)


def read_context(message: call_pb2.ExecutionContext) -> ExecutionContext:
    return ExecutionContext(
        session_id=message.session_id,
        turn=message.turn,
        caller_id=message.caller_id,
        workspace=message.workspace,
        capabilities=tuple(message.capabilities or ()),
        allowed_tools=tuple(message.allowed_tools or ()),
        tags=frozen_copy(message.tags),
        assistant_message=message.assistant_message,
        metadata=frozen_copy(message.metadata),
    )


def _write_artifact(message: call_pb2.Artifact, artifact: Artifact) -> None:
    message.id = artifact.id
    message.name = artifact.name
    message.media_type = artifact.media_type
    message.size = artifact.size
    message.sha256 = artifact.sha256


def _read_artifact(message: call_pb2.Artifact) -> Artifact:
    return Artifact(
        id=message.id,
        name=message.name,
        media_type=message.media_type,
        size=message.size,
        sha256=message.sha256,
    )


def write_result(message: call_pb2.ToolResult, result: ToolResult) -> None:
    message.outcome = OUTCOMES.number[result.outcome]
    message.effect = EFFECTS.number[result.effect]
    message.output_json = result.output_json
    message.content = result.content
    write_seconds(message.duration, result.duration)
    if result.error:
        message.error.kind = ERROR_KINDS.number[result.error.kind]
        message.error.message = result.error.message
        message.error.retryable = result.error.retryable
        if result.error.retry_after:
            write_seconds(message.error.retry_after, result.error.retry_after)
    if result.output_artifact:
        _write_artifact(message.output_artifact, result.output_artifact)
    for media in result.media:
        _write_artifact(message.media.add(data=media.data).artifact, media.artifact)
    for artifact in result.artifacts:
        _write_artifact(message.artifacts.add(), artifact)


def read_result(message: call_pb2.ToolResult) -> ToolResult:
    error = None
    if message.HasField("error"):
        error = ErrorDetail(
            # A kind from a later release still has to read as a failure.
            kind=ERROR_KINDS.member.get(message.error.kind, ErrorKind.EXECUTION_ERROR),
            message=message.error.message,
            retryable=message.error.retryable,
            retry_after=read_seconds(message.error.retry_after),
        )
    has_artifact = message.HasField("output_artifact")
    return ToolResult(
        outcome=OUTCOMES.member[message.outcome],
        effect=EFFECTS.member[message.effect],
        output_json=message.output_json,
        content=message.content,
        media=tuple(Media(artifact=_read_artifact(m.artifact), data=m.data) for m in message.media),
        error=error,
        duration=read_seconds(message.duration),
        output_artifact=_read_artifact(message.output_artifact) if has_artifact else None,
        artifacts=tuple(map(_read_artifact, message.artifacts)),
    )


def write_retry(message: call_pb2.RetryPolicy, policy: RetryPolicy) -> None:
    message.attempts = policy.attempts
    message.backoff = _BACKOFFS.number[policy.backoff]
    message.jitter = policy.jitter
    write_seconds(message.base, policy.base)
    write_seconds(message.max, policy.max)


def read_retry(message: call_pb2.RetryPolicy) -> RetryPolicy:
    default = RetryPolicy()
    return RetryPolicy(
        attempts=message.attempts or default.attempts,
        backoff=_BACKOFFS.member.get(message.backoff, default.backoff),
        base=read_seconds(message.base) if message.HasField("base") else default.base,
        max=read_seconds(message.max) if message.HasField("max") else default.max,
        jitter=message.jitter,
    )


def write_spec(message: call_pb2.ToolSpec, spec: ToolSpec) -> None:
    message.name = spec.name
    message.alias = spec.alias
    message.description = spec.description
    message.input_schema_json = spec.input_schema_json
    message.output_schema_json = spec.output_schema_json
    message.idempotent = spec.idempotent
    message.read_only = spec.read_only
    write_seconds(message.timeout, spec.timeout)


def read_spec(message: call_pb2.ToolSpec) -> ToolSpec:
    return ToolSpec(
        name=message.name,
        alias=message.alias,
        description=message.description,
        input_schema_json=message.input_schema_json,
        output_schema_json=message.output_schema_json,
        idempotent=message.idempotent,
        read_only=message.read_only,
        timeout=read_seconds(message.timeout),
    )


def write_event(message: event_pb2.Event, event: Event) -> None:
    message.sequence = event.sequence
    message.kind = EVENT_KINDS.number[event.kind]
    write_time(message.timestamp, event.timestamp)
    write_call(message.call, event.call)
    write_context(message.context, event.context)
    if isinstance(event, ToolFinished):
        write_result(message.result, event.result)
    elif isinstance(event, ToolRetrying | ToolReconciling):
        message.reason = event.reason
    elif isinstance(event, ToolProgress):
        message.progress.message = event.message
        if event.fraction is not None:
            message.progress.fraction = event.fraction


def read_event(message: event_pb2.Event) -> Event | None:
    """Read an event. Return None for a kind of event from a later release."""
    if message.kind not in EVENT_KINDS.member:
        return None
    return make_event(
        EVENT_KINDS.member[message.kind],
        message.sequence,
        read_time(message.timestamp),
        read_call(message.call),
        read_context(message.context),
        read_result(message.result) if message.HasField("result") else None,
        message.progress.message or message.reason,
        message.progress.fraction if message.progress.HasField("fraction") else None,
    )


def write_view(message: view_pb2.ModelView, view: ModelView) -> None:
    message.turn, message.part = view.turn, view.part
    _write_artifact(message.artifact, view.artifact)
    for finding in view.findings:
        kind = _FINDING_KINDS.number[finding.kind]
        message.findings.add(kind=kind, call_id=finding.call_id, message=finding.message)


def read_view(message: view_pb2.ModelView) -> ModelView:
    findings = tuple(
        Finding(kind=_FINDING_KINDS.member[each.kind], call_id=each.call_id, message=each.message)
        for each in message.findings
        if each.kind in _FINDING_KINDS.member
    )
    artifact = _read_artifact(message.artifact)
    return ModelView(turn=message.turn, part=message.part, artifact=artifact, findings=findings)
