"""What the questions to the client's user have in common."""

import json
from typing import Any

import mcp_types as types

from toolkernel.v1.call_pb2 import ToolCall
from toolkernel_server.units import KIB

# Nobody should agree to an input of which they saw a part, so a longer one is not asked about.
_MAX_SHOWN_CHARACTERS = 16 * KIB


def can_show(capabilities: types.ClientCapabilities) -> bool:
    modes = capabilities.elicitation
    return modes is not None and (modes.form is not None or modes.url is None)


def question(opening: str, call: ToolCall, reason: str) -> str | None:
    """Return None if the input is too long to show."""
    if len(call.input_json) > _MAX_SHOWN_CHARACTERS:
        return None
    defaults = call.approval.defaults_json
    lines = [opening, f"Input: {call.input_json}", defaults and f"Defaults: {defaults}", reason]
    return "\n".join(_escaped(line) for line in lines if line)


def input_required(name: str, message: str, form: dict[str, Any], state: str) -> dict[str, Any]:
    """A 2026 server asks by answering, and the client then sends the request again."""
    params = {"mode": "form", "message": message, "requestedSchema": form}
    return {
        "resultType": "input_required",
        "inputRequests": {name: {"method": "elicitation/create", "params": params}},
        "requestState": state,
    }


def _escaped(line: str) -> str:
    """Nothing that the model wrote may hide, or pass for another line of the question."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line)
