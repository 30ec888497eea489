"""The table of operations: one row for each RPC that the server offers, with its roles."""

from collections.abc import Mapping
from typing import NamedTuple

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from toolkernel.v1 import kernel_pb2, plan_pb2
from toolkernel_server.calls.callers import READING, RUNNING
from toolkernel_server.config.credentials import Role

KERNEL_SERVICE: ServiceDescriptor = kernel_pb2.DESCRIPTOR.services_by_name["KernelService"]
PLAN_SERVICE: ServiceDescriptor = plan_pb2.DESCRIPTOR.services_by_name["PlanService"]

_WATCHING: frozenset[Role] = frozenset(["watch", "operate"])
_APPROVING: frozenset[Role] = frozenset(["approve"])
_OPERATING: frozenset[Role] = frozenset(["operate"])


class Operation(NamedTuple):
    name: str
    """This is the RPC's name, and also that of the method which implements it."""
    service: str
    """This is the service's full name, such as `toolkernel.v1.KernelService`."""
    request_type: type[Message]
    is_streaming: bool
    roles: frozenset[Role]
    """A caller needs any one of these roles."""
    is_checked_once: bool
    """Unlike other streams, this one goes on after its credential has expired or been revoked."""


def _operation(
    service: ServiceDescriptor, name: str, roles: frozenset[Role], *, is_checked_once: bool = False
) -> Operation:
    rpc = service.methods_by_name[name]
    request_type = GetMessageClass(rpc.input_type)
    return Operation(
        name, service.full_name, request_type, rpc.server_streaming, roles, is_checked_once
    )


OPERATIONS: Mapping[str, Operation] = {
    operation.name: operation
    for operation in [
        _operation(KERNEL_SERVICE, "Execute", RUNNING),
        _operation(KERNEL_SERVICE, "ExecuteBatch", RUNNING),
        # A call must get the same answer whether or not its client has had it share an RPC.
        _operation(KERNEL_SERVICE, "ExecuteEach", RUNNING, is_checked_once=True),
        _operation(KERNEL_SERVICE, "Preview", RUNNING),
        _operation(KERNEL_SERVICE, "WatchEvents", _WATCHING),
        _operation(KERNEL_SERVICE, "Cancel", RUNNING | _OPERATING),
        _operation(KERNEL_SERVICE, "GetCall", READING),
        _operation(KERNEL_SERVICE, "ListCalls", READING),
        _operation(KERNEL_SERVICE, "ListTools", READING),
        _operation(KERNEL_SERVICE, "ReadArtifact", READING),
        _operation(KERNEL_SERVICE, "ReadOutput", READING),
        _operation(KERNEL_SERVICE, "Decide", _APPROVING),
        _operation(KERNEL_SERVICE, "RecordModelView", RUNNING),
        _operation(KERNEL_SERVICE, "ListModelViews", READING),
        _operation(KERNEL_SERVICE, "GetCaller", READING),
        _operation(KERNEL_SERVICE, "WatchTools", READING),
        _operation(KERNEL_SERVICE, "Resolve", _OPERATING),
        _operation(KERNEL_SERVICE, "DisableTool", _OPERATING),
        _operation(KERNEL_SERVICE, "EnableTool", _OPERATING),
        _operation(KERNEL_SERVICE, "GetTool", _OPERATING),
        _operation(KERNEL_SERVICE, "DeleteSession", _OPERATING),
        _operation(KERNEL_SERVICE, "ListScopes", READING),
        _operation(KERNEL_SERVICE, "Reload", _OPERATING),
        _operation(PLAN_SERVICE, "RunPlan", RUNNING),
        _operation(PLAN_SERVICE, "GetRun", READING),
        _operation(PLAN_SERVICE, "CancelRun", RUNNING | _OPERATING),
        _operation(PLAN_SERVICE, "ResumeRun", RUNNING | _OPERATING),
        _operation(PLAN_SERVICE, "ReadLedger", READING),
        _operation(PLAN_SERVICE, "ListCheckpoints", READING),
        _operation(PLAN_SERVICE, "GetCheckpoint", READING),
        _operation(PLAN_SERVICE, "PruneCheckpoints", RUNNING),
        _operation(PLAN_SERVICE, "ListRuns", READING),
    ]
}
