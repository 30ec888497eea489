"""The stored form of records and events. Changing it takes a migration.

A call's row holds its latest version. An event holds a step: every field of the call that can
change, as it stood then. So a field that is added to `ToolCall` is stored with each event and read
back from it, with no code here.

An event does not repeat what may be large and can never change once it is written. That is the
request, the result, a resolution, and an approval that has been decided. They are read from the
call's row, so an erasure empties them for every event at once.
"""

from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import asdict, astuple, fields, replace

from toolkernel import Effect, EventKind, ExecutionContext, ToolCall, ToolResult, ToolSwitch
from toolkernel._shared.events import TERMINAL_KINDS
from toolkernel._shared.times import from_microseconds, microseconds
from toolkernel._shared.value import EMPTY_MAP
from toolkernel_server.calls.erasing import erased_approval
from toolkernel_server.calls.packaging import as_text
from toolkernel_server.calls.records import (
    NO_CONTEXT,
    CallKey,
    CallOptions,
    CallRecord,
    Change,
    LoggedEvent,
)
from toolkernel_server.store.protocol import ListedCall

SAME_CALL = " AND ".join(f"{{0}}.{c} = calls.{c}" for c in ("scope", "session_id", "turn", "id"))
"""This is the condition that joins the table {0} to `calls`."""
_LARGE = f"FROM large_requests WHERE {SAME_CALL.format('large_requests')}"
_WHOLE_REQUEST = f"coalesce((SELECT request {_LARGE}), calls.request)"
_WITHOUT_THE_REQUEST = (
    "calls.scope, calls.session_id, calls.turn, calls.id, "
    "calls.owner, calls.revision, calls.cancel_reason, calls.status, calls.result"
)
# `read_record` takes either of these.
SUMMARY_COLUMNS = f"{_WITHOUT_THE_REQUEST}, calls.request"
RECORD_COLUMNS = f"{_WITHOUT_THE_REQUEST}, {_WHOLE_REQUEST}"
RECORD_BYTES = (
    f"coalesce((SELECT length(request) {_LARGE}), length(calls.request)) "
    "+ length(calls.status) + coalesce(length(calls.result), 0)"
)
# `read_event` takes these.
EVENT_COLUMNS = (
    "events.scope, events.session_id, events.turn, events.id, events.sequence, events.kind, "
    "events.at, events.fraction, events.decided, events.step, events.note, "
    f"calls.status, calls.result, {_WHOLE_REQUEST}"
)

_SHORT_CONTENT = 256

# These fields of a call are read from its row. Most are set before its first event.
_FIXED_FIELDS = {
    *("id", "session_id", "turn", "tool_name"),
    *("input_json", "metadata", "repairs", "created_at"),
    *("resolution", "erasure"),
}
_Step = msgspec.defstruct(
    "_Step",
    [(f.name, f.type, f.default) for f in fields(ToolCall) if f.name not in _FIXED_FIELDS],
    omit_defaults=True,
)
_step_fields = attrgetter(*_Step.__struct_fields__)


class _Status(msgspec.Struct, omit_defaults=True):
    call: ToolCall
    effect: Effect = Effect.NONE
    recoveries: int = 0
    not_before: datetime | None = None
    narrative: tuple[str, ...] = ()
    redacts: bool = False
    loss: str = ""
    questions: int = 0


class _Request(msgspec.Struct, omit_defaults=True):
    input_json: str
    context: ExecutionContext
    terms: CallOptions
    sent_digest: str | None = None
    redact: tuple[str, ...] = ()


class _Summary(msgspec.Struct, omit_defaults=True):
    """It stands in for a large request. A server of format 1 cannot mistake it for one."""

    size: int
    terms: CallOptions
    redact: tuple[str, ...] = ()


class ChangeRow(msgspec.Struct, gc=False):
    """What one change writes: an event, and the next version of its call's row."""

    scope: str
    session_id: str
    turn: int
    id: str
    sequence: int
    kind: str
    at: int
    fraction: float | None
    decided: int
    step: bytes
    note: bytes
    state: str
    replaces: int
    revision: int
    """For progress it is `replaces`, and the call's row stays as it is."""
    finished: int
    unresolved: int
    cancel_reason: str | None
    status: bytes
    result: bytes | None
    # Only a new call sets the rest.
    tool_name: str = ""
    created_at: int = 0
    request: bytes = b""
    owner: int = 0


_encode = msgspec.json.Encoder().encode
_decode_status = msgspec.json.Decoder(_Status).decode
_decode_step = msgspec.json.Decoder(_Step).decode
_decode_request = msgspec.json.Decoder(_Request).decode
_decode_summary = msgspec.json.Decoder(_Summary).decode
_decode_stored_result = msgspec.json.Decoder(ToolResult).decode
read_switch = msgspec.json.Decoder(ToolSwitch).decode


def change_row(change: Change, sequence: int, epoch: int) -> ChangeRow:
    record = change.record
    assert not record.is_summary, "the write would lose the call's metadata"
    call, result = record.call, record.result
    step = _Step(*_step_fields(call))
    is_decided = call.approval is not None and call.approval.decision is not None
    scope, session_id, turn, id = record.key
    row = ChangeRow(
        scope,
        session_id,
        turn,
        id,
        sequence,
        str(change.kind),
        microseconds(change.at),
        change.fraction,
        1 if is_decided else 0,
        _encode(replace(step, approval=None) if is_decided else step),
        change.note.encode(),
        str(call.state),
        change.replaces,
        record.revision,
        1 if result else 0,
        1 if result and record.is_unresolved else 0,
        record.cancel_reason,
        encode_status(record),
        _encode_result(result) if result else None,
    )
    if not change.replaces:
        row.tool_name, row.owner = call.tool_name, epoch
        row.created_at = microseconds(call.created_at or change.at)
        if record.is_large:
            row.request = _encode(_Summary(record.size, record.summary().options, record.redact))
        else:
            row.request = encode_request(record)
    return row


def _encode_result(result: ToolResult) -> bytes:
    """A long content that only repeats the output is left out, which halves most results."""
    is_long = len(result.content) > _SHORT_CONTENT
    if is_long and result.output_json and result.content == as_text(result.output_json):
        result = replace(result, content="")
    return _encode(result)


def _decode_result(result_json: bytes) -> ToolResult:
    result = _decode_stored_result(result_json)
    if result.output_json and not result.content:
        return replace(result, content=as_text(result.output_json))
    return result


def encode_status(record: CallRecord) -> bytes:
    return _encode(
        _Status(
            replace(record.call, input_json=""),
            record.effect,
            record.recoveries,
            record.not_before,
            record.narrative,
            record.is_masked,
            record.loss,
            record.questions,
        )
    )


def erased_step(step_json: bytes) -> bytes:
    step: Any = _decode_step(step_json)
    return _encode(replace(step, approval=erased_approval(step.approval)))


def encode_request(record: CallRecord) -> bytes:
    call = record.call
    return _encode(
        _Request(call.input_json, record.context, record.options, record.sent_digest, record.redact)
    )


def read_call(status_json: bytes) -> tuple[ListedCall, Effect | None]:
    """Also return the effect of the call's result, if it has one."""
    status = _decode_status(status_json)
    effect = status.effect if status.call.finished_at else None
    return ListedCall(status.call, status.redacts), effect


def read_caller_id(request_json: bytes) -> str | None:
    """Return None for a summary, which does not have it."""
    return None if _is_summary(request_json) else _decode_request(request_json).context.caller_id


def _is_summary(request_json: bytes) -> bool:
    return request_json.startswith(b'{"size":')


def read_record(row: Sequence[Any]) -> CallRecord:
    *key, owner, revision, cancel_reason, status_json, result_json, request_json = row
    status = _decode_status(status_json)
    if is_summary := _is_summary(request_json):
        size, options, redact = astuple(_decode_summary(request_json))
        request = _Request("", NO_CONTEXT, options, None, redact)
        status.call = replace(status.call, metadata=EMPTY_MAP, repairs=())
    else:
        size, request = len(request_json) + len(status_json), _decode_request(request_json)
    return CallRecord(
        key=CallKey(*key),
        call=replace(status.call, input_json=request.input_json),
        context=request.context,
        options=request.terms,
        sent_digest=request.sent_digest,
        redact=request.redact,
        owner=owner,
        narrative=status.narrative,
        revision=revision,
        effect=status.effect,
        recoveries=status.recoveries,
        not_before=status.not_before,
        loss=status.loss,
        questions=status.questions,
        cancel_reason=cancel_reason,
        result=_decode_result(result_json) if result_json else None,
        size=size,
        is_summary=is_summary,
    )


def read_summary(row: Sequence[Any]) -> CallRecord:
    """Format 1 kept a large request in the call's own row, so it is dropped here."""
    return read_record(row).summary()


def read_event(row: Sequence[Any]) -> LoggedEvent:
    """Return an event as live watchers saw it. Its record has none of the kernel's bookkeeping."""
    *key, sequence, kind, at, fraction, is_decided, step_json, note = row[:-3]
    status_json, result_json, request_json = row[-3:]
    kind, request = EventKind(kind), _decode_request(request_json)
    latest, step = _decode_status(status_json).call, asdict(_decode_step(step_json))
    if is_decided:
        step["approval"] = latest.approval
    if kind is not EventKind.CALL_RESOLVED:
        step["resolution"] = None
    record = CallRecord(
        key=CallKey(*key),
        call=replace(latest, input_json=request.input_json, **step),
        context=request.context,
        options=request.terms,
        sent_digest=request.sent_digest,
        redact=request.redact,
        result=_decode_result(result_json) if kind in TERMINAL_KINDS else None,
        size=len(request_json) + len(status_json),
    )
    return LoggedEvent(sequence, kind, from_microseconds(at), record, note.decode(), fraction)
