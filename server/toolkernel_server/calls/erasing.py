"""What is left of a call when its session is erased.

Each value is built anew from the fields that are kept, so that a field which is added later is
erased unless somebody decides otherwise.
"""

from toolkernel import (
    Approval,
    Erasure,
    ErrorDetail,
    ExecutionContext,
    Resolution,
    ToolCall,
    ToolResult,
)
from toolkernel_server.calls.packaging import EFFECT_SENTENCES
from toolkernel_server.calls.records import CallOptions, CallRecord

_ERASED = "The call's session was erased, so its result is gone."


def erased(record: CallRecord, erasure: Erasure) -> CallRecord:
    """Return an ended call without anything that its caller, its tool or a person wrote in it."""
    assert record.result
    return CallRecord(
        key=record.key,
        call=_erased_call(record.call, erasure),
        context=ExecutionContext(session_id=record.key.session_id, turn=record.key.turn),
        options=CallOptions(
            grant=record.options.grant, idempotency_key=record.options.idempotency_key
        ),
        effect=record.effect,
        result=_erased_result(record.result),
    )


def erased_approval(approval: Approval | None) -> Approval | None:
    return approval and Approval(
        reason="",
        expires_at=approval.expires_at,
        decision=approval.decision,
        decided_by=approval.decided_by,
    )


def _erased_call(call: ToolCall, erasure: Erasure) -> ToolCall:
    found = call.resolution
    return ToolCall(
        id=call.id,
        session_id=call.session_id,
        turn=call.turn,
        tool_name=call.tool_name,
        state=call.state,
        attempt=call.attempt,
        created_at=call.created_at,
        started_at=call.started_at,
        finished_at=call.finished_at,
        approval=erased_approval(call.approval),
        resolution=found
        and Resolution(
            effect=found.effect, resolved_by=found.resolved_by, resolved_at=found.resolved_at
        ),
        erasure=call.erasure or erasure,
    )


def _erased_result(result: ToolResult) -> ToolResult:
    return ToolResult(
        outcome=result.outcome,
        effect=result.effect,
        content=f"{_ERASED}\n{EFFECT_SENTENCES[result.effect]}",
        error=result.error and ErrorDetail(kind=result.error.kind, message=_ERASED),
        duration=result.duration,
    )
