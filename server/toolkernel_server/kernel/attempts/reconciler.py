"""The call that a reconciler is sent, and what the kernel takes from its answer."""

import logging
from datetime import datetime

from msgspec.structs import replace

from toolkernel import ToolCall, ToolResult
from toolkernel_server.calls.reconciling import Answer, answer_in
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.calls.request import Request
from toolkernel_server.kernel.admission import Permit
from toolkernel_server.policy.enforcer import PolicyEnforcer

_log = logging.getLogger("toolkernel")


def reconcilers_call(record: CallRecord, permit: Permit, now: datetime) -> ToolCall:
    """It keeps the number of the lost attempt. Its time tells one question from the next."""
    return replace(record.view().call, tool_name=permit.tool.spec.name, created_at=now)


async def checked_answer(
    request: Request, result: ToolResult, policy: PolicyEnforcer
) -> ToolResult | Answer:
    """An output that the reconciler has found must pass the policy, as the tool's own would."""
    answer = answer_in(result)
    if answer is Answer.UNCLEAR or answer is Answer.UNREACHABLE:
        cause = result.error.kind if result.error else 'it gave no boolean "applied"'
        _log.warning("the reconciler of %s has not answered: %s", request.key, cause)
    elif isinstance(answer, ToolResult) and policy.checks_outputs:
        return await policy.after(request, answer) or answer
    return answer
