"""The table of operations: one row for each RPC that the server offers, read from `proto/`."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from toolkernel.v1 import kernel_pb2, options_pb2, plan_pb2
from toolkernel_server.api.limits import LimitCheck, limit_check
from toolkernel_server.calls.callers import READING
from toolkernel_server.config.credentials import Role

_ROLES: Mapping[int, frozenset[Role]] = {
    options_pb2.ROLE_ANY: READING,
    **{options_pb2.Role.Value(f"ROLE_{role.upper()}"): frozenset([role]) for role in READING},
}


class Kind(StrEnum):
    """Each kind has its own count in `quotas`. A refusal calls them by these words."""

    CALL = "requests that wait for calls or runs"
    STREAM = "watches and other streams"
    READ = "reads"
    """It is quick to ask for, and its reply may be large."""
    STOP = "requests to stop something"
    OTHER = "requests"


class Operation(NamedTuple):
    name: str
    """This is the RPC's name, and also that of the method which implements it."""
    service: str
    """This is the service's full name, such as `toolkernel.v1.KernelService`."""
    request_type: type[Message]
    is_streaming: bool
    kind: Kind
    roles: frozenset[Role]
    """A caller needs any one of these roles."""
    is_checked_once: bool
    """Unlike other streams, this one goes on after its credential has expired or been revoked."""
    check_limits: LimitCheck


def operation(rpc: MethodDescriptor) -> Operation:
    """Raise TypeError unless the RPC says who may call it."""
    options: Any = rpc.GetOptions().Extensions
    stated = options[options_pb2.roles]
    if not stated or not all(number in _ROLES for number in stated):
        raise TypeError(f"{rpc.full_name} needs `option (roles)`, to say who may call it")
    return Operation(
        name=rpc.name,
        service=rpc.containing_service.full_name,
        request_type=GetMessageClass(rpc.input_type),
        is_streaming=rpc.server_streaming,
        kind=_kind_of(rpc),
        roles=frozenset(role for number in stated for role in _ROLES[number]),
        is_checked_once=options[options_pb2.checked_once],
        check_limits=limit_check(rpc.input_type),
    )


def _kind_of(rpc: MethodDescriptor) -> Kind:
    if rpc.name.startswith("Execute") or "wait" in rpc.input_type.fields_by_name:
        return Kind.CALL
    if rpc.server_streaming:
        return Kind.STREAM
    # MCP and the console ask who is calling before anything else, so a cancel needs that too.
    if rpc.name.startswith(("Cancel", "Disable")) or rpc.name == "GetCaller":
        return Kind.STOP
    return Kind.READ if rpc.name.startswith(("Get", "List", "Decide", "Resolve")) else Kind.OTHER


OPERATIONS: Mapping[str, Operation] = {
    rpc.name: operation(rpc)
    for file in (kernel_pb2.DESCRIPTOR, plan_pb2.DESCRIPTOR)
    for service in file.services_by_name.values()
    for rpc in service.methods
}
