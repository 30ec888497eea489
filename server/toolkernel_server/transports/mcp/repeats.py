"""Asks the client's user about a repeat that the kernel would refuse, before it is sent.

A refusal is a call's final result. Asking first lets a confirmed repeat run under the client's key.
"""

import hashlib
from typing import Any, NamedTuple

import mcp_types as types

from toolkernel import Refusal, RefusedError
from toolkernel._shared.transport import Transport
from toolkernel.v1 import call_pb2
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.transports.mcp import forms

# The field has no default, so that a client which accepts every form repeats nothing.
FORM: dict[str, Any] = {
    "type": "object",
    "properties": {"repeat": {"type": "boolean", "title": "Run it again"}},
    "required": ["repeat"],
}


class Hold(NamedTuple):
    earlier: call_pb2.CallRef
    question: str

    @property
    def name(self) -> str:
        """Name the question after the earlier call, so that an answer confirms no other."""
        digest = hashlib.sha256(self.earlier.SerializeToString(deterministic=True)).hexdigest()
        return f"repeat-{digest[:16]}"


async def find_hold(kernel: Transport, call: call_pb2.ToolCall) -> Hold | None:
    """Return None unless the call is new, and would run only if the user confirmed it."""
    preview = await kernel.unary("Preview", pb.PreviewRequest(call=call))
    if not preview.can_be_confirmed or await _is_recorded(kernel, call):
        return None
    reason = "An identical call may already have taken effect, so this could do the work twice."
    question = forms.question(f"Run {call.tool_name} again?", call, reason)
    return Hold(preview.repeat_of, question) if question else None


def is_confirmation(answer: object) -> bool:
    if not isinstance(answer, types.ElicitResult) or answer.action != "accept":
        return False
    return (answer.content or {}).get("repeat") is True


async def _is_recorded(kernel: Transport, call: call_pb2.ToolCall) -> bool:
    """Preview does not look the key up, so it takes a resend for a repeat."""
    key = call_pb2.CallRef(id=call.id, session_id=call.session_id, turn=call.turn)
    try:
        await kernel.unary("GetCall", pb.GetCallRequest(call=key, peek=True))
    except RefusedError as error:
        if error.code is not Refusal.NOT_FOUND:
            raise
        return False
    return True
