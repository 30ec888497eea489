"""The stored form of statuses, requests and events. Changing it takes a migration.

A call's row holds its request and its latest status. A field that is added to `Status` is stored
with no code here. An event holds a step: every field of the `ToolCall` that can change, as it stood
then.

An event does not repeat what may be large and can never change once it is written. That is the
request, the result, a resolution, and an approval that has been decided. They are read from the
call's row, so an erasure empties them for every event at once.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import asdict, fields, replace

from toolkernel import (
    Approval,
    CallRef,
    CallState,
    EventKind,
    ExecutionContext,
    ToolResult,
    ToolSwitch,
)
from toolkernel._shared.events import TERMINAL_KINDS
from toolkernel._shared.times import from_microseconds
from toolkernel._shared.value import EMPTY_MAP, Value
from toolkernel_server.calls.erasing import erased_approval
from toolkernel_server.calls.packaging import as_text
from toolkernel_server.calls.phases import QUEUED, Done, Unfinished
from toolkernel_server.calls.records import CallRecord, CallView, LoggedEvent, public_call
from toolkernel_server.calls.request import CallKey, CallOptions, Request
from toolkernel_server.calls.status import Parent, Status
from toolkernel_server.store.protocol import INPUT_HEAD, InputHead, ListedCall

KEY = "scope, session_id, turn, id"
BY_KEY = "scope = ? AND session_id = ? AND turn = ? AND id = ?"
SAME_CALL = " AND ".join(f"{{0}}.{column} = calls.{column}" for column in KEY.split(", "))
"""This is the condition that joins the table {0} to `calls`."""
LOG_START = "coalesce((SELECT max(log_start) FROM restores), 1)"
"""An empty log ends here. It is never 0, since that cursor asks for whatever is still kept."""

_LARGE = f"FROM large_requests WHERE {SAME_CALL.format('large_requests')}"
ITS_ENTRY = "FROM call_words AS own WHERE own.scope = calls.scope AND own.position = calls.position"
_BUT_THE_RESULT = (
    "calls.scope, calls.session_id, calls.turn, calls.id, calls.owner, calls.revision, "
    f"calls.cancel_reason, calls.caller_lost, calls.position < {LOG_START}, calls.status"
)
STATUS_COLUMNS = f"{_BUT_THE_RESULT}, calls.result"
PRECEDENT_COLUMNS = f"{_BUT_THE_RESULT}, 0"
"""These give a status without its result."""
RECORD_COLUMNS = f"{STATUS_COLUMNS}, labels, coalesce((SELECT request {_LARGE}), calls.request)"
RECORD_WIDTH = 13
RECORD_BYTES = (
    f"coalesce((SELECT length(request) {_LARGE}), length(calls.request)) "
    "+ length(calls.status) + length(labels) + coalesce(length(calls.result), 0)"
)
EVENT_COLUMNS = f"sequence, kind, at, fraction, decided, step, note, {RECORD_COLUMNS}"

_SHORT_CONTENT = 256

# These fields of a status have columns of their own, as has the result in a phase that is done.
_COLUMNS = {
    "key",
    "revision",
    "cancel_reason",
    "caller_lost_at",
    "owner",
    "predates_restore",
    "phase",
}
_STORED = [field for field in fields(Status) if field.name not in _COLUMNS]
_Status = msgspec.defstruct(
    "_Status",
    [
        *((f.name, f.type) if f.required else (f.name, f.type, f.default) for f in _STORED),
        ("phase", Unfinished, QUEUED),
    ],
    omit_defaults=True,
)
_stored_fields = attrgetter(*(field.name for field in _STORED))


class _Labels(Value, frozen=True):
    metadata: Mapping[str, str] = EMPTY_MAP
    repairs: tuple[str, ...] = ()
    caller_id: str = ""


class _Request(Value, frozen=True):
    input_json: str
    context: ExecutionContext
    terms: CallOptions
    sent_digest: str | None = None
    redact: tuple[str, ...] = ()


class _Step(Value, frozen=True):
    state: CallState
    attempt: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None
    approval: Approval | None = None
    repeat_of: CallRef | None = None


_encode = msgspec.json.Encoder().encode
_decode_status = msgspec.json.Decoder(_Status).decode
_decode_step = msgspec.json.Decoder(_Step).decode
_decode_request = msgspec.json.Decoder(_Request).decode
_decode_result = msgspec.json.Decoder(ToolResult).decode
_decode_head = msgspec.json.Decoder(InputHead).decode
read_labels = msgspec.json.Decoder(_Labels).decode
read_switch = msgspec.json.Decoder(ToolSwitch).decode


def parent_column(parent: Parent) -> str:
    return f"{parent.kind}:{parent.id}"


def encode_status(status: Status) -> tuple[bytes, bytes | None]:
    """Return the columns `status` and `result`."""
    if type(phase := status.phase) is not Done:
        return _encode(_Status(*_stored_fields(status), phase)), None
    # A long content that only repeats the output is left out, which halves most results.
    result = phase.result
    is_long = len(result.content) > _SHORT_CONTENT
    if is_long and result.output_json and result.content == as_text(result.output_json):
        result = replace(result, content="")
    return _encode(_Status(*_stored_fields(status))), _encode(result)


def encode_request(r: Request) -> tuple[bytes, bytes]:
    """Return the columns `labels` and `request`."""
    rest = _Request(r.input_json, r.context, r.options, r.sent_digest, r.redact)
    return _encode(_Labels(r.metadata, r.repairs, r.context.caller_id)), _encode(rest)


def encode_input_head(request: Request) -> bytes:
    """Return the column `request` of a call whose request is in `large_requests`."""
    return _encode(InputHead(request.input_json[:INPUT_HEAD], is_of_a_large_request=True))


def encode_step(status: Status) -> tuple[int, bytes]:
    """Return an event's columns `decided` and `step`."""
    is_decided = status.approval is not None and status.approval.decision is not None
    approval = None if is_decided else status.approval
    times, earlier = (status.started_at, status.finished_at), status.repeat_of
    step = _Step(status.state, status.attempt, *times, approval, earlier and earlier.ref())
    return int(is_decided), _encode(step)


def erased_step(step_json: bytes) -> bytes:
    step = _decode_step(step_json)
    return _encode(replace(step, approval=erased_approval(step.approval)))


def read_status(row: Sequence[Any]) -> Status:
    *key, owner, revision, cancel_reason, lost, predates_restore, status_json, result_json = row
    stored = asdict(_decode_status(status_json))
    if result_json:
        result = _decode_result(result_json)
        if result.output_json and not result.content:
            result = replace(result, content=as_text(result.output_json))
        stored["phase"] = Done(result)
    return Status(
        key=CallKey(*key),
        revision=revision,
        cancel_reason=cancel_reason,
        caller_lost_at=from_microseconds(lost) if lost else None,
        owner=owner,
        predates_restore=bool(predates_restore),
        **stored,
    )


def read_record(row: Sequence[Any]) -> CallRecord:
    status, labels, rest = read_status(row[:-2]), read_labels(row[-2]), _decode_request(row[-1])
    request = Request(
        key=status.key,
        tool_name=status.tool_name,
        input_json=rest.input_json,
        context=rest.context,
        options=rest.terms,
        metadata=labels.metadata,
        repairs=labels.repairs,
        sent_digest=rest.sent_digest,
        redact=rest.redact,
        size=_bytes_in(row[-2]) + _bytes_in(row[-1]),
    )
    return CallRecord(status, request)


def _bytes_in(column: bytes | str) -> int:
    """A column comes as text from `all_at_once`."""
    return len(column.encode() if isinstance(column, str) else column)


def is_masked(status_json: bytes) -> bool:
    return bool(asdict(_decode_status(status_json))["is_masked"])


def read_input_head(request_json: bytes) -> InputHead:
    return _decode_head(request_json) if request_json else InputHead(is_of_a_large_request=True)


def read_listed(
    position: int, key: CallKey, state: str, status_json: bytes, labels: _Labels
) -> ListedCall:
    """A list does not read the results, so an ended call's state comes from its own column."""
    status = Status(key=key, **asdict(_decode_status(status_json)))
    call = public_call(status, "", labels.metadata, labels.repairs)
    effect = status.effect if status.finished_at else None
    return ListedCall(replace(call, state=CallState(state)), effect, status.is_masked, position)


def read_event(row: Sequence[Any]) -> LoggedEvent:
    """Return an event as live watchers saw it."""
    sequence, kind, at, fraction, is_decided, step_json, note = row[:7]
    kind, record, step = EventKind(kind), read_record(row[7:]), asdict(_decode_step(step_json))
    latest, context, result = record.view()
    if is_decided:
        step["approval"] = latest.approval
    if kind is not EventKind.CALL_RESOLVED:
        step["resolution"] = None
    call = replace(latest, secrets_deadline=None, **step)
    view = CallView(call, context, result if kind in TERMINAL_KINDS else None)
    at = from_microseconds(at)
    later = result if call.attempt == latest.attempt else None
    return LoggedEvent(sequence, kind, at, record.request, view, note.decode(), fraction, later)
