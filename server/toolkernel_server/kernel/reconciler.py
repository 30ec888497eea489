"""The call that a reconciler is sent, and what the kernel takes from its answer."""

import logging

from msgspec.structs import replace

from toolkernel import ToolResult
from toolkernel_server.calls.reconciling import Finding, finding_in
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.clock import now
from toolkernel_server.kernel.admission import Permit
from toolkernel_server.policy.enforcer import PolicyEnforcer

_log = logging.getLogger("toolkernel")


def for_reconciler(record: CallRecord, permit: Permit) -> CallRecord:
    """Return the call as its reconciler gets it. The request's timeout was for the first tool."""
    name = permit.tool.spec.name
    call = replace(record.call, tool_name=name, created_at=now(), attempt=record.questions)
    return replace(record, call=call, options=replace(record.options, timeout=None))


async def checked_finding(
    record: CallRecord, answer: ToolResult, policy: PolicyEnforcer
) -> ToolResult | Finding:
    """An output that the reconciler has found must pass the policy, as the tool's own would."""
    finding = finding_in(answer)
    if finding is Finding.NO_ANSWER or finding is Finding.ASK_AGAIN:
        cause = answer.error.kind if answer.error else 'it gave no boolean "applied"'
        _log.warning("the reconciler of %s has not answered: %s", record.key, cause)
    elif isinstance(finding, ToolResult) and policy.checks_outputs:
        return await policy.after(record, finding, False) or finding
    return finding
