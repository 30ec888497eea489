"""Whether a call that is sent under a recorded key is that same call."""

import posixpath

from toolkernel import Refusal, RefusedError
from toolkernel_server.calls.aliases import alias_for
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.calls.request import Request
from toolkernel_server.config.settings import Limits
from toolkernel_server.inputs.decoding import digest


def check_same(record: CallRecord, sent: Request, limits: Limits) -> None:
    """If the calls differ, raise ALREADY_EXISTS and name the difference."""
    stored = record.request
    # Aliases are compared, so either spelling matches even after the tool has left the catalog.
    if alias_for(stored.tool_name) != alias_for(sent.tool_name):
        differs = "tool"
    elif record.status.erasure:  # Nothing else is left to compare.
        return
    elif stored.context.caller_id != sent.context.caller_id:
        differs = "caller_id"
    elif _workspace(stored) != _workspace(sent):
        differs = "workspace"
    elif not _same_input(stored, sent, limits):
        differs = "input"
    else:
        return
    raise RefusedError(
        Refusal.ALREADY_EXISTS,
        f"{sent.key} is already recorded with a different {differs}; use another id or turn",
    )


def sent_digest(request: Request, limits: Limits) -> str:
    """Identify the input as its caller sent it."""
    return request.sent_digest or digest(request.input_json, limits)


def _workspace(request: Request) -> tuple[str, str]:
    return request.options.grant.workspace_root, posixpath.normpath(request.context.workspace)


def _same_input(stored: Request, sent: Request, limits: Limits) -> bool:
    if (stored.sent_digest, stored.input_json) == (sent.sent_digest, sent.input_json):
        return True
    return sent_digest(stored, limits) == sent_digest(sent, limits)
