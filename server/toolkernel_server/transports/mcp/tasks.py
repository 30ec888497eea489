"""The tasks extension of 2026-07-28. A task is a stored call, so nothing is kept here."""

from typing import Any

import mcp_types as types
from mcp.shared.exceptions import MCPError

from toolkernel import Refusal, RefusedError
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.transports.mcp import approvals, keys
from toolkernel_server.transports.mcp.access import Context, access_of, is_modern
from toolkernel_server.transports.mcp.results import tool_result

EXTENSION = "io.modelcontextprotocol/tasks"
_POLL_INTERVAL_MS = 1000


class TaskParams(types.RequestParams):
    task_id: str


def is_declared(capabilities: types.ClientCapabilities | None) -> bool:
    return capabilities is not None and EXTENSION in (capabilities.extensions or ())


def working_task(task_id: str, call: call_pb2.ToolCall) -> dict[str, Any]:
    times = [call.created_at, call.started_at, call.finished_at]
    task = {
        "taskId": task_id,
        "status": "working",
        "createdAt": call.created_at.ToJsonString(),
        "lastUpdatedAt": max(times, key=lambda time: time.ToNanoseconds()).ToJsonString(),
        "ttlMs": None,  # The kernel's retention counts from the call's end, which is not known.
        "pollIntervalMs": _POLL_INTERVAL_MS,
    }
    if approvals.is_paused(call):
        task["statusMessage"] = approvals.status_message(call)
    return task


async def get(context: Context, params: TaskParams) -> dict[str, Any]:
    _, stored = await _find(context, params, peek=False)
    task = working_task(params.task_id, stored.call)
    if not stored.HasField("result"):
        return task
    if stored.result.outcome == call_pb2.OUTCOME_CANCELLED:
        return task | {"status": "cancelled", "statusMessage": stored.result.content}
    kernel = access_of(context).kernel
    result = await tool_result(kernel, stored.call, stored.result, replayed=False)
    return task | {"status": "completed", "result": result}


async def update(context: Context, params: TaskParams) -> dict[str, Any]:
    """Approval is asked about before a task is made, so a task has no question to answer."""
    await _find(context, params)
    return {}


async def cancel(context: Context, params: TaskParams) -> dict[str, Any]:
    key, _ = await _find(context, params)
    request = pb.CancelRequest(call=key, reason="the client cancelled the task")
    await access_of(context).kernel.unary("Cancel", request)
    return {}


async def _find(
    context: Context, params: TaskParams, *, peek: bool = True
) -> tuple[call_pb2.CallRef, pb.GetCallResponse]:
    if not is_modern(context):
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found", context.method)
    if not is_declared(context.session.client_capabilities):
        raise MCPError(
            types.MISSING_REQUIRED_CLIENT_CAPABILITY,
            f"{context.method} needs a client that declares the extension {EXTENSION}",
            {"requiredCapabilities": {"extensions": {EXTENSION: {}}}},
        )
    access = access_of(context)
    if (key := keys.key_of_handle(params.task_id, access)) is None:
        raise RefusedError(Refusal.NOT_FOUND, "this credential has no task with that id")
    return key, await access.kernel.unary("GetCall", pb.GetCallRequest(call=key, peek=peek))
