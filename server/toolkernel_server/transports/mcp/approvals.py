"""Puts a call that awaits approval to the client's user, as an elicitation."""

from typing import Any

import mcp_types as types

from toolkernel import Refusal, RefusedError
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.transports.mcp import forms
from toolkernel_server.transports.mcp.access import Access

# The field has no default, so that a client which accepts every form approves nothing.
FORM: dict[str, Any] = {
    "type": "object",
    "properties": {
        "approve": {"type": "boolean", "title": "Run this call"},
        "reason": {"type": "string", "title": "Reason (the model reads it after a denial)"},
    },
    "required": ["approve"],
}


def is_paused(call: call_pb2.ToolCall) -> bool:
    return call.state == call_pb2.CALL_STATE_AWAITING_APPROVAL


def status_message(call: call_pb2.ToolCall) -> str:
    reason = f": {call.approval.reason}" if call.approval.reason else "."
    return f"The call {call.id} awaits approval{reason}"


def question_about(call: call_pb2.ToolCall) -> str | None:
    reason = call.approval.reason
    return forms.question(f"Run {call.tool_name}?", call, reason and f"It needs approval: {reason}")


async def record_answer(access: Access, key: call_pb2.CallRef, answer: object) -> None:
    """Decide the call, unless the question was dismissed. Headless clients dismiss them all."""
    if not isinstance(answer, types.ElicitResult) or answer.action == "cancel":
        return
    form = answer.content or {}
    approves = form.get("approve") if answer.action == "accept" else False
    if not isinstance(approves, bool):
        return
    request = pb.DecideRequest(
        call=key,
        decision=call_pb2.DECISION_APPROVE if approves else call_pb2.DECISION_DENY,
        reason=str(form.get("reason") or ""),
        actor="MCP elicitation",
    )
    try:
        await access.kernel.unary("Decide", request)
    except RefusedError as error:
        if error.code is not Refusal.FAILED_PRECONDITION:  # Another decision came first.
            raise
