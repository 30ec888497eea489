"""Lets a person run a call that the server would hold as a repeat of one in doubt."""

import sys
from typing import TYPE_CHECKING

import typer
from msgspec.structs import replace

from toolkernel import CallRef, ExecutionContext, Refusal, RefusedError, StoredCall, ToolCall
from toolkernel_server.cli import terminal

if TYPE_CHECKING:
    from toolkernel import Client


def confirmed(
    client: "Client", call: ToolCall, context: ExecutionContext, *, asks: bool
) -> ToolCall:
    """Return the call, with the confirmation that it needs if it would be held.

    This comes before the call is sent, because a denial would use up its id.
    """
    preview = client.preview(call, context=context)
    earlier = preview.repeat_of
    # A preview does not look up the call's key, and a recorded call is only replayed.
    if not (earlier and preview.can_be_confirmed) or _peek(client, call):
        return call
    if asks:
        print("This repeats a call that may have acted:", file=sys.stderr)
        terminal.print_fields(_about(earlier, _peek(client, earlier)), file=sys.stderr)
        typer.confirm("Run it again, although it may then act twice?", abort=True, err=True)
    return replace(call, confirmed_repeat_of=earlier)


def _peek(client: "Client", key: ToolCall | CallRef) -> StoredCall | None:
    try:
        return client.get_call(key.id, session_id=key.session_id, turn=key.turn, peek=True)
    except RefusedError as error:
        if error.code is not Refusal.NOT_FOUND:
            raise
        return None


def _about(key: CallRef, stored: StoredCall | None) -> list[tuple[str, str]]:
    fields = [("call", terminal.call_key(key))]
    if stored and stored.result and stored.result.error:
        fields += [
            ("input", stored.call.input_json),
            ("ended", terminal.clock(stored.call.finished_at)),
            ("error", stored.result.error.message),
            ("idempotency key", stored.idempotency_key),
        ]
    return fields
