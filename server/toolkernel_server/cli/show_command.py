"""`show`, which tells one call's whole story."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

import typer

from toolkernel import (
    Effect,
    Event,
    EventKind,
    Refusal,
    RefusedError,
    StoredCall,
    ToolCall,
    ToolProgress,
)
from toolkernel_server.cli import options, terminal
from toolkernel_server.cli.connection import connected
from toolkernel_server.cli.exits import Exit
from toolkernel_server.cli.read_commands import calls_in, describe_step

if TYPE_CHECKING:
    from toolkernel import Client

_MOST_REPORTS = 5
_MOST_CANDIDATES = 20


@connected
def show(
    client: "Client",
    id: options.CallIdArgument,
    session: options.AnySession = None,
    turn: options.AnyTurn = None,
    as_json: options.Json = False,
) -> None:
    """Tell one call's whole story."""
    found = find_call(client, id, session, turn)
    stored = client.get_call(id, session_id=found.session_id, turn=found.turn, peek=True)
    events = _events_of(client, found)
    if as_json:
        return terminal.print_json({"stored": stored, "events": events})
    terminal.print_fields(_fields(stored))
    if events is None:
        return print("\nits steps are left out, because they need the role watch or operate")
    return print("", *_timeline(events), sep="\n")


def find_call(client: "Client", id: str, session: str | None, turn: int | None) -> ToolCall:
    """Return the one call that has this id, in this session and turn if they are given."""
    found = calls_in(client, session, turn, call_id=id) if id else []
    if not found:
        raise RefusedError(Refusal.NOT_FOUND, f"no call with the id {id!r} is recorded there")
    if len(found) > 1:
        terminal.complain(f"{len(found):,} calls have this id; pass --session and --turn")
        for call in found[:_MOST_CANDIDATES]:
            place = f"--session {json.dumps(call.session_id)} --turn {call.turn}"
            print(place, terminal.one_line(call.tool_name), call.state)
        raise typer.Exit(Exit.USAGE)
    return found[0]


def _events_of(client: "Client", call: ToolCall) -> list[Event] | None:
    """Return None if the credential may not watch."""
    try:
        events = client.watch(
            after_sequence=0,
            session_id=call.session_id,
            call_id=call.id,
            kinds=list(EventKind),
            stop_at_end=True,
        )
        key = (call.session_id, call.turn)
        return [event for event in events if (event.call.session_id, event.call.turn) == key]
    except RefusedError as error:
        if error.code is not Refusal.PERMISSION_DENIED:
            raise
        return None


def _fields(stored: StoredCall) -> Iterator[tuple[str, str]]:
    call, result = stored.call, stored.result
    issuer = f" (a JWT of {stored.sent_by_issuer})" if stored.sent_by_issuer else ""
    yield "call", terminal.call_key(call)
    yield "tool", call.tool_name
    yield "state", call.state or ""
    if call.repeat_of:
        yield "repeat of", terminal.call_key(call.repeat_of)
    if call.secrets_deadline:
        ending = "ends as unknown" if call.attempt else "fails without having run"
        yield "waiting for", "its secrets, which are never stored and were lost with its server"
        yield "waiting until", f"{terminal.clock(call.secrets_deadline)}; then it {ending}"
        yield "to go on", "send the same call again, with its secrets"
    yield "sent by", stored.sent_by + issuer or "a caller without a credential"
    yield "on behalf of", stored.context.caller_id
    yield "idempotency key", stored.idempotency_key
    yield "input", call.input_json
    yield from (("repaired", repair) for repair in call.repairs)
    yield "attempts", str(call.attempt)
    yield "created", terminal.clock(call.created_at)
    yield "started", _since(call.created_at, call.started_at)
    yield "finished", _since(call.created_at, call.finished_at)
    if approval := call.approval:
        if approval.defaults_json:
            yield "defaults", approval.defaults_json
        yield from (("approval asked", line) for line in approval.reason.splitlines())
        decided = f"{approval.decision} by {approval.decided_by or 'nobody'}"
        waiting = (
            "none" if result else f"none yet; it expires {terminal.clock(approval.expires_at)}"
        )
        yield (
            "decision",
            _with_reason(decided, approval.decision_reason) if approval.decision else waiting,
        )
    if result:
        yield "outcome", result.outcome + (f" ({result.error.kind})" if result.error else "")
        yield "effect", result.effect
        yield from (("result", line) for line in result.content.splitlines())
        for file in (
            *(m.artifact for m in result.media),
            *result.artifacts,
            result.output_artifact,
        ):
            if file:
                yield "artifact", f"{file.id}: {file.name}, {file.media_type}, {file.size:,} bytes"
    if found := call.resolution:
        said = f"{found.effect}, by {found.resolved_by} at {terminal.clock(found.resolved_at)}"
        yield "resolution", _with_reason(said, found.reason)
        yield "resolved output", found.output_json
    elif result and result.effect is Effect.POSSIBLE:
        yield "resolution", "none; once you know whether it acted, use `toolkernel resolve`"
    if erasure := call.erasure:
        yield "erased", f"by {erasure.erased_by} at {terminal.clock(erasure.erased_at)}"


def _with_reason(text: str, reason: str) -> str:
    return f"{text}: {reason}" if reason else text


def _since(start: datetime | None, time: datetime | None) -> str:
    if not (start and time):
        return ""
    return f"{terminal.clock(time)} (after {(time - start).total_seconds():,.3f} s)"


def _timeline(events: list[Event]) -> Iterator[str]:
    """Only the last few progress reports are shown."""
    reports = [event.sequence for event in events if isinstance(event, ToolProgress)]
    left_out = set(reports[:-_MOST_REPORTS])
    for event in events:
        if event.sequence not in left_out:
            seconds = (event.timestamp - events[0].timestamp).total_seconds()
            step = event.kind.removeprefix("tool_")
            yield f"{seconds:>+10.3f} s  {step:<18} {describe_step(event)}".rstrip()
