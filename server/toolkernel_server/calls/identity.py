"""Whether a call that is sent under a recorded key is that same call."""

import posixpath

from toolkernel import Refusal, RefusedError
from toolkernel_server.calls.aliases import alias_for
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.config.settings import Limits
from toolkernel_server.inputs.decoding import digest


def check_same(stored: CallRecord, sent: CallRecord, limits: Limits) -> None:
    """If the calls differ, raise ALREADY_EXISTS and name the difference."""
    # Aliases are compared, so either spelling matches even after the tool has left the catalog.
    if alias_for(stored.call.tool_name) != alias_for(sent.call.tool_name):
        differs = "tool"
    elif stored.call.erasure:  # Nothing else is left to compare.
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


def _workspace(record: CallRecord) -> tuple[str, str]:
    return record.options.grant.workspace_root, posixpath.normpath(record.context.workspace)


def _same_input(stored: CallRecord, sent: CallRecord, limits: Limits) -> bool:
    if (stored.sent_digest, stored.call.input_json) == (sent.sent_digest, sent.call.input_json):
        return True
    first, second = (r.sent_digest or digest(r.call.input_json, limits) for r in (stored, sent))
    return first == second
