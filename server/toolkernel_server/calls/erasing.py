"""What is left of a call when its session is erased.

Each value is built anew from the fields that are kept, so that a field which is added later is
erased unless somebody decides otherwise.
"""

from toolkernel import Approval, Erasure, ErrorDetail, ExecutionContext, Resolution, ToolResult
from toolkernel_server.calls.packaging import EFFECT_SENTENCES
from toolkernel_server.calls.phases import Done
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.calls.request import CallOptions, Request
from toolkernel_server.calls.status import Status

_ERASED = "The call's session was erased, so its result is gone."


def erased(record: CallRecord, erasure: Erasure) -> CallRecord:
    """Return an ended call without anything that its caller, its tool or a person wrote in it."""
    return CallRecord(_erased_status(record.status, erasure), _erased_request(record.request))


def erased_approval(approval: Approval | None) -> Approval | None:
    return approval and Approval(
        reason="",
        expires_at=approval.expires_at,
        decision=approval.decision,
        decided_by=approval.decided_by,
    )


def _erased_request(request: Request) -> Request:
    key, options = request.key, request.options
    return Request(
        key=key,
        tool_name=request.tool_name,
        input_json="",
        context=ExecutionContext(session_id=key.session_id, turn=key.turn),
        options=CallOptions(grant=options.grant),
    )


def _erased_status(status: Status, erasure: Erasure) -> Status:
    found = status.resolution
    assert status.result
    return Status(
        key=status.key,
        phase=Done(_erased_result(status.result)),
        tool_name=status.tool_name,
        created_at=status.created_at,
        sender=status.sender,
        parent=status.parent,
        attempt=status.attempt,
        effect=status.effect,
        settings=status.settings,
        doubt=status.doubt,
        # The key may be derived from the input, so it stays only where a person still needs it.
        given_key=status.idempotency_key if status.is_in_doubt and not found else "",
        business_key=status.business_key,
        repeat_of=status.repeat_of,
        started_at=status.started_at,
        finished_at=status.finished_at,
        approval=erased_approval(status.approval),
        resolution=found
        and Resolution(
            effect=found.effect, resolved_by=found.resolved_by, resolved_at=found.resolved_at
        ),
        erasure=status.erasure or erasure,
    )


def _erased_result(result: ToolResult) -> ToolResult:
    return ToolResult(
        outcome=result.outcome,
        effect=result.effect,
        content=f"{_ERASED}\n{EFFECT_SENTENCES[result.effect]}",
        error=result.error and ErrorDetail(kind=result.error.kind, message=_ERASED),
        duration=result.duration,
    )
