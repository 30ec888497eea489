"""Waits for a call to move on, without asking for its result and without the role `watch`."""

import asyncio
from collections.abc import Iterable

from toolkernel import KernelError
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.transports.mcp.peers import Peer

_POLL_INTERVAL = 10.0


async def while_in(states: Iterable[call_pb2.CallState], key: call_pb2.CallRef, peer: Peer) -> None:
    """Return some time after the call has left these states, or once the kernel will not say."""
    request = pb.ListCallsRequest(session_id=key.session_id, call_id=key.id, states=states)
    while True:
        await asyncio.sleep(_POLL_INTERVAL)
        try:
            listed = await peer.latest_access.kernel.unary("ListCalls", request)
        except KernelError:
            return
        if not any(has_key(call, key) for call in listed.calls):
            return


def has_key(call: call_pb2.ToolCall, key: call_pb2.CallRef) -> bool:
    """The kernel's filters take an id in any turn, and an empty session for any session."""
    return (call.session_id, call.turn) == (key.session_id, key.turn)
