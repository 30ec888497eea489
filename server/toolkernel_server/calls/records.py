"""A request and a status put together: as a record, as a change to store, and as callers see it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from toolkernel import Artifact, Event, EventKind, ExecutionContext, ToolCall, ToolResult
from toolkernel_server.calls.phases import Awaited, Awaiting
from toolkernel_server.calls.repeats import Premise
from toolkernel_server.calls.request import Request
from toolkernel_server.calls.status import BatchMember, Status
from toolkernel_server.results.outputs import Data

Blob = tuple[Artifact, Data]


class CallView(NamedTuple):
    """A call in the public types, at one moment."""

    call: ToolCall
    context: ExecutionContext
    result: ToolResult | None


class CallRecord(NamedTuple):
    status: Status
    request: Request

    def view(self) -> CallView:
        """Nothing in it is masked."""
        status, request = self
        call = public_call(status, request.input_json, request.metadata, request.repairs)
        return CallView(call, request.context, status.result)


def public_call(
    status: Status, input_json: str, metadata: Mapping[str, str], repairs: tuple[str, ...]
) -> ToolCall:
    key, phase, secrets_deadline = status.key, status.phase, None
    if type(phase) is Awaiting and phase.what is Awaited.SECRETS:
        secrets_deadline = phase.deadline
    return ToolCall(
        id=key.id,
        session_id=key.session_id,
        turn=key.turn,
        tool_name=status.tool_name,
        input_json=input_json,
        metadata=metadata,
        repairs=repairs,
        state=status.state,
        attempt=status.attempt,
        created_at=status.created_at,
        started_at=status.started_at,
        finished_at=status.finished_at,
        approval=status.approval,
        resolution=status.resolution,
        erasure=status.erasure,
        secrets_deadline=secrets_deadline,
        repeat_of=status.repeat_of and status.repeat_of.ref(),
        is_pruned=status.is_pruned,
    )


class Change(msgspec.Struct):
    """A call's next status and the event that announces it, to be stored together."""

    status: Status
    replaces: int
    """This revision must still be the stored one."""
    kind: EventKind | None
    at: datetime
    note: str = ""
    fraction: float | None = None
    blobs: tuple[Blob, ...] = ()
    """These are the artifacts that the result refers to, which are stored first."""
    premise: Premise | None = None
    """The earlier calls must still lead to this ruling."""

    # Whoever writes the change adds these.
    request: Request | None = None
    """A new call needs it. Later, it only saves the call's watchers a read of the store."""
    arrived_at: float = 0
    """A new call arrived at this monotonic time, so a later cancel of its session reaches it."""
    siblings: tuple[int, int] = (0, 0)
    """A new call's request records this many others before it, and this many after it."""
    is_awaited: bool = False
    members: Sequence[BatchMember] = ()
    """The first change of a new batch has the batch's members, in order."""


class ShownEvent(NamedTuple):
    redact: tuple[str, ...]
    """It was masked by these pointers, which a reload may add to."""
    to_its_sender: Event
    to_others: Event


class LoggedEvent(msgspec.Struct):
    """An event as the log has it. Nothing in it is masked, so only `api` may show it."""

    sequence: int
    kind: EventKind
    at: datetime
    request: Request
    view: CallView
    """This is the call as it stood after the step."""
    note: str = ""
    fraction: float | None = None
    later_result: ToolResult | None = None
    """An event that is read after its attempt has ended the call has that result here."""
    shown: ShownEvent | None = None
    """The API keeps the masked event here, so that a scope's watchers share the work."""


def reply_size(request: Request, result: ToolResult | None) -> int:
    """Estimate the bytes that a call and its result take, in a reply or in an event."""
    if not result:
        return request.size
    media_bytes = sum([len(media.data) for media in result.media])
    return request.size + len(result.output_json) + len(result.content) + media_bytes
