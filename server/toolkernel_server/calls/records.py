"""What the store keeps of a call."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from toolkernel import (
    Artifact,
    CallState,
    Effect,
    Event,
    EventKind,
    ExecutionContext,
    Outcome,
    Resolution,
    RetryPolicy,
    ToolCall,
    ToolResult,
)
from toolkernel._shared.value import EMPTY_MAP, Value
from toolkernel_server.calls.turns import is_plan_turn
from toolkernel_server.results.outputs import Data

LARGE_REQUEST_BYTES = 8192
NO_CONTEXT = ExecutionContext()

Blob = tuple[Artifact, Data]


class CallKey(NamedTuple):
    scope: str
    session_id: str
    turn: int
    id: str

    def __str__(self) -> str:
        session = f" of session {self.session_id!r}" if self.session_id else ""
        return f"the call {self.id!r}{session}" + (f" in turn {self.turn}" if self.turn else "")

    @property
    def is_for_a_plan(self) -> bool:
        return is_plan_turn(self.turn)

    def digest(self) -> str:
        """Tools pass this on as their idempotency key, so it must never change."""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:32]


class BatchOptions(Value, frozen=True):
    id: str
    max_concurrency: int = 0
    fail_fast: bool = False


class BatchMember(NamedTuple):
    key: CallKey
    is_attached: bool = False
    """An earlier request recorded the call. The batch waits for it, but cannot cancel it."""
    ended_as: CallState | None = None


class Grant(Value, frozen=True):
    """What a credential allows a call, kept with it for the checks after a restart."""

    name: str = ""
    allowed_tools: tuple[str, ...] = ()
    """These are globs. With none, every tool is allowed."""
    workspace_root: str = ""
    """The path is relative to the config. If it is empty, the server's root applies."""
    issuer: str = ""
    """A JWT's issuer is kept, so that its subject cannot pass for a token of that name."""

    @property
    def identity(self) -> tuple[str, str]:
        return self.name, self.issuer

    def is_same(self, other: "Grant") -> bool:
        return self.identity == other.identity

    def allows(self, tool_name: str) -> bool:
        globs = self.allowed_tools
        return not globs or any(fnmatchcase(tool_name, glob) for glob in globs)


NO_GRANT = Grant()


class Carried(Value, frozen=True):
    """The redacted values that a plan has passed from other tasks into a call's input."""

    values: tuple[str, ...] = ()
    pointers: tuple[str, ...] = ()
    """These name the arguments that hold a value which cannot be sought, such as a short one."""


NOTHING_CARRIED = Carried()


class CallOptions(Value, frozen=True):
    """How the first request for a call asked for it to be run."""

    timeout: float | None = None
    retry: RetryPolicy | None = None
    batch: BatchOptions | None = None
    grant: Grant = NO_GRANT
    needs_secrets: bool = False
    trace: Mapping[str, str] = EMPTY_MAP
    idempotency_key: str = ""
    """A plan sets it when this call repeats an earlier one whose tool never reported."""
    carried: Carried = NOTHING_CARRIED


class Remarks(NamedTuple):
    """What the server that ends a call adds to its content."""

    notice: str = ""
    reader: str = ""
    """This is the tool with which the model can read the rest of an output that is cut."""


NO_REMARKS = Remarks()


class CallRecord(msgspec.Struct, frozen=True, kw_only=True):
    key: CallKey
    call: ToolCall
    context: ExecutionContext
    options: CallOptions
    sent_digest: str | None = None
    """This identifies the input as it was sent, if `call` holds a repaired one or none."""
    redact: tuple[str, ...] = ()
    """This is the tool's setting when the call came, so that no later config unmasks it."""
    owner: int = 0
    """This is the epoch of the server that owned the call when it was read, or else 0."""
    narrative: tuple[str, ...] = ()
    """A plan's call keeps its last progress messages here."""
    revision: int = 0
    """It rises with every write, and is 0 for a call that is not stored yet."""
    effect: Effect = Effect.NONE
    """This is the most that any ended attempt may have done."""
    recoveries: int = 0
    not_before: datetime | None = None
    """This is the end of a backoff."""
    loss: str = ""
    """While a lost attempt is being reconciled, this says how it was lost."""
    questions: int = 0
    """The reconciler has been asked this many times about that attempt."""
    cancel_reason: str | None = None
    result: ToolResult | None = None
    remarks: Remarks = NO_REMARKS
    """They are not stored, other than in the result's content."""
    size: int = 0
    """The input, the metadata and the context take about this many bytes of memory."""
    is_summary: bool = False
    """The request is large, and has been left in the store. A summary is never written or shown."""

    @property
    def is_large(self) -> bool:
        return self.size > LARGE_REQUEST_BYTES

    def summary(self) -> "CallRecord":
        """Return the record without its request, if that is large."""
        if self.is_summary or not self.is_large:
            return self
        return replace(
            self,
            call=replace(self.call, input_json="", metadata=EMPTY_MAP, repairs=()),
            context=NO_CONTEXT,
            options=replace(self.options, carried=NOTHING_CARRIED),
            is_summary=True,
        )

    def with_request_of(self, other: "CallRecord") -> "CallRecord":
        """Make a summary whole, if this other version of the same call is."""
        if other.is_summary or not self.is_summary:
            return self
        sent = other.call
        call = replace(
            self.call, input_json=sent.input_json, metadata=sent.metadata, repairs=sent.repairs
        )
        return replace(
            self,
            call=call,
            context=other.context,
            options=other.options,
            sent_digest=other.sent_digest,
            is_summary=False,
        )

    @property
    def is_masked(self) -> bool:
        return bool(self.redact or self.options.carried.values or self.options.carried.pointers)

    @property
    def idempotency_key(self) -> str:
        return self.options.idempotency_key or self.key.digest()

    @property
    def is_unresolved(self) -> bool:
        """The tool never said whether it acted, and nor has any person."""
        result = self.result
        return (
            result is not None
            and result.effect is Effect.POSSIBLE
            and result.outcome in (Outcome.UNKNOWN, Outcome.TIMEOUT)
            and self.call.resolution is None
        )

    @property
    def resolved_effect(self) -> Effect | None:
        return self.call.resolution.effect if self.call.resolution else None

    def as_resolved(self) -> "CallRecord":
        """Return the call as the success that a person has found it to be, if one has."""
        resolution = self.call.resolution
        if resolution is None or resolution.effect is not Effect.APPLIED:
            return self
        return replace(self, call=replace(self.call, resolution=None), result=result_of(resolution))


def result_of(resolution: Resolution) -> ToolResult:
    """Return the success that a tool would have had with the resolution's output."""
    output_json = resolution.output_json or "null"
    return ToolResult(outcome=Outcome.SUCCESS, effect=Effect.APPLIED, output_json=output_json)


class Change(msgspec.Struct, frozen=True):
    """A record's next version and the event that announces it, to be stored together."""

    record: CallRecord
    replaces: int
    """This revision must still be the stored one."""
    kind: EventKind
    at: datetime
    note: str = ""
    fraction: float | None = None
    blobs: tuple[Blob, ...] = ()
    """These are the artifacts that the result refers to, which are stored first."""
    members: Sequence[BatchMember] = ()
    """The first change of a new batch has the batch's members, in order."""


class LoggedEvent(msgspec.Struct):
    """An event as the log has it. Nothing in it is masked, so only `api` may show it."""

    sequence: int
    kind: EventKind
    at: datetime
    record: CallRecord
    """This is the call as it stood after the step."""
    note: str = ""
    fraction: float | None = None
    shown: Event | None = None
    """The API keeps the masked event here, so that a scope's watchers share the work."""
